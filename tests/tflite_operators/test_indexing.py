from dataclasses import replace

import numpy as np
from litert import Case, out, table_tests
from litert_samples import BASIC, COMMON, FIXED_WIDTH, OPAQUE, at_each, i32, like, scalar, spanning, unary
from oracle import normal

from opweave import InvalidInputError, InvalidModelError

X, FLOAT = normal(2, 3, 4), out(np.float32)
DIAGONAL = f"{BASIC} uint32"  # LiteRT takes any other dtype for float32, and gives nonsense.
SPARSE = "SparseToDenseOptions", {}


def gather(name, indices, **options):
    return Case(name, "GATHER", [X, indices], ("GatherOptions", options))


def scatter(kind):
    updates = spanning(kind, 3, 2)
    return Case(kind, "SCATTER_ND", [np.int32([[2], [0], [2]]), updates, i32(4, 2)], None, [like(updates)])


def densify(kind):
    inputs = [np.int32([[1, 0], [0, 2]]), i32(2, 3), spanning(kind, 2), spanning(kind)]
    return Case(kind, "SPARSE_TO_DENSE", inputs, SPARSE, [like(spanning(kind))])


def select(op, *shape):
    def case(kind):
        inputs = [np.resize([True, False], shape), spanning(kind, 2, 3), spanning(kind, 2, 3, seed=1)]
        return Case(kind, op, inputs, None, [like(spanning(kind))])

    return case


def look_up(kind):
    values = spanning(kind, 3) if kind == "string" else spanning(kind, 3, 2)
    inputs = [np.int32([7, -9, 3, -4, 20, 9]), np.int32([-4, 7, 9]), values]
    return Case(kind, "HASHTABLE_LOOKUP", inputs, None, [like(values), out(np.uint8)])


def one_hot(kind):
    inputs = [np.int32([2, -1, 0, 3]), scalar(3), spanning(kind), spanning(kind, seed=3)]
    return Case(kind, "ONE_HOT", inputs, ("OneHotOptions", {"axis": -1}), [like(spanning(kind))])


def where(kind):
    """LiteRT compares with a stored 0, whatever the zero point is."""
    x = spanning(kind, 2, 3)
    return Case(kind, "WHERE", [replace(x, data=x.data * np.eye(2, 3, dtype=bool))], None, [out(np.int64)])


CASES = [
    *unary("GATHER", f"{COMMON} string", (4,), np.int32([3, 0, 3])),
    gather("short", np.int16([[2], [0]]), axis=-2),
    gather("scalar", scalar(3, np.int64), axis=2),
    gather("none", np.int32([]), axis=1),
    gather("batched", np.int32([[3, 0], [1, 1]]), axis=2, batch_dims=1),
    gather("batched_from_end", np.int64([[2], [0]]), axis=1, batch_dims=-1),
    *unary("GATHER_ND", f"{COMMON} string", (2, 3), np.int32([[1, 2], [0, 1]])),
    Case("slices", "GATHER_ND", [X, np.int16([[[1]], [[0]]])]),
    *at_each(f"{BASIC} bool", scatter),
    *at_each(BASIC, densify),
    Case(
        "one_value", "SPARSE_TO_DENSE", [np.int64([3, 0]), np.int64([4]), np.float32(2), np.float32(1)], SPARSE, [FLOAT]
    ),
    Case("one_index", "SPARSE_TO_DENSE", [np.int32(1), i32(3), np.float32(2), np.float32(1)], SPARSE, [FLOAT]),
    *at_each(FIXED_WIDTH, select("SELECT", 2)),
    Case("each", "SELECT", [X > 0, X, -X], None, [FLOAT]),
    *at_each(FIXED_WIDTH, select("SELECT_V2", 3)),
    *at_each(f"{BASIC} uint32 bool", where),
    *at_each(OPAQUE, look_up),
    *at_each(f"{BASIC} bool", one_hot),
    Case(
        "first",
        "ONE_HOT",
        [np.int64([[1, 0]]), np.int32(2), np.float32(5), np.float32(1)],
        ("OneHotOptions", {}),
        [FLOAT],
    ),
    *at_each("float32 int32 int64", lambda kind: Case(kind, "RANGE", [np.array(each, kind) for each in (9, 2, -3)])),
    Case("count_in_float32", "RANGE", list(np.float32([0, 0.3, 0.1]))),
    Case("drifts", "RANGE", list(np.float32([0, 1000, 0.1]))),
    *unary("MATRIX_DIAG", DIAGONAL, (2, 3)),
    *at_each(DIAGONAL, lambda kind: Case(kind, "MATRIX_SET_DIAG", [spanning(kind, 2, 3, 2), spanning(kind, 2, 2)])),
]
ERRORS = [
    (gather("negative", np.int32([-1])), InvalidInputError, "may not be negative"),
    (gather("beyond", np.int32([2])), InvalidInputError, "out of range"),
    (gather("batch_axes", np.int32([[0], [0]]), batch_dims=1), InvalidModelError, "1 batch axes"),
    (Case("negative", "GATHER_ND", [X, i32([0, -1])]), InvalidModelError, "may not be negative"),
    (
        Case("beyond", "SCATTER_ND", [np.int32([[3]]), normal(1), i32(3)], None, [FLOAT]),
        InvalidInputError,
        "out of range",
    ),
    (Case("no_step", "RANGE", list(np.float32([1, 0, 0]))), InvalidInputError, "has no end"),
    (Case("no_step_up", "RANGE", list(np.float32([0, 1, 0]))), InvalidInputError, "leads away from limit"),
    (Case("away", "RANGE", list(np.int32([0, 5, -1]))), InvalidInputError, "leads away from limit"),
]
TestTables = table_tests(CASES, errors=ERRORS)
