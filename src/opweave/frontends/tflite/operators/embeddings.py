"""Looking up rows of a table."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.encodings import Operand
from opweave.frontends.tflite.operators import products
from opweave.frontends.tflite.operators.conventions import require_rank
from opweave.frontends.tflite.signatures import NodeContext, tflite_op
from opweave.ir.dtypes import FLOAT32, FLOATS
from opweave.ir.graph import Value
from opweave.ops import checks, embeddings, quantization

COMBINERS: tuple[embeddings.Combiner, ...] = ("sum", "mean", "unit")


def _checked_ids(ids: Value, table: Value) -> Value:
    require_rank(ids, 1, "the list of ids")
    if table.rank < 2:
        raise InvalidModelError(f"the table is {table.type}, but it must have at least 2 axes.")
    ids = checks.as_indices(ids, "the list of ids")
    checks.require_within(ids, table.shape[0] - 1, "an id")
    return ids


@tflite_op("EMBEDDING_LOOKUP", on_operands=True)
def embedding_lookup(ids: Operand, table: Operand, *, node: NodeContext) -> Value:
    at = _checked_ids(ids.value, table.value)
    if table.maybe_encoding is None or node.output.dtype not in FLOATS:
        return ops.take(table.value, at, 0)
    # Only the rows that are asked for become floats, so that the table stays small.
    rows, encoding = ops.take(products.signed(table).value, at, 0), table.encoding

    def for_rows(parameters: Value) -> Value:
        if encoding.block_size:
            return ops.repeat_each(ops.take(parameters, at, 0), -1, encoding.block_size)
        is_by_row = encoding.axis == 0 and parameters.size != 1
        return ops.along_axis(ops.take(parameters, at, 0) if is_by_row else parameters, encoding.axis, rows.rank)

    zero_points = for_rows(node.graph.constant(encoding.zero_points)) if encoding.zero_points.any() else None
    scales = for_rows(node.graph.constant(encoding.scales))
    return ops.cast(quantization.dequantize(rows, scales, zero_points, FLOAT32), node.output.dtype)


@tflite_op("EMBEDDING_LOOKUP_SPARSE")
def embedding_lookup_sparse(
    ids: Value, indices: Value, dense_shape: Value, weights: Value, table: Value, *, combiner: int = 0
) -> Value:
    """The ids are the entries of a sparse tensor, whose last axis is summed over."""
    if not 0 <= combiner < len(COMBINERS):
        raise InvalidModelError(f"combiner is {combiner}, but it must be 0 (sum), 1 (mean) or 2 (square root).")
    rows = ops.take(table, _checked_ids(ids, table), 0)
    require_rank(dense_shape, 1, "the dense shape")
    sizes = ops.to_dims(dense_shape)
    indices = ops.require_shape(checks.as_indices(indices, "the indices"), (ids.size, len(sizes)), "the indices")
    places = [ops.squeeze(ops.narrow(indices, 1, axis, 1), [1]) for axis in range(len(sizes) - 1)]
    for place, size in zip(places, sizes):
        checks.require_within(place, size - 1, "an index")
    weights = ops.require_shape(weights, ids.shape, "the weights")
    bags = (sizes[:-1], places) if places else ((1,), [ops.full_like(indices, 0, ids.shape)])
    combined = embeddings.combine_in_bags(rows, weights, bags[1], bags[0], COMBINERS[combiner])
    return combined if places else ops.squeeze(combined, [0])
