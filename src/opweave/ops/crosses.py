"""Crossed features: within each row, every way to take one value from each of several columns."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from opweave import ops
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT64
from opweave.ir.graph import Value
from opweave.ir.string_hashes import MURMUR_FACTOR
from opweave.ops import ragged
from opweave.ops.fingerprints import folded
from opweave.ops.ragged import Rows


def combinations(columns: Sequence[Rows]) -> tuple[list[Value], Value]:
    """What each combination takes from each column, and their splits. The last column varies fastest."""
    graph, size = columns[0].splits.graph, columns[0].splits.size
    for other in (column.splits.size for column in columns):
        graph.require(dims.equal(other, size), "one input has {} rows, but another has {}.", size - 1, other - 1)
    splits = [ops.require_shape(column.splits, (size,), "the splits") for column in columns]
    lengths = list(map(ragged.lengths_of, splits))
    estimate = ops.reduce_sum(functools.reduce(operator.mul, (ops.cast(each, FLOAT64) for each in lengths)))
    graph.require(ops.to_dim(estimate < 2**40), "there are more than 2**40 crosses.")
    crossed = ragged.splits_of_lengths(functools.reduce(operator.mul, lengths))
    rows, rest = ragged.places(crossed, ragged.total_of(crossed))
    taken = []
    for column, starts, counts in reversed(list(zip(columns, splits, lengths))):
        count = ops.gather(counts, [rows])
        taken.append(ops.gather(column.values, [ops.gather(starts, [rows]) + ops.remainder(rest, count)]))
        rest = rest / count
    return taken[::-1], crossed


def chained_hash(hashes: Sequence[Value]) -> Value:
    """One uint64 for several, which depends on their order."""
    total = hashes[0]
    for each in hashes[1:]:
        mixed = total ^ MURMUR_FACTOR ^ folded(each * MURMUR_FACTOR) * MURMUR_FACTOR
        total = folded(folded(mixed * MURMUR_FACTOR) * MURMUR_FACTOR)
    return total
