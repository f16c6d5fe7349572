"""Inputs of every dtype for TFLite cases. A kind is a dtype's name, with a "q" before it if it has a scale."""

from dataclasses import replace

import numpy as np
from litert import Case, T, integers, out, stored
from oracle import normal

BYTES = "qint8 quint8"
QUANTISED = f"{BYTES} qint16"
# The kinds at which LiteRT runs an operator that only moves elements are usually one of these lists.
BASIC = f"float32 int8 uint8 int32 int64 {BYTES}"
SORTABLE = f"{BASIC} int16 qint16"
COMMON = f"{SORTABLE} float16 bfloat16 bool"
FIXED_WIDTH = f"{COMMON} float64 uint16 uint32 uint64 complex64"
EVERY = f"{FIXED_WIDTH} string"
OPAQUE = f"{EVERY} complex128"  # For those that copy bytes, or read only the shape.


def dtype_of(kind):
    return np.dtype(kind.removeprefix("q"))


def encoding(kind, step, offset):
    """int16 covers the same range in finer steps, and has no zero point."""
    return {"qint8": (step, offset), "quint8": (step, 128 + offset), "qint16": (step / 256, 0)}.get(kind, (None, 0))


def sample(kind, *shape, seed=0, step=0.047, offset=-11, positive=False):
    """Quantised integers span their type. Plain numbers are small and never zero, which suits any arithmetic."""
    if kind == "string":
        words = np.array([b"", b"a", b"bc", b"\xffd", b"efg"], object)
        return T(words[integers(*shape, seed=seed, low=0, high=4).ravel()].reshape(shape))
    dtype, (scale, zero_point) = dtype_of(kind), encoding(kind, step, offset)
    if scale:
        return T(integers(*shape, dtype=dtype, seed=seed, low=zero_point + 1 if positive else None), scale, zero_point)
    random = np.random.default_rng([seed, *shape])
    sizes = random.uniform(1, 11, shape) if dtype.kind in "iub" else random.uniform(0.1, 7, shape)
    numbers = sizes if positive or dtype.kind == "u" else sizes * random.choice([-1, 1], shape)
    numbers = numbers + 1j * normal(*shape, seed=seed) if dtype.kind == "c" else numbers
    return T(np.asarray(numbers > 0 if kind == "bool" else numbers).astype(dtype))


def spanning(kind, *shape, seed=0):
    """Plain integers span their type too, so that an operator that moves elements must keep every bit."""
    is_plain_integer = kind.startswith(("int", "uint"))
    return T(integers(*shape, dtype=dtype_of(kind), seed=seed)) if is_plain_integer else sample(kind, *shape, seed=seed)


def result(kind, step=0.061, offset=5):
    return [out(dtype_of(kind), *encoding(kind, step, offset))]


def fused(table, activation="NONE", **more):
    return table, {"fused_activation_function": activation, **more}


def like(x):
    return out(x.data.dtype, x.scale, x.zero_point)


def i32(*values):
    return stored(np.int32(values))


def scalar(value, dtype=np.int32):
    return stored(np.array(value, dtype))


def at_each(kinds, make):
    """`make` gives a case for a kind. `kinds` are separated by spaces."""
    return [replace(make(kind), on_host=True) if kind == "string" else make(kind) for kind in kinds.split()]


def unary(op, kinds, shape, *others, options=None):
    return at_each(kinds, lambda kind: Case(kind, op, [spanning(kind, *shape), *others], options))
