"""Requirements on the contents of tensors, where a primitive would accept a wrong value without an error."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import INT32, INT64, SIGNED
from opweave.ir.graph import Value
from opweave.ir.primitive import Requirement
from opweave.ir.prims.leaves import Check


def as_indices(x: Value, name: str) -> Value:
    """`x` as int64."""
    if x.dtype not in (INT32, INT64):
        raise InvalidModelError(f"{name} is {x.type}, but it must be int32 or int64.")
    return ops.cast(x, INT64)


def require_within(indices: Value, last: Dim, name: str) -> None:
    """Each index must be from 0 to `last`. Gathers and scatters would count a negative one from the end."""
    least, most = ops.to_dim(ops.reduce_min(indices)), ops.to_dim(ops.reduce_max(indices))
    message = f"{name} is {{}}, but it must be from 0 to {{}}."
    indices.graph.require(dims.at_most(0, least), message, least, last)
    indices.graph.require(dims.at_most(most, last), message, most, last)


def require_when_reached(holds: Value, message: str, *shown: object) -> None:
    """Even what is known to be false fails only in a run, because it may be in a branch that is never taken."""
    if (condition := ops.to_dim(holds)) != 1:
        holds.graph.emit(Check(Requirement(condition, message, shown)))


def require_rank(x: Value, rank: int, name: str) -> Value:
    if x.rank != rank:
        raise InvalidModelError(f"{name} is {x.type}, but it must have {rank} axes.")
    return x


def require_all(holds: Value, message: str) -> None:
    table = holds.symbolic
    for flag in [ops.to_dim(ops.reduce_min(holds))] if table is None else table.flat:
        holds.graph.require(flag, message)


def single(x: Value, name: str) -> Value:
    """The only element of `x`, as a scalar."""
    x.graph.require(dims.equal(x.size, 1), f"{name} has shape {{}}, but it must have one element.", x.shape)
    return ops.reshape(x, ())


def require_step_towards(start: Value, limit: Value, delta: Value) -> None:
    is_reached = ops.where(delta > 0, start <= limit, limit <= start)
    require_all(is_reached, "delta leads away from limit, but it must have the sign of limit - start.")


def whole_power(x: Value, y: Value) -> Value:
    """`ops.power`, but an integer's exponent may not be negative."""
    result = ops.power(x, y)
    if y.dtype in SIGNED:
        least = ops.to_dim(ops.reduce_min(y))
        is_allowed = dims.either(dims.at_most(0, least), dims.equal(result.size, 0))
        result.graph.require(is_allowed, "an exponent is {}, but for integers it must be at least 0.", least)
    return result
