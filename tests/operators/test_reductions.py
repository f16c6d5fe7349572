import numpy as np
from oracle import Case, Stored, ints, normal
from single_node import table_tests

from opweave.errors import InvalidModelError

BLOCK = normal(2, 3, 4)
TIES = np.float32([[1, 5, 5, 1], [2, 2, 0, 0]])
SIGNED = (
    "ReduceSum",
    "ReduceProd",
    "ReduceMean",
    "ReduceMax",
    "ReduceMin",
    "ReduceL1",
    "ReduceL2",
    "ReduceSumSquare",
    "ReduceLogSumExp",
)

CASES = [
    *(Case("outer_axes", op, [BLOCK, Stored(ints(-1, 0))], {"keepdims": 0}) for op in SIGNED),
    *(
        Case("empty", op, [normal(2, 0), Stored(ints(1))])
        for op in ("ReduceSum", "ReduceProd", "ReduceMax", "ReduceLogSumExp")
    ),
    *(
        Case("integers", op, [np.int32([[-7, 2], [3, 4]]), Stored(ints(1))])
        for op in ("ReduceMean", "ReduceL2", "ReduceMin")
    ),
    Case("positive", "ReduceLogSum", [abs(BLOCK)], {"axes": [1]}, opset=13),
    Case("attribute", "ReduceSum", [BLOCK], {"axes": [-2]}, opset=11),
    Case("large_sum", "ReduceMean", [np.int32([2**31 - 1, 3])]),
    Case("all_axes", "ReduceMean", [BLOCK], {"keepdims": 0}, opset=13),
    Case("fed_axes", "ReduceSum", [BLOCK, ints(1)]),
    Case("no_axes", "ReduceSum", [BLOCK, ints()]),
    Case("noop", "ReduceSumSquare", [BLOCK, Stored(ints())], {"noop_with_empty_axes": 1}),
    Case("bool", "ReduceMax", [TIES > 2, Stored(ints(1))]),
    Case("large", "ReduceLogSumExp", [np.float32([1e3, 1e3 + 1])]),
    Case("first", "ArgMax", [TIES], {"axis": -1}),
    Case("last", "ArgMax", [TIES], {"axis": 1, "select_last_index": 1, "keepdims": 0}),
    Case("first", "ArgMin", [TIES.astype(np.int32)], {"axis": 1}),
    Case("last", "ArgMin", [TIES.T.copy()], {"select_last_index": 1}),
    Case("empty_batch", "ArgMax", [normal(0, 3)], {"axis": 1}),
    *(Case("attribute", op, [BLOCK], {"axes": [1]}, opset=13) for op in ("ReduceL1", "ReduceSumSquare")),
]

# ONNX Runtime lacks these or departs from the specification, which gives the results.
SPECIFIED = [
    (Case("nan_wins", "ArgMin", [np.float32([1, np.nan, 0, np.nan])]), ints(1)),
    (
        Case("infinite", "ReduceLogSumExp", [np.float32([[-np.inf, -np.inf], [np.inf, 0]]), Stored(ints(1))]),
        np.float32([[-np.inf], [np.inf]]),
    ),
    (Case("no_overflow", "ReduceL2", [np.float16([300, 400])]), np.float16([500])),
]

ERRORS = [
    (Case("flag", "ReduceSum", [BLOCK], {"keepdims": 2}), InvalidModelError, "keepdims is 2, but it must be 0 or 1"),
    (Case("empty_axis", "ArgMax", [normal(0, 3)]), InvalidModelError, "needs an element to have a maximum"),
    (Case("axis", "ReduceMax", [BLOCK, Stored(ints(3))]), InvalidModelError, "axis must be from -3 to 2"),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
