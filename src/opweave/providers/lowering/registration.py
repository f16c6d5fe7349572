"""Registers a kernel that writes itself onto a tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opweave.ir.dtypes import DType
from opweave.ir.graph import Node
from opweave.ir.primitive import Primitive
from opweave.loops.fusion import Access
from opweave.providers.lowering.base import Lowerer
from opweave.providers.registry import kernel
from opweave.providers.scalars.numbers import NATIVE_DTYPES

Lower = Callable[[Any, Node], None]


def lowered_kernel(
    provider: str,
    primitive: type[Primitive],
    reads: Sequence[Access],
    *,
    takes_epilogue: bool = False,
    dtypes: frozenset[DType] = NATIVE_DTYPES,
    constraint: Callable[[Node], str | None] | None = None,
) -> Callable[[Lower], Lower]:
    """`reads` says how each operand is read; its last entry covers all further ones."""

    def decorate(lower: Lower) -> Lower:
        kernel(provider, primitive, dtypes=dtypes, constraint=constraint)(Lowerer(lower, reads, takes_epilogue))
        return lower

    return decorate
