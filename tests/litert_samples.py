"""Inputs of every dtype for TFLite cases. A kind is a dtype's name, with a "q" before it if it has a scale."""

import numpy as np
from litert import T, integers, out

BYTES = "qint8 quint8"
QUANTISED = f"{BYTES} qint16"


def dtype_of(kind):
    return np.dtype(kind.removeprefix("q"))


def encoding(kind, step, offset):
    """int16 covers the same range in finer steps, and has no zero point."""
    return {"qint8": (step, offset), "quint8": (step, 128 + offset), "qint16": (step / 256, 0)}.get(kind, (None, 0))


def sample(kind, *shape, seed=0, step=0.047, offset=-11, positive=False):
    """Quantised integers span their type. Plain numbers are small, and never zero."""
    dtype, (scale, zero_point) = dtype_of(kind), encoding(kind, step, offset)
    if scale:
        return T(integers(*shape, dtype=dtype, seed=seed, low=zero_point + 1 if positive else None), scale, zero_point)
    random = np.random.default_rng([seed, *shape])
    sizes = random.uniform(1, 11, shape) if dtype.kind in "iub" else random.uniform(0.1, 7, shape)
    numbers = sizes if positive or dtype.kind == "u" else sizes * random.choice([-1, 1], shape)
    return T(
        numbers > 0 if kind == "bool" else (numbers + 1j * sizes[::-1] if dtype.kind == "c" else numbers).astype(dtype)
    )


def result(kind, step=0.061, offset=5):
    return [out(dtype_of(kind), *encoding(kind, step, offset))]


def fused(table, activation="NONE", **more):
    return table, {"fused_activation_function": activation, **more}
