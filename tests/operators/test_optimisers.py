import numpy as np
from oracle import Case
from single_node import table_tests

from opweave.errors import InvalidModelError


def case(name, op, count, tensors, outputs, dtype=np.float32, **attributes):
    inputs = [np.array(0.5, np.float32), np.array(count, np.int64), *(np.array(each, dtype) for each in tensors)]
    return Case(name, op, inputs, attributes, outputs=outputs, domain="ai.onnx.preview.training")


def results(*rows, dtype=np.float32):
    return [np.array(row, dtype) for row in rows]


PAIR = [[2, 4], [8], [2, 0], [-1], [7, 5], [0]]  # Two tensors, their gradients and their accumulators.
MOMENTUM = {"alpha": 0.5, "beta": 0.25, "norm_coefficient": 0.5}
ADAM = {"alpha": 0.5, "beta": 0.75, "epsilon": 1.0, "norm_coefficient": 0.5}

# With a norm_coefficient of 0.5 the gradients of PAIR become [3, 2] and [3].
SPECIFIED = [
    (
        case("pair", "Adagrad", 2, PAIR, 4, norm_coefficient=0.5, decay_factor=0.5, epsilon=1.0),
        *results([2 - 0.15, 4 - 0.125], [8 - 0.1875], [16, 9], [9]),
    ),
    (
        case("first_step", "Momentum", 0, PAIR, 4, mode="standard", **MOMENTUM),
        *results([-1.25, 1.75], [6.5], [6.5, 4.5], [3]),
    ),
    (
        case("nesterov", "Momentum", 1, PAIR[::2], 2, np.float64, mode="nesterov", **MOMENTUM),
        *results([-0.5625, 2.25], [4.25, 3], dtype=np.float64),
    ),
    (case("first_step", "Adam", 0, [[2], [3], [2], [0]], 3, **ADAM), *results([1.5], [3], [4])),
    (
        case("corrected", "Adam", 2, [[2], [3], [2], [0]], 3, norm_coefficient_post=0.5, **ADAM),
        *results([(2 - 7**0.5 / 6) / 2], [3], [4]),
    ),
]

ERRORS = [
    (case("count", "Adam", 0, PAIR, 3), InvalidModelError, "6 inputs after R and T, but it needs 4 for each"),
    (case("mode", "Momentum", 0, PAIR, 4, mode="fast", **MOMENTUM), InvalidModelError, "standard, nesterov"),
]

TestTables = table_tests(specified=SPECIFIED, errors=ERRORS, also_open=True)
