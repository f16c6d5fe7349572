"""Attention in one pass over the keys, with an online softmax. Scores never leave a workgroup's memory."""

from __future__ import annotations

import math
from collections.abc import Callable

from opweave.ir import dims, expr
from opweave.ir.dims import Dim, Variable
from opweave.ir.dtypes import FLOAT32, HALF_FLOATS
from opweave.ir.expr import Apply, Expr, loop_over
from opweave.ir.graph import Node
from opweave.loops.fusion import Access
from opweave.loops.nest import Nest
from opweave.ops.composites import Attention
from opweave.providers.gpu.dialect import THREADS
from opweave.providers.gpu.emitter import Emitter, extent_of, loops_of
from opweave.providers.gpu.kernels.registration import gpu_kernel
from opweave.providers.gpu.kernels.tiles import chosen
from opweave.providers.gpu.lowering import Lowering
from opweave.providers.gpu.writer import Place
from opweave.providers.scalars import arithmetic
from opweave.providers.scalars.registers import F32, Number, Reg

QUERIES, KEYS = 16, 32  # At a time.
TEAM = THREADS // QUERIES
MAX_FEATURES = 128
SHARED_BYTES = 4 * ((QUERIES + KEYS) * (MAX_FEATURES + 1) + 2 * QUERIES * (KEYS + 1))


def _does_not_fit(node: Node) -> str | None:
    queries, _, values, *_ = node.inputs
    if queries.dtype not in HALF_FLOATS | {FLOAT32}:
        return "it is not of float32 or half floats"
    fits = all(isinstance(x.shape[-1], int) and 0 < x.shape[-1] <= MAX_FEATURES for x in (queries, values))
    return None if fits else f"a head must have a fixed size of at most {MAX_FEATURES}"


class Attending:
    """What every kernel for attention starts from. A workgroup has `at_once` queries of one head."""

    def __init__(self, lowering: Lowering, node: Node, at_once: int) -> None:
        op, dtype = node.op, node.output.dtype
        assert isinstance(op, Attention)
        self._queries, self._keys, self._values, *extras = map(lowering.composer().operand, node.inputs)
        *head_shape, query_count, width = op.type.shape
        depth, key_count = self._queries.shape[-1], self._keys.shape[-1]
        assert isinstance(depth, int) and isinstance(width, int)
        self.depth, self.width, self._nan_is_zero = depth, width, op.nan_is_zero
        heads, self._head = loop_over(tuple(head_shape))
        self.query, self.key, self.column = map(Variable, (query_count, key_count, width))

        self.product, self.mixed = Expr(FLOAT32), Expr(FLOAT32)  # Stand-ins for what the kernel computes.
        score = expr.cast(self.product, dtype)
        others = tuple(expr.stretched(each, (*self._head, self.query.dim, self.key.dim)) for each in extras)
        for step in op.steps:
            score = Apply(dtype, step.op.function, tuple(step.arguments(score, others)))
        self.score, index = expr.cast(score, FLOAT32), (*self._head, self.query.dim, self.column.dim)
        self.result = Nest((), *lowering.epilogue(node, index, expr.cast(self.mixed, dtype)))

        self.emitter = emitter = Emitter(lowering.device, self.result.buffer)
        groups = loops_of(*heads, block := Variable(dims.ceil_div(query_count, at_once)))
        emitter.f.known.update(emitter.split(groups, emitter.f.group))
        self.groups, self.first_query = extent_of(groups), emitter.index(block.dim * at_once)

    def of_query(self, at: Dim, feature: Dim) -> Expr:
        return expr.stretched(self._queries, (*self._head, at, feature))

    def of_key(self, at: Dim, feature: Dim) -> Expr:
        return expr.stretched(self._keys, (*self._head, feature, at))

    def of_value(self, at: Dim, feature: Dim) -> Expr:
        return expr.stretched(self._values, (*self._head, at, feature))

    def gives_zeros(self, total: Reg) -> Reg:
        """From the sum of a query's weights. Without keys there is no softmax to be NaN."""
        return ~(total > 0) if self._nan_is_zero else self.emitter.exact(self.key.extent).equals(0)


@gpu_kernel(Attention, [Access.OFTEN], takes_epilogue=True, constraint=_does_not_fit)
def attention(lowering: Lowering, node: Node) -> None:
    work = Attending(lowering, node, QUERIES)
    emitter, f, depth, width = work.emitter, work.emitter.f, work.depth, work.width
    query_count, key_count = work.query.extent, work.key.extent
    row, member, first_query = f.thread // TEAM, f.thread % TEAM, work.first_query
    pitch = max(depth, width) | 1  # An odd pitch spreads a column over the banks.
    own, panel = f.shared(F32, QUERIES * pitch), f.shared(F32, KEYS * pitch)
    scores, weights = (f.shared(F32, QUERIES * (KEYS + 1)) for _ in range(2))
    f.known[work.query] = f.minimum(first_query + row, emitter.exact(query_count) - 1)

    def fill(
        memory: Callable[[Number], Place],
        item: Callable[[Dim, Dim], Expr],
        first: Reg,
        count: Dim,
        lines: int,
        size: int,
    ) -> None:
        with f.loop(f.thread, lines * size, THREADS) as at:
            line, feature, value = at // size, at % size, f.variable(0, F32)
            with f.when(first + line < emitter.exact(count)):
                value.set(
                    emitter.value(expr.cast(item(emitter.at(first + line, count), emitter.at(feature, size)), FLOAT32))
                )
            memory(line * pitch + feature).set(value.get())

    fill(own, work.of_query, first_query, query_count, QUERIES, depth)
    highest, total, mine = f.variable(-math.inf, F32), f.variable(0, F32), row * (KEYS + 1)
    sums = [f.variable(0, F32) for _ in range(0, width, TEAM)]
    with f.loop(0, emitter.exact(key_count), KEYS) as first_key:
        fill(panel, work.of_key, first_key, key_count, KEYS, depth)
        f.barrier()
        with f.loop(member, KEYS, TEAM) as k:
            dot, found = f.variable(0, F32), f.variable(-math.inf, F32)
            with f.loop(0, depth) as d:
                f.accumulate(dot, own(row * pitch + d).get(), panel(k * pitch + d).get())
            with (
                f.when(first_key + k < emitter.exact(key_count)),
                emitter.scope({work.key: first_key + k, work.product: dot.get()}),
            ):
                found.set(emitter.value(work.score))
            scores(mine + k).set(found.get())
        f.barrier()
        fill(panel, work.of_value, first_key, key_count, KEYS, width)
        before = highest.get()
        with f.loop(0, KEYS) as k:
            highest.set(arithmetic.compute("maximum", FLOAT32, highest.get(), scores(mine + k).get()))
        shift = f.select(highest.get().equals(-math.inf), 0, highest.get())  # All so far may be masked.
        with f.loop(member, KEYS, TEAM) as k:
            weights(mine + k).set(f.transcendental("exp", scores(mine + k).get() - shift))
        decay = f.transcendental("exp", before - shift)
        for each in (total, *sums):
            each.set(each.get() * decay)
        f.barrier()
        with f.loop(0, KEYS) as k:
            total.set(total.get() + (weight := weights(mine + k).get()))
            for at, each in enumerate(sums):
                f.accumulate(each, weight, panel(k * pitch + f.intrinsic("umin", member + at * TEAM, width - 1)).get())
        f.barrier()

    is_zero = work.gives_zeros(total.get())
    with f.when(first_query + row < emitter.exact(query_count)), f.loop(member, width, TEAM) as at:
        mean = f.select(is_zero, 0, chosen(at // TEAM, [each.get() for each in sums]) / total.get())
        with emitter.scope({work.column: at, work.mixed: mean}):
            emitter.store(work.result.buffer, work.result.offset, work.result.value)
    lowering.launch(emitter, work.groups)
