from functools import partial

import numpy as np
from oracle import Case, Stored, ints, normal
from single_node import table_tests

fused = partial(Case, domain="com.microsoft")

Q, K, V = (normal(2, 3, 32, seed=seed) for seed in range(3))
PAST = normal(2, 2, 2, 4, 16)
COS, SIN = np.cos(normal(12, 8)), np.sin(normal(12, 8))
POSITIONS = np.int64([[2, 3, 4], [7, 0, 1]])
FLAGS = np.int32([[1, 1, 0], [0, 1, 1]])
PROJECTION = [Q, normal(32, 96) / 6, normal(96)]
HEADS = {"num_heads": 2}
CAUSAL = {"num_heads": 2, "unidirectional": 1}


def grouped(name, length, past, counts, *others, packed=False, dtype=np.float32, **attributes):
    """Four query heads and two others, of 16 features. `counts` has the keys that each batch entry ends with."""
    new = [normal(len(counts), length, 16 * heads, seed=at, dtype=dtype) for at, heads in enumerate((4, 2, 2))]
    new = [np.concatenate(new, -1), None, None] if packed else new
    old = [None] * 2 if past is None else list(normal(2, len(counts), 2, past, 16, dtype=dtype))
    inputs = [*new, *old, np.int32(counts) - 1, np.array(max(counts), np.int32), *others]
    return fused(name, "GroupQueryAttention", inputs, {"num_heads": 4, "kv_num_heads": 2, **attributes}, outputs=3)


CASES = [
    fused("offset", "RotaryEmbedding", [Q, ints(5), COS, SIN]),
    fused("heads", "RotaryEmbedding", [normal(2, 2, 3, 16), POSITIONS, COS, SIN], {"interleaved": 1}),
    fused(
        "partial",
        "RotaryEmbedding",
        [Q, POSITIONS, COS[:, :3].copy(), SIN[:, :3].copy()],
        {**HEADS, "rotary_embedding_dim": 6},
    ),
    fused("cross", "MultiHeadAttention", [Q, normal(2, 5, 32), normal(2, 5, 8), normal(72)], {**HEADS, "scale": 0.1}),
    fused("causal_cross", "MultiHeadAttention", [Q, normal(2, 5, 32), normal(2, 5, 8)], CAUSAL),
    fused("split", "MultiHeadAttention", [Q, *PAST, normal(96)], HEADS),
    fused("flags", "MultiHeadAttention", [Q, K, V, None, FLAGS, normal(1, 2, 3, 3)], HEADS),
    fused("causal_flags", "MultiHeadAttention", [Q, K, V, None, FLAGS], CAUSAL),
    fused("lengths", "MultiHeadAttention", [Q, K, V, None, np.int32([2, 0])], {**HEADS, "mask_filter_value": -2.0}),
    fused("past", "MultiHeadAttention", [Q, K, V, normal(96), None, None, *PAST], CAUSAL, outputs=3),
    fused("no_past", "MultiHeadAttention", [Q, K, V], CAUSAL, outputs=3),
    fused("lengths", "Attention", [*PROJECTION, np.int32([3, 1])], HEADS),
    fused("one_column", "Attention", [*PROJECTION, np.int32([[0], [1]])], HEADS),
    fused("ranges", "Attention", [*PROJECTION, np.int32([3, 2, 1, 0])], HEADS),
    fused("causal_flags", "Attention", [*PROJECTION, FLAGS], CAUSAL),
    fused("pairs", "Attention", [*PROJECTION, np.int32(normal(2, 3, 3) > -1), None, normal(2, 1, 3, 3)], HEADS),
    fused("past", "Attention", [*PROJECTION, None, PAST], CAUSAL, outputs=2),
    fused("widths", "Attention", [Q, Stored(normal(32, 20) / 6), normal(20)], {**HEADS, "qkv_hidden_sizes": [8, 8, 4]}),
    grouped("prompt", 3, None, [3, 3]),
    grouped("padded_prompt", 4, 0, [4, 2]),
    grouped("padded_window", 6, 0, [6, 2], local_window_size=2),
    grouped("step", 1, 4, [5, 3], COS, SIN, do_rotary=1),
    grouped("buffer", 1, 9, [5, 3], softcap=1.5, scale=0.4),
    grouped("chunk", 3, 4, [7], COS, SIN, packed=True, do_rotary=1, rotary_interleaved=1, local_window_size=3),
    grouped("padded_rotary", 4, 0, [4, 2], COS, SIN, do_rotary=1),
    grouped("prompt_positions", 3, 0, [3, 3], COS, SIN, POSITIONS, do_rotary=1),
    grouped("step_positions", 1, 4, [5, 5], COS, SIN, np.int64([[9], [2]]), do_rotary=1),
    grouped("bias", 2, 3, [5], None, None, None, normal(1, 4, 2, 5), softcap=1.5),
    grouped("sinks", 2, 3, [5], None, None, None, None, normal(4)),
    grouped("negative_cap", 2, 4, [6], softcap=-1.0),
    grouped("smooth", 3, 0, [3], smooth_softmax=1),
    grouped("half", 1, 4, [5], dtype=np.float16),
]


TestTables = table_tests(cases=CASES)
