"""Inputs of every dtype, for the TFLite operators that only move elements."""

from dataclasses import replace

import numpy as np
from litert import Case, T, integers, out, stored
from oracle import normal

QUANTISED = {"q_int8": -7, "q_uint8": 131, "q_int16": 0}  # With their zero points.
# The kinds at which LiteRT runs an operator are usually one of these lists.
BASIC = "float32 int8 uint8 int32 int64 q_int8 q_uint8"
SORTABLE = f"{BASIC} int16 q_int16"
COMMON = f"{SORTABLE} float16 bfloat16 bool"
FIXED_WIDTH = f"{COMMON} float64 uint16 uint32 complex64"
EVERY = f"{FIXED_WIDTH} string"


def sample(kind, *shape, seed=0):
    """`kind` is the name of a dtype, or one of `QUANTISED`."""
    if kind in QUANTISED:
        return T(integers(*shape, dtype=np.dtype(kind[2:]), seed=seed), 0.05, QUANTISED[kind])
    if kind == "string":
        words = np.array([b"", b"a", b"bc", b"\xffd", b"efg"], object)
        return T(words[integers(*shape, seed=seed, low=0, high=4).ravel()].reshape(shape))
    if kind == "bool":
        return T(np.asarray(integers(*shape, seed=seed) > 0))
    if kind == "complex64":
        return T(np.asarray(normal(*shape, seed=seed) + 1j * normal(*shape, seed=seed + 1), kind))
    return T((integers if "int" in kind else normal)(*shape, dtype=np.dtype(kind), seed=seed))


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
    return at_each(kinds, lambda kind: Case(kind, op, [sample(kind, *shape), *others], options))
