"""XLA's own operators, as far as ordinary Keras and TensorFlow functions put them in a graph."""

from __future__ import annotations

from opweave import ops
from opweave.frontends.tensorflow.signatures import tf_op
from opweave.ir import dims
from opweave.ir.graph import Value
from opweave.ops import slicing

tf_op("XlaDynamicUpdateSlice")(slicing.update_box)


@tf_op("XlaDynamicSlice")
def dynamic_slice(x: Value, starts: Value, sizes: Value) -> Value:
    """The box is moved as far as it must be to fit."""
    firsts = ops.to_sizes(ops.require_shape(starts, (x.rank,), "start_indices"))
    counts = ops.to_sizes(ops.require_shape(sizes, (x.rank,), "size_indices"))
    for axis, (first, count) in enumerate(zip(firsts, counts)):
        x = ops.narrow(x, axis, dims.maximum(dims.minimum(first, x.shape[axis] - count), 0), count)
    return x
