"""A binary heap of item numbers, with the greatest key on top. Equal keys leave in the order of GNU's C++ library.

The top is slot 1 of a vector, the children of slot n are 2n and 2n + 1, and slot 0 takes writes that are not wanted.
`keys` holds each item's key, which may change only while the item is out of the heap.
"""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.ir import dims
from opweave.ir.graph import Graph, Value
from opweave.ops import control

Step = tuple[Value, Sequence[Value], Sequence[Value]]


def _levels(heap: Value) -> Value:
    """Shifting a slot by each of these gives the slot and all above it."""
    return ops.iota(heap.graph, int(min(dims.bounds(heap.size)[1], 2**31)).bit_length())


def _key_at(heap: Value, keys: Value, slots: Value) -> Value:
    return ops.gather(keys, [ops.gather(heap, [slots])])


def pushed(heap: Value, keys: Value, item: Value, slot: Value) -> Value:
    """`slot` is the first free one, or 0 to change nothing."""
    levels, key = _levels(heap), ops.gather(keys, [item])
    path = ops.shift_right(slot, levels)
    parents = ops.shift_right(path, 1)
    is_reached = ops.equal(levels, 0) | (_key_at(heap, keys, path) < key)
    is_passed = (parents > 0) & (_key_at(heap, keys, parents) < key)
    return ops.scatter(heap, [ops.where(is_reached, path, 0)], ops.where(is_passed, ops.gather(heap, [parents]), item))


def built(items: Value, keys: Value) -> Value:
    """The items, pushed in turn."""

    def push(body: Graph, at: Value, carried: Sequence[Value]) -> Step:
        return body.constant(True), [pushed(carried[0], keys, ops.gather(items, [at]), at + 1)], []

    empty = ops.full_like(items, 0, (items.size + 2,))
    return control.while_loop(items.graph.constant(True), items.size, [empty], push)[0]


def popped(heap: Value, keys: Value, size: Value) -> Value:
    """Without the top of its `size` items. The gap sinks to a leaf, from which the last item rises."""

    def sink(body: Graph, _: Value, carried: Sequence[Value]) -> Step:
        left = 2 * carried[0]
        goes_right = (left + 1 < size) & ~(_key_at(heap, keys, left + 1) < _key_at(heap, keys, left))
        child = ops.where(goes_right, left + 1, left)
        return 2 * child < size, [child], []

    [leaf] = control.while_loop(size > 2, None, [ops.full_like(size, 1)], sink)
    levels, last = _levels(heap), ops.gather(heap, [size])
    path, below = ops.shift_right(leaf, levels), ops.shift_right(leaf, ops.maximum(levels - 1, 0))
    key = ops.gather(keys, [last])
    stays = (path > 1) & (_key_at(heap, keys, path) < key)
    is_reached = ops.equal(levels, 0) | (_key_at(heap, keys, below) < key)
    return ops.scatter(heap, [ops.where(stays, 0, path)], ops.where(is_reached, last, ops.gather(heap, [below])))
