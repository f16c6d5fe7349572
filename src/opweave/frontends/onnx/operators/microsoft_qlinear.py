"""ONNX Runtime's operators from bytes to bytes, which its quantiser writes. Each tensor has one scale."""

from __future__ import annotations

from collections.abc import Callable

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.domains import MICROSOFT
from opweave.frontends.onnx.inputs import check_floats, required
from opweave.frontends.onnx.operators import quantization, windows
from opweave.frontends.onnx.operators.pools import pool_sliding
from opweave.frontends.onnx.signatures import Ints, onnx_op
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT32, INT8, UINT8
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import checks, nn, quantized_arithmetic
from opweave.ops.quantized_arithmetic import Grid, regrid
from opweave.ops.windows import pool

onnx_op("DequantizeLinear", since=1, domain=MICROSOFT)(quantization.dequantize_linear)


@onnx_op("QuantizeLinear", since=1, domain=MICROSOFT)
def quantize_linear(x: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 1) -> Value:
    # Unlike the standard operator, it divides half floats in float32.
    return quantization.quantize_linear(x, ops.widen(scale), zero_point, axis=axis)


def _grid(like: Value, scale: Value | None, zero_point: Value | None, name: str) -> Grid:
    scale, zero_point = required(scale, f"{name}_scale"), zero_point or ops.full_like(like, 0, ())
    check_floats(scale)
    common_dtype("this operator", like.tensor, zero_point.tensor, allowed=frozenset({INT8, UINT8}))
    scale = ops.cast(checks.single(scale, f"{name}_scale"), FLOAT32)
    return Grid(scale, checks.single(zero_point, f"{name}_zero_point"))


def _binary(function: Callable[[Value, Grid, Value, Grid, Grid], Value]) -> Callable[..., Value]:
    def translation(
        a: Value,
        a_scale: Value,
        a_zero_point: Value | None = None,
        b: Value | None = None,
        b_scale: Value | None = None,
        b_zero_point: Value | None = None,
        c_scale: Value | None = None,
        c_zero_point: Value | None = None,
    ) -> Value:
        b = required(b, "B")
        common_dtype("this operator", a.tensor, b.tensor)
        first, second = (a, _grid(a, a_scale, a_zero_point, "A")), (b, _grid(b, b_scale, b_zero_point, "B"))
        if _repeats_within_rows(a, b):  # ONNX Runtime then swaps the operands, which shows in the rounding.
            first, second = second, first
        return function(*first, *second, _grid(a, c_scale, c_zero_point, "C"))

    return translation


def _repeats_within_rows(a: Value, b: Value) -> bool:
    sizes = zip((*reversed(a.shape), *(1,) * b.rank), (*reversed(b.shape), *(1,) * a.rank))
    return next((own == 1 for own, other in sizes if (own, other) != (1, 1)), True)


onnx_op("QLinearAdd", since=1, domain=MICROSOFT)(_binary(quantized_arithmetic.add))
onnx_op("QLinearMul", since=1, domain=MICROSOFT)(_binary(quantized_arithmetic.multiply))


@onnx_op("QLinearSigmoid", since=1, domain=MICROSOFT)
def qlinear_sigmoid(
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None = None,
    y_scale: Value | None = None,
    y_zero_point: Value | None = None,
) -> Value:
    return _grid(x, y_scale, y_zero_point, "Y").stored(nn.sigmoid(_grid(x, x_scale, x_zero_point, "X").real(x)))


@onnx_op("QLinearLeakyRelu", since=1, domain=MICROSOFT)
def qlinear_leaky_relu(
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None = None,
    y_scale: Value | None = None,
    y_zero_point: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    real = _grid(x, x_scale, x_zero_point, "X").real(x)
    return _grid(x, y_scale, y_zero_point, "Y").stored(nn.leaky_relu(real, ops.full_like(real, alpha, ())))


@onnx_op("QLinearSoftmax", since=1, domain=MICROSOFT)
def qlinear_softmax(
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None = None,
    y_scale: Value | None = None,
    y_zero_point: Value | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    """`opset` is that of the Softmax which this replaced."""
    axis, scale = ops.normalize_axis(axis, x.rank), _grid(x, x_scale, x_zero_point, "X").scale
    axes = range(axis, x.rank) if opset < 13 else [axis]
    return quantized_arithmetic.softmax(x, scale, _grid(x, y_scale, y_zero_point, "Y"), axes)


@onnx_op("QLinearWhere", since=1, domain=MICROSOFT)
def qlinear_where(
    condition: Value,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    y: Value,
    y_scale: Value,
    y_zero_point: Value,
    z_scale: Value,
    z_zero_point: Value,
) -> Value:
    result = _grid(x, z_scale, z_zero_point, "z")
    if_true = regrid(x, _grid(x, x_scale, x_zero_point, "x"), result)
    return ops.where(condition, if_true, regrid(y, _grid(y, y_scale, y_zero_point, "y"), result))


@onnx_op("QLinearConcat", since=1, domain=MICROSOFT)
def qlinear_concat(y_scale: Value, y_zero_point: Value, *inputs: Value | None, axis: int) -> Value:
    if not inputs or len(inputs) % 3:
        raise InvalidModelError(f"{len(inputs)} inputs follow Y's, but each part needs data, a scale and a zero point.")
    result, parts = _grid(y_zero_point, y_scale, y_zero_point, "Y"), []
    for given, scale, zero_point in zip(inputs[::3], inputs[1::3], inputs[2::3]):
        part = required(given, "X")
        parts.append(regrid(part, _grid(part, scale, zero_point, "X"), result))
    return ops.concat(parts, axis)


@onnx_op("QLinearReduceMean", since=1, domain=MICROSOFT)
def qlinear_reduce_mean(
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None = None,
    y_scale: Value | None = None,
    y_zero_point: Value | None = None,
    *,
    axes: Ints,
    keepdims: bool,
) -> Value:
    grid, result = _grid(x, x_scale, x_zero_point, "data"), _grid(x, y_scale, y_zero_point, "reduced")
    axes = ops.normalize_axes(axes or range(x.rank), x.rank)
    return quantized_arithmetic.mean(x, grid, result, axes, keepdims=keepdims)


@onnx_op("QLinearGlobalAveragePool", since=1, domain=MICROSOFT)
def qlinear_global_average_pool(
    x: Value, x_scale: Value, x_zero_point: Value, y_scale: Value, y_zero_point: Value, *, channels_last: int = 0
) -> Value:
    first = 1 if channels_last else 2
    axes = tuple(range(first, first + len(windows.spatial_shape(x))))
    return qlinear_reduce_mean(x, x_scale, x_zero_point, y_scale, y_zero_point, axes=axes, keepdims=True)


def _to_standard(x: Value, channels_last: int) -> Value:
    windows.spatial_shape(x)
    return windows.channels_first(x) if channels_last else x


def _from_standard(x: Value, channels_last: int) -> Value:
    return windows.channels_last(x) if channels_last else x


@onnx_op("QLinearAveragePool", since=1, domain=MICROSOFT)
def qlinear_average_pool(
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None = None,
    y_scale: Value | None = None,
    y_zero_point: Value | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    channels_last: int = 0,
    count_include_pad: bool = False,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    grid, result = _grid(x, x_scale, x_zero_point, "x"), _grid(x, y_scale, y_zero_point, "y")
    x = _to_standard(x, channels_last)
    moving = pool_sliding(x, kernel_shape, auto_pad, ceil_mode, (), pads, strides)
    # Unlike AveragePool, this counts what a window overhangs in ceil mode as padding.
    pooled = windows.channels_first(
        quantized_arithmetic.average_pool(
            windows.channels_last(x), grid, result, kernel_shape, moving, counts_padding=count_include_pad
        )
    )
    # A window over the whole input is summed in integers.
    is_padded = any(pads) or auto_pad.startswith("SAME")
    is_whole = 0 if is_padded else dims.product(map(dims.equal, x.shape[2:], kernel_shape))
    if is_whole != 0:
        exact = quantized_arithmetic.mean(x, grid, result, range(2, x.rank), keepdims=True)
        pooled = exact if is_whole == 1 else ops.where(ops.equal(x.graph.from_dims(is_whole), 1), exact, pooled)
    return _from_standard(pooled, channels_last)


@onnx_op("NhwcMaxPool", since=1, domain=MICROSOFT)
def nhwc_max_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    moving = pool_sliding(_to_standard(x, 1), kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    return pool(x, "maximum", kernel_shape, moving)


@onnx_op("QLinearConv", since=1, domain=MICROSOFT)
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    weights: Value,
    weights_scale: Value,
    weights_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    result = quantization.qlinear_conv(
        _to_standard(x, channels_last),
        x_scale,
        x_zero_point,
        weights,
        weights_scale,
        weights_zero_point,
        y_scale,
        y_zero_point,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _from_standard(result, channels_last)
