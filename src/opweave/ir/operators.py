"""Python's operators on values. `==` is left alone, so that values can be keys: use `ops.equal`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opweave.ir.graph import Value


def _call(function: str, *operands: Any) -> Value:
    from opweave.ir.broadcasting import elementwise  # It builds on `Value`, which inherits from this module.

    return elementwise(function, *operands)


def _operator(function: str, *, swapped: bool = False) -> Callable[[Any, Any], Value]:
    return (lambda a, b: _call(function, b, a)) if swapped else (lambda a, b: _call(function, a, b))


class Arithmetic:
    __slots__ = ()
    __array_ufunc__ = None  # So that NumPy scalars on the left defer to these methods.

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)

    def __neg__(self) -> Value:
        return _call("negate", self)

    def __invert__(self) -> Value:
        return _call("not", self)
