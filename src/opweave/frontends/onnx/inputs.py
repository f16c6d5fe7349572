"""Checks of a node's inputs that its signature cannot express."""

from __future__ import annotations

from opweave.errors import InvalidModelError
from opweave.ir.dtypes import FLOATS
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype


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
