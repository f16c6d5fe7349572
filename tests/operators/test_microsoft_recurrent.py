import numpy as np
from oracle import Case, Stored, normal
from single_node import table_tests

from opweave.errors import InvalidInputError

STEPS, BATCH, FEATURES, HIDDEN, DEPTH, WIDTH = 4, 2, 5, 3, 6, 7
X = normal(STEPS, BATCH, FEATURES)


def optional_inputs(count, lengths):
    states = [normal(count, BATCH, HIDDEN, seed=seed) for seed in (1, 2)]
    return [normal(count, 8 * HIDDEN), lengths, *states, normal(count, 3 * HIDDEN)]


def attending(name, direction, *, full=False, mixed=0, memory_lengths=None, **attributes):
    count = 2 if direction == "bidirectional" else 1
    weights = [normal(count, 4 * HIDDEN, size) / 2 for size in (FEATURES + (mixed or DEPTH), HIDDEN)]
    optional = optional_inputs(count, np.int32([4, 2])) if full else [None] * 5
    scoring = [normal(count, HIDDEN, WIDTH), normal(count, DEPTH, WIDTH), normal(count, WIDTH)]
    mixing = normal(count, HIDDEN + DEPTH, mixed) if mixed else None
    inputs = [X, *weights, *optional, *scoring, normal(BATCH, 3, DEPTH), memory_lengths, mixing]
    attributes = {"hidden_size": HIDDEN, "direction": direction, **attributes}
    return Case(name, "AttnLSTM", inputs, attributes, outputs=3, domain="com.microsoft")


def quantized(name, direction, dtype, *, full=False, per_gate=False, lengths=None):
    count, random = 2 if direction == "bidirectional" else 1, np.random.default_rng(0)
    # Seven bits, because with eight ONNX Runtime's sums saturate on some processors.
    middle = 64 if dtype == np.uint8 else 0
    weights = [(random.integers(-64, 64, (count, size, 4 * HIDDEN)) + middle) for size in (FEATURES, HIDDEN)]
    shape = (count, 4 * HIDDEN) if per_gate else (count,)
    scaling = [Stored(np.float32(random.uniform(0.005, 0.02, shape))), Stored(np.full(shape, middle, dtype))]
    optional = optional_inputs(count, lengths) if full else [None] * 5
    inputs = [X, *(Stored(each.astype(dtype)) for each in weights), *optional, *scaling, *scaling]
    attributes = {"hidden_size": HIDDEN, "direction": direction}
    return Case(name, "DynamicQuantizeLSTM", inputs, attributes, outputs=3, domain="com.microsoft")


CASES = [
    attending("plain", "forward"),
    attending("mixed", "reverse", mixed=2, memory_lengths=np.int32([1, 3]), clip=0.8),
    attending("lengths", "bidirectional", full=True, mixed=4, memory_lengths=np.int32([2, 3])),
    attending("coupled", "forward", full=True, input_forget=1),
    quantized("plain", "forward", np.uint8),
    quantized("per_gate", "bidirectional", np.int8, full=True, per_gate=True),
    quantized("lengths", "forward", np.uint8, full=True, lengths=np.int32([STEPS] * BATCH)),
]

ERRORS = [
    (attending("empty", "forward", memory_lengths=np.int32([0, 3])), InvalidInputError, "at least 1"),
    (attending("long", "forward", memory_lengths=np.int32([1, 4])), InvalidInputError, "from 0 to 3"),
]


TestTables = table_tests(cases=CASES, errors=ERRORS)
