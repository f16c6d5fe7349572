"""The weights that come before and after a Fourier transform, in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opweave import ops
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import FLOAT64, INT64
from opweave.ir.graph import Graph, Value
from opweave.ops.shapes import as_size

MEL_CORNER_HERTZ = 700


def cosine_window(graph: Graph, size: Dim, coefficients: Sequence[float], *, periodic: bool) -> Value:
    """The sum of coefficients[k] * cos(k * angle), where the angle makes one turn over the window."""
    angles = ops.cast(ops.iota(graph, size), FLOAT64) * math.tau / (size if periodic else size - 1)
    window = ops.full_like(angles, coefficients[0])
    # In this order Blackman's terms add up to exactly 0 at the ends and 1 at the peak.
    for harmonic in reversed(range(1, len(coefficients))):
        window = window + coefficients[harmonic] * ops.cos(harmonic * angles)
    return window


def mel_triangles(bands: Dim, length: Dim, rate: Dim, lowest: Value, highest: Value) -> Value:
    """[length // 2 + 1, bands]: triangles of height 1, whose corners are even in mels and rounded down to bins."""
    graph = lowest.graph
    bands, bins = as_size(graph, bands), as_size(graph, length) // 2 + 1
    graph.require(dims.less(0, rate), "the sample rate is {}, but it must be positive.", rate)
    lowest, highest = ops.cast(lowest, FLOAT64), ops.cast(highest, FLOAT64)
    is_ordered = (lowest >= 0) & (lowest <= highest) & (ops.floor(highest * (length + 1) / rate) <= bins)
    message = "the edges are out of range: they must rise, from no less than 0 to no more than half the rate of {}."
    graph.require(ops.to_dim(is_ordered), message, rate)

    # Mels are a logarithm of the frequency above the corner, and the logarithm's base and scale cancel.
    step = ops.log((MEL_CORNER_HERTZ + highest) / (MEL_CORNER_HERTZ + lowest)) / (bands + 2)
    hertz = lowest + (MEL_CORNER_HERTZ + lowest) * ops.expm1(ops.cast(ops.iota(graph, bands + 2), FLOAT64) * step)
    corners = ops.cast(hertz * (length + 1) / rate, INT64)
    left, peak, right = (ops.narrow(corners, 0, first, bands) for first in range(3))
    at = ops.unsqueeze(ops.iota(graph, bins), [1])
    width = ops.maximum(ops.where(at < peak, peak - left, right - peak), 1)
    return ops.maximum(1 - ops.cast(ops.absolute(at - peak), FLOAT64) / ops.cast(width, FLOAT64), 0)
