import numpy as np
from litert import Case, out, table_tests
from litert_samples import COMMON, EVERY, FIXED_WIDTH, at_each, i32, like, spanning, unary
from oracle import normal

from opweave import InvalidInputError, InvalidModelError

X, WIDTHS = normal(2, 3), i32([1, 0], [2, 1])
REFLECT, SYMMETRIC = (("MirrorPadOptions", {"mode": mode}) for mode in (0, 1))


def with_value(op, setting):
    return lambda kind: Case(kind, op, [spanning(kind, 2, 3), setting, spanning(kind, seed=1)])


def fill(kind):
    return Case(kind, "FILL", [i32(2, 3), spanning(kind, seed=2)], None, [like(spanning(kind))])


CASES = [
    *unary("PAD", COMMON, (2, 3), WIDTHS),
    Case("five_axes", "PAD", [normal(1, 2, 1, 2, 3), np.int64([[0, 1], [1, 0], [0, 0], [2, 2], [0, 3]])]),
    Case("fed", "PAD", [normal(1, 2, 3), np.int64([[0, 1], [0, 0], [2, 3]])]),
    *at_each(COMMON, with_value("PADV2", WIDTHS)),
    *unary("MIRROR_PAD", FIXED_WIDTH, (2, 3), WIDTHS, options=REFLECT),
    Case("symmetric", "MIRROR_PAD", [X, np.int64([[2, 1], [1, 3]])], SYMMETRIC),
    *unary("SPACE_TO_BATCH_ND", FIXED_WIDTH, (2, 3, 3, 1), i32(2, 3), i32([1, 0], [2, 1])),
    Case("fed", "SPACE_TO_BATCH_ND", [normal(2, 5, 3), np.int32([3]), np.int32([[0, 1]])]),
    *unary("BATCH_TO_SPACE_ND", FIXED_WIDTH, (12, 2, 2, 1), i32(2, 3), i32([1, 0], [2, 1])),
    Case("fed", "BATCH_TO_SPACE_ND", [normal(6, 2, 3), np.int32([3]), np.int32([[0, 1]])]),
    *at_each(f"{FIXED_WIDTH} complex128", with_value("DILATE", i32(2, 3))),
    Case("fed", "DILATE", [X, np.int32([1, 2]), np.float32(0)]),
    *at_each(EVERY, fill),
    Case("fed", "FILL", [np.int64([2, 3]), np.float32(1)], None, [out(np.float32)]),
    *unary("ZEROS_LIKE", "float32 int32 int64", (2, 3)),
]
WORDS = np.array([b"a"], object)
SPECIFIED = [
    (Case("string", "PAD", [WORDS, i32([1, 0])], on_host=True), np.array([b"", b"a"], object)),
    (Case("string", "ZEROS_LIKE", [WORDS], on_host=True), np.array([b""], object)),
]
ERRORS = [
    (Case("negative", "PAD", [X, np.int32([[0, -1], [0, 0]])]), InvalidInputError, "none may be negative"),
    (Case("rank", "PAD", [X, i32([1, 1])]), InvalidModelError, "shape of the paddings"),
    (Case("wide", "MIRROR_PAD", [X, i32([2, 0], [0, 0])], REFLECT), InvalidModelError, "can be mirrored"),
    (Case("zero", "SPACE_TO_BATCH_ND", [X, i32(0), i32([0, 0])]), InvalidModelError, "block size is 0"),
    (Case("batch", "BATCH_TO_SPACE_ND", [X, i32(3), i32([0, 0])]), InvalidModelError, "multiple of 3"),
]
TestTables = table_tests(CASES, SPECIFIED, ERRORS)
