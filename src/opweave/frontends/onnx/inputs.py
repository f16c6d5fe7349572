"""Checks of a node's inputs that its signature cannot express."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import FLOATS
from opweave.ir.graph import MAX_RANK, Value
from opweave.ir.primitive import common_dtype
from opweave.ops import checks


def required(x: Value | None, name: str) -> Value:
    """For an input that follows an optional one, and so has a default in the signature."""
    if x is None:
        raise InvalidModelError(f"input {name} is required, but is missing.")
    return x


def check_paired(first: Value | None, second: Value | None, names: str) -> None:
    if (first is None) != (second is None):
        raise InvalidModelError(f"only one of {names} is given, but each needs the other.")


def check_floats(*operands: Value | None) -> None:
    common_dtype("this operator", *(each.tensor for each in operands if each), allowed=FLOATS)


def check_rank(x: Value, name: str, *allowed: int) -> None:
    if x.rank not in allowed:
        raise InvalidModelError(f"{name} is {x.type}, but it must have {' or '.join(map(str, allowed))} axes.")


def count_of(x: Value, name: str, most: int = MAX_RANK) -> int:
    """The length of a list such as a shape. Each entry costs work, and a file can declare a list of any length."""
    if (count := ops.decide(x.graph, x.size)) > most:
        raise InvalidModelError(f"{name} has {count} entries, but here it may have at most {most}.")
    return count


def dims_of(x: Value, name: str, most: int = MAX_RANK) -> Shape:
    count_of(x, name, most)
    return ops.to_dims(x)


def one_dim(x: Value, name: str) -> Dim:
    return ops.to_dim(checks.single(x, name))
