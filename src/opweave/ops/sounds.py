"""Sound files, and the features that speech models start from. Features are computed in float64."""

from __future__ import annotations

import math

from opweave import ops
from opweave.ir import dims
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import FLOAT32, FLOAT64
from opweave.ir.graph import Graph, Value
from opweave.ir.prims.sounds import DecodeWav
from opweave.ops import fourier, spectral_weights

LEAST_BAND = 1e-12  # Keeps the logarithm of silence finite.


def decode_wav(file: Value) -> tuple[Value, Value]:
    """[samples, channels] from -1 to 1, and the sample rate."""
    samples, rate = file.graph.emit(DecodeWav(Symbol("samples"), Symbol("channels")), file)
    return ops.cast(samples, FLOAT32) * 2.0**-15, rate


def power_spectrogram(x: Value, length: int, step: int) -> Value:
    """From [channels, samples] to [channels, frames, bins]. Hann windows are padded to a power of two."""
    count = dims.maximum(dims.floor_div(x.shape[1] - length, step) + 1, 0)
    frames = fourier.first_frames(x, 1, length, step, count)
    weighted = ops.cast(frames, FLOAT64) * spectral_weights.cosine_window(x.graph, length, (0.5, -0.5), periodic=True)
    spectrum = fourier.transform(ops.unsqueeze(weighted, [3]), 2, 1 << (length - 1).bit_length(), half_spectrum=True)
    return ops.reduce_sum_square(spectrum, [3])


def _counting(graph: Graph, count: dims.Dim) -> Value:
    return ops.cast(ops.iota(graph, count), FLOAT64)


def mel_cepstrum(power: Value, rate: Value, hertz: tuple[float, float], bands: int, count: int) -> Value:
    """The first `count` coefficients for each spectrum on the last axis, from HTK's triangles between the `hertz`."""
    graph, bins, corner = power.graph, power.shape[-1], spectral_weights.MEL_CORNER_HERTZ
    at, spacing = ops.unsqueeze(_counting(graph, bins), [1]), 0.5 * ops.cast(rate, FLOAT64) / (bins - 1)
    first, last = ops.floor(1.5 + hertz[0] / spacing), ops.floor(hertz[1] / spacing)
    graph.require(
        ops.to_dim(last < bins), f"the upper frequency limit is {hertz[1]}, which is above half the sample rate."
    )
    low, high = (math.log1p(each / corner) for each in hertz)
    places = (ops.log1p(at * spacing / corner) - low) * ((bands + 1) / (high - low)) - 1  # In bands.
    triangles = ops.where((at >= first) & (at <= last), 1 - ops.absolute(places - _counting(graph, bands)), 0)
    levels = ops.matmul(ops.sqrt(ops.cast(power, FLOAT64)), ops.maximum(triangles, 0))
    angles = ops.unsqueeze(_counting(graph, bands) + 0.5, [1]) * _counting(graph, count) * (math.pi / bands)
    return ops.matmul(ops.log(ops.maximum(levels, LEAST_BAND)), ops.cos(angles) * math.sqrt(2 / bands))
