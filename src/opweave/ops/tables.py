"""Looking values up among keys that are known when the graph is built."""

from __future__ import annotations

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.ir.dtypes import FLOATS, INT64, STRING, Array, dtype_name
from opweave.ir.graph import Value, apply
from opweave.ir.prims.strings import FindWords, Vocabulary


def find(x: Value, keys: Array) -> Value:
    """The last place of each element in the vector `keys`, or -1. NaN finds NaN, and -0 finds 0."""
    if x.dtype != keys.dtype:
        raise InvalidModelError(f"the input is {x.type}, but it must be {dtype_name(keys.dtype)}, as the keys are.")
    if x.dtype == STRING:
        return apply(FindWords(Vocabulary(keys)), x)
    graph = x.graph
    ordered, from_end = np.unique(keys[::-1], return_index=True)
    if not ordered.size:
        return ops.broadcast_to(graph.constant(-1, INT64), x.shape)
    places, table = keys.size - 1 - from_end.astype(INT64), graph.constant(ordered)
    # Bisect for the last key that is not above the element. A NaN key sorts last and is never chosen.
    at, left = graph.constant(0, INT64), ordered.size
    while left > 1:
        middle = at + left // 2
        at = ops.where(ops.gather(table, [middle]) <= x, middle, at)
        left -= left // 2
    found = ops.where(ops.equal(ops.gather(table, [at]), x), ops.gather(graph.constant(places), [at]), -1)
    return ops.where(ops.is_nan(x), int(places[-1]), found) if x.dtype in FLOATS and np.isnan(ordered[-1]) else found


def look_up(x: Value, keys: Array, values: Array, default: Array) -> Value:
    """The value of each element's last key, or else the only element of `default`."""
    # The place -1 counts from the end, where the default is.
    return ops.gather(x.graph.constant(np.concatenate([values, default.reshape(1)])), [find(x, keys)])
