"""Einstein summation. Unlike NumPy's, only the ellipsis broadcasts, and a letter may repeat in the result."""

from __future__ import annotations

import re

from opweave import ops
from opweave.errors import InvalidModelError, quoted
from opweave.frontends.tensorflow.signatures import tf_op
from opweave.ir.dims import Dim
from opweave.ir.graph import Value
from opweave.ops.einsum import einsum as contract

_TERM = r"[A-Za-z]{0,64}(?:\.\.\.[A-Za-z]{0,64})?"  # No tensor has more axes.
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})?)->({_TERM})")


def _labels(term: str, rank: int) -> str:
    """One character for each axis: a dot for those under the ellipsis."""
    return term.replace("...", "." * (rank - len(term) + 3))


def _with_equal_sizes(operands: list[Value], labels: list[str]) -> list[Value]:
    sizes: dict[str, Dim] = {}
    for x, own in zip(operands, labels):
        for label, size in zip(own, x.shape):
            if label != "." and (label not in sizes or isinstance(size, int)):
                sizes[label] = size
    shapes = [[sizes.get(label, size) for label, size in zip(own, x.shape)] for x, own in zip(operands, labels)]
    return [
        ops.require_shape(x, shape, f"the operand {quoted(own)}") for x, shape, own in zip(operands, shapes, labels)
    ]


@tf_op("Einsum")
def einsum(operands: list[Value], *, equation: str) -> Value:
    def invalid(reason: str) -> InvalidModelError:
        return InvalidModelError(f"the equation is {quoted(equation)}, but {reason}.")

    if not (match := _EQUATION.fullmatch(equation)) or len(terms := match[1].split(",")) != len(operands):
        raise invalid('it must be a term for each of one or two operands, "->", and a term for the result')
    labels, output = [_labels(term, x.rank) for term, x in zip(terms, operands)], match[2]
    for term, own, x in zip(terms, labels, operands):
        if len(own) != x.rank:
            raise invalid(f"{quoted(term)} must name the {x.rank} axes of {x.type}")
    unnamed = max(own.count(".") for own in labels)
    if unnamed and "..." not in output:
        raise invalid("the result needs an ellipsis for the axes that have no letter")
    distinct = "".join(each for at, each in enumerate(output) if each == "." or each not in output[:at])
    result = contract(f"{match[1]}->{distinct}", _with_equal_sizes(operands, labels))
    output = output.replace("...", "." * unnamed)
    repeats = {axis: output.index(each) for axis, each in enumerate(output) if each != "." and each in output[:axis]}
    result = ops.unsqueeze(result, list(repeats))
    for axis, first in repeats.items():  # The values lie on a diagonal.
        positions = ops.positions_along(result, first)
        result = ops.where(ops.equal(positions, ops.along_axis(positions, axis, result.rank)), result, 0)
    return result
