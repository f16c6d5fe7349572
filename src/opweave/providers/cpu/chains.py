"""Runs a chain of kernels a band of pixels at a time, so that what passes between them stays in cache.

Each tensor within a chain is a window in a thread's scratch memory, which slides along it. The kernels do not know:
they are given the address at which the whole tensor would begin.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opweave.ir import dims
from opweave.ir.dims import Atom
from opweave.loops.nest import typical
from opweave.providers.cpu.bands import Bands
from opweave.providers.cpu.codegen.emitter import Emitter
from opweave.providers.cpu.codegen.words import get_word, set_word
from opweave.providers.cpu.kernels.support import Scratch
from opweave.providers.cpu.lowering import Lowering
from opweave.providers.cpu.machine.program import FAULT_WORDS
from opweave.providers.lowering import tape
from opweave.providers.lowering.arena_plan import accesses
from opweave.providers.lowering.tape import Buffer, Launch, Step, Weights
from opweave.providers.memory import ALIGNMENT
from opweave.providers.scalars.registers import I8, I64, Reg, Type

MAX_KERNELS = 6  # A thread that starts midway makes the borders of each window again, and they add up.
MIN_BAND_PIXELS = 48


@dataclass(frozen=True)
class _Stage:
    launch: Launch
    bands: Bands


def with_chains(lowering: Lowering, steps: Sequence[Step], results: Sequence[Buffer]) -> list[Step]:
    users = Counter([*results, *(buffer for step in tape.nested(steps) for buffer in set(accesses(step)[0]))])
    return _chained(lowering, steps, users)


def _chained(lowering: Lowering, steps: Sequence[Step], users: Counter[object]) -> list[Step]:
    done: list[Step] = []
    chain: list[_Stage] = []
    waiting: list[Step] = []  # What the chain's launches need first.
    since = 0  # Of those, how many are its own.

    def finish() -> None:
        nonlocal since
        if len(chain) > 1:
            gone = {*(stage.bands.result for stage in chain[:-1]), *(stage.launch.scratch for stage in chain)}
            done.extend(
                step for step in waiting[:since] if not (isinstance(step, tape.Allocate) and step.buffer in gone)
            )
            done.extend(_as_one_launch(lowering, chain))
        else:
            done.extend([*waiting[:since], *(stage.launch for stage in chain)])
        del waiting[:since], chain[:]
        since = 0

    for step in steps:
        if isinstance(step, tape.Allocate | tape.Require):
            waiting.append(step)
            continue
        bands = lowering.bands.get(step) if isinstance(step, Launch) and not step.faults else None
        stage = _Stage(step, bands) if isinstance(step, Launch) and bands else None
        if not (stage and chain and _continues(chain, stage, users, lowering.target.second_level_bytes)):
            finish()
        if stage:
            chain.append(stage)
            since = len(waiting)
            continue
        if isinstance(step, tape.Branch):
            step = replace(
                step, if_true=_chained(lowering, step.if_true, users), if_false=_chained(lowering, step.if_false, users)
            )
        done += [*waiting, step]
        waiting.clear()
    finish()
    return done + waiting


def _continues(chain: Sequence[_Stage], stage: _Stage, users: Counter[object], cache_bytes: int) -> bool:
    """It pays if the tensor between them would crowd the cache, and their weights do not."""
    last, between = chain[-1].bands, stage.bands.source
    if between is not last.result or users[between] != 2 or len(chain) == MAX_KERNELS:
        return False
    if stage.bands.source_pixel_bytes != last.pixel_bytes or not isinstance(last.pixel_bytes, int):
        return False
    weights = {each for part in (*chain, stage) for each in part.launch.arguments if isinstance(each, Weights)}
    # An image of open size is usually large. An open batch is often 1.
    is_large = (
        not isinstance(last.width, int)
        or dims.evaluate(between.size, dict.fromkeys(dims.symbols_of(between.size), 1)) > cache_bytes * 3 // 8
    )
    return is_large and sum(typical(each.size) for each in weights) <= cache_bytes // 3


@dataclass(frozen=True)
class _Window:
    memory: Reg
    capacity: Reg  # In pixels.
    state: Reg  # Two words: the first pixel that it holds, and the first block that has not been made.
    bands: Bands

    def make_room(self, emitter: Emitter, needed_from: Reg, first_block: Reg, end_block: Reg) -> None:
        f, block, size = emitter.f, emitter.size(self.bands.block_pixels), emitter.size(self.bands.pixel_bytes)
        with f.when(first_block.differs(get_word(self.state, 1))):
            set_word(self.state, 0, first_block * block)
        with f.when(end_block * block - get_word(self.state, 0) > self.capacity):
            kept = f.minimum(needed_from, first_block * block)
            source = self.memory.at((kept - get_word(self.state, 0)) * size, I8)
            with f.loop(0, (first_block * block - kept) * size, ALIGNMENT) as at:
                f.store(f.load(Type("i8", ALIGNMENT), source.at(at, I8)), self.memory.at(at, I8))
            set_word(self.state, 0, kept)
        set_word(self.state, 1, end_block)

    def address(self, emitter: Emitter) -> Reg:
        return self.memory.at(-get_word(self.state, 0) * emitter.size(self.bands.pixel_bytes), I8)


def _as_one_launch(lowering: Lowering, chain: Sequence[_Stage]) -> list[Step]:
    """A unit of work is one block of the last kernel."""
    emitter = Emitter(lowering.module)
    f, size, scratch, last = emitter.f, emitter.size, Scratch(emitter), chain[-1].bands
    band_blocks = dims.ceil_div(dims.maximum(last.width, MIN_BAND_PIXELS), last.block_pixels)
    windows: list[_Window] = []
    span = band_blocks * last.block_pixels
    for reader, maker in itertools.pairwise(stage.bands for stage in reversed(chain)):
        span = reader.most_needed(span) + 2 * maker.block_pixels
        # With room to spare it slides seldom.
        capacity = dims.maximum(span + span // 4, lowering.target.second_level_bytes // 8 // maker.pixel_bytes)
        memory = scratch.take(capacity * maker.pixel_bytes + ALIGNMENT)
        windows.insert(0, _Window(memory, emitter.index(capacity), scratch.take(16), maker))
    own_scratch = [scratch.take(dims.maximum(stage.launch.scratch_bytes, 8)) for stage in chain]

    def run(at: int, first_block: Reg, end_block: Reg) -> None:
        launch, bands = chain[at].launch, chain[at].bands
        moved = {window.bands.result: window for window in windows[max(at - 1, 0) : at + 1]}
        block = f.stack(I64, FAULT_WORDS + len(launch.arguments))
        for place, each in enumerate(launch.arguments, FAULT_WORDS):
            if isinstance(each, Atom):
                set_word(block, place, emitter.index(each.dim))
            else:
                f.store(moved[each].address(emitter) if each in moved else emitter.pointer(each), block.at(place, I64))
        set_word(block, 0, 0)
        set_word(own_scratch[at], 0, -1)
        units = size(bands.block_units)
        f.call(launch.kernel, None, block, first_block * units, end_block * units, own_scratch[at])

    def make(at: int, first_block: Reg, end_block: Reg) -> None:
        """Those blocks of one kernel, after what they need of the kernel before."""
        if at > 0:
            bands, window = chain[at].bands, windows[at - 1]
            first, end = (each * size(bands.block_pixels) for each in (first_block, end_block))
            low, high = bands.needed(emitter, first, f.minimum(end, size(bands.pixels)))
            block = size(window.bands.block_pixels)
            start, stop = f.maximum(low // block, get_word(window.state, 1)), (high + block - 1) // block
            with f.when(start < stop):
                window.make_room(emitter, low, start, stop)
                make(at - 1, start, stop)
        run(at, first_block, end_block)

    # A thread's next task usually follows its last one, and then finds the windows filled.
    with f.when(get_word(emitter.scratch, 0).differs(emitter.begin)):
        for window in windows:
            set_word(window.state, 1, -1)
    set_word(emitter.scratch, 0, emitter.end)
    with f.loop(0, (emitter.end - emitter.begin + size(band_blocks) - 1) // size(band_blocks)) as band:
        first = emitter.begin + band * size(band_blocks)
        make(len(chain) - 1, first, f.minimum(first + size(band_blocks), emitter.end))

    launches, blocks = [stage.launch for stage in chain], dims.ceil_div(last.pixels, last.block_pixels)
    cost = sum(each.units * each.unit_cost for each in launches) // dims.maximum(blocks, 1)
    lowering.origins = tuple(dict.fromkeys(origin for each in launches for origin in each.origins))
    with lowering.block() as steps:
        lowering.launch(emitter, "chain", blocks, cost, scratch.size, operations=sum(x.operations for x in launches))
    return steps
