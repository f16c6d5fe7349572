"""Attention in one kernel. The scores of a few queries at a time stay in cache, and are never stored whole."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from opweave.ir import dims, expr
from opweave.ir.dims import Dim, Variable
from opweave.ir.dtypes import BFLOAT16, FLOAT32
from opweave.ir.expr import Apply, Expr, Load, stride_along
from opweave.ir.graph import Node
from opweave.loops.fusion import Access
from opweave.loops.nest import Nest, offsets_in
from opweave.ops.composites import Attention
from opweave.providers.cpu.codegen.emitter import Emitter
from opweave.providers.cpu.codegen.nests import write_nest
from opweave.providers.cpu.codegen.transposes import transposed
from opweave.providers.cpu.codegen.units import each_block
from opweave.providers.cpu.kernels import tiles
from opweave.providers.cpu.kernels.dots import Dot
from opweave.providers.cpu.kernels.epilogue import Epilogue
from opweave.providers.cpu.kernels.registration import cpu_kernel
from opweave.providers.cpu.kernels.support import Scratch, unless_empty
from opweave.providers.cpu.kernels.tiles import Tile
from opweave.providers.cpu.lowering import Lowering
from opweave.providers.cpu.narrow_products import RoundedAttention
from opweave.providers.scalars import exponentials
from opweave.providers.scalars.registers import F32, PTR, Number, Reg, Type

BLOCK_ROWS = 24  # Queries that meet a panel of keys or values together. A multiple of the usual tile heights.
FEW_QUERIES = 2


def _not_float32(node: Node) -> str | None:
    return None if node.inputs[0].dtype == node.output.dtype == FLOAT32 else "it is not in float32"


@cpu_kernel(Attention, [Access.ONCE] * 3 + [Access.OFTEN], takes_epilogue=True, constraint=_not_float32)
def attention(lowering: Lowering, node: Node) -> None:
    """A unit of work is one block of queries of one head."""
    op = node.op
    assert isinstance(op, Attention)
    composer = lowering.composer()
    queries, keys, values, *extras = map(composer.operand, node.inputs)
    *heads, query_count, value_size = node.output.shape
    head, query, key, channel, column = map(
        Variable, (dims.product(heads), query_count, keys.shape[-1], keys.shape[-2], value_size)
    )
    lead = dims.split_index(head.dim, tuple(heads))
    score: Expr = Load(FLOAT32, _ROW, key.dim)
    others = tuple(expr.stretched(extra, (*lead, query.dim, key.dim)) for extra in extras)
    for each in op.steps:
        score = Apply(FLOAT32, each.op.function, tuple(each.arguments(score, others)))
    query_item = expr.stretched(queries, (*lead, query.dim, channel.dim))
    key_item = expr.stretched(keys, (*lead, channel.dim, key.dim))
    value_item = expr.stretched(values, (*lead, key.dim, column.dim))
    epilogue = Epilogue(lowering, node, (*lead, query.dim, column.dim), column, Load(FLOAT32, _SCALES, query.dim))
    if node.output.size == 0:
        return

    emitter = Emitter(lowering.module)
    f, size, scratch = emitter.f, emitter.size, Scratch(emitter)
    dot = Dot(BFLOAT16, BFLOAT16) if isinstance(op, RoundedAttention) else Dot()
    scoring, mixing = (tiles.choose_tile(lowering.target, query_count, each.extent, dot) for each in (key, column))
    channel_words, key_words = (dims.ceil_div(each.extent, dot.group) for each in (channel, key))
    # A row holds whole panels, and whole steps of `_exponentiate`. One more line keeps rows in different cache sets.
    step = 2 * scoring.lanes
    row_length = dims.ceil_div(scoring.panels(key.extent) * scoring.columns, step) * step + 16
    packed_keys = scratch.take(row_length * channel_words * 4)
    packed_values = scratch.take(mixing.panels(value_size) * mixing.columns * dims.maximum(key_words, 1) * 4)
    query_length = dims.ceil_div(channel_words, scoring.lanes) * scoring.lanes
    block_queries = scratch.take(BLOCK_ROWS * query_length * 4)
    scores, scales = scratch.take(BLOCK_ROWS * row_length * 4), scratch.take(BLOCK_ROWS * 4)
    table, sums = f.stack(PTR, BLOCK_ROWS + tiles.MAX_ROWS), f.stack(F32, mixing.rows * mixing.columns)
    blocks = dims.ceil_div(query_count, BLOCK_ROWS)

    @contextmanager
    def each_tile(tile: Tile, rows: Reg, left: Reg, stride: Dim, columns: Dim) -> Iterator[tuple[Reg, Reg, Reg]]:
        with f.loop(0, rows) as at:
            f.store(left.at(at * size(stride)), table.at(at, PTR))
        with f.loop(0, size(columns), tile.columns) as first_column, f.loop(0, rows, tile.rows) as top:
            yield first_column, top, f.minimum(rows - top, tile.rows)

    def multiply(tile: Tile, top: Reg, height: Reg, depth: Dim, panel: Reg, result: Reg, stride: Dim) -> None:
        total_rows = query_count if BLOCK_ROWS % tile.rows == 0 else query.dim
        operands = tiles.Operands(table.at(top, PTR), 1, size(depth), 0, panel, result, size(stride), panel, 0)
        tiles.multiply(f, tile, height, total_rows, operands)

    def keep_query() -> None:
        words = _words_along(emitter, query_item, dot)
        f.store(words, emitter.pointer(_ROW).at(emitter.index(channel.dim, first_lane=True) // dot.group))

    def in_tiles() -> None:
        with scratch.unless_prepared(this_head):
            _pack(emitter, scoring, packed_keys, key_item, channel, key)
            _pack(emitter, mixing, packed_values, value_item, key, column)
        with f.loop(first_block, last_block) as block:
            first_query = block * BLOCK_ROWS
            rows = f.minimum(size(query_count) - first_query, BLOCK_ROWS)
            with (
                f.loop(0, rows) as at,
                emitter.scope({query: first_query + at, _ROW: block_queries.at(at * size(query_length))}),
            ):
                emitter.vector_loop(channel, 0, size(channel.extent), dot.group * scoring.lanes, keep_query)
            with each_tile(scoring, rows, block_queries, query_length, key.extent) as (first, top, height):
                panel, result = packed_keys.at(first * size(channel_words)), scores.at(top * size(row_length) + first)
                multiply(scoring, top, height, channel_words, panel, result, row_length)
            _exponentiate(emitter, weighing, first_query, rows, scores, row_length, scales, dot)
            with each_tile(mixing, rows, scores, row_length, value_size) as (first, top, height):
                multiply(
                    mixing, top, height, key_words, packed_values.at(first * size(key_words)), sums, mixing.columns
                )
                with (
                    f.loop(0, height) as at,
                    emitter.scope({query: first_query + top + at, _SCALES: scales.at(-first_query)}),
                ):
                    epilogue.store(emitter, sums.at(at * mixing.columns), first, mixing.columns)

    def without_packing() -> None:
        """Packing would read the keys and the values just as often."""
        product = Apply(FLOAT32, "multiply", (query_item, key_item))
        mixed = Apply(FLOAT32, "multiply", (Load(FLOAT32, _ROW, key.dim), value_item))
        with f.loop(0, size(query_count)) as at, emitter.scope({query: at, _ROW: scores, _SUMS: packed_values}):
            with f.scope():
                write_nest(emitter, Nest((key,), _ROW, key.dim, expr.fold("add", (channel,), product)), is_whole=True)
            _exponentiate(emitter, weighing, at, 1, scores, row_length, scales, Dot())
            with f.scope():
                write_nest(emitter, Nest((column,), _SUMS, column.dim, expr.fold("add", (key,), mixed)), is_whole=True)
            with f.loop(0, size(value_size), mixing.columns) as first, emitter.scope({_SCALES: scales.at(-at)}):
                epilogue.store(emitter, packed_values.at(first), first, mixing.columns)

    weighing = _Weighing(score, query, key, op.nan_is_zero)
    with each_block(emitter, blocks) as (this_head, first_block, last_block), emitter.scope({head: this_head}):
        emitter.either(dims.at_most(query_count, FEW_QUERIES), without_packing, in_tiles)

    operations = 2 * head.extent * query_count * key.extent * (channel.extent + value_size)
    work = dims.minimum(query_count, BLOCK_ROWS) * key.extent * (channel.extent + value_size + 32)
    lowering.launch(
        emitter,
        "attention",
        unless_empty(head.extent * blocks, node.output),
        work // (2 * lowering.target.lanes) + 1,
        scratch.size,
        operations=operations,
    )


_ROW, _SCALES, _SUMS = object(), object(), object()  # Stand-ins for buffers that the kernel points into its scratch.


@dataclass(frozen=True)
class _Weighing:
    score: Expr
    query: Variable
    key: Variable
    nan_is_zero: bool


def _exponentiate(
    emitter: Emitter, weighing: _Weighing, first: Reg, rows: Number, scores: Reg, length: Dim, scales: Reg, dot: Dot
) -> None:
    """Turn rows of products into words of weights that are not yet normalised, and note the factors that do that.

    The peaks are all found first, so that no row waits for its own.
    """
    f, key, width = emitter.f, weighing.key, 2 * emitter.target.lanes
    count, vector = emitter.size(key.extent), Type("float", width)
    padded = (count + (width - 1)) // width * width

    def adjust() -> None:
        # Beyond the last key the row is padded with -inf, so that the next pass needs no mask.
        item = emitter.vector(weighing.score)
        item = item if emitter.mask is None else f.select(emitter.mask, item, -math.inf)
        f.store(item, row.at(emitter.index(key.dim, first_lane=True)))
        peaks.set(f.maximum(item, peaks.get()))  # A NaN is dropped here, but comes out of exp.

    with f.loop(0, rows) as nth:
        row, peaks = scores.at(nth * emitter.size(length)), f.variable(-math.inf, vector)
        with emitter.scope({weighing.query: first + nth, _ROW: row}):
            emitter.vector_loop(key, 0, count, width, adjust)
        f.store(f.across_lanes(peaks.get(), f.maximum), scales.at(nth))
    with f.loop(0, rows) as nth:
        row, totals, peak = scores.at(nth * emitter.size(length)), f.variable(0, vector), f.load(F32, scales.at(nth))
        with f.loop(0, padded, width) as at:
            weights = exponentials.exp_of_non_positive(f.load(vector, row.at(at)) - peak)
            f.store(weights if dot.group == 1 else f.to_operands(weights), row.at(at // dot.group))
            totals.set(totals.get() + weights)
        total = f.across_lanes(totals.get(), lambda a, b: a + b)
        is_empty = total.equals(0)
        if weighing.nan_is_zero:
            is_empty |= total.differs(total)
            with f.when(is_empty), f.loop(0, padded, width) as at:
                f.store(f.constant(0, vector), row.at(at))
        f.store(f.select(is_empty, 0, 1 / total), scales.at(nth))


def _words_along(emitter: Emitter, item: Expr, dot: Dot) -> Reg:
    """For a vector loop along the depth of a product."""
    if dot.group == 1:
        return emitter.vector(item)
    f, floats = emitter.f, emitter.vector(item)
    return f.to_operands(floats if emitter.mask is None else f.select(emitter.mask, floats, 0)).reinterpret("float")


def _pack(emitter: Emitter, tile: Tile, packed: Reg, item: Expr, inner: Variable, column: Variable) -> None:
    """Write a matrix as panels of [words of inner, columns], padded beyond its last column."""
    f, lanes, depth, columns = emitter.f, tile.lanes, emitter.size(inner.extent), emitter.size(column.extent)
    group, vector, offsets = tile.dot.group, Type("float", lanes), offsets_in(item)
    words = emitter.size(dims.ceil_div(inner.extent, group))
    is_transposed = sum(stride_along(each, inner) == 1 for each in offsets) > sum(
        stride_along(each, column) == 1 for each in offsets
    )
    with f.loop(0, emitter.size(tile.panels(column.extent) * tile.columns), lanes) as first:
        strip = packed.at(first // tile.columns * tile.columns * words + first % tile.columns)
        present = f.minimum(columns - first, lanes)

        def transposed_block() -> None:
            at, rows = emitter.index(inner.dim, first_lane=True) // group, []
            for lane in range(lanes):
                # Repeating the last column is as good as zeros: what it gives is never used.
                with emitter.scope({column: f.minimum(first + lane, columns - 1)}):
                    rows.append(_words_along(emitter, item, tile.dot))
            for lane, row in enumerate(transposed(rows)):
                with f.when(at + lane < words if emitter.mask else f.constant(1, Type("i1"))):
                    f.store(row, strip.at((at + lane) * tile.columns))

        def line(at: Reg, mask: Reg | None) -> Reg:
            with emitter.scope({inner: at}), emitter.lanes(column, first, lanes, mask):
                return emitter.vector(item)

        def straight(mask: Reg | None) -> None:
            with f.loop(0, words) as at:
                word = line(at * group, mask)
                if group == 2:
                    second = f.select(at * 2 + 1 < depth, line(f.minimum(at * 2 + 1, depth - 1), mask), 0)
                    word = f.to_operands(f.shuffle(word, second, [n // 2 + n % 2 * lanes for n in range(2 * lanes)]))
                f.store(word, strip.at(at * tile.columns))

        if is_transposed:
            emitter.vector_loop(inner, 0, depth, group * lanes, transposed_block)
        elif column.extent % tile.columns == 0:
            straight(None)
        else:
            with f.when(present > 0):
                straight(f.first_lanes(present, lanes))
            with f.when(present <= 0), f.loop(0, words) as at:
                f.store(f.constant(0, vector), strip.at(at * tile.columns))
