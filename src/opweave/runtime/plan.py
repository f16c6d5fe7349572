"""The executable plan: compiled regions, and the host steps that no provider took. It is immutable data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from opweave.errors import InvalidInputError, OutOfMemoryError
from opweave.ir import dims
from opweave.ir.budget import VIEW_BYTES
from opweave.ir.device_arrays import DeviceArray, on_host
from opweave.ir.dims import Bindings, Dim, Symbol
from opweave.ir.dtypes import FLOAT32, INT64, Array
from opweave.ir.origins import Origins, located
from opweave.ir.types import TensorType, Type, bind_sizes, format_shape
from opweave.limits import check_time, memory_excess
from opweave.providers.provider import DeviceExecutable, Executable

if TYPE_CHECKING:
    from opweave.ir.prims.state import Stateful


@dataclass(slots=True)
class Call:
    """What one run carries from step to step."""

    bindings: Bindings
    threads: int
    resources: dict[str, Array]
    flush_denormals: bool = False
    on_device: bool = False  # The caller wants the results left there.


class Action(Protocol):
    def __call__(self, operands: list[Any], call: Call) -> Sequence[Any]: ...


@dataclass(frozen=True)
class Step:
    action: Action
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    last_uses: tuple[int, ...]


class Prepared(NamedTuple):
    run: Callable[[Sequence[Any]], Sequence[Any]]
    reads: Sequence[int]  # The plan's inputs that it takes.
    places: Sequence[int]  # Of each of the plan's outputs among its results.


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    borrowed: tuple[int, ...]  # Positions of the outputs that may be an input, a resource or another output.

    def run(self, inputs: Sequence[Any], call: Call) -> list[Any]:
        slots = run_steps(self.steps, inputs, call)
        return [slots[slot] for slot in self.outputs]

    def run_for_caller(self, inputs: Sequence[Any], call: Call) -> list[Any]:
        return self.unshared_outputs(run_steps(self.steps, inputs, call))

    def prepared(self, inputs: int, call: Call) -> Prepared:
        """For many runs like this one, which change no state."""
        bindings, threads, flushes = call.bindings, call.threads, call.flush_denormals
        action = self.steps[0].action if len(self.steps) == 1 and not self.borrowed else None
        # Only cpu's regions are quick enough to need a repeater.
        if isinstance(action, RunRegion) and (repeater := getattr(action.executable, "repeater", None)):
            [step] = self.steps
            return Prepared(
                repeater(bindings, threads, flushes), step.inputs, list(map(step.outputs.index, self.outputs))
            )
        return Prepared(
            lambda arrays: self.run_for_caller(arrays, Call(bindings.copy(), threads, call.resources, flushes)),
            range(inputs),
            range(len(self.outputs)),
        )

    def unshared_outputs(self, slots: dict[int, Any]) -> list[Any]:
        results = [slots[slot] for slot in self.outputs]
        for position in self.borrowed:
            if isinstance(results[position], np.ndarray | DeviceArray):
                results[position] = np.array(results[position])
        return results


def run_steps(steps: Sequence[Step], inputs: Sequence[Any], call: Call) -> dict[int, Any]:
    slots = dict(enumerate(inputs))
    check_time()
    for step in steps:
        slots.update(zip(step.outputs, step.action([slots[slot] for slot in step.inputs], call)))
        for slot in step.last_uses:
            del slots[slot]
    return slots


@dataclass(frozen=True)
class RunRegion:
    executable: Executable

    def __call__(self, operands: list[Any], call: Call) -> Sequence[Any]:
        return self.executable.run(operands, call.bindings, call.threads, call.flush_denormals)


@dataclass(frozen=True)
class RunOnDevice:
    executable: DeviceExecutable
    stays: tuple[bool, ...]  # For each result, whether the host has no use for it,
    stays_if_asked: tuple[bool, ...]  # and whether it has none but to return it.

    def __call__(self, operands: list[Any], call: Call) -> Sequence[Any]:
        stays = self.stays_if_asked if call.on_device else self.stays
        return self.executable.run_on_device(operands, call.bindings, stays)


@dataclass(frozen=True)
class OnHost:
    """An action whose operands may be on a device."""

    action: Action

    def __call__(self, operands: list[Any], call: Call) -> Sequence[Any]:
        return self.action(list(map(on_host, operands)), call)


@dataclass(frozen=True)
class AccessResource:
    op: Stateful
    results: tuple[Type, ...]
    origins: Origins

    def __call__(self, operands: list[Any], call: Call) -> Sequence[Any]:
        try:
            results = self.op.access(call.resources, *operands)  # type: ignore[attr-defined]
        except (InvalidInputError, OutOfMemoryError) as error:
            raise type(error)(located(self.origins, error)) from None
        if symbols := self.op.binds:
            bind_sizes(symbols, self.results, results, call.bindings)
        return results


@dataclass(frozen=True)
class RunBranch:
    if_true: Plan
    if_false: Plan
    true_inputs: int
    results: tuple[Type, ...]
    fresh: tuple[Symbol, ...]

    def __call__(self, operands: list[Any], call: Call) -> Sequence[Any]:
        condition, *rest = operands
        if condition:
            results = self.if_true.run(rest[: self.true_inputs], call)
        else:
            results = self.if_false.run(rest[self.true_inputs :], call)
        bind_sizes(self.fresh, self.results, results, call.bindings)
        return results


@dataclass(frozen=True)
class RunLoop:
    body: Plan
    limit: Dim | None
    carried: int
    results: tuple[Type, ...]
    varying: tuple[Symbol, ...]
    fresh: tuple[Symbol, ...]
    origins: Origins

    def __call__(self, operands: list[Any], call: Call) -> Sequence[Any]:
        again, carried, captured = operands[0], operands[1 : 1 + self.carried], operands[1 + self.carried :]
        limit = np.inf if self.limit is None else dims.evaluate(self.limit, call.bindings)
        types, count, held_bytes = self.results[self.carried :], 0, 0
        rows: list[list[Array]] = [[] for _ in types]
        bind_sizes(self.varying, self.results, carried, call.bindings)
        while count < limit and again:
            again, *results = self.body.run([np.array(count, INT64), *carried, *captured], call)
            carried, count = results[: self.carried], count + 1
            for earlier, row in zip(rows, results[self.carried :]):
                earlier.append(row)
                held_bytes += VIEW_BYTES + getattr(row, "nbytes", 0)
            if rows and (cause := memory_excess(held_bytes)):
                raise OutOfMemoryError(located(self.origins, cause))
            bind_sizes(self.varying, self.results, carried, call.bindings)
        call.bindings.update(dict.fromkeys(self.fresh, 0))
        stacks = [self._stack(each, declared, call) for each, declared in zip(rows, types)]
        bind_sizes(self.fresh, types, stacks, call.bindings)
        return [*carried, *stacks]

    def _stack(self, rows: Sequence[Array], declared: Type, call: Call) -> Array:
        if not rows:
            known = declared if isinstance(declared, TensorType) else TensorType(FLOAT32, (0,))
            return np.empty([dims.evaluate(size, call.bindings) for size in known.shape], known.dtype)
        if any(isinstance(row, list | dict | None) for row in rows):
            raise InvalidInputError(located(self.origins, "the loop gave a row that is no tensor, so it has no stack."))
        if odd := [row.shape for row in rows if row.shape != rows[0].shape]:
            from opweave.ir.prims.control import ROWS_DIFFER

            message = ROWS_DIFFER.format(format_shape(rows[0].shape), format_shape(odd[0]))
            raise InvalidInputError(located(self.origins, message))
        return np.stack(rows)
