import numpy as np
from oracle import Case, Stored, normal
from single_node import table_tests

from opweave.errors import InvalidInputError, InvalidModelError

REAL, COMPLEX = normal(2, 8, 3, 1), normal(2, 5, 4, 2)
SIGNAL, WINDOW = normal(2, 20, 1), normal(8)
HALF, INVERSE = {"onesided": 1}, {"inverse": 1}


def whole(number):
    return np.array(number, np.int64)


def case(name, op, inputs, attributes=None, opset=20):
    return Case(name, op, inputs, attributes or {}, opset, on_host=True)


CASES = [
    case("default_axis", "DFT", [COMPLEX]),
    case("old_default_axis", "DFT", [REAL], opset=17),
    case("old_half", "DFT", [REAL], {"axis": -2, **HALF}, opset=17),
    case("fed_axis", "DFT", [COMPLEX, None, whole(1)], INVERSE),
    case("real_inverse", "DFT", [REAL, None, Stored(whole(-3))], INVERSE),
    case("padded", "DFT", [REAL, whole(7)], HALF),
    case("cut", "DFT", [COMPLEX, Stored(np.array(2, np.int32))]),
    case("half_inverse", "DFT", [COMPLEX], HALF | INVERSE),
    case("half_inverse_odd", "DFT", [COMPLEX, whole(7)], HALF | INVERSE),
    case("window", "STFT", [SIGNAL, whole(3), WINDOW]),
    case("length", "STFT", [SIGNAL, Stored(whole(4)), None, whole(7)], {"onesided": 0}),
    case("without_parts", "STFT", [normal(2, 20), whole(3), Stored(WINDOW), Stored(whole(8))]),
]

PAIRS = np.float32([[[1, 0], [0, 1], [2, 3]]])
SPECIFIED = [
    (case("no_batch", "DFT", [np.float16([[1], [2]])]), np.float16([[3, 0], [-1, 0]])),
    (case("empty_batch", "DFT", [normal(0, 4, 1)], HALF), np.zeros((0, 3, 2), np.float32)),
    (case("only_padding", "DFT", [normal(1, 0, 1), whole(2)]), np.zeros((1, 2, 2), np.float32)),
    (case("one_frame", "STFT", [np.float32([[[1], [2]]]), whole(1)]), np.float32([[[[3, 0], [-1, 0]]]])),
    (case("no_frame", "STFT", [normal(1, 7, 1), whole(2), WINDOW]), np.zeros((1, 0, 5, 2), np.float32)),
    (
        case("complex", "STFT", [PAIRS, whole(1), np.float32([1, 2])], {"onesided": 0}),
        np.float32([[[[1, 2], [1, -2]], [[4, 7], [-4, -5]]]]),
    ),
]

ERRORS = [
    (case("parts", "DFT", [normal(2, 4, 3)]), InvalidModelError, "last size must be 1 for real"),
    (case("axis", "DFT", [REAL], {"axis": -1}, opset=17), InvalidModelError, "axis is -1"),
    (case("complex_half", "DFT", [COMPLEX], HALF), InvalidModelError, "needs real numbers"),
    (case("length", "DFT", [REAL, whole(0)]), InvalidInputError, "dft_length is 0"),
    (case("step", "STFT", [SIGNAL, whole(0), WINDOW]), InvalidInputError, "frame step is 0"),
    (case("window", "STFT", [SIGNAL, whole(1), WINDOW, whole(6)]), InvalidInputError, "shape of the window"),
    (case("short", "STFT", [SIGNAL, whole(1), None, whole(30)]), InvalidInputError, "only 20 samples"),
]

TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS, also_open=True)
