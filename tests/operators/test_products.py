import numpy as np
from oracle import Case, Stored, normal
from single_node import table_tests

from opweave.errors import InvalidModelError


def einsum(equation, *shapes):
    return Case(
        equation, "Einsum", [normal(*shape, seed=at) for at, shape in enumerate(shapes)], {"equation": equation}
    )


CASES = [
    Case("batches", "MatMul", [normal(2, 1, 3, 4), normal(5, 4, 2)]),
    Case("vector", "MatMul", [normal(4), normal(2, 4, 3)]),
    Case("empty_inner", "MatMul", [normal(3, 0), normal(0, 2)]),
    Case(
        "everything",
        "Gemm",
        [normal(4, 3), normal(5, 4), normal(3, 1)],
        {"alpha": 0.5, "beta": -2.0, "transA": 1, "transB": 1},
    ),
    Case("no_bias", "Gemm", [normal(3, 4), Stored(normal(4, 5))]),
    einsum("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    einsum("abc,cbd->da", (2, 3, 4), (4, 3, 5)),
    einsum("...ij, ...jk", (2, 1, 3, 4), (1, 5, 4, 2)),
    einsum("ba", (2, 3)),
    einsum("i,j->ji", (2,), (3,)),
    einsum("iji->ij", (3, 2, 3)),
    einsum("ii", (3, 3)),
    einsum("ij,jk,kl->i", (2, 3), (3, 4), (4, 5)),
    einsum("ij,ij->", (2, 3), (1, 3)),
]

# ONNX Runtime lacks these or departs from the specification, which gives the results.
SPECIFIED = [
    (
        Case(
            "integers", "Gemm", [np.int32([[1, 2]]), np.int32([[3], [4]]), np.int32([5])], {"alpha": 0.5, "beta": 0.5}
        ),
        np.int32([[8]]),
    ),
    (Case("scaled_down", "Gemm", [np.float16([[512]]), np.float16([[512]])], {"alpha": 0.125}), np.float16([[32768]])),
    (
        Case("flag", "Gemm", [normal(3, 4), normal(4, 5), normal(5)], {"broadcast": 1}, opset=6),
        normal(3, 4) @ normal(4, 5) + normal(5),
    ),
    (
        Case("batched", "Gemm", [normal(2, 4, 3), normal(4, 5)], {"transA": 1}, opset=29),
        normal(2, 4, 3).mT @ normal(4, 5),
    ),
]

ERRORS = [
    (einsum("ij,jk", (2, 3)), InvalidModelError, "one term for each of the 1 operands"),
    (einsum("ijk", (2, 3)), InvalidModelError, "must name the 2 axes"),
    (einsum("ij->k", (2, 3)), InvalidModelError, "each letter of the result"),
    (einsum("ii", (2, 3)), InvalidModelError, "has no diagonal"),
    (Case("rank", "Gemm", [normal(4), normal(4, 5)]), InvalidModelError, "both must be matrices"),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
