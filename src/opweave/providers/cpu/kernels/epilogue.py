"""The elementwise work that is fused behind a tiled kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from opweave.ir import dims
from opweave.ir.dims import Dim, Variable
from opweave.ir.dtypes import FLOAT32
from opweave.ir.expr import Apply, Expr, Index, Load, loop_over, stride_along, variables_of, walk
from opweave.ir.graph import Node
from opweave.ir.prims.contraction import Conv
from opweave.loops.nest import is_costly
from opweave.providers.cpu.bands import Bands, moves_by_rows, sliding_of
from opweave.providers.cpu.codegen.emitter import Emitter
from opweave.providers.cpu.lowering import Lowering
from opweave.providers.memory import ALIGNMENT
from opweave.providers.scalars.numbers import memory_type
from opweave.providers.scalars.registers import I8, Number, Reg

MAX_UNROLLED_COST = 8  # A dearer epilogue is written once, in a loop, to keep compilation quick.


class Epilogue:
    """Applies what was fused behind a kernel to one row of its sums, and stores the row.

    `index` is that of the node's result, in terms of `column` and of variables that the caller binds.
    """

    def __init__(
        self, lowering: Lowering, node: Node, index: Index, column: Variable, scale: Expr | None = None
    ) -> None:
        self._column, self._line = column, Variable(dims.MAX_OPEN_DIM)  # Where a row's sums begin.
        total: Expr = Load(node.output.dtype, self, self._line.dim + column.dim)
        self._total = total
        total = total if scale is None else Apply(FLOAT32, "multiply", (total, scale))
        self._buffer, self._offset, self._value = lowering.epilogue(node, index, total)
        self._is_in_order = self._offset == dims.flat_index(index, node.output.shape)
        self.cost = sum(8 if is_costly(part) else 1 for part in walk(self._value)) // 2 + 1  # Cycles for a vector.

    def bands(self, lowering: Lowering, node: Node, block_pixels: Dim, block_units: Dim) -> Bands | None:
        """For a product, or a convolution in two dimensions, if it can be part of a chain."""
        x, shape, start = node.inputs[0], node.output.shape, (*loop_over(node.inputs[0].shape)[1][:-1], 0)
        source = lowering.rows(x)(start)
        reads_source = any(isinstance(each, Load) and each.buffer is source.buffer for each in walk(self._value))
        if reads_source or not self._is_in_order or not moves_by_rows(node):
            return None
        is_whole = (source.offset, source.buffer.size) == (dims.flat_index(start, x.shape), lowering.size_of(x.tensor))
        return Bands(
            source=source.buffer,
            source_pixel_bytes=x.shape[-1] * x.dtype.itemsize if is_whole else None,
            result=self._buffer,
            pixel_bytes=shape[-1] * self._value.dtype.itemsize,
            pixels=dims.product(shape[:-1]),
            width=shape[2] if isinstance(node.op, Conv) else 1,
            block_pixels=dims.maximum(block_pixels, 1),
            block_units=block_units,
            sliding=sliding_of(node),
        )

    def store(self, emitter: Emitter, sums: Reg, first: Reg, most: int) -> None:
        """`sums` holds up to `most` columns, from `first` on."""
        with emitter.scope({self: sums.at(-first), self._line: 0}):
            self._along_columns(emitter, first, most, lambda: emitter.store(self._buffer, self._offset, self._value))

    def store_rows(
        self, emitter: Emitter, sums: Reg, first: Reg, most: int, row: Variable, top: Reg, rows: Reg
    ) -> None:
        """The same for several rows of `most` sums each. What is the same in all of them is loaded once."""
        if not self._is_in_order:  # Finding a row's place then takes divisions.
            with emitter.f.loop(0, rows) as at, emitter.scope({row: top + at}):
                self.store(emitter, sums.at(at * most), first, most)
            return

        def down_the_rows() -> None:
            emitter.hoist(self._value, without={row, self._line})
            with emitter.f.loop(0, rows) as at, emitter.scope({row: top + at, self._line: at * most}):
                emitter.store(self._buffer, self._offset, self._value)

        with emitter.scope({self: sums.at(-first)}):
            self._along_columns(emitter, first, most, down_the_rows)

    def _along_columns(self, emitter: Emitter, first: Reg, most: int, body: Callable[[], None]) -> None:
        extent, lanes = self._column.extent, math.gcd(emitter.target.lanes, most)
        width = 2 * lanes if most % (2 * lanes) == 0 else lanes
        count: Number = most
        if extent % most != 0:
            count = emitter.f.minimum(emitter.size(extent) - first, most)
            width = width if extent % width == 0 else lanes
        emitter.vector_loop(self._column, first, count, width, body, exact=extent % width == 0)

    def store_vectors(
        self, emitter: Emitter, sums: Sequence[Reg], row: Variable, first: Reg, end: Number | None
    ) -> None:
        """The same for sums in registers, within a vector loop over the columns: one for each row from `first` on."""
        f = emitter.f
        emitter.hoist(self._value, without={row, self._line})
        if self.cost > MAX_UNROLLED_COST:
            spill = f.stack(sums[0].type, len(sums))
            for at, total in enumerate(sums):
                f.store(total, spill.at(at * total.type.lanes))
            with f.loop(0, len(sums) if end is None else f.minimum(end - first, len(sums))) as nth:
                self._store_vector(emitter, f.load(sums[0].type, spill.at(nth * sums[0].type.lanes)), row, first + nth)
            return
        for at, total in enumerate(sums):
            with nullcontext() if end is None or at == 0 else f.when(first + at < end):
                self._store_vector(emitter, total, row, first + at)

    def _store_vector(self, emitter: Emitter, total: Reg, row: Variable, at: Reg) -> None:
        with emitter.scope({row: at, self._total: total}):
            emitter.store(self._buffer, self._offset, self._value)

    def prefetch(self, emitter: Emitter, first: Reg, count: int) -> None:
        """Fetch the parts of the row that `store` will read and write, which are rarely in the nearest cache."""
        places = [Load(self._value.dtype, self._buffer, self._offset)]
        loads = (part for part in walk(self._value) if isinstance(part, Load) and part is not self._total)
        places += [each for each in loads if len(each.variables) > 1]
        with emitter.scope({self._column: first}):
            for place in places:
                is_plain = dims.symbols_of(place.offset) & variables_of(place.offset) == variables_of(place.offset)
                if is_plain and stride_along(place.offset, self._column) == 1:
                    start = emitter.pointer(place.buffer).at(emitter.index(place.offset), memory_type(place.dtype))
                    for line in range(0, count * place.dtype.itemsize, ALIGNMENT):
                        emitter.f.prefetch(start.at(line, I8), to_first_level=True)
