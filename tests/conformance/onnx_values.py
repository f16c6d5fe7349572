"""The values of a case at another dtype."""

from dataclasses import replace

import ml_dtypes
import numpy as np
from oracle import Maybe, Stored

from opweave.ir.dtypes import BOOL, COMPLEX, FLOATS, INEXACT, INTEGERS, STRING, TINY_FLOATS


def tensors_of(item):
    """The arrays of an input or a result. A map gives its values."""
    if isinstance(item, Stored | Maybe):
        return tensors_of(item.array if isinstance(item, Stored) else item.content)
    if isinstance(item, list | dict):
        return [x for each in (item.values() if isinstance(item, dict) else item) for x in tensors_of(each)]
    return [] if item is None else [np.asarray(item, STRING if isinstance(item, str) else None)]


def dtype_of(item):
    """Of a tensor, or of the items in a container. None if there are none."""
    return next((x.dtype for x in tensors_of(item)), None)


def each_tensor(item, change):
    if isinstance(item, Stored):
        return Stored(change(np.asarray(item.array)))
    if isinstance(item, Maybe):
        return replace(item, content=each_tensor(item.content, change))
    if isinstance(item, dict):
        raise ValueError("a map is not restated")
    if isinstance(item, list):
        return [each_tensor(each, change) for each in item]
    return None if item is None else change(np.asarray(item))


def fitted(x, dtype):
    """Numbers like those of `x` that `dtype` holds exactly, as float64 or int64. Raises ValueError for words."""
    if x.dtype in INTEGERS:
        x = (np.minimum(x, 2**63 - 1) if x.dtype == np.uint64 else x).astype(np.int64)
    else:
        x = (x.real if x.dtype in COMPLEX else x).astype(np.float64)
    return np.asarray(_as_floats(x, dtype) if dtype in INEXACT else _as_integers(x, dtype))


def _as_floats(x, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    if dtype in TINY_FLOATS:  # Most have no infinity, and some no NaN.
        x = np.nan_to_num(x, posinf=1, neginf=-1)
    if dtype == ml_dtypes.float8_e8m0fnu:  # It has no sign and no zero.
        x = np.abs(x) + (x == 0)
    return np.where(np.isfinite(x), np.clip(x, -largest, largest), x).astype(dtype).real.astype(np.float64)


def _as_integers(x, dtype):
    if x.dtype in FLOATS:
        x = np.nan_to_num(x, posinf=9, neginf=-9)
        spread = x if np.array_equal(x, np.rint(x)) else np.rint(3 * x)  # Else most would round to 0 or 1.
        x = np.clip(spread, -(2**24), 2**24).astype(np.int64)
    if dtype == BOOL:
        return x % 2
    limits = ml_dtypes.iinfo(np.int8 if dtype == STRING else dtype)
    x = x if limits.min else np.abs(np.maximum(x, -(2**62)))
    if limits.bits <= 8:  # Clipping would leave most of them equal.
        return (x - int(limits.min)) % 2**limits.bits + int(limits.min)
    return np.clip(x, int(limits.min), min(int(limits.max), 2**63 - 1))


def encoded(numbers, dtype, zero=""):
    """The numbers as `dtype`. Zero becomes what operators pad with, so moving data commutes with this."""
    if dtype == STRING:
        return np.array([str(int(x)) if x else zero for x in numbers.flat], object).reshape(numbers.shape)
    result = numbers.astype(dtype)
    if dtype in COMPLEX:
        result.imag = np.where(np.isfinite(numbers), numbers, 0) / 2
    return result
