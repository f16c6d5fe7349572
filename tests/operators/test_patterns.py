import numpy as np
from onnx import TensorProto
from oracle import Case, Stored, ints, normal
from single_node import table_tests

from opweave.errors import InvalidInputError, InvalidModelError


def scalars(dtype, *values):
    return [np.array(value, dtype) for value in values]


CASES = [
    Case("up", "Range", scalars(np.int64, 1, 11, 3)),
    Case("down", "Range", scalars(np.int32, 10, -3, -4)),
    Case("empty", "Range", scalars(np.int64, 5, 1, 1)),
    Case("to_a_fed_limit", "Range", [Stored(np.int64(0)), np.array(5), Stored(np.int64(1))]),
    Case("floats", "Range", scalars(np.float32, 1, -1, -0.3)),
    Case("shifted", "EyeLike", [normal(3, 4)], {"k": -1, "dtype": TensorProto.INT64}),
    Case("upper", "Trilu", [normal(2, 3, 4)]),
    Case("lower", "Trilu", [np.float32([[1, np.nan], [3, np.inf], [5, 6]]), np.array(-1)], {"upper": 0}),
    Case("out_of_range", "OneHot", [ints(0, -1, 3, -4).reshape(2, 2), np.array(3), np.float32([2, 5])], {"axis": 1}),
    Case("floats", "OneHot", [np.float32([1.5, 0]), np.float32([3]), np.float32([0, 1])]),
]

# ONNX Runtime lacks these or departs from the specification, which gives the results.
SPECIFIED = [
    (Case("huge", "Range", scalars(np.int64, 2**62, 2**62 + 2, 1)), ints(2**62, 2**62 + 1)),
    (Case("half", "Range", scalars(np.float16, 2048, 2052, 1), opset=27), np.arange(2048, 2052).astype(np.float16)),
]

ERRORS = [
    (Case("no_step", "Range", scalars(np.int64, 0, 3, 0)), InvalidInputError, "a step is 0"),
    (Case("no_end", "Range", scalars(np.float32, 0, np.inf, 1)), InvalidInputError, "the range has no end"),
    (Case("rank", "EyeLike", [normal(3)]), InvalidModelError, "must be a matrix"),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
