"""Einstein summation, as matrix products wherever something is summed between two operands."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from opweave import ops
from opweave.errors import InvalidModelError, quoted
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.ir.graph import Value

Label = str | int  # A letter, or the place of an axis under the ellipsis, counted from the ellipsis's end.

_SUBSCRIPTS = re.compile(r"([A-Za-z]*)(?:(\.\.\.)([A-Za-z]*))?")


@dataclass(frozen=True)
class _Labelled:
    value: Value
    labels: list[Label]

    def sizes(self, labels: Sequence[Label]) -> Shape:
        return tuple(self.value.shape[self.labels.index(label)] for label in labels)

    def ordered(self, labels: Sequence[Label]) -> Value:
        return ops.transpose(self.value, [self.labels.index(label) for label in labels])

    def summed_to(self, kept: Collection[Label]) -> _Labelled:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Labelled(ops.reduce_sum(self.value, axes), [label for label in self.labels if label in kept])


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    """NumPy's `einsum`. Operands are combined from left to right."""
    given, output = _parse(equation, operands)
    # A lone product already accumulates widely; a longer chain must not round in between.
    values = operands if len(operands) == 2 else [ops.widen(operand) for operand in operands]
    total, *rest = map(_diagonal, values, given)
    last_uses = {label: at for at, labels in enumerate([*given[1:], output]) for label in labels}
    for at, factor in enumerate(rest):
        total = _multiply(total, factor, {label for label, last in last_uses.items() if last > at})
    return ops.cast(total.summed_to(output).ordered(output), operands[0].dtype)


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[list[Label]], list[Label]]:
    def invalid(reason: str) -> InvalidModelError:
        return InvalidModelError(f"the equation is {quoted(equation)}, but {reason}.")

    def labels_of(term: str, unnamed: int) -> list[Label]:
        if not (match := _SUBSCRIPTS.fullmatch(term)):
            raise invalid(f"{quoted(term)} must be letters with at most one ellipsis")
        return [*match[1], *range(-unnamed if match[2] else 0, 0), *(match[3] or "")]

    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        raise invalid(f"it needs one term for each of the {len(operands)} operands")
    given = [labels_of(term, x.rank - len(term.replace("...", ""))) for term, x in zip(terms, operands)]
    for term, labels, x in zip(terms, given, operands):
        if len(labels) != x.rank:
            raise invalid(f"{quoted(term)} must name the {x.rank} axes of {x.type}")
    unnamed = max(sum(isinstance(label, int) for label in labels) for labels in given)
    lone_letters = sorted(letter for letter, count in Counter(left).items() if letter.isalpha() and count == 1)
    output = labels_of(right if arrow else "..." + "".join(lone_letters), unnamed)
    if len(set(output)) != len(output) or not set(output) <= set().union(*given):
        raise invalid("each letter of the result must appear there once, and in an operand")
    return given, output


def _diagonal(x: Value, labels: list[Label]) -> _Labelled:
    """Keeps one axis for each label."""
    repeated = next((label for label in labels if labels.count(label) > 1), None)
    if repeated is None:
        return _Labelled(x, labels)
    tied = [axis for axis, label in enumerate(labels) if label == repeated]
    others = [axis for axis in range(x.rank) if axis not in tied]
    size = x.shape[tied[0]]
    for axis in tied:
        message = f"shape {{}} has no diagonal on axes {tied}: their sizes must be equal."
        x.graph.require(dims.equal(x.shape[axis], size), message, x.shape)
    picked = ops.gather(ops.transpose(x, others + tied), [ops.iota(x.graph, size)] * len(tied), len(others))
    return _diagonal(picked, [*(labels[axis] for axis in others), repeated])


def _multiply(a: _Labelled, b: _Labelled, needed: set[Label]) -> _Labelled:
    """The product, summed over every label that is not `needed` later."""
    a, b = a.summed_to(needed.union(b.labels)), b.summed_to(needed.union(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    left, right = a.ordered(batch + rows + inner), b.ordered(batch + inner + columns)
    depth = tuple(map(dims.broadcast, a.sizes(inner), b.sizes(inner)))
    left = ops.broadcast_to(left, a.sizes(batch + rows) + depth)
    right = ops.broadcast_to(right, b.sizes(batch) + depth + b.sizes(columns))
    left = ops.reshape(left, (*a.sizes(batch), dims.product(a.sizes(rows)), dims.product(depth)))
    right = ops.reshape(right, (*b.sizes(batch), dims.product(depth), dims.product(b.sizes(columns))))
    product = ops.matmul(left, right) if inner else left * right
    return _Labelled(
        ops.reshape(product, product.shape[:-2] + a.sizes(rows) + b.sizes(columns)), batch + rows + columns
    )
