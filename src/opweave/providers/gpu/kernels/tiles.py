"""Sums of products, a tile for each workgroup. Convolution is an implicit matrix product here: only indices differ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opweave.ir import dims
from opweave.ir.dims import Dim, Variable
from opweave.ir.expr import Expr, Fold
from opweave.loops.nest import Loop, Nest, indices_in, merged_loops, offsets_in, vector_cost
from opweave.providers.gpu.device import Device
from opweave.providers.gpu.dialect import THREADS
from opweave.providers.gpu.emitter import Emitter, extent_of, factors_of, loops_of
from opweave.providers.gpu.indices import likely, power_of_two_within
from opweave.providers.gpu.lowering import Lowering
from opweave.providers.scalars import numbers
from opweave.providers.scalars.registers import I1, Number, Reg

SIDE = 16  # The threads of a workgroup form a square, and each step takes this many terms.
MIN_SIDE, MIN_DEPTH, MIN_PRODUCTS = 5, 8, 1 << 13
ENOUGH_TILES = 128  # To keep a GPU busy. A software adapter has few cores, and pays dearly for each load.


@dataclass(frozen=True)
class Contraction:
    """A nest whose one reduction sums `a * b`, where `a` is the same in every column and `b` in every row."""

    device: Device
    nest: Nest
    fold: Fold
    a: Expr
    b: Expr
    batch: Sequence[Loop]
    rows: Sequence[Loop]
    columns: Sequence[Loop]
    depth: Sequence[Loop]
    chunk: Variable | None = None  # With it, a workgroup sums only that part of the depth.

    @property
    def tile(self) -> tuple[int, int]:
        """The largest that is mostly filled and leaves enough of them."""
        sizes = [likely(extent_of(loops)) for loops in (self.rows, self.columns)]
        room = self.device.shared_bytes // (2 * SIDE * max(self.fold.dtype.itemsize, 4)) - 1
        most = power_of_two_within(min(room, 8 * SIDE if self.fold.dtype.itemsize <= 4 else 4 * SIDE))
        while True:
            height, width = (
                next(n for n in (most, most // 2, most // 4, SIDE) if n <= SIDE or 4 * size >= 3 * n) for size in sizes
            )
            if most <= 2 * SIDE or self.device.is_software or likely(self.tiles(height, width)) >= ENOUGH_TILES:
                return height, width
            most //= 2

    def tiles(self, height: int, width: int) -> Dim:
        across = dims.ceil_div(extent_of(self.columns), width)
        return extent_of(self.batch) * dims.ceil_div(extent_of(self.rows), height) * across

    @property
    def threads(self) -> Dim:
        return self.tiles(*self.tile) * THREADS

    @property
    def steps(self) -> Dim:
        return extent_of(self.depth) // SIDE

    @property
    def can_split(self) -> bool:
        """An open depth is worth a second kernel only where the tiles are known to be few."""
        return isinstance(self.steps, int) or isinstance(self.threads, int)

    def runs_along_depth(self, factor: Expr, loops: Sequence[Loop]) -> bool:
        offsets = offsets_in(factor)
        return vector_cost(self.depth[-1], offsets, SIDE) < vector_cost(loops[-1], offsets, SIDE)


def find_contraction(device: Device, nest: Nest, fold: Fold) -> Contraction | None:
    if not (factors := factors_of(fold)):
        return None
    loops = merged_loops(nest.variables, [nest.offset, *indices_in(nest.value)])
    # Neighbouring threads have neighbouring columns, so those should be adjacent in the result.
    b, a = factors if loops and loops[-1].variable in factors[0].variables else factors[::-1]
    rows, columns = (
        [each for each in loops if each.variable in x.variables - y.variables] for x, y in ((a, b), (b, a))
    )
    depth = merged_loops(fold.over, indices_in(fold.body))
    height, width, terms = (likely(extent_of(each)) for each in (rows, columns, depth))
    if min(height, width) < MIN_SIDE or terms < MIN_DEPTH or height * width * terms < MIN_PRODUCTS:
        return None
    batch = [each for each in loops if each not in rows + columns]
    return Contraction(device, nest, fold, a, b, batch, rows, columns, depth)


class Tile:
    """The part of a contraction that a workgroup has, in a kernel that is being written."""

    def __init__(self, lowering: Lowering, work: Contraction, height: int, width: int) -> None:
        self.lowering, self.work = lowering, work
        self.emitter = emitter = Emitter(lowering.device, work.nest.buffer)
        down, across = (
            Variable(dims.ceil_div(extent_of(x), n)) for x, n in ((work.rows, height), (work.columns, width))
        )
        chunks = [work.chunk] if work.chunk else []
        self._groups = [*loops_of(*chunks), *work.batch, *loops_of(down, across)]
        emitter.f.known.update(emitter.split(self._groups, emitter.f.group))
        self.top, self.left = emitter.index(down.dim * height), emitter.index(across.dim * width)

    def steps(self, terms: int, *, extra: int = 0) -> Any:
        """The loop over the first term of each step, and so many steps beyond the last."""
        chunk, emitter = self.work.chunk, self.emitter
        first, step = (each * terms for each in ((chunk.dim, chunk.extent) if chunk else (0, 1)))
        end = emitter.exact(extent_of(self.work.depth) + extra * step)
        return emitter.f.loop(emitter.index(first), end, emitter.index(step))

    def factor(self, factor: Expr, *places: tuple[Reg, dict[Any, Reg]]) -> Reg:
        """Zero beyond the edges."""
        (first, outer), (second, inner) = places
        f = self.emitter.f
        result = f.variable(numbers.constant(f, 0, factor.dtype))
        with f.when(first & second), self.emitter.scope(outer | inner):
            result.set(self.emitter.value(factor))
        return result.get()

    def store(self, row: tuple[Reg, dict[Any, Reg]], column: tuple[Reg, dict[Any, Reg]], total: Reg) -> None:
        nest = self.work.nest
        with (
            self.emitter.f.when(row[0] & column[0]),
            self.emitter.scope({**row[1], **column[1], self.work.fold: total}),
        ):
            self.emitter.store(nest.buffer, nest.offset, nest.value)

    def launch(self) -> None:
        self.lowering.launch(self.emitter, extent_of(self._groups))


def chosen(at: Reg, registers: Sequence[Reg]) -> Reg:
    """Indexing an array instead would move it out of registers."""
    result = registers[0]
    for place, each in enumerate(registers[1:], 1):
        result = at.function.select(at.equals(place), each, result)
    return result


class _Panel:
    """One step's part of a factor, in shared memory."""

    def __init__(self, tile: Tile, factor: Expr, loops: Sequence[Loop], first: Reg, length: int) -> None:
        f = tile.emitter.f
        self.tile, self.factor, self.pitch = tile, factor, length + 1  # An odd pitch spreads a column over the banks.
        self.memory = f.shared(numbers.register_type(factor.dtype), SIDE * self.pitch)
        near, far = f.thread % SIDE, f.thread // SIDE
        self.term, self.line = (near, far) if tile.work.runs_along_depth(factor, loops) else (far, near)
        self.lines = [tile.emitter.place(loops, first + self.line + at) for at in range(0, length, SIDE)]

    def fetch(self, start: Reg) -> list[Reg]:
        term = self.tile.emitter.place(self.tile.work.depth, start + self.term)
        return [self.tile.factor(self.factor, line, term) for line in self.lines]

    def fill(self, fetched: Sequence[Reg]) -> None:
        first = self.term * self.pitch + self.line
        for at, each in enumerate(fetched):
            self.memory(first + at * SIDE).set(each)

    def read(self, term: Number, line: Reg) -> list[Reg]:
        first = line + term * self.pitch
        return [self.memory(first + at * SIDE).get() for at in range(len(self.lines))]


def write_tiles(lowering: Lowering, work: Contraction) -> None:
    height, width = work.tile
    tile = Tile(lowering, work, height, width)
    f = tile.emitter.f
    down, across = f.thread // SIDE, f.thread % SIDE
    left, right = (
        _Panel(tile, work.a, work.rows, tile.top, height),
        _Panel(tile, work.b, work.columns, tile.left, width),
    )
    totals = [[tile.emitter.neutral("add", work.fold.dtype) for _ in right.lines] for _ in left.lines]
    is_filled = f.variable(False, I1)
    # Each step multiplies what the one before fetched, while its own loads are under way.
    with tile.steps(SIDE, extra=1) as start:
        fetched = left.fetch(start), right.fetch(start)
        with f.when(is_filled.get()), f.loop(0, SIDE) as term:
            columns = right.read(term, across)
            for a, row in zip(left.read(term, down), totals):
                for b, total in zip(columns, row):
                    f.accumulate(total, a, b)
        f.barrier()
        left.fill(fetched[0])
        right.fill(fetched[1])
        is_filled.set(True)
        f.barrier()
    # Loops, so that the epilogue is written once.
    with f.loop(0, len(totals)) as i:
        place = tile.emitter.place(work.rows, tile.top + down + i * SIDE)
        sums = [chosen(i, [total.get() for total in column]) for column in zip(*totals)]
        with f.loop(0, len(sums)) as j:
            tile.store(place, tile.emitter.place(work.columns, tile.left + across + j * SIDE), chosen(j, sums))
    tile.launch()
