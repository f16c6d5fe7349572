"""Weights of a few bits each, with a scale and a zero point for each block of them."""

from __future__ import annotations

from opweave import ops
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import UINT8
from opweave.ir.graph import Value
from opweave.ops import quantization


def unpack(packed: Value, bits: int, count: Dim | None = None) -> Value:
    """The first `count` fields in the bytes of the last axis, from the low bits up, each as a uint8."""
    fields = packed
    if bits != 8:
        shifts = packed.graph.constant(range(0, 8, bits), UINT8)
        fields = ops.shift_right(ops.unsqueeze(packed, [-1]), shifts) & ((1 << bits) - 1)
        fields = ops.reshape(fields, (*packed.shape[:-1], packed.shape[-1] * (8 // bits)))
    return fields if count is None else ops.narrow(fields, -1, 0, count)


def packed_matmul(x: Value, packed: Value, scales: Value, zero_points: Value, bits: int, groups: Value | None) -> Value:
    """`x`, [..., features], times weights that are stored as [columns, blocks, bytes]. The result is widened.

    `scales` and `zero_points` broadcast to [columns, blocks]. `groups` names the block whose scale and zero point each
    feature takes, where that is not the block that stores it.
    """
    x, stored = ops.widen(x), unpack(packed, bits)
    columns, blocks, size = stored.shape
    parameters = [ops.broadcast_to(each, (columns, blocks)) for each in (scales, zero_points)]

    def in_rows(weights: Value) -> Value:
        return ops.narrow(ops.reshape(weights, (columns, blocks * size)), 1, 0, x.shape[-1])

    if groups is None:
        scales, zero_points = (ops.unsqueeze(each, [2]) for each in parameters)
        weights = in_rows(quantization.dequantize(stored, scales, zero_points, x.dtype))
    else:
        scales, zero_points = (ops.take(each, groups, 1) for each in parameters)
        weights = quantization.dequantize(in_rows(stored), scales, zero_points, x.dtype)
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
