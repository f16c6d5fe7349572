"""DFT and STFT."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.inputs import one_dim
from opweave.frontends.onnx.signatures import onnx_op
from opweave.ir import dims
from opweave.ir.graph import Value
from opweave.ops import fourier


@onnx_op("DFT", since=17, through=19)
def dft_by_attribute(
    x: Value, dft_length: Value | None = None, *, axis: int = 1, inverse: bool = False, onesided: bool = False
) -> Value:
    if x.rank < 2:
        raise InvalidModelError(f"the input is {x.type}, but it needs an axis of samples and one of their parts.")
    at = ops.normalize_axis(axis, x.rank)
    if at == x.rank - 1:
        raise InvalidModelError(f"axis is {axis}, which holds the parts of each number, but it must be an earlier one.")
    if onesided:
        parts, kind = (2, "inverse transform needs complex") if inverse else (1, "transform needs real")
        message = f"the input has shape {{}}, but a one-sided {kind} numbers, so the last size must be {parts}."
        x.graph.require(dims.equal(x.shape[-1], parts), message, x.shape)
    if dft_length is None:
        length = 2 * (x.shape[at] - 1) if onesided and inverse else x.shape[at]
    else:
        length = one_dim(dft_length, "dft_length")
        x.graph.require(dims.less(0, length), "dft_length is {}, but it must be at least 1.", length)
    return fourier.transform(x, at, length, inverse=inverse, half_spectrum=onesided)


@onnx_op("DFT", since=20)
def dft(
    x: Value,
    dft_length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
) -> Value:
    at = -2 if axis is None else ops.static_axis(axis)
    return dft_by_attribute(x, dft_length, axis=at, inverse=inverse, onesided=onesided)


@onnx_op("STFT", since=17)
def stft(
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: bool = True,
) -> Value:
    # PyTorch exports real signals without the axis of parts, and ONNX Runtime accepts them.
    signal = ops.unsqueeze(signal, [2]) if signal.rank == 2 else signal
    if signal.rank != 3:
        raise InvalidModelError(f"the signal is {signal.type}, but it must be [batch, samples, 1 or 2].")
    if frame_length is not None:
        length = one_dim(frame_length, "frame_length")
    else:
        length = signal.shape[1] if window is None else window.size
    step = one_dim(frame_step, "frame_step")
    return fourier.short_time_transform(signal, length, step, window, half_spectrum=onesided)
