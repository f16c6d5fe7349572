"""Quantising by a range of reals, and the operators that imitate it in floats while a model is trained."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tensorflow.operators.array_inputs import number_in
from opweave.frontends.tensorflow.signatures import tf_op
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT32, INT64, DType, compute_dtype
from opweave.ir.graph import Value
from opweave.ops import checks, ranges


def _half_up(x: Value) -> Value:
    whole = ops.floor(x)
    return ops.where(x - whole >= 0.5, whole + 1, whole)


ROUNDINGS = {"HALF_TO_EVEN": ops.round_half_even, "HALF_UP": _half_up, "HALF_AWAY_FROM_ZERO": ops.round_half_away}


def _check_axis(x: Value, axis: int) -> None:
    if not -1 <= axis < x.rank:
        raise InvalidModelError(f"axis is {axis}, but it must be an axis of {x.type}, or -1 for one range in all.")


def _ends(x: Value, least: Value, most: Value, axis: int) -> tuple[Value, Value]:
    """Shaped to broadcast against `x`. An axis of -1 means that there is one range."""
    _check_axis(x, axis)

    def spread(end: Value, name: str) -> Value:
        if axis == -1:
            return checks.single(end, name)
        return ops.along_axis(ops.require_shape(end, (x.shape[axis],), name), axis, x.rank)

    return spread(least, "the minimum"), spread(most, "the maximum")


def _require_ordered(least: Value, most: Value) -> None:
    least.graph.require(ops.to_dim(ops.reduce_min(least <= most)), "a minimum is above its maximum, but may not be.")


def _nudged(least: Value, most: Value, num_bits: int, narrow_range: bool) -> ranges.Nudged:
    if not 2 <= num_bits <= 16:
        raise InvalidModelError(f"num_bits is {num_bits}, but it must be from 2 to 16.")
    return ranges.Nudged(least, most, int(narrow_range), 2**num_bits - 1)


def _stated_ends(x: Value, least: float, most: float) -> tuple[Value, Value]:
    if not least < most:
        raise InvalidModelError(f"min is {least} and max is {most}, but min must be the smaller.")
    return x.graph.constant(least, FLOAT32), x.graph.constant(most, FLOAT32)


def _channel_axis(x: Value) -> int:
    return ops.normalize_axis(-1, x.rank)


@tf_op("FakeQuantWithMinMaxArgs")
def fake_quant_stated(x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Value:
    return _nudged(*_stated_ends(x, min, max), num_bits, narrow_range).nearest_level(x)


@tf_op("FakeQuantWithMinMaxVars")
def fake_quant(x: Value, least: Value, most: Value, *, num_bits: int, narrow_range: bool) -> Value:
    return _nudged(*_ends(x, least, most, -1), num_bits, narrow_range).nearest_level(x)


@tf_op("FakeQuantWithMinMaxVarsPerChannel")
def fake_quant_channels(x: Value, least: Value, most: Value, *, num_bits: int, narrow_range: bool) -> Value:
    return _nudged(*_ends(x, least, most, _channel_axis(x)), num_bits, narrow_range).nearest_level(x)


def _gradients(levels: ranges.Nudged, gradient: Value, x: Value, axes: range) -> list[Value]:
    through, *to_ends = levels.gradients(ops.require_shape(gradient, x.shape, "the gradient"), x)
    return [through, *(ops.reduce_sum(each, axes) for each in to_ends)]


@tf_op("FakeQuantWithMinMaxArgsGradient")
def fake_quant_stated_gradient(
    gradient: Value, x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Value:
    return _gradients(_nudged(*_stated_ends(x, min, max), num_bits, narrow_range), gradient, x, range(0))[0]


@tf_op("FakeQuantWithMinMaxVarsGradient")
def fake_quant_gradient(
    gradient: Value, x: Value, least: Value, most: Value, *, num_bits: int, narrow_range: bool
) -> list[Value]:
    return _gradients(_nudged(*_ends(x, least, most, -1), num_bits, narrow_range), gradient, x, range(x.rank))


@tf_op("FakeQuantWithMinMaxVarsPerChannelGradient")
def fake_quant_channels_gradient(
    gradient: Value, x: Value, least: Value, most: Value, *, num_bits: int, narrow_range: bool
) -> list[Value]:
    levels = _nudged(*_ends(x, least, most, _channel_axis(x)), num_bits, narrow_range)
    return _gradients(levels, gradient, x, range(x.rank - 1))


@tf_op("QuantizeAndDequantize")
def round_trip_stated(
    x: Value, *, signed_input: bool, num_bits: int, range_given: bool, input_min: float, input_max: float
) -> Value:
    least, most = x.graph.constant(input_min, x.dtype), x.graph.constant(input_max, x.dtype)
    return round_trip(x, least, most, signed_input=signed_input, num_bits=num_bits, range_given=range_given)


@tf_op("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def round_trip(
    x: Value,
    least: Value,
    most: Value,
    bits: Value | None = None,
    *,
    signed_input: bool,
    range_given: bool,
    num_bits: int = 8,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    count = num_bits if bits is None else number_in(bits, "num_bits")
    fits = dims.less(0, count) * dims.less(count, 63 - signed_input)
    x.graph.require(fits, f"num_bits is {{}}, but it must be from 1 to {62 - signed_input}.", count)
    if range_given:
        least, most = _ends(x, least, most, axis)
        if axis == -1:
            _require_ordered(least, most)
    else:
        _check_axis(x, axis)
        others = [other for other in range(x.rank) if other != axis]
        least, most = ops.reduce_min(x, others, keepdims=True), ops.reduce_max(x, others, keepdims=True)
    beyond = ops.shift_left(x.graph.constant(1, INT64), x.graph.from_dims(count - int(signed_input)))
    levels = int(narrow_range) - beyond if signed_input else beyond * 0, beyond - 1
    first, last = (ops.cast(level, compute_dtype(x.dtype)) for level in levels)
    return ranges.nearest_symmetric_level(x, least, most, first, last, ROUNDINGS[round_mode], clips=range_given)


@tf_op("QuantizeAndDequantizeV4Grad")
def round_trip_gradient(gradient: Value, x: Value, least: Value, most: Value, *, axis: int) -> list[Value]:
    low, high = _ends(x, least, most, axis)
    through = ops.require_shape(gradient, x.shape, "the gradient") * ops.cast((x >= low) & (x <= high), x.dtype)
    return [through, ops.full_like(least, 0), ops.full_like(most, 0)]


def _check_mode(mode: str, axis: int) -> None:
    if mode == "MIN_FIRST" and axis != -1:
        raise InvalidModelError(f"axis is {axis}, but in mode MIN_FIRST it must be -1.")


@tf_op("QuantizeV2")
def quantize(
    x: Value,
    least: Value,
    most: Value,
    *,
    T: DType,
    mode: str,
    round_mode: str,
    narrow_range: bool,
    axis: int,
    ensure_minimum_range: float,
) -> list[Value]:
    _check_mode(mode, axis)
    if round_mode == "HALF_TO_EVEN" and mode != "SCALED":
        raise InvalidModelError(f"mode is {mode}, but round_mode HALF_TO_EVEN needs mode SCALED.")
    least, most = _ends(x, least, most, axis)
    _require_ordered(least, most)
    margin = ops.maximum(ops.maximum(ops.absolute(least), ops.absolute(most)), 1) * ensure_minimum_range
    least = ops.minimum(least, 0)
    most = ops.maximum(ops.maximum(most, least + margin), 0)
    if mode == "SCALED":
        levels, least, most = ranges.quantize_scaled(x, least, most, T, ROUNDINGS[round_mode], narrow_range)
    else:
        levels = (ranges.quantize_from_least if mode == "MIN_FIRST" else ranges.quantize_spanning)(x, least, most, T)
    return [levels, *(ops.reshape(end, () if axis == -1 else (end.size,)) for end in (least, most))]


@tf_op("Dequantize")
def dequantize(x: Value, least: Value, most: Value, *, mode: str, narrow_range: bool, axis: int, dtype: DType) -> Value:
    _check_mode(mode, axis)
    if dtype != FLOAT32 and mode != "MIN_COMBINED":
        raise InvalidModelError(f"mode is {mode}, but a bfloat16 result needs mode MIN_COMBINED.")
    least, most = _ends(x, least, most, axis)
    if mode == "SCALED":
        return ranges.dequantize_scaled(x, least, most, narrow_range)
    convert = ranges.dequantize_from_least if mode == "MIN_FIRST" else ranges.dequantize_spanning
    return ops.cast(convert(x, least, most), dtype)
