"""The loops around the tile: blocks of rows, each with its table of pointers, meet panels of packed weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from opweave.ir import dims, expr
from opweave.ir.dims import Dim, Shape, Variable
from opweave.ir.dtypes import BFLOAT16, FLOAT32
from opweave.ir.expr import Apply, Index, Load
from opweave.ir.graph import Node
from opweave.loops.nest import typical
from opweave.providers.cpu.codegen.emitter import TO_OPERAND, Emitter
from opweave.providers.cpu.codegen.units import each_block, each_unit
from opweave.providers.cpu.kernels import tiles
from opweave.providers.cpu.kernels.epilogue import MAX_UNROLLED_COST, Epilogue
from opweave.providers.cpu.kernels.support import Scratch, even_share, product_operations, zero_row
from opweave.providers.cpu.kernels.tiles import Tile
from opweave.providers.cpu.lowering import Lowering
from opweave.providers.lowering.tape import Buffer
from opweave.providers.scalars.numbers import memory_type
from opweave.providers.scalars.registers import F32, I8, I64, PTR, Reg, Type

MAX_SHALLOW_DEPTH = 128
MIN_BLOCK_ROWS = 128


@dataclass(frozen=True)
class Product:
    """`batches` independent products of [rows, taps * depth] by [taps * depth, columns]."""

    batches: Dim
    row_shape: Shape
    taps: Dim
    depth: Dim  # In words.
    columns: Dim
    source: Callable[[Dim, Index, Dim], tuple[Load, Shape]]  # By batch, row and tap: the first element, and margins.
    matrix: Callable[[Dim], Dim]  # By batch: which of the packed matrices it uses.
    result: Callable[[Dim, Dim, Dim], Index]  # By batch, row and column.
    are_groups: bool = False  # Each batch then reads the same rows as the one before, `depth` words further on.

    @property
    def rows(self) -> Dim:
        return dims.product(self.row_shape)


@dataclass(frozen=True)
class _Plan:
    variables: tuple[Variable, ...]  # The batch, the row, the tap and the column.
    digits: tuple[Variable, ...]  # Of the row, by which the source is found without a division.
    depth: Dim
    tile: Tile
    block_tiles: int
    source: Load
    margins: Shape
    zeros: Buffer | None
    packed: Buffer
    matrix: Dim
    epilogue: Epilogue
    are_groups: bool


class _Place(NamedTuple):
    """Of one tile."""

    first_row: Reg
    height: Reg
    first_column: Reg
    operands: tiles.Operands


def multiply(lowering: Lowering, node: Node, product: Product, tile: Tile, packed: Buffer) -> None:
    batch, row, tap, column = variables = tuple(
        map(Variable, (product.batches, product.rows, product.taps, product.columns))
    )
    digits, place = expr.loop_over(product.row_shape)
    source, margins = product.source(0 if product.are_groups else batch.dim, place, tap.dim)
    zeros = zero_row(lowering, product.depth * (product.batches if product.are_groups else 1)) if margins else None
    epilogue = Epilogue(lowering, node, product.result(batch.dim, row.dim, column.dim), column)
    if node.output.size == 0:
        return
    block_tiles, matrix = _tiles_per_block(product, tile, lowering.target.second_level_bytes), product.matrix(batch.dim)
    plan = _Plan(
        variables,
        digits,
        product.depth,
        tile,
        block_tiles,
        source,
        margins,
        zeros,
        packed,
        matrix,
        epilogue,
        product.are_groups,
    )
    lowering.launch_alike("product", _write, plan, product_operations(node))
    if product.batches == 1 or product.are_groups:
        units = product.batches * tile.panels(product.columns)
        lowering.note_bands(epilogue.bands(lowering, node, block_tiles * tile.rows, units))


def _tiles_per_block(product: Product, tile: Tile, cache_bytes: int) -> int:
    """Each panel of weights meets a block of rows before the next one is read."""
    depth = max(typical(product.taps * product.depth), 1)
    if depth * typical(product.columns * (product.batches if product.are_groups else 1)) * 4 <= cache_bytes // 4:
        return 1  # All weights stay in cache, so rows can be read and written in order.
    # Rows should stay in cache, but be enough to hide the time that the next panel takes to arrive.
    row_bytes = max(typical(product.depth) * 4, typical(product.taps) * 8, 4)  # Its numbers, or its pointers.
    most = max(cache_bytes // 2 // (row_bytes * tile.rows), MIN_BLOCK_ROWS // tile.rows + 1)
    if not isinstance(product.rows, int):
        return most
    return even_share(math.ceil(product.rows / tile.rows), most)


def _rounded_row(emitter: Emitter, source: Reg, target: Reg, count: Dim) -> Reg:
    place, reading, writing = Variable(count), object(), object()
    value = Apply(BFLOAT16, TO_OPERAND, (Load(FLOAT32, reading, place.dim),))
    with emitter.scope({reading: source, writing: target}):
        width = emitter.width_for(count, 2)
        emitter.vector_loop(place, 0, emitter.size(count), width, lambda: emitter.store(writing, place.dim, value))
    return target


def _write(emitter: Emitter, plan: _Plan) -> tuple[Dim, Dim, Dim]:
    """A unit of work is one panel for one block of rows."""
    tile, source, margins, zeros, epilogue = plan.tile, plan.source, plan.margins, plan.zeros, plan.epilogue
    batch, row, tap, column = plan.variables
    block_tiles, block_rows, depth = plan.block_tiles, plan.block_tiles * tile.rows, tap.extent * plan.depth
    blocks, panels = dims.ceil_div(row.extent, block_rows), tile.panels(column.extent)
    f, size, scratch = emitter.f, emitter.size, Scratch(emitter)
    table, sums = scratch.take(block_rows * tap.extent * 8), f.stack(F32, tile.rows * tile.columns)
    rounded = scratch.take(block_rows * plan.depth * 4 if source.dtype != tile.dot.left else 0)
    panel_bytes = size(depth * tile.line_bytes)

    def point_at_rows() -> None:
        """With several taps, the pointers of a tile's rows are found together, as a vector."""
        count, places = f.variable(0), [f.stack(I64, tile.rows) for _ in plan.digits]
        for place in places if tap.extent != 1 else ():
            f.store(f.constant(0, Type("i64", tile.rows)), place)
        with each_unit(emitter, [each.extent for each in plan.digits], first_row, first_row + rows) as digits:
            at = count.get()
            count.set(at + 1)
            if tap.extent == 1:
                with emitter.scope({tap: 0, **dict(zip(plan.digits, digits))}):
                    f.store(pointer(at), table.at(at, PTR))
            else:
                for digit, place in zip(digits, places):
                    f.store(digit, place.at(at % tile.rows, I64))
                with f.when((at % tile.rows).equals(tile.rows - 1) | count.get().equals(rows)):
                    vectors = {
                        digit: f.load(Type("i64", tile.rows), place) for digit, place in zip(plan.digits, places)
                    }
                    entries = table.at(at // tile.rows * tile.rows * size(tap.extent), PTR)
                    with f.loop(0, size(tap.extent)) as this_tap, emitter.scope({tap: this_tap, **vectors}):
                        f.store(f.coerce(pointer(at), Type("ptr", tile.rows)), entries.at(this_tap * tile.rows, PTR))

    def pointer(at: Reg) -> Reg:
        inside = emitter.pointer(source.buffer).at(emitter.index(source.offset), memory_type(source.dtype))
        if source.dtype != tile.dot.left:
            return _rounded_row(emitter, inside, rounded.at(at * size(plan.depth)), 2 * plan.depth)
        return f.select(emitter.within(margins), inside, emitter.pointer(zeros)) if zeros else inside

    def through_memory(at: _Place) -> None:
        tiles.multiply(f, tile, at.height, row.extent, at.operands)
        epilogue.store_rows(emitter, sums, at.first_column, tile.columns, row, at.first_row, at.height)

    def in_registers(at: _Place) -> None:
        for n, totals in enumerate(zip(*tiles.accumulate(f, tile, tile.rows, at.operands))):
            with emitter.lanes(column, at.first_column + n * tile.lanes, tile.lanes):
                epilogue.store_vectors(emitter, totals, row, at.first_row, None)

    # With little depth, a call and a round trip through memory would be much of a tile's time.
    is_shallow = isinstance(depth, int) and depth <= MAX_SHALLOW_DEPTH and epilogue.cost <= MAX_UNROLLED_COST
    is_shallow = is_shallow and (not isinstance(row.extent, int) or row.extent >= 8 * tile.rows)

    def meet_panel(panel: Reg) -> None:
        matrix = emitter.index(plan.matrix * panels * depth * tile.line_bytes)
        weights, first_column = emitter.pointer(plan.packed).at(matrix + panel * panel_bytes, I8), panel * tile.columns
        with f.loop(0, 1 if block_tiles == 1 else passes) as number:
            top = number * tile.rows
            height = f.minimum(rows - top, tile.rows)
            if block_tiles > 1:
                with f.loop(0, height) as at, emitter.scope({row: first_row + top + at}):
                    epilogue.prefetch(emitter, first_column, tile.columns)
            entries, offset = table.at(top * size(tap.extent), PTR), size(batch.dim * plan.depth * plan.are_groups)
            lengths, upcoming = (size(tap.extent), size(plan.depth)), ahead.upcoming(weights, number)
            operands = tiles.Operands(entries, *lengths, offset, weights, sums, tile.columns, upcoming, ahead.step)
            where = _Place(first_row + top, height, first_column, operands)
            if not is_shallow:
                through_memory(where)
            else:
                is_whole = height.equals(tile.rows) & (first_column + tile.columns <= size(column.extent))
                f.branch(is_whole, lambda: in_registers(where), lambda: through_memory(where))

    with each_block(emitter, panels * (batch.extent if plan.are_groups else 1)) as (block, first_part, last_part):
        first_row = block % size(blocks) * block_rows
        rows = f.minimum(size(row.extent) - first_row, block_rows)
        with scratch.unless_prepared(block), emitter.scope({batch: block // size(blocks)}):
            point_at_rows()
        passes = (rows + (tile.rows - 1)) // tile.rows
        ahead = tiles.lookahead(f, tile, passes, size(depth)) if block_tiles > 1 or blocks == 1 else tiles.NO_LOOKAHEAD
        with f.loop(first_part, last_part) as part:
            which, panel = (
                (part // size(panels), part % size(panels)) if plan.are_groups else (block // size(blocks), part)
            )
            with emitter.scope({batch: which}):
                meet_panel(panel)

    cost = dims.ceil_div(dims.minimum(row.extent, block_rows), tile.rows) * (depth + 2 * epilogue.cost) * 6
    return batch.extent * blocks * panels, cost, scratch.size
