"""Tells when two kernels would be written alike, so that a network's repeated layers are written once."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from opweave.ir.dims import Symbol, SymDim, Term, Variable
from opweave.ir.expr import Apply, DataIndex, Literal, is_of_sizes
from opweave.providers.lowering.tape import Buffer


class Likeness:
    """`key` is equal for records that differ only in their loop variables and in their `buffers`."""

    def __init__(self, record: object) -> None:
        self.buffers: list[Buffer] = []
        self._parts: list[object] = []
        self._places: dict[int, int] = {}
        self._add(record)
        self.key = tuple(self._parts)

    def _add(self, item: Any) -> None:
        parts = self._parts
        if item is None or isinstance(item, int | str | np.dtype) or type(item) is Symbol or is_of_sizes(item):
            parts.append(item)
        elif isinstance(item, tuple):
            parts.append((tuple, len(item)))
            for each in item:
                self._add(each)
        elif isinstance(item, SymDim):
            parts.append(SymDim)
            self._add(tuple(item.terms.items()))
        elif id(item) in self._places:  # Written out each time, shared parts would double with each layer.
            parts.append((id, self._places[id(item)]))
        else:
            self._places[id(item)] = len(self._places)
            parts.append(type(item))
            self._add(self._contents(item))

    def _contents(self, item: Any) -> tuple[Any, ...]:
        match item:
            case Buffer():
                self.buffers.append(item)
                return ()
            case Term():
                return item.function, item.left, item.right
            case Variable():
                return (item.extent,)
            case DataIndex():
                return item.source, item.size
            case Literal():
                return item.dtype, np.asarray(item.value).tobytes().hex(), type(item.value).__name__
            case Apply():
                return item.dtype, item.function, item.operands
        if dataclasses.is_dataclass(item):
            return tuple(getattr(item, field.name) for field in dataclasses.fields(item))
        return tuple(vars(item).values())
