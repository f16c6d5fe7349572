"""ONNX Runtime's Attention and QAttention, which project their input themselves."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.domains import MICROSOFT
from opweave.frontends.onnx.inputs import check_floats, check_rank, one_dim, required
from opweave.frontends.onnx.operators.microsoft_heads import attend, check_heads, with_past
from opweave.frontends.onnx.operators.microsoft_layers import add_bias
from opweave.frontends.onnx.operators.microsoft_quantization import matmul_integer_to_float
from opweave.frontends.onnx.signatures import Ints, NodeContext, onnx_op
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import FLOAT32
from opweave.ir.graph import Value
from opweave.ops import attention, checks

ROTARY_BASE = 10000


def _rotated(heads: Value, first: Dim, width: int) -> Value:
    """Without a cache of angles, they are those of GPT-NeoX."""
    if width < 0 or width % 2:
        raise InvalidModelError(f"rotary_embedding_dim is {width}, but it must be even and at least 0.")
    pairs = (width or heads.shape[3]) // 2
    shares = ops.cast(ops.iota(heads.graph, pairs), FLOAT32) / pairs
    positions = ops.cast(ops.unsqueeze(ops.iota(heads.graph, heads.shape[2]), [1]) + first, FLOAT32)
    angles = positions / ops.power(ROTARY_BASE, shares)
    return attention.rotate(heads, ops.cos(angles), ops.sin(angles), interleaved=False)


def _attend_to_self(
    projected: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None = None,
    used: Dim | None = None,
    *,
    heads: int,
    widths: Shape = (),
    rotary_width: int | None,
    is_causal: bool,
    penalty: float,
    scale: float,
    output_count: int,
) -> list[Value]:
    check_heads(num_heads=heads)
    parts = ops.split(projected, 2, widths or (projected.shape[2] // 3,) * 3)
    queries, keys, values = (attention.split_heads(each, heads) for each in parts)
    past_length: Dim = 0
    if past is not None:
        check_rank(past, "past", 5)
        past_length = past.shape[3] if used is None else used
    if rotary_width is not None:
        queries, keys = (_rotated(each, past_length, rotary_width) for each in (queries, keys))
    present = [keys, values]
    if past is not None:
        past_keys, past_values = (ops.squeeze(half, [0]) for half in ops.split(past, 0, (1, 1)))
        keys, present[0] = with_past(keys, past_keys, "the past keys", used)
        values, present[1] = with_past(values, past_values, "the past values", used)
    result, _ = attend(
        queries, keys, values, mask, bias, past_length, is_causal=is_causal, penalty=penalty, scale=scale
    )
    return [result, ops.stack(present)] if output_count > 1 else [result]


@onnx_op("Attention", since=1, domain=MICROSOFT)
def projected_attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    do_rotary: bool = False,
    mask_filter_value: float = -10000,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0,
    unidirectional: bool = False,
    node: NodeContext,
) -> list[Value]:
    check_floats(x, weights, bias, past, attention_bias)
    check_rank(x, "the input", 3)
    check_rank(weights, "weights", 2)
    if len(qkv_hidden_sizes) not in (0, 3):
        raise InvalidModelError(f"qkv_hidden_sizes is {list(qkv_hidden_sizes)}, but it must have 3 entries.")
    used = None
    if past and past_present_share_buffer:
        used = one_dim(required(past_sequence_length, "past_sequence_length"), "past_sequence_length")
    return _attend_to_self(
        add_bias(ops.matmul(x, weights), bias),
        mask,
        past,
        attention_bias,
        used,
        heads=num_heads,
        widths=qkv_hidden_sizes,
        rotary_width=rotary_embedding_dim if do_rotary else None,
        is_causal=unidirectional,
        penalty=mask_filter_value,
        scale=scale,
        output_count=node.output_count,
    )


@onnx_op("QAttention", since=1, domain=MICROSOFT)
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weights_scale: Value,
    mask: Value | None = None,
    x_zero_point: Value | None = None,
    weights_zero_point: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    do_rotary: bool = False,
    mask_filter_value: float = -10000,
    past_present_share_buffer: int = 0,
    scale: float = 0,
    unidirectional: bool = False,
    node: NodeContext,
) -> list[Value]:
    check_floats(bias, past)
    check_rank(x, "the input", 3)
    check_rank(weights, "weight", 2)
    if past and past_present_share_buffer:
        raise InvalidModelError("past_present_share_buffer is set, but no input tells how much of the past is used.")
    x_scale = checks.single(x_scale, "input_scale")
    return _attend_to_self(
        matmul_integer_to_float(x, weights, x_scale, weights_scale, x_zero_point, weights_zero_point, bias),
        mask,
        past,
        heads=num_heads,
        rotary_width=0 if do_rotary else None,
        is_causal=unidirectional,
        penalty=mask_filter_value,
        scale=scale,
        output_count=node.output_count,
    )
