"""Binary-code quantisation: a row of weights is a sum of planes, each a scale times a vector of signs."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.ir import dims
from opweave.ir.dtypes import INT32
from opweave.ir.graph import Value


def decode(scales: Value, codes: Value, clusters: Sequence[tuple[int, int]], columns: int) -> Value:
    """The weights, [rows, columns]. Each cluster is the number of planes in a row, and the number of such rows.

    A plane is an element of `scales` and a row of `codes`, and those of one row of weights are neighbours.
    The first of a word's 32 columns is its lowest bit, and a set bit stands for +1.
    """
    if not clusters or any(bits < 1 or rows < 0 for bits, rows in clusters):
        raise InvalidModelError(f"the clusters are {list(clusters)!r:.80}, but each needs bits and a count of rows.")
    if codes.dtype != INT32 or codes.rank != 2:
        raise InvalidModelError(f"the binary codes are {codes.type}, but they must be a matrix of int32.")
    graph, counts, words = codes.graph, [bits * rows for bits, rows in clusters], codes.shape[1]
    fits = dims.less(0, columns) * dims.at_most(columns, 32 * words)
    graph.require(fits, f"the hidden size is {columns}, but the codes allow 1 to {{}}.", 32 * words)
    codes = ops.require_shape(codes, (sum(counts), words), "the binary codes")
    scales = ops.unsqueeze(ops.require_shape(scales, (sum(counts),), "the scales"), [1])
    flags = ops.shift_right(ops.unsqueeze(codes, [2]), graph.constant(range(32), INT32)) & 1
    flags = ops.narrow(ops.reshape(flags, (sum(counts), 32 * words)), 1, 0, columns)
    planes = ops.split(ops.where(flags > 0, scales, -scales), 0, counts)
    sums = [ops.reduce_sum(ops.reshape(each, (n, bits, columns)), [1]) for each, (bits, n) in zip(planes, clusters)]
    return ops.concat(sums, 0)
