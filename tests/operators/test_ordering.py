import numpy as np
import pytest
from onnx import helper
from onnx.helper import make_node
from oracle import Case, Stored, assert_close, declare, ints, make_model, normal
from single_node import table_tests

import opweave
from opweave.errors import InvalidInputError

BLOCK = normal(3, 20, 4)
TIES = np.round(BLOCK)
EXTREMES = ints(0, -(2**63), 2**63 - 1, -1)


def axis(number):
    return Stored(np.array(number))


CASES = [
    Case("ties", "TopK", [TIES, ints(7)], {"axis": 1}, outputs=2),
    Case("smallest_ties", "TopK", [TIES, Stored(ints(20))], {"axis": -2, "largest": 0}, outputs=2),
    Case("extreme_integers", "TopK", [EXTREMES, ints(4)], outputs=2),
    Case("nan_is_largest", "TopK", [np.float32([1, np.nan, np.inf, 2]), ints(2)], outputs=2),
    Case("none", "TopK", [BLOCK, ints(0)], outputs=2),
    Case("attribute", "TopK", [BLOCK], {"k": 2}, opset=9, outputs=2),
    Case("middle_axis", "CumSum", [BLOCK, axis(1)]),
    Case("fed_axis", "CumSum", [TIES.astype(np.int32), np.array(-1)], {"exclusive": 1}),
    Case("exclusive_reverse", "CumSum", [BLOCK, axis(0)], {"exclusive": 1, "reverse": 1}),
    Case("empty", "CumSum", [normal(2, 0), axis(1)], {"exclusive": 1}),
    Case("exclusive", "CumProd", [BLOCK, axis(2)], {"exclusive": 1}, opset=26),
    Case("block", "NonZero", [TIES]),
    Case("nan_and_negative_zero", "NonZero", [np.float32([-0.0, np.nan, 0.1])]),
    Case("none", "NonZero", [np.zeros((2, 3), bool)]),
    Case("empty", "NonZero", [normal(2, 0)]),
    Case("short_condition", "Compress", [BLOCK, normal(11) > 0], {"axis": -2}),
    Case("flattened", "Compress", [BLOCK, normal(240) > 0]),
    Case("none", "Compress", [BLOCK, Stored(np.zeros(3, bool))], {"axis": 0}),
    Case("batch_first", "ReverseSequence", [BLOCK, ints(20, 0, 7)], {"batch_axis": 0, "time_axis": 1}),
    Case("time_first", "ReverseSequence", [normal(4, 3), Stored(ints(1, 4, 2))]),
]


def log_totals(name, x, axis):
    expected = np.logaddexp.accumulate(x.astype(np.float64), axis).astype(x.dtype)
    return Case(name, "LogCumSumExp", [x], {"axis": axis}, opset=29), expected


SPECIAL = np.float32([[-np.inf, -np.inf, 1, -np.inf], [0, np.inf, np.inf, np.nan]])
SPECIFIED = [
    log_totals("middle_axis", BLOCK, 1),
    log_totals("wide_range", np.float64([-2000, -2000, 0, 2000, 2000]), 0),
    log_totals("half", normal(2, 33, dtype=np.float16), -1),
    log_totals("empty", normal(2, 0), 1),
    (
        Case("special", "LogCumSumExp", [SPECIAL], {"axis": 1}, opset=29),
        np.float32([[-np.inf, -np.inf, 1, 1], [0, np.inf, np.inf, np.nan]]),
    ),
]

TestTables = table_tests(cases=CASES, specified=SPECIFIED, also_open=True)


@pytest.mark.parametrize(("largest", "expected"), [(0, ints(1, 3, 2, 0, 4)), (1, ints(0, 4, 2, 1, 3))])
def test_sorting_is_stable_and_takes_nan_for_the_largest(largest, expected, provider):
    node = make_node("TopK", ["x", "k"], ["values", "indices"], largest=largest)
    model = make_model([node], [declare("x", "f", [5])], ["indices"], {"k": ints(5)})
    x = np.float32([np.nan, 0, np.inf, -0.0, -np.nan])
    assert_close(opweave.load(model, providers=[provider]).run([x])["indices"], expected)


@pytest.mark.parametrize(
    ("op", "outputs", "counts", "message"),
    [
        ("TopK", ["y", "at"], ints(3), "k is 3, but it must be from 0 to 2"),
        ("TopK", ["y", "at"], ints(-1), "k is -1"),
        ("ReverseSequence", ["y"], ints(1, 5), "length is 5, but it must be from 0 to 4"),
        ("ReverseSequence", ["y"], ints(-1, 2), "length is -1"),
    ],
)
def test_count_out_of_range(op, outputs, counts, message, provider):
    inputs = [declare("x", np.float32, [4, 2]), declare("counts", np.int64, counts.shape)]
    model = make_model([helper.make_node(op, ["x", "counts"], outputs)], inputs, outputs)
    with opweave.load(model, providers=[provider]) as loaded, pytest.raises(InvalidInputError, match=message):
        loaded.run([normal(4, 2), counts])
