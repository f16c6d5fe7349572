"""Matrix products and convolutions of float32 or of narrow integers, as one tiled product.

A convolution is an implicit product: each tap of each output pixel is a pointer to the input's channels there, or to
zeros beyond the border. So the input is neither copied nor padded.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opweave.ir import dims, expr
from opweave.ir.dims import Dim, Shape, Variable
from opweave.ir.dtypes import BFLOAT16, FLOAT32, Array
from opweave.ir.expr import Expr, Index, Literal, Load
from opweave.ir.graph import Node
from opweave.ir.prims.contraction import Conv, MatMul
from opweave.loops.fusion import Access
from opweave.loops.nest import Nest, typical
from opweave.providers.cpu.kernels import tiles
from opweave.providers.cpu.kernels.dots import Dot
from opweave.providers.cpu.kernels.registration import ONLY_FLOAT32, cpu_kernel
from opweave.providers.cpu.kernels.support import unless_empty
from opweave.providers.cpu.kernels.tiled_product import Product, multiply
from opweave.providers.cpu.kernels.tiles import Tile
from opweave.providers.cpu.lowering import Lowering
from opweave.providers.cpu.narrow_products import NarrowConv, NarrowMatMul
from opweave.providers.lowering.tape import Buffer

READS = (Access.OFTEN, Access.ONCE)
PACKED_ROWS = 8
MIN_FILTERS_PER_GROUP = 4  # With fewer, vectors across the groups do better than mostly empty tiles.


def _dot(node: Node) -> Dot:
    left, right = (value.dtype for value in node.inputs)
    return Dot(right if right == BFLOAT16 else left, right)


def _not_worth_packing(node: Node) -> str | None:
    a, b = node.inputs
    is_used_once = a.shape[-2] == 1 and node.output.shape[:-2] == b.shape[:-2]
    return "packing would cost more than the product" if b.constant is None and is_used_once else None


@cpu_kernel(NarrowMatMul, READS, takes_epilogue=True, constraint=_not_worth_packing)
@cpu_kernel(MatMul, READS, takes_epilogue=True, dtypes=ONLY_FLOAT32, constraint=_not_worth_packing)
def matmul(lowering: Lowering, node: Node) -> None:
    a, b = node.inputs
    shape = node.output.shape
    # Leading axes along which the right operand repeats are only more rows.
    split = max((axis + 1 for axis, size in enumerate(b.shape[:-2]) if size != 1), default=0)
    left = lowering.rows(a)

    def position(batch: Dim, row: Index) -> Index:
        return dims.split_index(batch, shape[:split]) + row

    product = Product(
        batches=dims.product(shape[:split]),
        row_shape=shape[split:-1],
        taps=1,
        depth=b.shape[-2] // _dot(node).group,
        columns=shape[-1],
        source=lambda batch, row, tap: (left((*expr.stretched_index(a.shape, position(batch, row)), 0)), ()),
        matrix=lambda batch: dims.flat_index(
            expr.stretched_index(b.shape, dims.split_index(batch, shape[:split])), b.shape
        ),
        result=lambda batch, row, column: (*position(batch, dims.split_index(row, shape[split:-1])), column),
    )
    tile = tiles.choose_tile(lowering.target, product.rows, product.columns, _dot(node), may_be_narrow=True)
    matrices, (depth, columns) = b.shape[:-2], b.shape[-2:]
    if (array := b.constant) is not None:
        packed = _pack_constant(lowering, tile, array, array.ndim - 2)
    else:
        right = lowering.composer().operand(b)
        packed = _pack_at_run_time(
            lowering, tile, matrices, (depth,), columns, lambda *at: right[(*at[0], *at[1], at[2])]
        )
    multiply(lowering, node, product, tile, packed)


def _unsuited_to_tiles(node: Node) -> str | None:
    assert isinstance(node.op, Conv)
    filters = node.inputs[1].shape[-1]
    if node.op.groups > 1 and typical(filters) < MIN_FILTERS_PER_GROUP * node.op.groups:
        return "its groups are too narrow"
    if filters == 1 and node.output.dtype == FLOAT32:
        return "one filter would use one lane of each vector"
    return None if node.inputs[1].shape[-2] % _dot(node).group == 0 else "its depth is not whole words"


@cpu_kernel(NarrowConv, READS, takes_epilogue=True, constraint=_unsuited_to_tiles)
@cpu_kernel(Conv, READS, takes_epilogue=True, dtypes=ONLY_FLOAT32, constraint=_unsuited_to_tiles)
def conv(lowering: Lowering, node: Node) -> None:
    op, (x, weights), shape = node.op, node.inputs, node.output.shape
    assert isinstance(op, Conv)
    window, channels, filters = weights.shape[:-2], weights.shape[-2], shape[-1] // op.groups
    pixels = lowering.rows(x)
    # Where the taps along the last axis follow each other in memory, they are read as one.
    probe = Variable(x.shape[-2])
    is_dense = dims.stride_along(pixels((*(0,) * (x.rank - 2), probe.dim, 0)).offset, probe) == channels
    is_run = is_dense and (op.before[-1], op.after[-1], op.dilations[-1], op.input_dilations[-1]) == (0, 0, 1, 1)
    taps = (*window[:-1], 1) if is_run else window

    def source(group: Dim, row: Index, tap: Dim) -> tuple[Load, Shape]:
        image, *at = row
        place, margins = op.source(tuple(at), dims.split_index(tap, taps), x.shape[1:-1])
        is_padded = any(pad != 0 for pad in op.before + op.after) or set(op.input_dilations) != {1}
        return pixels((image, *place, group * channels)), margins if is_padded else ()

    product = Product(
        batches=op.groups,
        row_shape=shape[:-1],
        taps=1 if dims.product(taps) == 1 else unless_empty(dims.product(taps), weights),
        depth=channels // _dot(node).group * (window[-1] if is_run else 1),
        columns=filters,
        source=source,
        matrix=lambda group: group,
        result=lambda group, row, column: (*dims.split_index(row, shape[:-1]), group * filters + column),
        are_groups=op.groups > 1,
    )
    tile = tiles.choose_tile(lowering.target, product.rows, filters, _dot(node), may_be_narrow=True)
    if (array := weights.constant) is not None:
        by_group = np.moveaxis(array.reshape(*array.shape[:-1], op.groups, dims.evaluate(filters, {})), -2, 0)
        packed = _pack_constant(lowering, tile, by_group, 1)
    else:
        right = lowering.composer().operand(weights)

        def element(group: Index, inner: Index, column: Dim) -> Expr:
            return right[(*inner, group[0] * filters + column)]

        packed = _pack_at_run_time(lowering, tile, (op.groups,), weights.shape[:-1], filters, element)
    multiply(lowering, node, product, tile, packed)


def _pack_constant(lowering: Lowering, tile: Tile, array: Array, outer: int) -> Buffer:
    """From [*outer, ..., depth, columns] to [*outer, panels, ..., words, panel width, elements of a word]."""
    *leading, depth, columns = array.shape
    words, group = (*leading, depth // tile.dot.group), tile.dot.group
    shape = (*words[:outer], dims.evaluate(tile.panels(columns), {}), *words[outer:], tile.columns, group)

    def pack(packed: Array) -> None:
        tiles.pack_panels(np.moveaxis(packed, outer, 0).swapaxes(-1, -2), array.reshape(*words, group, columns))

    return lowering.weights(array, (outer, tile.columns, group), shape, pack)


def _pack_at_run_time(
    lowering: Lowering,
    tile: Tile,
    outer: Shape,
    inner: Shape,
    columns: Dim,
    element: Callable[[Index, Index, Dim], Expr],
) -> Buffer:
    group, dtype = tile.dot.group, tile.dot.right
    shape = (*outer, tile.panels(columns), *inner[:-1], inner[-1] // group, tile.columns, group)
    words, probe = shape[-3], Variable(columns)
    first = element((0,) * len(outer), (0,) * len(inner), probe.dim)
    is_by_rows = isinstance(first, Load) and expr.stride_along(first.offset, probe) == 1
    # Reading a few whole rows at a time lets the CPU fetch ahead, which it does not do down a narrow panel.
    bands, band = (words // PACKED_ROWS, PACKED_ROWS) if is_by_rows and words % PACKED_ROWS == 0 else (1, words)
    buffer = lowering.allocate(dims.product(shape) * dtype.itemsize)

    def pack(first_panel: Dim, count: Dim) -> None:
        variables, (*lead, which, panel, row, lane, part) = expr.loop_over(
            (*outer, *inner[:-1], bands, count, band, tile.columns, group)
        )
        matrix, taps, word = tuple(lead[: len(outer)]), lead[len(outer) :], which * band + row
        index, column = (
            (*matrix, first_panel + panel, *taps, word, lane, part),
            (first_panel + panel) * tile.columns + lane,
        )
        item = element(matrix, (*taps, word * group + part), column)
        padded = expr.guard((columns - 1 - column,), item, Literal(dtype, 0))
        lowering.nest(Nest(variables, buffer, dims.flat_index(index, shape), padded))

    # Masks are slow, so a last panel that is partly empty is packed apart.
    if isinstance(columns, int) and columns > tile.columns and columns % tile.columns:
        pack(0, columns // tile.columns)
        pack(columns // tile.columns, 1)
    else:
        pack(0, tile.panels(columns))
    return buffer
