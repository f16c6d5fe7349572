"""Feeds with values, sizes and layouts that nobody meant to send."""

import numpy as np

from opweave.ir.dtypes import FLOATS

# What is put among the floats, and among the integers. A function takes the dtype's `iinfo`.
ODD_VALUES = {
    "nan": ([np.nan], []),
    "infinite": ([np.inf, -np.inf], []),
    "zero": ([0.0, -0.0], [0]),
    "negative": ([], [-1]),
    "beyond": ([], [100]),
    "below": ([], [-100]),
    "greatest": ([], [lambda limits: limits.max]),
    "least": ([], [lambda limits: limits.min]),
}
KINDS = (*ODD_VALUES, "empty")
LAYOUTS = ("strided", "reversed", "column-major", "read-only", "unaligned", "big-endian")


def arrays_in(feeds):
    """By their names or places."""
    items = feeds.items() if isinstance(feeds, dict) else enumerate(feeds)
    return {key: x for key, x in items if isinstance(x, np.ndarray) and x.dtype.kind not in "OSU"}


def replaced(feeds, changes):
    return feeds | changes if isinstance(feeds, dict) else [changes.get(at, x) for at, x in enumerate(feeds)]


def with_odd_values(feeds, kind, choice):
    """None if no feed can hold such values. `choice` is a `random.Random`."""
    arrays = {key: x for key, x in arrays_in(feeds).items() if x.size}
    if kind == "empty":
        rows = next((len(x) for x in arrays.values() if x.ndim), None)
        return rows and replaced(feeds, {key: x[:0] for key, x in arrays.items() if x.shape[:1] == (rows,)})
    if not (able := [key for key, x in arrays.items() if _odd_values(kind, x.dtype)]):
        return None
    changed = arrays[key := choice.choice(able)].copy()
    for value in _odd_values(kind, changed.dtype):
        changed.flat[choice.randrange(changed.size)] = np.array(value).astype(changed.dtype)
    return replaced(feeds, {key: changed})


def _odd_values(kind, dtype):
    floats, integers = ODD_VALUES[kind]
    if dtype.kind in "iu":
        return [each(np.iinfo(dtype)) if callable(each) else each for each in integers]
    return floats if dtype in FLOATS else []


def laid_out(x, layout):
    """The same values."""
    match layout:
        case "strided":
            return np.stack([x, x], -1)[..., 1]
        case "reversed":
            return np.flip(np.flip(x).copy()) if x.ndim else x
        case "column-major":
            return x.copy("F")
        case "read-only":
            return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)
        case "unaligned":
            return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, x.size, 1).reshape(x.shape)
    return x.astype(x.dtype.newbyteorder(">")) if x.dtype.kind in "iufc" and x.dtype.isbuiltin == 1 else x
