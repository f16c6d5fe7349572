"""How operators read their axes, sizes and indices."""

from __future__ import annotations

import math

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import INT32, INT64
from opweave.ir.graph import Value
from opweave.ops import checks


def with_axes(x: Value, name: str, least: int, most: float | None = None) -> Value:
    """`x`, which must have `least` axes, or up to `most`."""
    most = least if most is None else most
    if not least <= x.rank <= most:
        allowed = least if most == least else f"from {least} to {most}" if isinstance(most, int) else f"{least} or more"
        raise InvalidModelError(f"{name} is {x.type}, but its rank must be {allowed}.")
    return x


def one_element(x: Value, name: str) -> Value:
    """As a scalar. Old graphs give a vector of one."""
    return checks.single(with_axes(x, name, 0, 1), name)


def number_in(x: Value, name: str) -> Dim:
    """`x` must be a scalar."""
    return ops.to_dim(ops.require_shape(x, (), name))


def with_rows(x: Value, name: str) -> Value:
    return with_axes(x, name, 1, math.inf)


def sizes_in(x: Value, name: str) -> Shape:
    return ops.to_sizes(with_axes(x, name, 1))


def indices_below(indices: Value, size: Dim, name: str = "an index") -> Value:
    """Checked, because gathers and scatters would count a negative index from the end."""
    indices = indices if indices.dtype == INT64 else ops.cast(indices, INT32)
    if indices.symbolic is None or indices.constant is not None:
        checks.require_within(indices, size - 1, name)
        return indices
    for index in indices.symbolic.flat:
        is_within = dims.at_most(0, index) * dims.less(index, size)
        indices.graph.require(is_within, f"{name} is {{}}, but it must be from 0 to {{}}.", index, size - 1)
    return indices
