"""Rows of a table, combined in bags."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from opweave import ops
from opweave.ir.dims import Shape
from opweave.ir.graph import Value

Combiner: TypeAlias = Literal["sum", "mean", "unit"]


def combine_in_bags(rows: Value, weights: Value, places: Sequence[Value], bags: Shape, combiner: Combiner) -> Value:
    """Weighted sums of the rows, each of which has a place among `bags`. An empty bag gives zeros.

    For "mean" the weights in a bag are scaled to a sum of 1, and for "unit" their squares are.
    """

    def totals(terms: Value) -> Value:
        return ops.scatter(ops.full_like(terms, 0, (*bags, *terms.shape[1:])), places, terms, combine="add")

    weights = ops.along_axis(weights, 0, rows.rank)
    sums = totals(rows * weights)
    if combiner == "sum":
        return sums
    divisors = totals(weights) if combiner == "mean" else ops.sqrt(totals(weights * weights))
    return sums / ops.where(totals(ops.full_like(weights, 1)) > 0, divisors, 1)
