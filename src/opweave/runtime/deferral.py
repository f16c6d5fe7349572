"""Runs deferred nodes, keeping the plans that were compiled for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opweave.errors import InvalidInputError, InvalidModelError
from opweave.ir import dims
from opweave.ir.containers import HostObject, ObjectType, kind_of
from opweave.ir.device_arrays import on_host
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import Array
from opweave.ir.graph import Graph
from opweave.ir.prims.control import FUNCTION, Deferred
from opweave.ir.types import TensorType, Type, UnknownType, bind_sizes, opened
from opweave.limits import compiling_for_a_run
from opweave.locks import COMPILING
from opweave.runtime.plan import Call, Plan, run_steps

MAX_DEFERRED_PLANS = 64  # For each deferred node; the least recently made is dropped.


@dataclass(frozen=True)
class RunDeferred:
    """Translates and compiles when first reached with new ranks, dtypes or needed values."""

    op: Deferred
    operand_types: tuple[Type, ...]
    compile: Callable[[Graph], Plan]
    _plans: dict[Any, tuple[Plan, list[Type], list[Symbol]]] = field(default_factory=dict)

    def __call__(self, operands: list[Any], call: Call) -> Sequence[Any]:
        # A deferred plan often ends in another deferred node. Following them in a loop keeps the stack flat.
        waiting, operands = [], list(map(on_host, operands))
        plan = self._plan_for(operands, call)
        while plan.steps and isinstance(following := plan.steps[-1].action, RunDeferred):
            slots = run_steps(plan.steps[:-1], operands, call)
            waiting.append((plan, slots))
            operands = [on_host(slots[slot]) for slot in plan.steps[-1].inputs]
            plan = following._plan_for(operands, call)
        results = plan.run_for_caller(operands, call)
        for plan, slots in reversed(waiting):
            slots.update(zip(plan.steps[-1].outputs, results))
            results = plan.unshared_outputs(slots)
        return results

    def _plan_for(self, operands: list[Any], call: Call) -> Plan:
        needed = [operands[at] for at in self.op.needed_values]
        facts = [dims.evaluate(dim, call.bindings) for dim in self.op.needed_dims]
        kinds = [
            (x.dtype, x.ndim, x.shape == (0,)) if isinstance(x, np.ndarray) else kind_of(x)
            for x, known in zip(operands, self.operand_types)
            if isinstance(known, UnknownType)
        ]
        key = (*facts, *kinds, *((x.shape, repr(x.tolist())) for x in needed))
        if (found := self._plans.get(key)) is None:
            with COMPILING, compiling_for_a_run():
                found = self._plans[key] = self._plans.get(key) or self._translate(operands, needed, facts)
                if len(self._plans) > MAX_DEFERRED_PLANS:
                    del self._plans[next(iter(self._plans))]
        plan, types, symbols = found
        if symbols:
            bind_sizes(symbols, types, operands, call.bindings)
        return plan

    def _translate(
        self, operands: list[Any], needed: list[Array], facts: list[int]
    ) -> tuple[Plan, list[Type], list[Symbol]]:
        types = list(self.operand_types)
        symbols: list[Symbol] = []
        for at, array in enumerate(operands):
            if not isinstance(types[at], UnknownType):
                continue
            if isinstance(array, np.ndarray) and array.shape == (0,):
                types[at] = TensorType(array.dtype, (0,))  # What a loop that never ran gives for rows of unknown type.
            else:
                types[at], sizes = opened(kind_of(array))
                symbols += sizes
        try:
            graph = self.op.translate(types, needed, dict(zip(self.op.needed_dims, facts)))
        except InvalidModelError as error:
            raise InvalidInputError(f"{error}\n  This node was {self.op.reason}.") from None
        return self.compile(graph), types, symbols


@dataclass(frozen=True)
class MakeClosure:
    body: RunDeferred

    def __call__(self, operands: list[Any], call: Call) -> Sequence[Any]:
        captured = [each.copy() if isinstance(each, np.ndarray) else each for each in operands]
        return [_Function(self.body, captured, replace(call, bindings={}, resources={}, on_device=False))]


@dataclass(frozen=True, eq=False)
class _Function(HostObject):
    body: RunDeferred
    captured: list[Any]
    settings: Call

    @property
    def type(self) -> ObjectType:
        return FUNCTION

    def __call__(self, arguments: Sequence[Any], resources: dict[str, Array]) -> tuple[Any, ...]:
        given = [np.require(each, None, ["C", "A"]) if isinstance(each, np.ndarray) else each for each in arguments]
        if len(given := given + self.captured) != len(self.body.operand_types):
            raise InvalidInputError(f"its function takes {len(self.body.operand_types)} inputs, not {len(given)}.")
        results = self.body(given, replace(self.settings, bindings={}, resources=resources))
        return tuple(results[: self.body.op.result_count])
