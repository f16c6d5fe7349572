"""The steps of a region before memory is planned: kernels over buffers, with structured control flow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from opweave.ir.dims import Dim, Symbol
from opweave.ir.dtypes import Array
from opweave.ir.origins import Origins
from opweave.ir.primitive import Requirement
from opweave.loops.nest import Nest
from opweave.providers.lowering.faults import Fault

THREADS = Symbol("threads", 1)


@dataclass(frozen=True, eq=False)
class Buffer:
    size: Dim  # In bytes.


@dataclass(frozen=True, eq=False)
class Temporary(Buffer):
    """Lives in the call's arena."""


@dataclass(frozen=True, eq=False)
class Fed(Buffer):
    """An input of the region."""


@dataclass(frozen=True, eq=False)
class Weights(Buffer):
    fill: Callable[[Array], None]  # Writes the contents over zeroed bytes.


@dataclass(frozen=True)
class Allocate:
    buffer: Temporary
    origins: Origins


@dataclass(frozen=True)
class Launch:
    kernel: str
    arguments: tuple[Any, ...]  # Buffers, and atoms of dims.
    units: Dim
    unit_cost: Dim  # Roughly, in cycles.
    scratch: Temporary | None
    scratch_bytes: Dim  # For each thread.
    faults: tuple[Fault, ...]
    origins: Origins
    operations: Dim = field(default=0, kw_only=True)  # For a profile.
    is_ordered: bool = field(default=False, kw_only=True)  # Its units must be done one after another.


@dataclass(frozen=True, eq=False)
class Fill:
    """A nest in the body of a loop. It becomes a launch, unless it is moved out or the whole loop becomes one."""

    nest: Nest
    origins: Origins


@dataclass(frozen=True)
class Extend:
    """Makes room for `size` bytes, and keeps the contents."""

    target: Temporary
    size: Dim
    origins: Origins


@dataclass(frozen=True, eq=False)
class Transfer:
    """`target` gets the contents of `source`: by trading memory if nothing needs the source again, else by a copy."""

    source: Buffer
    target: Temporary
    size: Dim
    origins: Origins


@dataclass(frozen=True)
class AppendRow:
    source: Buffer
    target: Temporary
    row: Dim
    size: Dim
    origins: Origins


@dataclass(frozen=True)
class Assign:
    """All at once."""

    symbols: tuple[Symbol, ...]
    values: tuple[Dim, ...]
    origins: Origins


@dataclass(frozen=True)
class ReadDims:
    source: Buffer
    symbols: tuple[Symbol, ...]


@dataclass(frozen=True)
class WriteDim:
    target: Temporary
    value: Dim


@dataclass(frozen=True)
class Require:
    requirement: Requirement
    origins: Origins


@dataclass(frozen=True)
class Branch:
    condition: Buffer
    if_true: list[Step]
    if_false: list[Step]


@dataclass(frozen=True)
class Repeat:
    """While the bool in `condition` holds and `may_continue` is not 0."""

    condition: Buffer
    may_continue: Dim
    body: list[Step]
    origins: Origins


Step: TypeAlias = (
    Allocate | Launch | Fill | Extend | Transfer | AppendRow | Assign | ReadDims | WriteDim | Require | Branch | Repeat
)


def flattened(steps: Sequence[Step]) -> Iterator[Step]:
    """With the steps of branches."""
    for step in steps:
        yield step
        if isinstance(step, Branch):
            yield from flattened([*step.if_true, *step.if_false])


def nested(steps: Sequence[Step]) -> Iterator[Step]:
    """With the steps of branches and of loops."""
    for step in flattened(steps):
        yield from [step, *nested(step.body)] if isinstance(step, Repeat) else [step]
