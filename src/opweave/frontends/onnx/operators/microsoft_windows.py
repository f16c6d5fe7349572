"""ONNX Runtime's own convolutions, pools and crops."""

from __future__ import annotations

from dataclasses import replace

import ml_dtypes

from opweave import ops
from opweave.frontends.onnx.domains import MICROSOFT
from opweave.frontends.onnx.inputs import check_floats, check_rank
from opweave.frontends.onnx.operators.convolutions import conv_transpose
from opweave.frontends.onnx.operators.microsoft_layers import add_bias, rows_at
from opweave.frontends.onnx.operators.pools import pool_sliding
from opweave.frontends.onnx.operators.windows import channels_first, channels_last, spatial_shape
from opweave.frontends.onnx.signatures import Ints, one_of, onnx_op
from opweave.ir import dims
from opweave.ir.dtypes import INT64
from opweave.ir.graph import Value
from opweave.ops import checks, crops, windows
from opweave.ops.windows import Sliding


@onnx_op("ConvTransposeWithDynamicPads", since=1, domain=MICROSOFT)
def conv_transpose_with_dynamic_pads(
    x: Value,
    weights: Value,
    pads: Value | None = None,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    strides: Ints = (),
) -> Value:
    whole = conv_transpose(
        x,
        weights,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        output_padding=output_padding,
        strides=strides,
    )
    if pads is None or auto_pad.startswith("SAME"):
        return whole
    rank = x.rank - 2
    cuts = ops.to_dims(ops.require_shape(pads, [2 * rank], "Pads"))
    for axis, (before, after) in enumerate(zip(cuts[:rank], cuts[rank:]), 2):
        x.graph.require(dims.at_most(0, dims.minimum(before, after)), "Pads is {}, but none may be negative.", cuts)
        whole = ops.narrow(whole, axis, before, whole.shape[axis] - before - after)
    return whole


@onnx_op("CropAndResize", since=1, domain=MICROSOFT)
def crop_and_resize(
    x: Value,
    boxes: Value,
    batch_indices: Value,
    crop_size: Value,
    *,
    extrapolation_value: float = 0,
    mode: str = "bilinear",
) -> Value:
    nearest = one_of("mode", mode.lower(), ("bilinear", "nearest")) == "nearest"
    check_floats(x, boxes)
    check_rank(x, "the input", 4)
    check_rank(batch_indices, "batch_indices", 1)
    images = checks.as_indices(batch_indices, "batch_indices")
    boxes = ops.require_shape(boxes, (images.size, 4), "rois")
    size = ops.to_dims(ops.require_shape(crop_size, [2], "crop_size"))
    x.graph.require(dims.less(0, dims.minimum(*size)), "crop_size is {}, but both sizes must be at least 1.", size)
    result = crops.crop_and_resize(
        channels_last(x), boxes, images, size, nearest=nearest, fill=extrapolation_value, exact_ends=True
    )
    return channels_first(result)


def _hidden_by(mask: Value, x: Value) -> Value:
    """Which elements of `x` the mask hides, as ONNX Runtime reads it."""
    space = spatial_shape(x)
    check_rank(mask, "the mask", x.rank)
    mask = ops.require_shape(checks.as_indices(mask, "the mask"), (*mask.shape[:2], *space), "the mask")
    area, planes = dims.product(space), dims.maximum(mask.shape[0] * mask.shape[1], 1)
    # A plane's flags start at its offset in `x` modulo the number of the mask's planes, not of its elements.
    starts = ops.unsqueeze(ops.iota(x.graph, x.shape[0] * x.shape[1]), [1]) * area
    within = ops.iota(x.graph, area)
    hidden = ops.equal(ops.take(ops.reshape(mask, [mask.size]), starts - starts / planes * planes + within, 0), 0)
    return ops.reshape(hidden & (within > 0) if len(space) > 1 else hidden, x.shape)


@onnx_op("MaxpoolWithMask", since=1, domain=MICROSOFT)
def max_pool_with_mask(
    x: Value,
    mask: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> Value:
    """Each row of a window ends before its first hidden element."""
    check_floats(x)
    moving = pool_sliding(x, kernel_shape, auto_pad, False, (), pads, strides)
    taps, stride, before, after = kernel_shape[-1], moving.strides[-1], moving.before[-1], moving.after[-1]
    lowest, none = float(ml_dtypes.finfo(x.dtype).min), (0,) * (x.rank - 1)
    tap, count = ops.iota(x.graph, taps), (before + x.shape[-1] + after - taps) // stride + 1
    places = ops.unsqueeze(ops.iota(x.graph, count), [1]) * stride + tap
    items, hidden = (
        ops.take(ops.pad(each, (*none, before), (*none, after), fill), places, -1)
        for each, fill in ((x, lowest), (_hidden_by(mask, x), False))
    )
    end = ops.reduce_min(ops.where(hidden, tap, taps), [-1], keepdims=True)
    rows = ops.reduce_max(ops.where(tap < end, items, lowest), [-1])
    across = replace(
        moving, strides=(*moving.strides[:-1], 1), before=(*moving.before[:-1], 0), after=(*moving.after[:-1], 0)
    )
    return channels_first(windows.pool(channels_last(rows), "maximum", (*kernel_shape[:-1], 1), across))


@onnx_op("WordConvEmbedding", since=1, domain=MICROSOFT)
def word_conv_embedding(
    words: Value,
    weights: Value,
    bias: Value,
    characters: Value,
    *,
    char_embedding_size: int = -1,
    conv_window_size: int = -1,
    embedding_size: int = -1,
) -> Value:
    """Words are rows of character codes, padded with 0. One that starts with 0 is empty, and gives zeros."""
    check_floats(weights, bias, characters)
    check_rank(words, "Sequence", 2)
    check_rank(weights, "W", 4)
    declared = zip((embedding_size, 1, conv_window_size, char_embedding_size), weights.shape)
    weights = ops.require_shape(weights, [found if size == -1 else size for size, found in declared], "W")
    width, longest = weights.shape[2], words.shape[1]
    message = "words have {} characters, but they need at least the window's {}."
    words.graph.require(dims.at_most(width, longest), message, longest, width)

    is_character = words > 0
    has_word = ops.narrow(is_character, 1, 0, 1)
    lengths = ops.maximum(ops.reduce_sum(ops.cast(is_character, INT64), [1], keepdims=True), width)
    codes = ops.where(has_word & (ops.positions_along(words, 1) < lengths), words, 0)
    filters = ops.transpose(ops.squeeze(ops.widen(weights), [1]), (1, 2, 0))
    sums = windows.conv(ops.widen(rows_at(characters, codes, "C")), filters, Sliding((1,), (1,), (0,), (0,)))
    is_within = ops.positions_along(sums, 1) + width <= ops.unsqueeze(lengths, [2])
    peaks = ops.reduce_max(ops.where(is_within, ops.tanh(add_bias(sums, bias)), -1), [1])
    return ops.cast(ops.where(has_word, peaks, 0), weights.dtype)
