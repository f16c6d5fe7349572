import numpy as np
from litert import Case, T, integers, out, stored, table_tests
from litert_samples import BYTES, QUANTISED, fused, result, sample

from opweave import InvalidInputError, InvalidModelError

HALVES = "float16 bfloat16"
KINDS = {
    "ADD": f"float32 float16 int16 int32 int64 {QUANTISED}",
    "SUB": f"float32 int32 int64 {QUANTISED}",
    "MUL": f"float32 float16 int16 int32 uint32 int64 {QUANTISED}",
    "SQUARED_DIFFERENCE": "float32 int32 qint8",
    "MAXIMUM": f"float32 {HALVES} int8 uint8 int16 int32 int64 {QUANTISED}",
    "MINIMUM": f"float32 {HALVES} int8 uint8 int16 int32 int64 {QUANTISED}",
    "FLOOR_DIV": "float32 int8 int16 int32 qint8 qint16",
    "FLOOR_MOD": "float32 int8 int16 int32 int64 qint8 qint16",
    "ATAN2": f"float32 {HALVES} float64",
    "BITWISE_XOR": "int8 uint8 int16 uint16 int32 uint32 qint8",
    "RIGHT_SHIFT": "int8 uint8 int16 uint16 int32 uint32 qint8",
}
OPTIONS = {"ADD": fused("AddOptions"), "SUB": fused("SubOptions"), "MUL": fused("MulOptions")}


def binary(op, kind, options=None, name="", step=0.061):
    shape = (6, 21) if op == "ATAN2" else (21,)
    inputs = [sample(kind, 6, 21), sample(kind, *shape, seed=1, step=0.013, offset=40)]
    return Case(kind + name, op, inputs, options or OPTIONS.get(op), result(kind, step))


def comparison(op, kind):
    """The first rows are equal."""
    a = sample(kind, 3, 21)
    return Case(kind, op, [a, T(a.data[0], a.scale and a.scale * 1.01, a.zero_point)], None, [out(bool)])


def short(seed, power):
    return T(integers(99, dtype=np.int16, seed=seed), 2.0**power)


def every_pair(op, scales, activation="NONE"):
    column = np.arange(-128, 128, dtype=np.int8)[:, None]
    inputs = [T(column, scales[0], 7), T(column.T.copy(), scales[1], -128)]
    return Case(f"every_pair_{scales[1]}", op, inputs, fused(OPTIONS[op][0], activation), [out(np.int8, scales[2], -3)])


WORDS = np.array([[b"a", b"", b"bc"], [b"bc", b"b", b"bc"]], object)
ORDERED = f"float32 float16 int16 int32 int64 {QUANTISED}"
COMPARED = dict.fromkeys(("EQUAL", "NOT_EQUAL"), f"{ORDERED} bool") | {"LESS_EQUAL": ORDERED, "GREATER_EQUAL": ORDERED}
COMPARED |= dict.fromkeys(("LESS", "GREATER"), f"{ORDERED} bfloat16")
CASES = [
    *(binary(op, kind) for op, kinds in KINDS.items() for kind in kinds.split()),
    *(binary("ADD", kind, fused("AddOptions", "RELU6"), "_relu6") for kind in ("float32", "int32", "qint8")),
    binary("ADD", "float32", fused("AddOptions", "TANH"), "_tanh_ignored"),
    binary("SUB", "quint8", fused("SubOptions", "RELU_N1_TO_1"), "_clamped"),
    binary("MUL", "qint8", fused("MulOptions", "RELU"), "_relu"),
    every_pair("ADD", (0.0213, 0.0377, 0.0519), "RELU"),
    every_pair("ADD", (0.02, 0.02, 0.04)),
    every_pair("SUB", (0.11, 0.0031, 0.093)),
    *(Case("shifts", op, [short(0, -9), short(1, -12)], OPTIONS[op]) for op in ("ADD", "SUB")),
    Case("complex64", "MUL", [np.complex64([1 + 2j, -3j]), np.complex64([0.5 - 4j])], OPTIONS["MUL"]),
    Case("fractions", "MUL", [short(0, -15), short(1, -15)], OPTIONS["MUL"], [out(np.uint8, 2**-7, 128)]),
    Case("scale_ignored", "ADD", [T(np.int32([5, -7]), 0.5), T(np.int32([1, 2]), 0.25)], OPTIONS["ADD"]),
    Case("empty", "ADD", [sample("qint8", 0, 3), sample("qint8", 3)], OPTIONS["ADD"]),
    *(binary("DIV", kind, fused("DivOptions", "RELU6")) for kind in ("float32", "int32")),
    *(
        Case(
            kind,
            "DIV",
            [sample(kind, 6, 21, step=0.5, positive=True), sample(kind, 21, seed=2, step=0.1, offset=-60)],
            fused("DivOptions"),
            result(kind, 0.3 if kind in BYTES else 30),
        )
        for kind in QUANTISED.split()
    ),
    Case("float32", "POW", [sample("float32", 2, 5, positive=True), sample("float32", 5)]),
    Case("int32", "POW", [sample("int32", 2, 3), np.int32([0, 1, 5])]),
    Case("just_below", "FLOOR_DIV", [np.float32([1, -1, 6]), np.float32([0.1, 0.1, -2])]),
    Case("far", "RIGHT_SHIFT", [np.uint8([255, 255, 255]), np.uint8([7, 8, 200])]),
    *(Case(kind, "ADD_N", [sample(kind, 2, 3, seed=seed) for seed in range(3)]) for kind in ("float32", "int32")),
    *(
        comparison(op, kind)
        for op, kinds in COMPARED.items()
        for kind in kinds.split()
        if (op, kind) != ("NOT_EQUAL", "int16")
    ),
    *(Case("string", op, [WORDS, WORDS[0]], None, [out(bool)], on_host=True) for op in ("EQUAL", "NOT_EQUAL")),
    *(Case("bool", op, [sample("bool", 3, 9), sample("bool", 9)]) for op in ("LOGICAL_AND", "LOGICAL_OR")),
    Case("bool", "LOGICAL_NOT", [sample("bool", 9)]),
]
SPECIFIED = [
    (
        Case("huge_factor", "MUL", [T(np.int8([-1, 0, 90]), 0.1)] * 2, OPTIONS["MUL"], [out(np.int8, 3e-35, 5)]),
        np.int8([127, 5, 127]),
    ),
    # LiteRT leaves this output unwritten.
    (Case("int16", "NOT_EQUAL", [np.int16([1, 2]), np.int16([1])], None, [out(bool)]), np.array([False, True])),
    # LiteRT shifts the first two quotients by more than 31 bits, which is undefined, and does not divide by zero.
    (
        Case("tiny", "DIV", [T(np.int8([0, -1, 3, -3]), 0.1), T(np.int8([9, -99, 0, 0]), 0.1)], fused("DivOptions")),
        np.int8([0, 0, 127, -128]),
    ),
    (
        Case("uint16", "MUL", [T(np.uint16([65535, 6]), 0.5, 2), T(np.uint16([65535, 5]), 2.0)], OPTIONS["MUL"]),
        np.uint16([65535, 42]),
    ),
]
ERRORS = [
    (Case("negative", "POW", [np.int32([2]), np.int32([-1])]), InvalidInputError, "an exponent is -1"),
    (Case("shapes", "ADD", [np.ones(2, "f"), np.ones(3, "f")], OPTIONS["ADD"]), InvalidModelError, "do not broadcast"),
    (Case("no_scale", "ADD", [sample("qint8", 2), np.int8([1])], OPTIONS["ADD"]), InvalidModelError, "with no scale"),
    (Case("zero", "FLOOR_DIV", [stored(np.int32([1])), np.int32([0])]), InvalidInputError, "divided by zero"),
    (Case("shapes", "ADD_N", [np.ones(2, "f"), np.ones(1, "f")]), InvalidModelError, "a term"),
    (Case("numbers", "LOGICAL_NOT", [np.int32([1])]), InvalidModelError, "int32"),
]
TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
