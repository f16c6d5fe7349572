"""Weights of a few bits each, with a scale and a zero point for each block of them."""

from __future__ import annotations

from dataclasses import dataclass

from opweave import ops
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.graph import Value, apply
from opweave.ir.prims.control import Composite
from opweave.ir.types import TensorType
from opweave.ops import quantization


def unpack(packed: Value, bits: int, count: Dim | None = None) -> Value:
    """The first `count` fields in the bytes of the last axis, from the low bits up, each as a uint8."""
    fields = packed
    if bits != 8:
        # No step is larger than its operands together, so a constant of any size is folded.
        fields = ops.stack([ops.shift_right(packed, shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)], -1)
        fields = ops.reshape(fields, (*packed.shape[:-1], packed.shape[-1] * (8 // bits)))
    return fields if count is None else ops.narrow(fields, -1, 0, count)


@dataclass(frozen=True)
class PackedMatMul(Composite):
    """[..., features] times weights that are stored as [columns, blocks, bytes], whose blocks cover the features.

    The scales and the zero points are floats, and broadcast to [columns, blocks].
    """

    bits: int

    def infer(self, x: TensorType, packed: TensorType, scales: TensorType, zero_points: TensorType) -> TensorType:
        return TensorType(x.dtype, (*x.shape[:-1], packed.shape[0]))

    def decompose(self, x: Value, packed: Value, scales: Value, zero_points: Value) -> Value:
        scales, zero_points = ops.unsqueeze(scales, [2]), ops.unsqueeze(zero_points, [2])
        weights = quantization.dequantize(unpack(packed, self.bits), scales, zero_points, x.dtype)
        return ops.matmul(x, ops.matrix_transpose(ops.reshape(weights, (packed.shape[0], x.shape[-1]))))


def packed_matmul(x: Value, packed: Value, scales: Value, zero_points: Value, bits: int, groups: Value | None) -> Value:
    """`x`, [..., features], times weights that are stored as [columns, blocks, bytes]. The result is widened.

    `scales` is [columns, blocks], and `zero_points` broadcasts to that. `groups` names the block whose scale and zero
    point each feature takes, where that is not the block that stores it.
    """
    x, (columns, blocks, size) = ops.widen(x), packed.shape
    features = blocks * size * (8 // bits)
    scales, zero_points = ops.cast(scales, x.dtype), ops.cast(zero_points, x.dtype)
    if groups is None:
        zero_points = ops.stretch_to(zero_points, (columns, blocks))
        whole_blocks = ops.pad(x, (0,) * x.rank, (*(0,) * (x.rank - 1), features - x.shape[-1]))
        return apply(PackedMatMul(bits), whole_blocks, packed, scales, zero_points)
    stored = ops.narrow(ops.reshape(unpack(packed, bits), (columns, features)), 1, 0, x.shape[-1])
    scales, zero_points = (
        ops.take(ops.broadcast_to(each, (columns, blocks)), groups, 1) for each in (scales, zero_points)
    )
    weights = quantization.dequantize(stored, scales, zero_points, x.dtype)
    return ops.matmul(x, ops.matrix_transpose(weights))


def take_dequantized(
    stored: Value,
    indices: Value,
    scales: Value,
    zero_points: Value,
    *,
    bits: int,
    axis: int,
    block_axis: int,
    block: Dim,
) -> Value:
    """`ops.take` of the real numbers, of which only those taken are computed. No index may be negative.

    `scales` and `zero_points` have the shape of `stored`, with one entry for each block along `block_axis`. With
    fewer than 8 `bits`, that axis is the last, and is packed.
    """
    taken = unpack(ops.take(stored, indices, axis), bits)

    def for_each_element(parameter: Value) -> Value:
        if axis == block_axis:
            return ops.take(parameter, indices / dims.maximum(block, 1), axis)
        at = block_axis if block_axis < axis else block_axis + indices.rank - 1
        return ops.narrow(ops.repeat_each(ops.take(parameter, indices, axis), at, block), at, 0, taken.shape[at])

    return quantization.dequantize(taken, for_each_element(scales), for_each_element(zero_points), scales.dtype)
