"""Reading and writing at indices. None may be negative."""

from __future__ import annotations

from opweave import ops
from opweave.frontends.tflite.signatures import tflite_op
from opweave.ir.dtypes import INT32
from opweave.ir.graph import Value
from opweave.ops import checks, slicing


@tflite_op("GATHER", on_stored=True)
def gather(x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    indices = ops.cast(indices, INT32) if indices.dtype.name == "int16" else indices
    checks.require_within(
        checks.as_indices(indices, "the indices"), x.shape[ops.normalize_axis(axis, x.rank)] - 1, "an index"
    )
    return slicing.take_batched(x, indices, axis, batch_dims + indices.rank * (batch_dims < 0))
