"""Operators whose results follow from positions: ranges, diagonals, triangles and one-hot codes."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.operators.casts import at_least
from opweave.frontends.onnx.signatures import onnx_op
from opweave.frontends.onnx.tensors import onnx_dtype
from opweave.ir.dtypes import HALF_FLOATS, INT64
from opweave.ir.graph import Value
from opweave.ops import patterns


@onnx_op("Range", since=11)
def range_(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    scalars = [ops.reshape(each, ()) for each in (start, limit, delta)]
    if start.dtype in HALF_FLOATS:
        scalars = [at_least(each, "stash_type", stash_type) for each in scalars]
    return ops.cast(patterns.arange(*scalars), start.dtype)


@onnx_op("EyeLike", since=9)
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    if x.rank != 2:
        raise InvalidModelError(f"the input is {x.type}, but it must be a matrix.")
    on_diagonal = ops.equal(patterns.diagonal_numbers(x.graph, *x.shape), k)
    return ops.cast(on_diagonal, x.dtype if dtype is None else onnx_dtype(dtype))


@onnx_op("Trilu", since=14)
def trilu(x: Value, k: Value | None = None, *, upper: bool = True) -> Value:
    if x.rank < 2:
        raise InvalidModelError(f"the input is {x.type}, but it needs at least two axes.")
    return patterns.triangle(x, 0 if k is None else ops.to_dim(k), upper=upper)


@onnx_op("OneHot", since=9, through=10)
def one_hot_without_wrapping(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    values = ops.require_shape(values, (2,), "values")
    off, on = (ops.narrow(values, 0, at, 1) for at in range(2))
    return patterns.one_hot(indices, ops.to_dim(ops.cast(depth, INT64)), axis, off, on)


@onnx_op("OneHot", since=11)
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    indices, depth = ops.cast(indices, INT64), ops.reshape(ops.cast(depth, INT64), ())
    return one_hot_without_wrapping(ops.where(indices < 0, indices + depth, indices), depth, values, axis=axis)
