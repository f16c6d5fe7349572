"""ONNX Runtime's operators on weights that are quantised in blocks."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError, UnsupportedError
from opweave.frontends.onnx.domains import MICROSOFT
from opweave.frontends.onnx.inputs import check_floats
from opweave.frontends.onnx.operators.microsoft_layers import add_bias
from opweave.frontends.onnx.signatures import onnx_op
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.ir.dtypes import SUB_BYTE_INTEGERS, TINY_FLOATS, UINT8
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import block_quantization, checks


def _check_bits(bits: int) -> None:
    if bits not in (2, 4, 8):
        raise InvalidModelError(f"bits is {bits}, but it must be 2, 4 or 8.")


def _check_block_size(size: int) -> None:
    if size < 16 or size & (size - 1):
        raise InvalidModelError(f"block_size is {size}, but it must be a power of two, and at least 16.")


def _arranged(x: Value, shape: Shape, name: str) -> Value:
    """Older exporters wrote these inputs flat."""
    message = f"the shape of {name} is {{}}, but it must have the elements of {{}}."
    x.graph.require(dims.equal(x.size, dims.product(shape)), message, x.shape, shape)
    return ops.reshape(x, shape)


@onnx_op("MatMulNBits", since=1, domain=MICROSOFT)
def matmul_n_bits(
    x: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Value:
    """`accuracy_level` allows `x` to be rounded, but does not ask for it."""
    if weight_prepacked:
        raise UnsupportedError("its weights are prepacked for a CUDA kernel. Export it with weight_prepacked=0.")
    _check_bits(bits)
    _check_block_size(block_size)
    if min(K, N) < 0:
        raise InvalidModelError(f"K and N are {K} and {N}, but neither may be negative.")
    check_floats(x, scales, bias)
    common_dtype("unpacking", packed.tensor, allowed=frozenset({UINT8}))
    x, blocks = ops.require_shape(x, (*x.shape[:-1], K), "A"), dims.ceil_div(K, block_size)
    if zero_points is None:
        zero_points = x.graph.constant(1 << (bits - 1), UINT8)
    elif zero_points.dtype == UINT8:
        zero_points = _arranged(zero_points, (N, dims.ceil_div(blocks * bits, 8)), "zero_points")
        zero_points = block_quantization.unpack(zero_points, bits, blocks)
    else:
        check_floats(x, zero_points)
        zero_points = _arranged(zero_points, (N, blocks), "zero_points")
    if groups is not None:  # It may be padded to whole blocks.
        groups = ops.narrow(ops.require_shape(checks.as_indices(groups, "g_idx"), [groups.size], "g_idx"), 0, 0, K)
        checks.require_within(groups, blocks - 1, "an entry of g_idx")
    packed, scales = (
        _arranged(packed, (N, blocks, block_size * bits // 8), "B"),
        _arranged(scales, (N, blocks), "scales"),
    )
    return ops.cast(
        add_bias(block_quantization.packed_matmul(x, packed, scales, zero_points, bits, groups), bias), x.dtype
    )


@onnx_op("GatherBlockQuantized", since=1, domain=MICROSOFT)
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """An index out of range gives zeros."""
    check_floats(scales)
    allowed = SUB_BYTE_INTEGERS | TINY_FLOATS | {UINT8}
    common_dtype("dequantising", data.tensor, (zero_points or data).tensor, allowed=allowed)
    axis, block_axis = ops.normalize_axis(gather_axis, data.rank), ops.normalize_axis(quantize_axis, data.rank)
    is_packed, is_float = data.dtype == UINT8, data.dtype in TINY_FLOATS
    if block_size or not is_float:
        _check_block_size(block_size)
    if is_packed:
        _check_bits(bits)
        if axis != 0 or block_axis != data.rank - 1 or axis == block_axis:
            raise InvalidModelError(
                f"gather_axis is {gather_axis} and quantize_axis is {quantize_axis}, but for {data.type} they must be "
                "the first axis and a different last one."
            )
    length = data.shape[block_axis] * (8 // bits if is_packed else 1)
    block = block_size or dims.maximum(length, 1)
    shape = (*data.shape[:block_axis], dims.ceil_div(length, block), *data.shape[block_axis + 1 :])
    scales = ops.broadcast_to(scales, shape) if is_float else ops.require_shape(scales, shape, "scales")
    if zero_points is None:
        zero_points = ops.full_like(scales, 1 << (bits - 1) if is_packed else 0)
    elif is_packed:
        rows = ops.require_shape(zero_points, (*shape[:-1], dims.ceil_div(shape[-1] * bits, 8)), "zero_points")
        zero_points = block_quantization.unpack(rows, bits, shape[-1])
    else:
        zero_points = ops.require_shape(zero_points, shape, "zero_points")

    indices, size = checks.as_indices(indices, "indices"), data.shape[axis]
    is_inside = (indices >= -size) & (indices < size)
    indices = ops.where(is_inside, ops.where(indices < 0, indices + size, indices), 0)
    result = block_quantization.take_dequantized(
        data, indices, scales, zero_points, bits=bits if is_packed else 8, axis=axis, block_axis=block_axis, block=block
    )
    return ops.where(ops.reshape(is_inside, (*indices.shape, *(1,) * (data.rank - axis - 1))), result, 0)
