import numpy as np
from litert import Case, T, out, table_tests
from litert_samples import COMMON, EVERY, FIXED_WIDTH, SORTABLE, at_each, i32, like, scalar, spanning, unary
from oracle import normal

from opweave import InvalidInputError, InvalidModelError

X, FLOAT = normal(2, 3, 4), out(np.float32)
EVERY_BYTE = np.arange(256, dtype=np.uint8)


def pair(op, options):
    return lambda kind: Case(kind, op, [spanning(kind, 2, 3), spanning(kind, 2, 3, seed=1)], options)


def parts(op, inputs, options):
    def case(kind):
        x = spanning(kind, 3, 2)
        return Case(kind, op, inputs(x), options, [like(x)] * 2)

    return case


def strided(name, begin, end, strides, given=i32, **masks):
    return Case(name, "STRIDED_SLICE", [X, given(*begin), given(*end), given(*strides)], ("StridedSliceOptions", masks))


def fed(*values):
    return np.int32(values)


def update(kind):
    return Case(kind, "DYNAMIC_UPDATE_SLICE", [spanning(kind, 3, 4), spanning(kind, 2, 2, seed=1), fed(-1, 3)])


CASES = [
    *at_each(f"{COMMON} uint32", pair("CONCATENATION", ("ConcatenationOptions", {"axis": -1}))),
    Case(
        "rescaled",
        "CONCATENATION",
        [T(EVERY_BYTE, 0.06, 100), T(EVERY_BYTE, 0.03, 7), T(EVERY_BYTE, 0.11, 200)],
        ("ConcatenationOptions", {}),
    ),
    *at_each(f"{SORTABLE} uint32", pair("PACK", ("PackOptions", {"values_count": 2, "axis": -2}))),
    *at_each(
        "float32 float16 bfloat16 int8 uint8 int16 int32 bool qint8 quint8 qint16",
        parts("UNPACK", lambda x: [x], ("UnpackOptions", {"num": 2, "axis": -1})),
    ),
    *at_each(SORTABLE, parts("SPLIT", lambda x: [scalar(1), x], ("SplitOptions", {"num_splits": 2}))),
    *at_each(SORTABLE, parts("SPLIT_V", lambda x: [x, i32(-1, 1), scalar(0)], ("SplitVOptions", {"num_splits": 2}))),
    Case("fed", "SPLIT_V", [X, np.int64([1, -1, 1]), np.int32(-1)], ("SplitVOptions", {"num_splits": 3}), [FLOAT] * 3),
    *unary("SLICE", EVERY, (2, 3), i32(1, 1), i32(1, -1)),
    Case("fed", "SLICE", [X, np.int64([0, 1, 3]), np.int64([-1, 2, 1])]),
    *unary("STRIDED_SLICE", EVERY, (2, 3), i32(0, -1), i32(9, 0), i32(1, -1), options=("StridedSliceOptions", {})),
    strided("open_ends", (1, 1, 1), (1, 1, 1), (1, -1, -2), begin_mask=0b011, end_mask=0b110),
    strided("fed", (1, 1, -1), (2, 1, -9), (1, -1, -2), fed, begin_mask=0b010, end_mask=0b010),
    strided("shrunk", (-1, 2), (0, 0), (1, 1), shrink_axis_mask=0b11),
    strided("shrunk_fed", (0, -2), (2, 0), (1, 1), fed, shrink_axis_mask=0b10),
    strided("ellipsis", (0, 0, 1), (0, 0, 3), (1, 1, 1), ellipsis_mask=0b010, new_axis_mask=0b001),
    strided("new_last_axis", (1, 0, 0), (2, 0, 0), (1, 1, 1), ellipsis_mask=0b010, new_axis_mask=0b100),
    strided("empty", (1,), (0,), (1,)),
    strided("offset", (1, -2, 3), (1, 2, -3), (1, 1, -2), offset=True),
    strided("offset_fed", (0, 1, 1), (2, 1, 3), (1, 1, 2), fed, offset=True),
    *at_each(f"{FIXED_WIDTH} complex128", update),
    Case("middle", "DYNAMIC_UPDATE_SLICE", [X, normal(2, 1, 4), np.int64([5, 1, 0])]),
    Case("whole", "DYNAMIC_UPDATE_SLICE", [X, -X, fed(1, 1, 1)]),
]
SPECIFIED = [
    (Case("scalars", "CONCATENATION", [np.float32(1), np.float32(2)]), np.float32([1, 2])),
    (Case("empty", "SLICE", [X, np.int32([0, 1, 4]), i32(-1, 2, 0)]), X[:, 1:, 4:]),
    (
        Case("int8_rescaled", "CONCATENATION", [T(np.int8([4]), 1, 0), T(np.int8([7, -128]), 2, 1)]),
        np.int8([4, 12, -128]),
    ),
]
ERRORS = [
    (
        Case("uneven", "SPLIT", [scalar(1), X], ("SplitOptions", {"num_splits": 2}), [FLOAT] * 2),
        InvalidModelError,
        "no 2 equal parts",
    ),
    (Case("count", "UNPACK", [X], ("UnpackOptions", {"num": 3}), [FLOAT] * 3), InvalidModelError, "must have 3"),
    (Case("beyond", "SLICE", [X, fed(0, 2, 0), i32(1, 2, 1)]), InvalidInputError, "has no 2 elements"),
    (strided("no_step", (0,), (1,), (0,)), InvalidModelError, "a step is 0"),
    (strided("shrunk_beyond", (2,), (3,), (1,), fed, shrink_axis_mask=1), InvalidInputError, "out of range"),
    (strided("ellipses", (0, 0), (0, 0), (1, 1), ellipsis_mask=3), InvalidModelError, "2 ellipses"),
    (Case("large", "DYNAMIC_UPDATE_SLICE", [normal(2), normal(3), fed(0)]), InvalidModelError, "does not fit"),
]
TestTables = table_tests(CASES, SPECIFIED, ERRORS)
