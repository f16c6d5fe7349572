"""Resize, Upsample and GridSample."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError, UnsupportedError
from opweave.frontends.onnx.inputs import check_rank
from opweave.frontends.onnx.operators.windows import channels_first, channels_last
from opweave.frontends.onnx.signatures import Floats, Ints, one_of, onnx_op
from opweave.ir import dims
from opweave.ir.dtypes import COMPLEX128, FLOAT32, FLOAT64, FLOATS, INT64, INTEGERS, NUMBERS, DType, extremes
from opweave.ir.graph import Value
from opweave.ops import resize
from opweave.ops.resize import Filter, Rounding, Stretch

CROP = "tf_crop_and_resize"
COORDINATES: dict[str, Callable[[Stretch], Value]] = {
    "half_pixel": Stretch.half_pixel,
    "half_pixel_symmetric": Stretch.half_pixel_symmetric,
    "pytorch_half_pixel": Stretch.half_pixel_or_first,
    "align_corners": Stretch.align_corners,
    "asymmetric": Stretch.asymmetric,
    "tf_half_pixel_for_nn": Stretch.half_pixel_unshifted,
}
ROUNDINGS: dict[str, Rounding] = {
    "round_prefer_floor": resize.round_half_down,
    "round_prefer_ceil": resize.round_half_up,
    "floor": ops.floor,
    "ceil": ops.ceil,
}


def _vector(name: str, vector: Value, count: int) -> Value:
    message = f"{name} has shape {{}}, but it must have {count} elements to suit the axes that are resized."
    vector.graph.require(dims.equal(vector.size, count), message, vector.shape)
    return ops.reshape(vector, (count,))


def _floats(name: str, vector: Value, count: int, dtype: DType = FLOAT32) -> list[Value]:
    if vector.dtype not in FLOATS:
        raise InvalidModelError(f"{name} is {vector.type}, but it must hold floats.")
    vector = ops.cast(_vector(name, vector, count), dtype)
    return [ops.reshape(part, ()) for part in ops.split(vector, 0, [1] * count)]


def _is(scalar: Value, number: float) -> bool:
    return scalar.constant is not None and bool(scalar.constant == number)


def _by_scales(x: Value, axes: Sequence[int], scales: Value) -> dict[int, Stretch]:
    factors = _floats("scales", scales, len(axes))
    for axis, factor in zip(axes, factors):
        is_valid = ops.to_dim((factor > 0) & (factor < np.inf))
        found = "is not" if factor.constant is None else f"is {factor.constant:g}, but it must be"
        x.graph.require(is_valid, f"the scale of axis {axis} {found} positive and finite.")
    sizes = [resize.scaled_size(x.shape[axis], factor) for axis, factor in zip(axes, factors)]
    return {axis: Stretch(x.shape[axis], size, factor) for axis, size, factor in zip(axes, sizes, factors)}


def _by_sizes(x: Value, axes: Sequence[int], sizes: Value, policy: str, precision: DType) -> dict[int, Stretch]:
    wanted, sources = ops.to_dims(_vector("sizes", sizes, len(axes))), [x.shape[axis] for axis in axes]
    for size, source in zip(wanted, sources):
        x.graph.require(dims.at_most(0, size), "sizes is {}, but no size may be negative.", wanted)
        has_source = dims.either(dims.less(0, source), dims.equal(size, 0))
        x.graph.require(has_source, "shape {} cannot be resized to {}: an empty axis must stay empty.", x.shape, wanted)
    factors = [resize.ratio(x, size, source, precision) for size, source in zip(wanted, sources)]
    if policy != "stretch":
        common = functools.reduce(ops.minimum if policy == "not_larger" else ops.maximum, factors)
        factors = [common] * len(axes)
        wanted = tuple(ops.to_dim(ops.cast(resize.round_half_up(common * source), INT64)) for source in sources)
    return dict(zip(axes, map(Stretch, sources, wanted, factors)))


def _in_resizing_order(stretches: dict[int, Stretch]) -> list[int]:
    """Axes that are known to shrink come first, so that the later steps have less to do."""
    grows = {axis: each.scale.constant is None or bool(each.scale.constant > 1) for axis, each in stretches.items()}
    return sorted(stretches, key=lambda axis: (grows[axis], axis))


def _as_floats(x: Value) -> Value:
    if x.dtype not in NUMBERS:
        raise UnsupportedError(f"the input is {x.type}, but only numbers can be interpolated. Use mode nearest.")
    if x.dtype in INTEGERS:
        return ops.cast(x, FLOAT32 if x.dtype.itemsize <= 2 else FLOAT64)
    return ops.widen(x)


def _from_floats(x: Value, dtype: DType, *, truncate: bool) -> Value:
    if dtype in INTEGERS:
        least, most = map(float, extremes(dtype))
        most = most if dtype.itemsize < 8 else float(np.nextafter(most, 0))  # The float is one above the integer.
        x = ops.clip(x if truncate else ops.round_half_even(x), least, most)
    return ops.cast(x, dtype)


def _interpolate(
    x: Value,
    stretches: dict[int, Stretch],
    coordinates: dict[int, Value],
    kernel: Filter,
    *,
    antialias: bool = False,
    exclude_outside: bool = False,
) -> Value:
    if not stretches:
        return x
    result = _as_floats(x)
    for axis in _in_resizing_order(stretches):
        scale = stretches[axis].scale
        # An axis whose scale only a run can tell may be the batch, whose items must not affect each other.
        options = {"exclude_outside": exclude_outside, "skip_zeros": scale.constant is None or _is(scale, 1)}
        if antialias:
            result = resize.interpolate_antialiased(result, axis, coordinates[axis], kernel, scale, **options)
        else:
            result = resize.interpolate(result, axis, coordinates[axis], kernel, **options)
    # The specification leaves the rounding of integers open. This is what ONNX Runtime does.
    return _from_floats(result, x.dtype, truncate=kernel is resize.LINEAR and not antialias)


def _changed(stretches: dict[int, Stretch]) -> dict[int, Stretch]:
    return {axis: each for axis, each in stretches.items() if not _is(each.scale, 1)}


@onnx_op("Resize", since=11)
def resize_(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: bool = False,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    one_of("mode", mode, ("nearest", "linear", "cubic"))
    one_of("keep_aspect_ratio_policy", keep_aspect_ratio_policy, ("stretch", "not_larger", "not_smaller"))
    transformation = one_of("coordinate_transformation_mode", coordinate_transformation_mode, (*COORDINATES, CROP))
    axes = ops.normalize_axes(axes or range(x.rank), x.rank)

    # An empty tensor stands for an input that is left out.
    if sizes is not None and (scales is None or scales.size == 0 or ops.decide(x.graph, sizes.size)):
        if scales is not None:
            x.graph.require(dims.equal(scales.size, 0), "both scales and sizes are given, but only one may be.")
        # Nearest elements are chosen in float32 whatever the data is, so that ties fall as in ONNX Runtime.
        precision = FLOAT64 if x.dtype in (FLOAT64, COMPLEX128) and mode != "nearest" else FLOAT32
        stretches = _by_sizes(x, axes, sizes, keep_aspect_ratio_policy, precision)
    elif scales is not None:
        stretches, precision = _by_scales(x, axes, scales), FLOAT32
    else:
        raise InvalidModelError("neither scales nor sizes is given, but one must be.")

    if transformation == CROP:
        if roi is None:
            raise InvalidModelError(f"roi is missing, but {CROP} needs it.")
        limits = _floats("roi", roi, 2 * len(axes), precision)
        regions = dict(zip(axes, zip(limits, limits[len(axes) :])))
        cropped = {axis for axis, (start, end) in regions.items() if not (_is(start, 0) and _is(end, 1))}
        stretches = _changed(stretches) | {axis: stretches[axis] for axis in cropped}
        coordinates = {axis: each.crop(*regions[axis]) for axis, each in stretches.items()}
    else:
        stretches = _changed(stretches)
        coordinates = {axis: COORDINATES[transformation](each) for axis, each in stretches.items()}

    if mode == "nearest":
        rounding = ROUNDINGS[one_of("nearest_mode", nearest_mode, tuple(ROUNDINGS))]
        for axis in _in_resizing_order(stretches):
            x = resize.take_nearest(x, axis, coordinates[axis], rounding)
    else:
        kernel = resize.LINEAR if mode == "linear" else resize.cubic(cubic_coeff_a)
        x = _interpolate(x, stretches, coordinates, kernel, antialias=antialias, exclude_outside=exclude_outside)
    if transformation == CROP:
        fill = ops.cast(x.graph.constant(extrapolation_value, FLOAT32), x.dtype)
        for axis, each in stretches.items():
            x = resize.fill_outside(x, axis, coordinates[axis], each.source, fill)
    return x


@onnx_op("Upsample", since=9)
@onnx_op("Resize", since=10, through=10)
def resize_asymmetric(x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    stretches = _changed(_by_scales(x, range(x.rank), scales))
    coordinates = {axis: each.asymmetric() for axis, each in stretches.items()}
    if one_of("mode", mode, ("nearest", "linear", "bilinear")) != "nearest":
        return _interpolate(x, stretches, coordinates, resize.LINEAR)
    for axis in _in_resizing_order(stretches):
        # These opsets name no rounding. ONNX Runtime rounds up where an axis shrinks.
        shrinks = stretches[axis].scale < 1
        x = resize.take_nearest(x, axis, coordinates[axis], lambda at: ops.where(shrinks, ops.ceil(at), ops.floor(at)))
    return x


@onnx_op("Upsample", since=7, through=8)
def upsample_by_attribute(x: Value, *, scales: Floats, mode: str = "nearest") -> Value:
    return resize_asymmetric(x, x.graph.constant(scales, FLOAT32), mode=mode)


@onnx_op("Upsample", since=1, through=6)
def upsample_image(x: Value, *, height_scale: float, width_scale: float, mode: str = "nearest") -> Value:
    check_rank(x, "the input", 4)
    return upsample_by_attribute(x, scales=(1, 1, height_scale, width_scale), mode=mode)


# Opset 20 dropped the "bi" from the names.
GRID_FILTERS: dict[str, Filter | None] = {
    "nearest": None,
    "linear": resize.LINEAR,
    "bilinear": resize.LINEAR,
    "cubic": resize.cubic(-0.75),
    "bicubic": resize.cubic(-0.75),
}


@onnx_op("GridSample", since=16)
def grid_sample(
    x: Value, grid: Value, *, align_corners: bool = False, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    kernel = GRID_FILTERS[one_of("mode", mode, tuple(GRID_FILTERS))]
    one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    image, rank = channels_last(x), x.rank - 2
    if grid.rank != x.rank or grid.dtype not in FLOATS:
        raise InvalidModelError(f"the grid is {grid.type}, but it must hold floats and have {x.rank} axes.")
    shape = (x.shape[0], *grid.shape[1:-1], rank)
    for found, wanted in zip(grid.shape, shape):
        x.graph.require(dims.equal(found, wanted), "the grid has shape {}, but it must have {}.", grid.shape, shape)
    # A point lists its coordinates from the last axis to the first.
    parts = ops.split(ops.widen(ops.reshape(grid, shape)), -1, [1] * rank)
    points = [ops.squeeze(part, [-1]) for part in reversed(parts)]
    result = resize.grid_sample(_as_floats(image) if kernel else image, points, kernel, padding_mode, align_corners)
    return channels_first(_from_floats(result, x.dtype, truncate=True) if kernel else result)
