"""Fourier transforms. Unless the dtype is complex, the last axis holds a real part and perhaps an imaginary one."""

from __future__ import annotations

from opweave import ops
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import FLOAT64, FLOATS
from opweave.ir.graph import Value, apply
from opweave.ir.primitive import common_dtype
from opweave.ir.prims.fourier import ComplexFourier, Fourier
from opweave.ops.shapes import as_size


def transform(x: Value, axis: int, length: Dim, *, inverse: bool = False, half_spectrum: bool = False) -> Value:
    """`length` is that of the signal. A half spectrum has length // 2 + 1 frequencies, and its inverse is real."""
    return apply(Fourier(axis, as_size(x.graph, length), inverse, half_spectrum), x)


def complex_transform(x: Value, axes: tuple[int, ...], lengths: Shape, *, inverse: bool, half_spectrum: bool) -> Value:
    """The spectrum has a complex dtype, and so has the signal, unless the spectrum is a half one."""
    sizes = tuple(as_size(x.graph, length) for length in lengths)
    return apply(ComplexFourier(ops.normalize_axes(axes, x.rank), sizes, inverse, half_spectrum), x)


def frames(x: Value, axis: int, length: Dim, step: Dim) -> Value:
    """The axis becomes two: every whole run of `length` elements that starts at a multiple of `step`."""
    graph, size = x.graph, x.shape[axis]
    graph.require(dims.less(0, step), "the frame step is {}, but it must be at least 1.", step)
    graph.require(dims.less(0, length), "the frame length is {}, but it must be at least 1.", length)
    count = dims.floor_div(size - length, dims.maximum(step, 1)) + 1
    graph.require(dims.at_most(0, count), "the frame length is {}, but the signal has only {} samples.", length, size)
    return first_frames(x, axis, length, step, count)


def first_frames(x: Value, axis: int, length: Dim, step: Dim, count: Dim) -> Value:
    return ops.take(x, ops.unsqueeze(ops.iota(x.graph, count), [1]) * step + ops.iota(x.graph, length), axis)


@ops.in_wide_floats
def short_time_transform(x: Value, length: Dim, step: Dim, window: Value | None, *, half_spectrum: bool) -> Value:
    """From [batch, samples, parts] to [batch, frames, frequencies, 2]."""
    framed = frames(x, 1, length, step)
    if window is None:
        return transform(framed, 2, framed.shape[2], half_spectrum=half_spectrum)
    window = ops.require_shape(window, framed.shape[2:3], "the window")
    common_dtype("a Fourier transform", x.tensor, ops.widen(window).tensor, allowed=FLOATS)
    # In float32 the faint frequencies of a steady signal can round to 0, and a vocoder's atan(imag / real) to NaN.
    weighted = ops.cast(framed, FLOAT64) * ops.along_axis(ops.cast(window, FLOAT64), 2, 4)
    return ops.cast(transform(weighted, 2, framed.shape[2], half_spectrum=half_spectrum), x.dtype)
