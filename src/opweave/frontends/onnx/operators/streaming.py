"""CausalConvWithState and LinearAttention."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError, quoted
from opweave.frontends.onnx.inputs import check_rank
from opweave.frontends.onnx.signatures import NodeContext, one_of, onnx_op
from opweave.ir import dims
from opweave.ir.broadcasting import as_value
from opweave.ir.dims import Dim
from opweave.ir.dtypes import FLOATS
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import nn, streaming

UPDATE_RULES = ("linear", "gated", "delta", "gated_delta")


def _check_three_axes(**inputs: Value | None) -> None:
    for name, x in inputs.items():
        if x is not None:
            check_rank(x, name, 3)


@onnx_op("CausalConvWithState", since=27)
def causal_conv_with_state(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past_state: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> list[Value]:
    one_of("activation", activation, ("none", "silu", "swish"))
    _check_three_axes(input=x, weight=weight)
    common_dtype("a convolution", *(each.tensor for each in (x, weight, bias, past_state) if each), allowed=FLOATS)
    if dilation < 1:
        raise InvalidModelError(f"dilation is {dilation}, but it must be at least 1.")
    (batch, channels, _), taps = x.shape, weight.shape[2]
    x.graph.require(dims.less(0, taps), "weight has shape {}, but its last size must be at least 1.", weight.shape)
    weight = ops.reshape(ops.require_shape(weight, (channels, 1, taps), "weight"), (channels, taps))
    shape = (batch, channels, dims.maximum(taps - 1, 0) * dilation)
    history = ops.full_like(x, 0, shape) if past_state is None else ops.require_shape(past_state, shape, "past_state")
    result, present = streaming.causal_conv(x, weight, history, dilation)
    if bias is not None:
        result = result + ops.along_axis(ops.widen(ops.require_shape(bias, (channels,), "bias")), 1, 3)
    return [ops.cast(result if activation == "none" else nn.swish(result), x.dtype), present]


def _value_heads(q_num_heads: int, kv_num_heads: int, v_num_heads: int) -> int:
    counts = f"q_num_heads is {q_num_heads}, kv_num_heads {kv_num_heads} and v_num_heads {v_num_heads}"
    if min(q_num_heads, kv_num_heads) < 1 or v_num_heads < 0:
        raise InvalidModelError(f"{counts}, but the first two must be at least 1 and the last at least 0.")
    if q_num_heads % kv_num_heads or v_num_heads % kv_num_heads:
        raise InvalidModelError(f"{counts}, but each must be a multiple of kv_num_heads.")
    if v_num_heads and q_num_heads != kv_num_heads:
        raise InvalidModelError(f"{counts}, but the first two must be equal when v_num_heads is given.")
    return v_num_heads or kv_num_heads


def _features(x: Value, heads: int, name: str) -> Dim:
    width = x.shape[2]
    message = f"the last size of {name} is {{}}, but it must be a positive multiple of its {heads} heads."
    x.graph.require(dims.less(0, width) * dims.equal(width % heads, 0), message, width)
    return width // heads


@onnx_op("LinearAttention", since=27)
def linear_attention(
    query: Value,
    key: Value,
    value: Value,
    past_state: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str = "gated_delta",
    scale: float = 0,
    chunk_size: int = 64,  # A hint that does not change results.
    node: NodeContext,
) -> list[Value]:
    one_of("update_rule", update_rule, UPDATE_RULES)
    for name, given, is_needed in (("decay", decay, "gated" in update_rule), ("beta", beta, "delta" in update_rule)):
        if (given is not None) != is_needed:
            wanted = "given" if is_needed else "left out"
            raise InvalidModelError(f"update_rule is {quoted(update_rule)}, so {name} must be {wanted}.")
    _check_three_axes(query=query, key=key, value=value, decay=decay, beta=beta)
    common_dtype("attention", *(each.tensor for each in (query, key, value, decay, beta) if each), allowed=FLOATS)
    heads, (batch, length, _) = _value_heads(q_num_heads, kv_num_heads, v_num_heads), query.shape
    depth, width = _features(query, q_num_heads, "query"), _features(value, heads, "value")

    def by_head(x: Value, name: str, *sizes: Dim) -> Value:
        return ops.reshape(ops.require_shape(x, (batch, length, dims.product(sizes)), name), (batch, length, *sizes))

    def check_width(x: Value, name: str, one: Dim, other: Dim) -> None:
        fits = dims.either(dims.equal(x.shape[2], one), dims.equal(x.shape[2], other))
        x.graph.require(fits, f"the last size of {name} is {{}}, but it must be {{}} or {{}}.", x.shape[2], one, other)

    if decay is not None:
        check_width(decay, "decay", heads, heads * depth)
        decay = ops.stretch_to(by_head(decay, "decay", heads, decay.shape[2] // heads), (batch, length, heads, depth))
    if beta is not None:
        check_width(beta, "beta", 1, heads)
        beta = ops.stretch_to(by_head(beta, "beta", beta.shape[2], 1), (batch, length, heads, 1))
    readers, copies, shape = q_num_heads // kv_num_heads, heads // kv_num_heads, (batch, heads, depth, width)
    state = ops.full_like(query, 0, shape) if past_state is None else ops.require_shape(past_state, shape, "past_state")
    readings, *states = streaming.linear_attention(
        ops.repeat_each(by_head(query, "query", kv_num_heads, readers, depth), 2, copies),
        ops.repeat_each(by_head(key, "key", kv_num_heads, depth), 2, copies),
        by_head(value, "value", heads, width),
        ops.cast(state, ops.widen(query).dtype),
        log_decay=decay,
        rate=beta,
        keep_states=node.output_count > 2,
    )
    scaled = readings * (scale or 1 / ops.sqrt(as_value(depth, node.graph, readings.dtype)))
    result = ops.reshape(ops.cast(scaled, query.dtype), (batch, length, heads * readers * width))
    return [result, *(ops.cast(each, state.dtype) for each in states)]
