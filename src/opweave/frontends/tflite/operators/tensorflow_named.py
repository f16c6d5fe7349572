"""TensorFlow operators that converters have left in files as custom ones, and that Circle's compiler resolves."""

from __future__ import annotations

from typing import Any

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.operators.conventions import require_rank, sliding
from opweave.frontends.tflite.signatures import NodeContext, tflite_op
from opweave.ir.dtypes import INT64
from opweave.ir.graph import Value
from opweave.ops import windows


@tflite_op("AddV2", domain="custom")
def add(a: Value, b: Value) -> Value:
    return a + b


@tflite_op("BatchMatMulV2", domain="custom")
def batch_matmul(a: Value, b: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    if min(a.rank, b.rank) < 2:
        raise InvalidModelError(f"its operands are {a.type} and {b.type}, but each needs at least 2 axes.")
    return ops.matmul(ops.matrix_transpose(a) if adj_x else a, ops.matrix_transpose(b) if adj_y else b)


@tflite_op("MatMul", domain="custom")
def matmul(a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    require_rank(a, 2, "the first operand")
    require_rank(b, 2, "the second operand")
    return batch_matmul(a, b, adj_x=transpose_a, adj_y=transpose_b)


def _spatial(sizes: Any, name: str) -> tuple[int, int]:
    match sizes:
        case [1, int(height), int(width), 1] if min(height, width) > 0:
            return height, width
    raise InvalidModelError(f"{name} is {sizes!r:.60}, but it must be [1, height, width, 1], with positive sizes.")


@tflite_op("MaxPoolWithArgmax", domain="custom")
def max_pool_with_offsets(
    x: Value, *, ksize: Any, strides: Any, padding: Any, include_batch_in_index: bool = False, node: NodeContext
) -> list[Value]:
    """Each maximum, and its row-major offset in its image or in the whole batch."""
    require_rank(x, 4, "the input")
    if padding not in ("SAME", "VALID"):
        raise InvalidModelError(f'padding is {padding!r:.60}, but it must be "SAME" or "VALID".')
    window, (_, height, width, channels) = _spatial(ksize, "ksize"), x.shape
    moves = sliding((height, width), window, padding, _spatial(strides, "strides"))
    pixels = windows.max_pool_positions(x, window, moves)
    if include_batch_in_index:
        pixels = pixels + ops.positions_along(pixels, 0) * (height * width)
    declared = node.outputs[1] if len(node.outputs) > 1 else None
    offsets = ops.cast(pixels * channels + ops.positions_along(pixels, 3), declared.dtype if declared else INT64)
    return [windows.pool(x, "maximum", window, moves), offsets]
