"""Gathers and scatters."""

from __future__ import annotations

from opweave import ops
from opweave.frontends.onnx.signatures import one_of, onnx_op
from opweave.ir.dtypes import BOOL
from opweave.ir.graph import Value

COMBINERS = {"none": None, "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum", "mean": "mean"}
BOOL_COMBINERS = COMBINERS | {"add": "maximum", "mul": "minimum"}


def _combiner(x: Value, reduction: str) -> str | None:
    return (BOOL_COMBINERS if x.dtype == BOOL else COMBINERS)[one_of("reduction", reduction, list(COMBINERS))]


@onnx_op("Gather", since=1)
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.take(x, indices, axis)


@onnx_op("GatherElements", since=11)
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.take_along_axis(x, indices, axis)


@onnx_op("GatherND", since=11)
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return ops.gather_nd(x, indices, batch_dims)


@onnx_op("Scatter", since=9)
def scatter(x: Value, indices: Value, updates: Value, *, axis: int = 0) -> Value:
    return ops.put_along_axis(x, indices, updates, axis)


@onnx_op("ScatterElements", since=11)
def scatter_elements(x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none") -> Value:
    return ops.put_along_axis(x, indices, updates, axis, _combiner(x, reduction))


@onnx_op("ScatterND", since=11)
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return ops.scatter_nd(x, indices, updates, _combiner(x, reduction))
