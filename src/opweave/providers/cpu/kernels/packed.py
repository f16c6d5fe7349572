"""Products with weights of a few bits, which stay packed in memory.

A few rows multiply the fields where they lie, and scale each block's sum. More rows decode half a panel into scratch
memory, and use the ordinary tile.

A panel is a sequence of blocks. Each has a line of scales, a line of zero points unless those are all equal, and lines
of packed fields. Each line has one 32-bit word for each column.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from opweave.ir import dims
from opweave.ir.dims import Variable
from opweave.ir.dtypes import FLOAT32, UINT8, UINT32, Array
from opweave.ir.graph import Node
from opweave.loops.fusion import Access
from opweave.ops.block_quantization import PackedMatMul
from opweave.providers.cpu.codegen.builder import Function, Module
from opweave.providers.cpu.codegen.emitter import Emitter
from opweave.providers.cpu.kernels import tiles
from opweave.providers.cpu.kernels.epilogue import Epilogue
from opweave.providers.cpu.kernels.registration import cpu_kernel
from opweave.providers.cpu.kernels.support import Scratch, product_operations
from opweave.providers.cpu.kernels.tiles import CACHE_LINE, Tile, pack_panels
from opweave.providers.cpu.lowering import Lowering
from opweave.providers.scalars.registers import F32, I8, I64, PTR, Reg, Type

PANEL_VECTORS = 4  # A single row needs this many sums to hide their latency. More rows take half a panel at a time.
ROWS_FOR_A_UNIT = 96  # A multiple of the rows of any tile.
HALF_WORD = 16


def _unsuited(node: Node) -> str | None:
    if any(value.constant is None for value in node.inputs[1:]):
        return "its weights are not constant"
    return None if node.inputs[1].shape[-1] % 4 == 0 and node.inputs[1].size != 0 else "its blocks are not whole words"


def _pack(stored: Array, headers: list[Array], panels: Array) -> None:
    lines = np.concatenate([np.stack(headers, -1).view(UINT32), np.ascontiguousarray(stored).view(UINT32)], -1)
    pack_panels(panels.view(UINT32), np.moveaxis(lines, 0, -1))


@dataclass(frozen=True)
class _Format:
    bits: int
    words: int  # Lines of fields in a block.
    zero_point: float | None  # If it is the same everywhere.

    @property
    def fields(self) -> int:
        return 32 // self.bits

    @property
    def lines(self) -> int:
        return self.words + 1 + (self.zero_point is None)

    def header(self, block: Reg, vectors: int) -> tuple[list[Reg], list[Reg]]:
        """The scales and the zero points of the first columns."""
        f = block.function
        vector = Type("float", lanes := f.module.target.lanes)
        scales = [f.load(vector, block.at(n * lanes)) for n in range(vectors)]
        if self.zero_point is not None:
            return scales, [f.constant(self.zero_point, vector)] * vectors
        return scales, [f.load(vector, block.at((PANEL_VECTORS + n) * lanes)) for n in range(vectors)]

    @contextmanager
    def each_word(self, block: Reg, vectors: int) -> Iterator[tuple[Reg, list[Reg]]]:
        f = block.function
        lanes = f.module.target.lanes
        with f.loop(0, self.words) as word:
            line = block.at((word + (self.lines - self.words)) * (PANEL_VECTORS * lanes))
            for ahead in range(0, 4 * vectors * lanes, CACHE_LINE):
                f.prefetch(line.at(tiles.STREAMING_BYTES + ahead, I8), to_first_level=True)
            yield word, [f.load(Type("i32", lanes), line.at(n * lanes)) for n in range(vectors)]

    def block(self, panel: Reg, number: Reg) -> Reg:
        return panel.at(number * (self.lines * PANEL_VECTORS * panel.function.module.target.lanes))

    def decode(self, panel: Reg, blocks: int, vectors: int, use: Callable[[Reg, list[Reg]], None]) -> None:
        """Loop over the depth, and give `use` each place in it with the weights of the first columns."""
        f = panel.function
        with f.loop(0, blocks) as number:
            scales, zero_points = self.header(block := self.block(panel, number), vectors)
            with self.each_word(block, vectors) as (word, packed):
                for field in range(self.fields):
                    levels = [(each >> field * self.bits) & (1 << self.bits) - 1 for each in packed]
                    reals = (each.convert("sitofp", "float") - zero for each, zero in zip(levels, zero_points))
                    use((number * self.words + word) * self.fields + field, list(map(operator.mul, reals, scales)))

    def prepare_row(self, row: Reg, blocks: int, prepared: Reg) -> Reg:
        """Each block's numbers, divided by the place values of the fields that they meet, then minus their sum.

        Gives the sum of the whole row.
        """
        f, vector = row.function, Type("float", self.fields)
        exponents = [127 - field * self.bits % HALF_WORD << 23 for field in range(self.fields)]
        factors = f.integers(exponents, "i32").reinterpret("float")
        whole = f.variable(0, F32)
        with f.loop(0, blocks) as number:
            total, target = f.variable(0, vector), prepared.at(number * (self.words * self.fields + 1))
            with f.loop(0, self.words) as word:
                items = f.load(vector, row.at((number * self.words + word) * self.fields))
                f.store(items * factors, target.at(word * self.fields))
                total.set(total.get() + items)
            block_sum = f.across_lanes(total.get(), lambda a, b: a + b)
            f.store(-block_sum, target.at(self.words * self.fields))
            whole.set(whole.get() + block_sum)
        return whole.get()


def _few_rows(module: Module, form: _Format, rows: int, vectors: int) -> str:
    f, lanes = Function(module, [PTR, I64, PTR, PTR]), module.target.lanes
    panel, blocks, prepared, result = f.parameters
    vector, length = Type("float", lanes), form.words * form.fields
    places = [[result.at((row * PANEL_VECTORS + n) * lanes) for n in range(vectors)] for row in range(rows)]
    for place in (each for line in places for each in line):
        f.store(f.constant(0, vector), place)
    with f.loop(0, blocks) as number:
        scales, zero_points = form.header(block := form.block(panel, number), vectors)
        starts = [prepared.at((blocks * row + number) * (length + 1)) for row in range(rows)]
        sums = [[f.variable(each * f.load(F32, start.at(length))) for each in zero_points] for start in starts]
        with form.each_word(block, vectors) as (word, packed):
            for field in range(form.fields):
                if field * form.bits == HALF_WORD:
                    packed = [each >> HALF_WORD for each in packed]
                mask = (1 << form.bits) - 1 << field * form.bits % HALF_WORD
                levels = [(each & mask).convert("sitofp", "float") for each in packed]
                for start, totals in zip(starts, sums):
                    item = f.coerce(f.load(F32, start.at(word * form.fields).at(field)), vector)
                    for level, total in zip(levels, totals):
                        total.set(f.fma(item, level, total.get()))
        for line, totals in zip(places, sums):
            for place, scale, total in zip(line, scales, totals):
                f.store(f.fma(total.get(), scale, f.load(vector, place)), place)
    return module.add(f, "few_rows")


@cpu_kernel(
    PackedMatMul, [Access.STORED], takes_epilogue=True, dtypes=frozenset({FLOAT32, UINT8}), constraint=_unsuited
)
def packed_matmul(lowering: Lowering, node: Node) -> None:
    """A unit of work is one panel for a block of rows."""
    op, x, shape = node.op, node.inputs[0], node.output.shape
    stored, scales, zero_points = (value.constant for value in node.inputs[1:])
    assert isinstance(op, PackedMatMul) and stored is not None and scales is not None and zero_points is not None
    lanes, most_rows = lowering.target.lanes, lowering.target.registers // 4
    (columns, blocks, size), width, rows = stored.shape, PANEL_VECTORS * lanes, dims.product(shape[:-1])
    is_even = bool((zero_points == zero_points.flat[0]).all())
    form = _Format(op.bits, size // 4, float(zero_points.flat[0]) if is_even else None)
    panels, lines, headers = -(-columns // width), form.lines, [scales] if is_even else [scales, zero_points]
    layout, packed_shape = ("packed", id(scales), id(zero_points), width), (panels, blocks, lines, 4 * width)
    weights = lowering.weights(stored, layout, packed_shape, lambda out: _pack(stored, headers, out))
    source, row, column = lowering.stored(x), Variable(rows), Variable(columns)
    epilogue = Epilogue(lowering, node, (*dims.split_index(row.dim, shape[:-1]), column.dim), column)
    if rows == 0:
        return

    emitter = Emitter(lowering.module)
    f, scratch, depth = emitter.f, Scratch(emitter), emitter.index(x.shape[-1])
    tile = Tile(min(tiles.MAX_ROWS, (lowering.target.registers - 3) // 2), PANEL_VECTORS // 2, lanes)
    sums, table = f.stack(F32, max(tile.rows, most_rows) * width), f.stack(PTR, tile.rows)
    row_length = blocks * (form.words * form.fields + 1)
    prepared, rows_sum = scratch.take(4 * most_rows * row_length), scratch.take(4)

    def prepare() -> None:
        f.store(f.constant(0, F32), rows_sum)
        with f.loop(0, height) as at:
            start = emitter.pointer(source).at((first + at) * depth)
            f.store(form.prepare_row(start, blocks, prepared.at(at * row_length)) + f.load(F32, rows_sum), rows_sum)

    def in_registers() -> None:
        for count in range(1, most_rows + 1):
            if not isinstance(rows, int) or count == rows % ROWS_FOR_A_UNIT:
                vectors = PANEL_VECTORS if count == 1 else tile.vectors
                if (key := ("few_rows", form, count)) not in f.module.shared:
                    f.module.shared[key] = _few_rows(f.module, form, count, vectors)
                with f.when(height.equals(count)):
                    for left_of_half in range(0, width, vectors * lanes):
                        operands = panel.at(left_of_half), f.constant(blocks, I64), prepared, sums.at(left_of_half)
                        f.call(f.module.shared[key], None, *operands)
        finish(first, height, left, width)

    def through_scratch() -> None:
        decoded = scratch.take(x.shape[-1] * tile.line_bytes)

        def keep(at: Reg, weights: list[Reg]) -> None:
            for n, weight in enumerate(weights):
                f.store(weight, decoded.at(at * tile.columns + n * lanes))

        with f.loop(0, f.minimum(columns - left, width), tile.columns) as half:
            form.decode(panel.at(half), blocks, tile.vectors, keep)
            with f.loop(first, first + height, tile.rows) as top:
                count = f.minimum(first + height - top, tile.rows)
                with f.loop(0, count) as at:
                    f.store(emitter.pointer(source).at((top + at) * depth), table.at(at, PTR))
                tiles.multiply(
                    f, tile, count, rows, tiles.Operands(table, 1, depth, 0, decoded, sums, width, decoded, 0)
                )
                finish(top, count, left + half, tile.columns)

    def finish(top: Reg, count: Reg, first_column: Reg, most: int) -> None:
        with f.loop(0, count) as at, emitter.scope({row: top + at}):
            epilogue.store(emitter, sums.at(at * width), first_column, most)

    with f.loop(emitter.begin, emitter.end) as unit:
        first, left = unit // panels * ROWS_FOR_A_UNIT, unit % panels * width
        panel, height = (
            emitter.pointer(weights).at(left * blocks * lines),
            f.minimum(emitter.size(rows) - first, ROWS_FOR_A_UNIT),
        )
        with f.when(has_few := height <= most_rows), scratch.unless_prepared(first):
            prepare()
        # Taking the zero points out of the sums would turn an infinity into NaN.
        f.branch(has_few & (f.load(F32, rows_sum) * 0).equals(0), in_registers, through_scratch)

    cost = (dims.minimum(rows, ROWS_FOR_A_UNIT) + 2) * x.shape[-1] * PANEL_VECTORS // 2
    lowering.launch(
        emitter,
        "packed_product",
        dims.ceil_div(rows, ROWS_FOR_A_UNIT) * panels,
        cost,
        scratch.size,
        operations=product_operations(node),
    )
