"""Finding known runs of tokens in rows of them."""

from __future__ import annotations

import numpy as np

from opweave import ops
from opweave.ir import dims
from opweave.ir.dtypes import INT64, Array
from opweave.ir.graph import Value
from opweave.ops import tables


def find_ngrams(tokens: Value, ngrams: Array, max_skip: int) -> Value:
    """Which of `ngrams`, [count, n], starts at each token of `tokens`, [rows, length], or -1 for none.

    Tokens are int64 from 0 up, or -1 for one that no n-gram has. The result is [rows, skips, length], for each even
    spacing from 0 to `max_skip` tokens between those of an n-gram.
    """
    graph, length, n = tokens.graph, tokens.shape[1], ngrams.shape[1]
    skips = 1 if n == 1 or max_skip == 0 else dims.minimum(min(max_skip + 1, dims.MAX_MAGNITUDE), length)
    starts, spacings = ops.iota(graph, length), ops.unsqueeze(ops.iota(graph, skips) + 1, [1])
    padded = ops.pad(tokens, (0, 0), (0, 1), -1)
    base = int(ngrams.max()) + 1
    # Each step numbers the distinct beginnings that are one token longer, so the keys stay small for any n.
    found, beginnings = ops.unsqueeze(tokens, [1]), ngrams[:, 0]
    for at in range(1, n):
        token = ops.gather(padded, [ops.minimum(starts + spacings * at, length)], 1)
        keys, beginnings = np.unique(beginnings * base + ngrams[:, at], return_inverse=True)
        found = tables.find(ops.where((token < 0) | (token >= base), -1, found * base + token), keys)
    places = np.full(int(beginnings.max()) + 2, -1, INT64)  # The last is for all that is not found.
    places[beginnings] = np.arange(len(ngrams))
    return ops.gather(graph.constant(places), [ops.minimum(found, places.size - 1)])
