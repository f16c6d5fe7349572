"""Gives each temporary buffer a slot, which buffers share if they are never alive together."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from opweave.ir.expr import Load, walk
from opweave.loops.nest import typical
from opweave.providers.lowering import tape
from opweave.providers.lowering.tape import Buffer, Step, Temporary, Transfer

MAX_CANDIDATES = 64  # Free slots that are considered for a buffer, so that planning takes linear time.


@dataclass
class ArenaPlan:
    slots: dict[Buffer, int] = field(default_factory=dict)
    count: int = 0
    moves: set[Transfer] = field(default_factory=set)  # Those whose source is dead afterwards.


def plan_arena(steps: Sequence[Step], results: Sequence[Temporary]) -> ArenaPlan:
    plan = ArenaPlan(moves=last_transfers(steps, set(results)))
    spans: dict[Buffer, list[int]] = {}
    _measure(steps, spans, 0)
    # A result may leave with the caller, so its slot is its own.
    plan.slots.update((buffer, slot) for slot, buffer in enumerate(results))
    sizes = [0] * len(results)
    free: list[int] = []
    shared = [buffer for buffer in spans if buffer not in plan.slots]
    events = [(spans[buffer][end], end, at) for at, buffer in enumerate(shared) for end in (0, 1)]
    for _, is_end, at in sorted(events):
        buffer = shared[at]
        if is_end:
            free.append(plan.slots[buffer])
            continue
        size = typical(buffer.size)
        # The most recently freed slot is still in cache. One far too large is better kept for a large buffer.
        fitting = [slot for slot in free[:-MAX_CANDIDATES:-1] if size <= sizes[slot] <= 16 * max(size, 4096)]
        smaller = [slot for slot in free[-MAX_CANDIDATES:] if sizes[slot] < size]
        if fitting or smaller:
            slot = fitting[0] if fitting else max(smaller, key=sizes.__getitem__)
            free.remove(slot)
        else:
            slot = len(sizes)
            sizes.append(size)
        plan.slots[buffer], sizes[slot] = slot, max(sizes[slot], size)
    plan.count = len(sizes)
    return plan


def last_transfers(steps: Sequence[Step], needed_afterwards: set[object]) -> set[Transfer]:
    """Those whose source is not needed again."""
    moves: set[Transfer] = set()
    _live_before(steps, needed_afterwards, moves)
    return moves


def accesses(step: Step) -> tuple[Iterable[object], Iterable[Buffer]]:
    """What a step reads or changes, and what it starts afresh."""
    match step:
        case tape.Allocate():
            return (), (step.buffer,)
        case tape.Launch():
            return (*step.arguments, step.scratch), ()
        case tape.Fill(nest):
            parts = walk(nest.value, Load(nest.value.dtype, nest.buffer, nest.offset))
            return [part.buffer for part in parts if isinstance(part, Load)], ()
        case tape.Transfer():
            return (step.source,), (step.target,)
        case tape.AppendRow():
            return (step.source, step.target), ()
        case tape.ReadDims():
            return (step.source,), ()
        case tape.WriteDim() | tape.Extend():
            return (step.target,), ()
        case tape.Branch() | tape.Repeat():
            return (step.condition,), ()
    return (), ()


def _live_before(steps: Sequence[Step], live: set[object], moves: set[Transfer]) -> set[object]:
    """The buffers needed before the steps, given those needed after them. It uses up `live`."""
    for step in reversed(steps):
        if isinstance(step, tape.Branch):
            live = _live_before(step.if_true, set(live), moves) | _live_before(step.if_false, live, moves)
        elif isinstance(step, tape.Repeat):
            live |= _needed_by(step.body) | {step.condition}
            _live_before(step.body, set(live), moves)
        elif isinstance(step, Transfer) and isinstance(step.source, Temporary) and step.source not in live:
            moves.add(step)
        used, fresh = accesses(step)
        live.difference_update(fresh)
        live.update(each for each in used if isinstance(each, Temporary))
    return live


def _needed_by(body: Sequence[Step]) -> set[object]:
    return _live_before(body, set(), set())


def _temporaries(step: Step) -> Iterable[Temporary]:
    return (each for part in accesses(step) for each in part if isinstance(each, Temporary))


def _measure(steps: Sequence[Step], spans: dict[Buffer, list[int]], time: int) -> int:
    """Note the first and last time at which each buffer is touched. Gives the time after the steps."""
    for step in steps:
        time += 1
        for buffer in _temporaries(step):
            spans.setdefault(buffer, [time, time])[1] = time
        if isinstance(step, tape.Branch):
            time = _measure(step.if_false, spans, _measure(step.if_true, spans, time))
        elif isinstance(step, tape.Repeat):
            start, time = time, _measure(step.body, spans, time) + 1
            for buffer in (each for inner in (step, *tape.nested(step.body)) for each in _temporaries(inner)):
                if spans[buffer][0] <= start:  # It is needed again in the next iteration.
                    spans[buffer][1] = time
    return time
