"""From tensors to the sizes and settings that other operations need, and the way out when only a run can tell."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from opweave.errors import InvalidModelError, UnsupportedError
from opweave.ir.dims import MAX_MAGNITUDE, MAX_OPEN_DIM, Dim, Shape, Symbol, SymDim
from opweave.ir.dtypes import BITS, INT64, Array
from opweave.ir.graph import MAX_SYMBOLIC_SIZE, Graph, Value, apply
from opweave.ir.prims.elementwise import Cast, Elementwise
from opweave.ir.prims.leaves import BindDims
from opweave.ir.prims.movement import Concat, Reshape

__all__ = [
    "decide",
    "normalize_axes",
    "normalize_axis",
    "static",
    "static_axis",
    "static_ints",
    "to_dim",
    "to_dims",
    "to_sizes",
]

MAX_READ_SIZES = 4096  # Each is a symbol, and a file can declare any number of them.
_RECENT_NODES = 256  # Reading a tensor twice is harmless, but the two sets of sizes are not known to be equal.


class NotKnownYet(Exception):
    """Translation needs the contents of a node's input, or the value of a dim. The frontend defers the node."""

    def __init__(self, needed: Value | SymDim) -> None:
        self.needed = needed


def decide(graph: Graph, dim: Dim) -> int:
    """The value of a dim on which the structure of the graph depends. Each new value costs a compilation."""
    if isinstance(dim, int):
        return dim
    if dim not in graph.facts:
        raise NotKnownYet(dim)
    return graph.facts[dim]


def static(x: Value) -> Array:
    """The contents of a node's input on which the structure of the graph depends, such as axes.

    Each new value costs a compilation, so sizes, bounds and counts go through `to_dims` instead.
    """
    if x.constant is None:
        raise NotKnownYet(x)
    return x.constant


def static_ints(x: Value) -> tuple[int, ...]:
    _check_integers(x)
    return tuple(int(item) for item in static(x).flat)


def static_axis(x: Value) -> int:
    axes = static_ints(x)
    if len(axes) != 1:
        raise InvalidModelError(f"axis is {list(axes)}, but it must be one number.")
    return axes[0]


def to_dims(x: Value) -> Shape:
    """The elements of an integer tensor as dims: symbolic if they follow from shapes, else read when it has run."""
    _check_integers(x)
    table = x.symbolic if x.constant is None else x.constant
    if table is not None and not any(map(_may_overflow, table.flat)):
        return tuple(dim if isinstance(dim, SymDim) else _clamped(int(dim)) for dim in table.flat)
    if (count := decide(x.graph, x.size)) > MAX_READ_SIZES:
        raise UnsupportedError(f"{x.type} is to be read as sizes in a run, but at most {MAX_READ_SIZES:,} can be.")
    x, offset = _without_offset(x) if count == 1 else (x, 0)
    flat = apply(Reshape((count,)), x if x.dtype == INT64 else apply(Cast(INT64), x))
    for node in reversed(x.graph.nodes[-_RECENT_NODES:]):
        if isinstance(node.op, BindDims) and node.inputs == (flat,):
            return tuple(symbol.dim + offset for symbol in node.op.symbols)
    symbols = tuple(Symbol(f"n{len(x.graph.nodes)}_{at}", -MAX_MAGNITUDE) for at in range(count))
    x.graph.emit(BindDims(symbols), flat)
    return tuple(symbol.dim + offset for symbol in symbols)


def to_sizes(x: Value) -> Shape:
    """`to_dims`, where known elements stay known although they were joined to others that only a run can tell."""
    read = to_dims(x)
    known = _known_elements(x)
    return read if known is None else tuple(a if b is None else b for a, b in zip(read, known.flat))


def _known_elements(x: Value) -> Array | None:
    """An object array of dims, with None for each that is data."""
    if not x.tensor.is_static or not isinstance(x.size, int) or x.size > MAX_SYMBOLIC_SIZE:
        return None
    if x.symbolic is not None and not any(map(_may_overflow, x.symbolic.flat)):
        return np.array(to_dims(x), object).reshape(x.symbolic.shape)
    if isinstance(x.op, Concat | Reshape) and x.size:
        parts = [part for part in map(_known_elements, x.operands) if part is not None]
        if len(parts) == len(x.operands):
            return x.op.reference(*parts)
    return np.full(x.shape, None)


def _without_offset(x: Value) -> tuple[Value, int]:
    """One element as another plus a number, so that the bounds of x[i : i + 1] are known to be one apart."""
    offset = 0
    while x.dtype == INT64 and isinstance(x.op, Reshape | Elementwise) and x.operands[0].size == 1:
        if isinstance(x.op, Reshape):
            x = x.operands[0]
            continue
        step = x.operands[1].constant if x.op == Elementwise("add") else None
        if step is None or abs(step.item()) > MAX_OPEN_DIM:
            break
        x, offset = x.operands[0], offset + step.item()
    return x, offset


def to_dim(x: Value) -> Dim:
    return to_dims(apply(Reshape(()), x))[0]


def _may_overflow(dim: Dim) -> bool:
    """As a choice between a size and INT64_MAX would."""
    return isinstance(dim, SymDim) and any(abs(coefficient) > 2**40 for coefficient in dim.terms.values())


def _clamped(number: int) -> int:
    return max(-MAX_MAGNITUDE, min(number, MAX_MAGNITUDE))


def _check_integers(x: Value) -> None:
    if x.dtype not in BITS:
        raise InvalidModelError(f"integers are needed here, but the value is {x.type}.")


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        allowed = f"must be from {-rank} to {rank - 1}" if rank else "cannot be given"
        raise InvalidModelError(f"axis is {axis}, but the tensor has {rank} axes, so axis {allowed}.")
    return axis % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """In the order given."""
    normal = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(normal)) != len(normal):
        raise InvalidModelError(f"axes are {list(normal)}, but none may be named twice.")
    return normal
