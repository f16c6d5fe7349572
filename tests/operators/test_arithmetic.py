import numpy as np
from oracle import Case, Stored, ints, normal
from single_node import table_tests

from opweave.errors import InvalidModelError

SPECIAL = np.float32([-np.inf, -2.5, -1.5, -0.0, 0.5, 1.5, np.inf, np.nan])
FRACTIONS = np.linspace(-0.9, 0.9, 19, dtype=np.float32)
SIGNED = np.int32([-7, 7, -7, 7, 0, 6]), np.int32([2, -2, -2, 2, -3, -3])
FLAGS = np.array([[True], [False]]), np.array([True, False])
BLOCK = normal(2, 3, 4)

CASES = [
    *(
        Case("fractions", op, [FRACTIONS])
        for op in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh", "Exp", "Tanh", "Erf")
    ),
    *(
        Case("special", op, [SPECIAL])
        for op in ("Abs", "Neg", "Floor", "Ceil", "Round", "Sqrt", "Log", "Reciprocal", "IsNaN", "IsInf")
    ),
    *(Case("broadcast", op, [normal(2, 1, 4), normal(3, 1)]) for op in ("Add", "Sub", "Mul")),
    *(
        Case("nan", op, [SPECIAL[:, None], SPECIAL])
        for op in ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Max", "Min")
    ),
    *(Case("table", op, list(FLAGS)) for op in ("And", "Or", "Xor")),
    *(Case("signed", op, list(SIGNED)) for op in ("Div", "Mod", "BitwiseAnd", "BitwiseOr", "BitwiseXor")),
    Case("above_one", "Acosh", [FRACTIONS + 2]),
    Case("flags", "Not", [FLAGS[0]]),
    Case("signed", "BitwiseNot", [SIGNED[0]]),
    Case("floats", "Sign", [SPECIAL[:-1]]),
    Case("unsigned", "Sign", [np.uint8([0, 1, 200])]),
    Case("negative_only", "IsInf", [SPECIAL], {"detect_positive": 0}),
    Case("truncating", "Mod", [normal(9) * 9, normal(9, seed=1)], {"fmod": 1}),
    Case("left", "BitShift", [np.uint8([1, 129, 255]), np.uint8([7, 1, 0])], {"direction": "LEFT"}),
    Case("right", "BitShift", [np.uint64([2**63, 5]), np.uint64([63, 1])], {"direction": "RIGHT"}),
    Case("odd_beyond_float32", "Pow", [np.float32([-1, -1]), ints(2**24 + 1, 2)]),
    Case("integer_base", "Pow", [np.int32([9, 2, 10]), np.float32([0.5, -1, 2])]),
    Case("stored_integer", "Pow", [BLOCK, Stored(np.int64(2))]),
    Case("three", "Sum", [BLOCK, normal(4), normal(3, 1)]),
    Case("three", "Mean", [BLOCK, normal(4), normal(3, 1)]),
    Case("empty", "Add", [normal(0, 1), normal(3)]),
    Case("broadcast", "Where", [FLAGS[0], normal(3), normal(2, 1)]),
    Case("crossed", "Clip", [BLOCK, np.array(1, np.float32), np.array(-1, np.float32)]),
    Case("only_high", "Clip", [SIGNED[0], None, np.array(3, np.int32)]),
    Case("attributes", "Clip", [BLOCK], {"min": -0.5}, opset=10),
]

# ONNX Runtime lacks these or departs from the specification, which gives the results.
SPECIFIED = [
    (Case("axis", "Add", [BLOCK, normal(3)], {"broadcast": 1, "axis": 1}, opset=6), BLOCK + normal(3)[:, None]),
    (Case("consumed", "Mul", [BLOCK, normal(4)], {"broadcast": 1, "consumed_inputs": [0]}, opset=1), BLOCK * normal(4)),
    (Case("no_defaults", "Clip", [SPECIAL], {"max": 1.0}, opset=1), np.minimum(SPECIAL, 1)),
    (
        Case("floored", "Mod", [np.float32([-5, 5, -1]), np.float32([3, -3, np.inf])], opset=28),
        np.float32([1, -1, np.inf]),
    ),
    (
        Case("too_far", "BitShift", [np.int8([-8, 8, -8]), np.int8([9, -1, 1])], {"direction": "RIGHT"}, opset=28),
        np.int8([-1, 0, -4]),
    ),
    (Case("no_overflow", "Mean", [np.float16([6e4]), np.float16([6e4])]), np.float16([6e4])),
    (Case("tiny", "Expm1", [np.float32([1e-10])], opset=29), np.float32([1e-10])),
    (Case("tiny", "Log1p", [np.float32([1e-10])], opset=29), np.float32([1e-10])),
]

ERRORS = [
    (Case("integers", "IsInf", [np.int64([1])]), InvalidModelError, "IsInf"),
    (Case("fmod", "Mod", list(SIGNED), {"fmod": 2}), InvalidModelError, "fmod is 2, but it must be 0 or 1"),
    (Case("direction", "BitShift", list(SIGNED), {"direction": "UP"}), InvalidModelError, "one of LEFT, RIGHT"),
    (Case("axis", "Add", [BLOCK, normal(4, 2)], {"broadcast": 1, "axis": 2}, opset=6), InvalidModelError, "fewer axes"),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
