"""Moves half floats to the tensor cores, and their sums back. It compiles for sm_90, but has never run on a GPU.

A warp multiplies 16 x 16 by 16 x 8 elements. Of each 8 x 8 part, lane `n` holds two neighbours in line `n // 4`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opweave.ir.dtypes import FLOAT32
from opweave.ir.expr import Expr, Guard, Literal, Load
from opweave.loops.nest import Loop, Nest, offsets_in, vector_cost
from opweave.providers.gpu.cuda.runs import RUN, Runs, load_run, pointer_to, store_run, write_run, writer_of
from opweave.providers.gpu.cuda.source import HALF_NAMES, CudaWriter
from opweave.providers.gpu.dialect import THREADS
from opweave.providers.gpu.emitter import Emitter
from opweave.providers.scalars.registers import F32, Number, Reg, Type

WARP = 32
WARPS = THREADS // WARP
BLOCK = 16  # The side of what one instruction loads.
LEAST_CAPABILITY = 80


def _plain_load(item: Expr, loop: Loop) -> tuple[Load, tuple[Any, ...]] | None:
    """With the margins outside which it is zero, if eight items along the loop are one aligned piece of memory."""
    runs, margins = Runs(loop), item.margins if isinstance(item, Guard) else ()
    if isinstance(item, Guard) and isinstance(item.outside, Literal) and item.outside.value == 0:
        item = item.inside
    if isinstance(item, Load) and runs.follows(item.offset) and all(map(runs.is_steady, margins)):
        return item, margins
    return None


class Panel:
    """Part of a factor in shared memory: `lines` of `terms`, or the transpose if the factor is stored that way."""

    def __init__(
        self, emitter: Emitter, item: Expr, lines: tuple[Sequence[Loop], int], terms: tuple[Sequence[Loop], int]
    ) -> None:
        def cost(loops: Sequence[Loop]) -> float:
            return 0 if _plain_load(item, loops[-1]) else vector_cost(loops[-1], offsets_in(item), RUN)

        self.emitter, self.f, self.item = emitter, writer_of(emitter), item
        self.is_turned = cost(lines[0]) < cost(terms[0])
        (self.outer, self.rows), (self.inner, length) = (terms, lines) if self.is_turned else (lines, terms)
        self.runs, self.bytes = length // RUN, 2 * self.rows * length

    def _offset(self, row: Reg, run: Reg) -> Reg:
        """Runs trade places within a row, so that eight rows of a column lie in different banks."""
        key = row // max(8 // self.runs, 1) & min(self.runs, 8) - 1
        return (row * self.runs + (run ^ key)) * 16

    def fill(self, start: Number, first_line: Number, first_term: Number) -> None:
        """At the byte `start`, with zeros beyond the edges. It is complete after `wait_for_copies` and a barrier."""
        f, at_once = self.f, THREADS // self.runs
        first_row, first_column = (first_term, first_line) if self.is_turned else (first_line, first_term)
        row, run = f.thread // self.runs, f.thread % self.runs
        offset, column = self._offset(row, run) + start, run * RUN + first_column
        assert at_once % 8 == 0 and self.rows % at_once == 0
        for down in range(0, self.rows, at_once):
            has_row, outer = self.emitter.place(self.outer, row + first_row + down)
            with self.emitter.scope(outer):
                self._fill_run(f"s0 + {(offset + down * self.runs * 16).name}", has_row, column)

    def _fill_run(self, target: str, has_row: Reg, column: Reg) -> None:
        emitter, f = self.emitter, self.f
        if plain := _plain_load(self.item, self.inner[-1]):
            (load, margins), (has_column, inner) = plain, emitter.place(self.inner, column)
            with emitter.scope(inner):
                is_there = has_row & has_column & emitter.within(margins)
                offset = emitter.at(f.select(is_there, emitter.index(load.offset), 0), load.buffer.size)
                source = pointer_to(emitter, load.buffer, offset, load.dtype)
                f.write(f"start_copy({target}, {source}, {f.select(is_there, 16, 0).name});")
            return
        halves = []
        for lane in range(RUN):
            half, (has_column, inner) = f.variable(0, Type("i16")), emitter.place(self.inner, column + lane)
            with f.when(has_row & has_column), emitter.scope(inner):
                half.set(emitter.in_memory(self.item))
            halves.append(half.get())
        store_run(f, target, halves)

    def block(self, start: Number, first_line: Number, line: int, term: int, *, is_left: bool) -> str:
        """A block's four parts. A left factor's go down its lines first, and a right one's along its terms."""
        f, lane = self.f, self.f.thread % WARP
        near, far = lane // 8 % 2 * 8, lane // 16 * 8
        lines, terms = (near + first_line, far) if is_left else (far + first_line, near)
        row, down, column = (terms, term, lines + line) if self.is_turned else (lines, line, terms + term)
        offset = self._offset(row + lane % 8, column // RUN) + start
        function = "load_turned_block" if self.is_turned else "load_block"
        return f.named("u32x4", f"{function}(s0 + {offset.name} + {down * self.runs * 16})")


class Sums:
    """A warp's float32 sums for 16 lines, in parts of eight columns."""

    def __init__(self, f: CudaWriter, columns: int) -> None:
        self.f = f
        self.parts = [f.named("f32x4", "{0, 0, 0, 0}", is_mutable=True) for _ in range(0, columns, 8)]

    def add_product(self, column: int, left: str, right: str, dtype: Any) -> None:
        """Of two blocks."""
        for part, pair in zip(self.parts[column // 8 :], ("xy", "zw")):
            self.f.write(f"multiply_{HALF_NAMES[dtype]}({part}, {left}, {right}.{pair[0]}, {right}.{pair[1]});")

    def line(self, half: int) -> list[Reg]:
        """The thread's part of line `lane // 4 + 8 * half`: from every eight columns, two from `lane % 4 * 2` on."""
        return [Reg(self.f, F32, f"{part}.{field}") for part in self.parts for field in ("xy", "zw")[half]]


def results_bytes(height: int, width: int) -> int:
    return _lines_at_once(height, width) * (width + 8) * 4


def _lines_at_once(height: int, width: int) -> int:
    return height // 2 if height * width > 128 * 64 else height


def store_results(
    emitter: Emitter,
    nest: Nest,
    total: Expr,
    sums: Sequence[Sums],
    warp_corner: tuple[Reg, Number],
    rows: tuple[Sequence[Loop], Reg, int],
    columns: tuple[Sequence[Loop], Number, int],
) -> None:
    """The sums pass through shared memory, so that neighbouring threads store neighbours.

    `total` stands for a sum in the nest. Rows and columns are given as their loops, the tile's first and its size.
    """
    f, (row_loops, top, height), (column_loops, left, width) = writer_of(emitter), rows, columns
    lane, pitch, lines = f.thread % WARP, width + 8, _lines_at_once(height, width)
    run = RUN if Runs(column_loops[-1]).can_store(nest) else 1
    corner = ((warp_corner[0] % lines + lane // 4) * pitch + warp_corner[1] + lane % 4 * 2) * 4
    with f.loop(0, height, lines) as first:
        f.barrier()
        with f.when(f.compare("ult", warp_corner[0] - first, lines)):
            for down in range(0, BLOCK * len(sums), 8):
                held = sums[down // BLOCK].line(down // 8 % 2)
                for at in range(0, len(held), 2):
                    pointer = f"s0 + {corner.name} + {(down * pitch + 4 * at) * 4}"
                    f.write(f"*(f32x2*)({pointer}) = f32x2{{{held[at].name}, {held[at + 1].name}}};")
        f.barrier()
        column = f.thread % (width // run) * run
        has_column, across = emitter.place(column_loops, column + left)
        with f.loop(f.thread // (width // run), lines, THREADS * run // width) as line:
            has_row, along = emitter.place(row_loops, top + first + line)
            with f.when(has_row & has_column), emitter.scope(along | across):
                pointer = f"s0 + {((line * pitch + column) * 4).name}"
                if run == RUN:
                    write_run(emitter, nest, column_loops[-1], {total: load_run(f, pointer, FLOAT32)})
                else:
                    f.known[total] = f.emit(F32, f"*(f32*)({pointer})")
                    emitter.store(nest.buffer, nest.offset, nest.value)
