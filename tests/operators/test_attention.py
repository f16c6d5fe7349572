import numpy as np
from oracle import Case, ints, normal
from single_node import table_tests

from opweave.errors import InvalidInputError, InvalidModelError

QUERIES, KEYS, VALUES = normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 6)
GROUPED = [QUERIES, KEYS, VALUES]
PAST = [normal(2, 2, 2, 8), normal(2, 2, 2, 6)]
POSITIONS = ints(0, 5, 2, 1, 1, 6).reshape(2, 3)
# With scores of 0, each query gives the mean of the values that it sees.
UNIFORM = [np.zeros((1, 1, 3, 1), np.float32)] * 2 + [np.float32([1, 2, 6]).reshape(1, 1, 3, 1)]


def means(*values):
    return np.float32(values).reshape(1, 1, 3, 1)


CASES = [
    Case("grouped", "Attention", GROUPED, opset=23),
    Case(
        "joined_heads",
        "Attention",
        [normal(2, 3, 8), normal(2, 5, 8), normal(2, 5, 6)],
        {"q_num_heads": 2, "kv_num_heads": 2, "scale": 0.3},
        opset=23,
    ),
    Case("bool_mask", "Attention", [*GROUPED, normal(3, 5) > -0.5], opset=23),
    Case("capped", "Attention", [*GROUPED, normal(2, 1, 3, 5)], {"softcap": 1.5}, opset=23),
    Case(
        "past",
        "Attention",
        [*GROUPED, normal(3, 7), *PAST],
        {"is_causal": 1, "qk_matmul_output_mode": 3},
        opset=23,
        outputs=4,
    ),
    Case("key_counts", "Attention", [*GROUPED, None, None, None, ints(3, 5)], {"is_causal": 1}, opset=24),
    Case("halves", "RotaryEmbedding", [QUERIES, normal(7, 4), normal(7, 4, seed=1), POSITIONS], opset=23),
    Case(
        "partial",
        "RotaryEmbedding",
        [normal(2, 3, 16), normal(2, 3, 2), normal(2, 3, 2, seed=1)],
        {"interleaved": 1, "num_heads": 2, "rotary_embedding_dim": 4},
        opset=23,
    ),
]

# ONNX Runtime lacks these or departs from the specification, which gives the results.
SPECIFIED = [
    (Case("hidden_row", "Attention", [*UNIFORM, np.array([[True], [False], [True]])], opset=23), means(3, 0, 3)),
    (Case("short_mask", "Attention", [*UNIFORM, np.zeros((3, 2), np.float32)], opset=24), means(1.5, 1.5, 1.5)),
    (Case("window", "Attention", UNIFORM, {"left_window_size": 0, "right_window_size": 1}, opset=25), means(1.5, 4, 6)),
    (
        Case("nan_shows", "Attention", [means(0, np.nan, 0), *UNIFORM[1:], np.ones((3, 3), bool)], opset=23),
        means(3, np.nan, 3),
    ),
    (Case("short_integer_mask", "Attention", [*UNIFORM, np.int8([[7, 7]])], opset=24), means(1.5, 1.5, 1.5)),
    (Case("double_values", "Attention", [*UNIFORM[:2], UNIFORM[2].astype(np.float64)], opset=23), means(3, 3, 3)),
]

ERRORS = [
    (
        Case(
            "negative", "RotaryEmbedding", [QUERIES, normal(7, 4), normal(7, 4), np.full_like(POSITIONS, -1)], opset=23
        ),
        InvalidInputError,
        "position id is -1",
    ),
    (Case("keys", "Attention", [*GROUPED, None, None, None, ints(3, 6)], opset=24), InvalidInputError, "from 0 to 5"),
    (Case("no_heads", "Attention", [normal(2, 3, 8)] * 3, opset=23), InvalidModelError, "q_num_heads must be given"),
    (
        Case("groups", "Attention", [normal(2, 3, 3, 8), KEYS, VALUES], opset=23),
        InvalidModelError,
        "a multiple of the 2",
    ),
    (
        Case("half_a_past", "Attention", [*GROUPED, None, PAST[0]], opset=23),
        InvalidModelError,
        "must be given together",
    ),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
