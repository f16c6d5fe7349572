"""Evenly spaced numbers and one-hot codes."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tensorflow.operators.array_inputs import one_element, with_axes
from opweave.frontends.tensorflow.signatures import tf_op
from opweave.ir import dims
from opweave.ir.dtypes import FLOATS
from opweave.ir.graph import Value
from opweave.ops import checks, patterns


@tf_op("Range")
def range_(start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = map(one_element, (start, limit, delta), ("start", "limit", "delta"))
    checks.require_step_towards(start, limit, delta)
    if start.dtype not in FLOATS:
        return patterns.arange(start, limit, delta)
    # TensorFlow rounds each step to the dtype, also for half floats, and so does its count.
    places = ops.iota(start.graph, patterns.count_floats(start, limit, delta, start.dtype))
    return start + ops.cast(places, start.dtype) * delta


@tf_op("LinSpace")
def linspace(start: Value, stop: Value, num: Value) -> Value:
    count = ops.to_dim(with_axes(num, "num", 0))
    num.graph.require(dims.less(0, count), "num is {}, but it must be at least 1.", count)
    return patterns.linspace(with_axes(start, "start", 0), with_axes(stop, "stop", 0), count)


@tf_op("OneHot")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    if not -1 <= axis <= indices.rank:
        raise InvalidModelError(f"axis is {axis}, but for indices of {indices.type} it must be from -1 to their rank.")
    depth, on, off = (with_axes(*each, 0) for each in zip((depth, on, off), ("depth", "on_value", "off_value")))
    return patterns.one_hot(indices, ops.to_dim(depth), axis, off, on)
