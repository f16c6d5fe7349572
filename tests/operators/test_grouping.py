import numpy as np
from oracle import Case, Stored, ints, normal
from single_node import table_tests

from opweave.errors import InvalidInputError, InvalidModelError

DIGITS = np.random.default_rng(0).integers(0, 2, (9, 2, 7))
WORDS = np.array(["pear", "", "fig", "pear", "Émile", "fig"], object)


def unique(name, x, **attributes):
    return Case(name, "Unique", [x], attributes, outputs=4, on_host=x.dtype.kind in "Oc")


CASES = [
    unique("flattened", np.float32([[2, 1, 1], [3, -4, 3]])),
    unique("by_occurrence", ints(5, 2, 5, 7, 2, 2, 0), sorted=0),
    unique("rows", DIGITS[:, :, 0].astype(np.int8), axis=0),
    unique("columns", DIGITS[:2].astype(np.float32), axis=-1, sorted=0),
    unique("strings", WORDS),
    unique("string_rows", WORDS[DIGITS[:, :, 0] * 2], axis=0, sorted=0),
    Case("values_only", "Unique", [Stored(ints(3, 1, 3))], opset=11),
    Case("microsoft", "Unique", [np.float32([2, 1, 1, 3, 4, 3])], outputs=3, domain="com.microsoft"),
]

X, WEIGHTS, BIAS = normal(4, 3), normal(5, 3, 2), normal(5, 2)
CHOSEN = np.int64([[4, 0], [1, 1], [0, 4], [3, 0]])
PRODUCTS = np.einsum("mk,msk...->ms...", X, WEIGHTS[CHOSEN])
TRANSPOSED = Stored(WEIGHTS.transpose(0, 2, 1))

SPECIFIED = [
    (unique("empty", normal(0, 3)), normal(0), ints(), ints(), ints()),
    (unique("empty_rows", normal(2, 0), axis=0), normal(1, 0), ints(0), ints(0, 0), ints(2)),
    (unique("scalar", np.array(True)), np.array([True]), ints(0), ints(0), ints(1)),
    (
        unique("nan_and_zeros", np.float32([np.nan, 0, np.nan, -0.0])),
        *(np.float32([0, np.nan]), ints(1, 0), ints(1, 0, 1, 0), ints(2, 2)),
    ),
    (
        unique("complex", np.complex64([1 + 2j, 1 - 1j, 1 + 2j])),
        *(np.complex64([1 - 1j, 1 + 2j]), ints(1, 0), ints(1, 0, 1), ints(1, 2)),
    ),
    (Case("plain", "GroupedMatMul", [X, WEIGHTS, CHOSEN], opset=29), PRODUCTS),
    (
        Case("transposed", "GroupedMatMul", [X, TRANSPOSED, np.int32(CHOSEN), BIAS], {"transB": 1}, opset=29),
        PRODUCTS + BIAS[CHOSEN],
    ),
    (Case("no_choices", "GroupedMatMul", [X, WEIGHTS, CHOSEN[:, :0]], opset=29), normal(4, 0, 2)),
    (Case("no_groups", "GroupedMatMul", [X[:0], WEIGHTS[:0], CHOSEN[:0]], opset=29), normal(0, 2, 2)),
]

ERRORS = [
    (unique("sorted", X, sorted=2), InvalidModelError, "sorted is 2"),
    (unique("axis", X, axis=2), InvalidModelError, "axis is 2"),
    (Case("negative", "GroupedMatMul", [X, WEIGHTS, CHOSEN - 1], opset=29), InvalidInputError, "group index is -1"),
    (Case("depth", "GroupedMatMul", [X, normal(5, 2, 2), CHOSEN], opset=29), InvalidModelError, "shape of the input"),
]

TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS, also_open=True)
