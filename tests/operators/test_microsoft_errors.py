from functools import partial

import numpy as np
from oracle import Case, ints, normal
from single_node import table_tests

from opweave.errors import InvalidModelError, OpweaveError, UnsupportedError

fused = partial(Case, domain="com.microsoft")

X, MATRIX = normal(1, 2, 4), normal(4, 4)
HEADS, GROUPS = {"num_heads": 2}, {"num_heads": 2, "kv_num_heads": 2}
GROUPED = [X, X, X, None, None, np.int32([4]), np.int32([5])]

ERRORS = [
    (fused("bias", "BiasGelu", [X, normal(3)]), InvalidModelError, r"must be \[4\]"),
    (fused("unknown", "FusedGemm", [MATRIX] * 2, {"activation": "Cube"}), UnsupportedError, "Cube"),
    (fused("parameters", "FusedGemm", [MATRIX] * 2, {"activation": "Elu"}), InvalidModelError, "needs 1"),
    (fused("heads", "MultiHeadAttention", [X] * 3, {"num_heads": 0}), InvalidModelError, "num_heads is 0"),
    (fused("mask", "Attention", [X, normal(4, 12), None, np.int32([1, 1, 1])], HEADS), InvalidModelError, "1, 2 or 5"),
    (
        fused("full", "MultiHeadAttention", [X, X, X, None, None, None, *normal(2, 1, 2, 3, 2), np.int32([2])], HEADS),
        OpweaveError,
        "no 2 elements from 2 on",
    ),
    (
        fused("sliding", "GroupQueryAttention", GROUPED, {**GROUPS, "sliding_window_cache": 1}),
        UnsupportedError,
        "sliding",
    ),
    (fused("lost_past", "GroupQueryAttention", GROUPED, GROUPS), OpweaveError, "seqlens_k is out of range"),
    (
        fused(
            "wide",
            "RotaryEmbedding",
            [X, ints(0), normal(5, 3), normal(5, 3)],
            {"num_heads": 1, "rotary_embedding_dim": 2},
        ),
        InvalidModelError,
        "must have 1 angles",
    ),
    (fused("negative", "RotaryEmbedding", [X, ints(-1), normal(5, 2), normal(5, 2)]), OpweaveError, "index"),
]


TestTables = table_tests(errors=ERRORS)
