"""Diagonals and bands of matrices."""

from __future__ import annotations

import math

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tensorflow.operators.array_inputs import with_axes, with_rows
from opweave.frontends.tensorflow.signatures import tf_op
from opweave.ir import dims
from opweave.ir.graph import Value
from opweave.ops import checks, diagonals, patterns
from opweave.ops.diagonals import Band


@tf_op("Diag")
def diag(diagonal: Value) -> Value:
    flat = ops.reshape(with_rows(diagonal, "the diagonal"), (diagonal.size,))
    return ops.reshape(matrix_diag(flat), diagonal.shape * 2)


@tf_op("DiagPart")
def diag_part(x: Value) -> Value:
    if x.rank == 0 or x.rank % 2:
        raise InvalidModelError(f"the input is {x.type}, but its rank must be even and at least 2.")
    half = x.shape[: x.rank // 2]
    square = ops.reshape(ops.require_shape(x, half * 2, "the input"), (dims.product(half),) * 2)
    return ops.reshape(matrix_diag_part(square), half)


def _band(k: Value | None, align: str) -> Band:
    """Whether it is one diagonal decides the rank of its packed form."""
    if k is None:
        return Band()
    with_axes(k, "k", 0, 1)
    numbers = ops.static_ints(k) if k.size != 1 and k.symbolic is None else ops.to_dims(k)
    if len(numbers) not in (1, 2):
        raise InvalidModelError(f"k is {k.type}, but it must have one element or two.")
    lowest, highest = numbers[0], numbers[-1]
    k.graph.require(dims.at_most(lowest, highest), "k is {}, but the lower diagonal must come first.", numbers)
    if ops.decide(k.graph, dims.equal(lowest, highest)):
        return Band(lowest, lowest)
    return Band(lowest, highest, align.startswith("RIGHT"), align.endswith("RIGHT"))


def _band_in(x: Value, k: Value | None, align: str) -> Band:
    rows, columns = with_axes(x, "the input", 2, math.inf).shape[-2:]
    band = _band(k, align)
    for number in (band.lowest, band.highest):
        exists = dims.either(dims.less(-rows, number) * dims.less(number, columns), dims.equal(number, 0))
        x.graph.require(exists, "matrices of shape {} have no diagonal {}.", (rows, columns), number)
    return band


def _in_rows(diagonal: Value, band: Band) -> Value:
    with_axes(diagonal, "the diagonal", 1 if band.count == 1 else 2, math.inf)
    return ops.unsqueeze(diagonal, [-2]) if band.count == 1 else diagonal


@tf_op("MatrixDiag", "BatchMatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag(
    diagonal: Value,
    k: Value | None = None,
    num_rows: Value | None = None,
    num_cols: Value | None = None,
    fill: Value | None = None,
    *,
    align: str = "LEFT_LEFT",
) -> Value:
    band = _band(k, align)
    diagonal = _in_rows(diagonal, band)
    least = diagonal.shape[-1] - dims.minimum(band.highest, 0), diagonal.shape[-1] + dims.maximum(band.lowest, 0)
    asked = tuple(-1 if x is None else ops.to_dim(with_axes(x, "a size", 0)) for x in (num_rows, num_cols))
    is_open = [dims.equal(size, -1) for size in asked]
    inferred = [dims.select(is_open[0] * is_open[1], dims.maximum(*least), size) for size in least]
    sizes = tuple(map(dims.select, is_open, inferred, asked))
    spare = dims.minimum(sizes[0] - least[0], sizes[1] - least[1])
    message = "the matrices are to have shape {}, but these diagonals need {}, with at most one size larger."
    diagonal.graph.require(dims.equal(spare, 0), message, asked, least)
    fill = ops.zero_of(diagonal) if fill is None else checks.single(fill, "padding_value")
    return diagonals.with_band(ops.broadcast_to(fill, diagonal.shape[:-2] + sizes), band, diagonal)


@tf_op("MatrixDiagPart", "BatchMatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part(x: Value, k: Value | None = None, fill: Value | None = None, *, align: str = "LEFT_LEFT") -> Value:
    band = _band_in(x, k, align)
    rows = diagonals.packed(x, band, ops.zero_of(x) if fill is None else checks.single(fill, "padding_value"))
    return ops.squeeze(rows, [-2]) if band.count == 1 else rows


@tf_op("MatrixSetDiag", "BatchMatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag(x: Value, diagonal: Value, k: Value | None = None, *, align: str = "LEFT_LEFT") -> Value:
    band = _band_in(x, k, align)
    return diagonals.with_band(x, band, _in_rows(diagonal, band))


@tf_op("MatrixBandPart", "BatchMatrixBandPart")
def matrix_band_part(x: Value, num_lower: Value, num_upper: Value) -> Value:
    """A negative count keeps the whole triangle."""
    sizes = with_axes(x, "the input", 2, math.inf).shape[-2:]
    for count, size, name, upper in zip((num_lower, num_upper), sizes, ("num_lower", "num_upper"), (True, False)):
        kept = ops.to_dim(with_axes(count, name, 0))
        x.graph.require(dims.at_most(kept, size), f"{name} is {{}}, but it must be at most {{}}.", kept, size)
        if (is_whole := dims.less(kept, 0)) != 1:
            x = patterns.triangle(x, dims.select(is_whole, size, kept) * (-1 if upper else 1), upper=upper)
    return x
