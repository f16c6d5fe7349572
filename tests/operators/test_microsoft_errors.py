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
    (fused("qk", "MultiHeadAttention", [X] * 3, HEADS, outputs=4), UnsupportedError, "qk output"),
    (fused("rotary", "Attention", [X, normal(4, 12)], {**HEADS, "do_rotary": 1}), UnsupportedError, "do_rotary"),
    (fused("both_ways", "GroupQueryAttention", GROUPED, {**GROUPS, "causal": 0}), UnsupportedError, "bidirectional"),
    (fused("lost_past", "GroupQueryAttention", GROUPED, GROUPS), OpweaveError, "seqlens_k is out of range"),
    (
        fused(
            "wide",
            "RotaryEmbedding",
            [X, ints(0), normal(5, 2), normal(5, 2)],
            {"num_heads": 1, "rotary_embedding_dim": 2},
        ),
        UnsupportedError,
        "cache wider",
    ),
    (fused("negative", "RotaryEmbedding", [X, ints(-1), normal(5, 2), normal(5, 2)]), OpweaveError, "index"),
]


TestTables = table_tests(errors=ERRORS)
