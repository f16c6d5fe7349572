"""The activations, products and normalisations that ONNX Runtime's optimiser fuses."""

from __future__ import annotations

from collections.abc import Callable

from opweave import ops
from opweave.errors import InvalidModelError, UnsupportedError, quoted
from opweave.frontends.onnx.domains import MICROSOFT
from opweave.frontends.onnx.inputs import check_floats, check_paired, check_rank, required
from opweave.frontends.onnx.operators.casts import at_least, float_dtype
from opweave.frontends.onnx.operators.convolutions import conv
from opweave.frontends.onnx.operators.normalization import EPSILON, rms_normalization
from opweave.frontends.onnx.operators.products import gemm_of_matrices
from opweave.frontends.onnx.signatures import Floats, Ints, onnx_op
from opweave.ir.dtypes import FLOAT32, INT32
from opweave.ir.graph import Value
from opweave.ops import checks, nn

BERT_EPSILON = 1e-12

# The number of parameters, and the function that takes them.
ACTIVATIONS: dict[str, tuple[int, Callable[..., Value]]] = {
    "Celu": (1, nn.celu),
    "Clip": (2, ops.clip),
    "Elu": (1, nn.elu),
    "HardSigmoid": (2, nn.hard_sigmoid),
    "HardSwish": (0, nn.hard_swish),
    "LeakyRelu": (1, nn.leaky_relu),
    "Relu": (0, nn.relu),
    "ParametricSoftplus": (2, nn.scaled_softplus),
    "ScaledTanh": (2, nn.scaled_tanh),
    "Selu": (2, nn.elu),
    "Sigmoid": (0, nn.sigmoid),
    "Softplus": (0, nn.softplus),
    "Softsign": (0, nn.softsign),
    "Tanh": (0, ops.tanh),
    "ThresholdedRelu": (1, nn.thresholded_relu),
}


def rows_at(table: Value, indices: Value, name: str) -> Value:
    check_rank(table, name, 2)
    indices = checks.as_indices(indices, f"an index into {name}")
    # In this domain a negative index is an error, so it is moved to where `take` cannot count it from the end.
    return ops.take(table, ops.where(indices < 0, indices - table.shape[0], indices), 0)


def _per_feature(parameter: Value, x: Value, name: str) -> Value:
    return ops.cast(ops.require_shape(parameter, x.shape[-1:], name), x.dtype)


def add_bias(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + _per_feature(bias, x, "the bias")


@onnx_op("Gelu", since=1, domain=MICROSOFT)
def gelu(x: Value) -> Value:
    check_floats(x)
    return nn.gelu(x)


@onnx_op("BiasGelu", since=1, domain=MICROSOFT)
def bias_gelu(x: Value, bias: Value) -> Value:
    check_floats(x, bias)
    return ops.cast(nn.gelu(add_bias(ops.widen(x), bias)), x.dtype)


@onnx_op("FastGelu", since=1, domain=MICROSOFT)
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    check_floats(x, bias)
    return ops.cast(nn.gelu_tanh(add_bias(ops.widen(x), bias)), x.dtype)


@onnx_op("QuickGelu", since=1, domain=MICROSOFT)
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    check_floats(x)
    return nn.swish(x, alpha)


@onnx_op("FusedMatMul", since=1, domain=MICROSOFT)
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    check_floats(a, b)
    if (transBatchA or transBatchB) and (a.rank != b.rank or a.rank < 3):
        raise InvalidModelError(
            f"the inputs are {a.type} and {b.type}, but to transpose a batch they need the same rank of at least 3."
        )

    def arranged(x: Value, is_batch_inside: int, is_transposed: int) -> Value:
        x = ops.move_axis(x, 0, -2) if is_batch_inside else x
        x = ops.matrix_transpose(x) if is_transposed and x.rank > 1 else x
        return x if alpha == 1 else ops.widen(x)  # A narrow product may overflow before it is scaled down.

    product = ops.matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return product if alpha == 1 else ops.cast(product * alpha, a.dtype)


def activated(x: Value, activation: str, parameters: Floats) -> Value:
    if not activation:
        return x
    if activation not in ACTIVATIONS:
        raise UnsupportedError(f"activation is {quoted(activation)}, but only {', '.join(ACTIVATIONS)} are supported.")
    count, function = ACTIVATIONS[activation]
    if count and len(parameters) != count:
        raise InvalidModelError(f"{activation} is given the parameters {list(parameters)}, but it needs {count}.")
    return function(x, *parameters[:count])


@onnx_op("FusedGemm", since=1, domain=MICROSOFT)
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if activation not in ("", "Relu"):
        check_floats(a, b, c)
    named = (activation_alpha, activation_gamma if activation == "Selu" else activation_beta)
    needed = named[: ACTIVATIONS[activation][0]] if activation in ACTIVATIONS else ()
    product = gemm_of_matrices(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return activated(product, activation, tuple(each for each in needed if each is not None))


@onnx_op("FusedConv", since=1, domain=MICROSOFT)
def fused_conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    check_floats(x, weights, bias, residual)
    result = conv(
        x,
        weights,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    result = result if residual is None else result + ops.require_shape(residual, result.shape, "Z")
    return activated(result, activation, activation_params)


def _inverse_rms(x: Value, axis: int, epsilon: float) -> Value:
    axes = range(ops.normalize_axis(axis, x.rank), x.rank)
    return 1 / ops.sqrt(ops.reduce_mean(x * x, axes, keepdims=True) + epsilon)


@onnx_op("SimplifiedLayerNormalization", since=1)  # ONNX Runtime writes it into the default domain.
def simplified_layer_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1
) -> list[Value]:
    inverse = _inverse_rms(ops.widen(at_least(x, "stash_type", stash_type)), axis, epsilon)
    result = rms_normalization(x, ops.stretch_to(scale, x.shape), axis=axis, epsilon=epsilon, stash_type=stash_type)
    return [result, ops.cast(inverse, float_dtype("stash_type", stash_type))]


def _normalized(x: Value, gamma: Value, beta: Value | None, epsilon: float, *, centred: bool = True) -> Value:
    scaled = nn.standardize(x, axes=[-1], epsilon=epsilon, centred=centred) * _per_feature(gamma, x, "gamma")
    return scaled if beta is None else scaled + _per_feature(beta, x, "beta")


def _skip_sum(x: Value, skip: Value, bias: Value | None) -> Value:
    check_floats(x, skip)
    check_rank(x, "the input", 2, 3)
    return add_bias(ops.widen(x) + ops.stretch_to(ops.widen(skip), x.shape), bias)


@onnx_op("SkipLayerNormalization", since=1, domain=MICROSOFT)
def skip_layer_normalization(
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = BERT_EPSILON,
) -> list[Value]:
    total = _skip_sum(x, skip, bias)
    mean, variance = nn.moments(total, axes=[-1])
    statistics = (ops.cast(each, FLOAT32) for each in (mean, 1 / ops.sqrt(variance + epsilon)))
    return [ops.cast(_normalized(total, gamma, beta, epsilon), x.dtype), *statistics, ops.cast(total, x.dtype)]


@onnx_op("SkipSimplifiedLayerNormalization", since=1, domain=MICROSOFT)
def skip_simplified_layer_normalization(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = BERT_EPSILON
) -> list[Value]:
    total = _skip_sum(x, skip, bias)
    result = _normalized(total, gamma, None, epsilon, centred=False)
    inverse = ops.cast(_inverse_rms(total, -1, epsilon), FLOAT32)
    # The mean output is what was subtracted, which here is nothing.
    return [ops.cast(result, x.dtype), ops.full_like(inverse, 0), inverse, ops.cast(total, x.dtype)]


@onnx_op("EmbedLayerNormalization", since=1, domain=MICROSOFT)
def embed_layer_normalization(
    ids: Value,
    segment_ids: Value | None = None,
    words: Value | None = None,
    positions: Value | None = None,
    segments: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = BERT_EPSILON,
    mask_index_type: int = 1,
) -> list[Value]:
    words, positions = required(words, "word_embedding"), required(positions, "position_embedding")
    gamma, beta = required(gamma, "gamma"), required(beta, "beta")
    check_floats(words, positions, segments, gamma, beta)
    check_rank(ids, "input_ids", 2)
    if mask_index_type not in (0, 1):
        raise InvalidModelError(f"mask_index_type is {mask_index_type}, but it must be 0 or 1.")
    check_paired(segment_ids, segments, "segment_ids and segment_embedding")
    total = ops.widen(rows_at(words, ids, "word_embedding"))

    def embedded(table: Value, indices: Value, name: str) -> Value:
        table = ops.require_shape(table, (*table.shape[:1], words.shape[1]), name)
        return ops.widen(rows_at(table, ops.stretch_to(indices, ids.shape), name))

    total = total + embedded(positions, position_ids or ops.positions_along(ids, 1), "position_embedding")
    if segments and segment_ids:
        total = total + embedded(segments, segment_ids, "segment_embedding")
    is_token = ops.full_like(ids, 0) if mask is None else ops.equal(ops.require_shape(mask, ids.shape, "the mask"), 1)
    lengths = ops.reduce_sum(ops.cast(is_token, INT32), [1])
    return [ops.cast(_normalized(total, gamma, beta, epsilon), words.dtype), lengths, ops.cast(total, words.dtype)]
