"""Attention of half floats on tensor cores. It compiles for sm_90, but has never run on a GPU.

Each warp has 16 queries. Their scores stay in registers, where sums lie just as the next product's left factor must.
"""

from __future__ import annotations

import functools
import math

from opweave.ir.dims import Variable
from opweave.ir.dtypes import HALF_FLOATS
from opweave.ir.graph import Node
from opweave.loops.fusion import Access
from opweave.ops.composites import Attention
from opweave.providers.gpu.cuda.fragments import BLOCK, WARP, WARPS, Panel, Sums, results_bytes, store_results
from opweave.providers.gpu.cuda.runs import paired, writer_of
from opweave.providers.gpu.emitter import loops_of
from opweave.providers.gpu.kernels.attention import MAX_FEATURES, Attending
from opweave.providers.gpu.lowering import Lowering
from opweave.providers.gpu.writer import Place
from opweave.providers.lowering.base import Lowerer
from opweave.providers.scalars import numbers
from opweave.providers.scalars.registers import F32, Reg

QUERIES = WARPS * BLOCK


def suits_tensor_cores(node: Node) -> bool:
    if not isinstance(node.op, Attention) or node.output.dtype not in HALF_FLOATS:
        return False
    return all(isinstance(x.shape[-1], int) and 0 < x.shape[-1] <= MAX_FEATURES for x in node.inputs[:3:2])


def _of_line(value: Reg, combine: str) -> Reg:
    """Combined over the four threads that share a line."""
    for distance in (1, 2):
        other = f"__shfl_xor_sync(0xFFFFFFFFu, {value.name}, {distance})"
        value = value.function.emit(F32, combine.format(value.name, other))
    return value


def _soften(scores: list[Reg], highest: Place, total: Place, sums: list[Reg]) -> list[Reg]:
    """One step of the online softmax. A NaN is never the highest, but it reaches the total."""
    f, before = highest.f, highest.get()
    best = functools.reduce(lambda a, b: f.emit(F32, f"fmaxf({a.name}, {b.name})"), scores, before)
    highest.set(best := _of_line(best, "fmaxf({}, {})"))
    shift = f.select(best.equals(-math.inf), 0, best)  # All so far may be masked.
    decay, *weights = (f.emit(F32, f"rough_exp({(each - shift).name})") for each in (before, *scores))
    total.set(sum(weights, total.get() * decay))
    for each in sums:
        f.write(f"{each.name} *= {decay.name};")
    return weights


def _attention(lowering: Lowering, node: Node) -> None:
    work, dtype = Attending(lowering, node, QUERIES), node.output.dtype
    emitter, f, depth, width = work.emitter, writer_of(work.emitter), work.depth, work.width
    query, key, column, feature = work.query, work.key, work.column, Variable(depth)
    room_for_depth, room_for_width = (64 if size <= 64 else 128 for size in (depth, width))
    at_once = 64 if room_for_depth == room_for_width == 64 else 32
    features, some_keys = (loops_of(feature), room_for_depth), (loops_of(key), at_once)
    q = Panel(emitter, work.of_query(query.dim, feature.dim), (loops_of(query), QUERIES), features)
    k = Panel(emitter, work.of_key(key.dim, feature.dim), some_keys, features)
    v = Panel(emitter, work.of_value(key.dim, column.dim), (loops_of(column), room_for_width), some_keys)
    k_start, v_start = q.bytes, q.bytes + k.bytes
    f.shared_arrays.append(("u8", max(v_start + v.bytes, results_bytes(QUERIES, room_for_width))))
    top, lane, first_query = f.thread // WARP * BLOCK, f.thread % WARP, work.first_query
    last_query, key_limit = emitter.exact(query.extent) - 1, emitter.exact(key.extent)
    own_queries = [f.minimum(first_query + top + lane // 4 + down, last_query) for down in (0, 8)]

    def arrive() -> None:
        f.write("commit_copies(); wait_for_copies(0);")
        f.barrier()

    def score_of(total: Reg, own_query: Reg, at: Reg) -> Reg:
        with emitter.scope({query: own_query, key: f.minimum(at, key_limit - 1), work.product: total}):
            return f.select(at < key_limit, emitter.value(work.score), -math.inf)

    highest, totals = ([f.variable(start, F32) for _ in own_queries] for start in (-math.inf, 0))
    sums = Sums(f, room_for_width)
    q.fill(0, first_query, 0)
    k.fill(k_start, 0, 0)
    # Values arrive while the keys are used, and the next keys while the values are.
    with f.loop(0, key_limit, at_once) as first_key:
        arrive()
        v.fill(v_start, 0, first_key)
        products = Sums(f, at_once)
        for at in range(0, depth, BLOCK):
            left = q.block(0, top, 0, at, is_left=True)
            for line in range(0, at_once, BLOCK):
                products.add_product(line, left, k.block(k_start, 0, line, at, is_left=False), dtype)
        own_key, pairs = first_key + lane % 4 * 2, []
        for half, own_query in enumerate(own_queries):
            held = enumerate(products.line(half))
            scores = [score_of(each, own_query, own_key + (at // 2 * 8 + at % 2)) for at, each in held]
            weights = _soften(scores, highest[half], totals[half], sums.line(half))
            pairs.append(paired([numbers.to_memory(each, dtype) for each in weights]))
        arrive()
        k.fill(k_start, first_key + at_once, 0)
        for at in range(0, at_once, BLOCK):
            parts = ", ".join(line[at // 8 + far].name for far in (0, 1) for line in pairs)
            left = f.named("u32x4", f"{{{parts}}}")
            for line in range(0, width, BLOCK):
                sums.add_product(line, left, v.block(v_start, 0, line, at, is_left=False), dtype)
    f.write("commit_copies(); wait_for_copies(0);")

    for half, each in enumerate(totals):
        total = _of_line(each.get(), "{} + {}")
        is_zero, scale = work.gives_zeros(total), 1 / total
        for held_sum in sums.line(half):
            f.write(f"{held_sum.name} = {f.select(is_zero, 0, held_sum * scale).name};")
    rows, columns = (loops_of(query), first_query, QUERIES), (loops_of(column), 0, room_for_width)
    store_results(emitter, work.result, work.mixed, [sums], (top, 0), rows, columns)
    lowering.launch(emitter, work.groups)


ATTENTION = Lowerer(_attention, [Access.OFTEN], takes_epilogue=True)
