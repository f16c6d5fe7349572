import numpy as np
import pytest
from ml_dtypes import float4_e2m1fn, int2, int4, uint2, uint4
from onnx import TensorProto
from oracle import Case, ints, normal
from single_node import run_case, table_tests

from opweave.errors import InvalidModelError

LARGE = np.float32([-np.inf, -1e6, 0.3, 460, 1e6, np.inf])
NIBBLES = np.array([-8, -1, 7], int4)

CASES = [
    Case("truncates", "Cast", [np.float32([-2.7, -0.5, 2.7])], {"to": TensorProto.INT32}),
    Case("wraps", "Cast", [ints(200, -129, 2**40)], {"to": TensorProto.INT8}),
    Case("to_bool", "Cast", [np.float32([-0.0, 0.1, np.nan])], {"to": TensorProto.BOOL}),
    Case("overflows", "Cast", [LARGE], {"to": TensorProto.FLOAT16}),
    Case("from_bool", "CastLike", [np.array([True, False]), normal(0, dtype=np.float64)]),
    Case("float", "BitCast", [LARGE], {"to": TensorProto.INT32}, opset=26),
    Case("same", "BitCast", [LARGE], {"to": TensorProto.FLOAT}, opset=26),
]

# ONNX Runtime lacks these or departs from the specification, which gives the results.
SPECIFIED = [
    (Case("by_name", "Cast", [ints(3)], {"to": "FLOAT"}, opset=1), np.float32([3])),
    (Case("bool", "BitCast", [np.array([True, False])], {"to": TensorProto.INT8}, opset=26), np.int8([1, 0])),
    (Case("nibbles", "BitCast", [NIBBLES], {"to": TensorProto.UINT4}, opset=26), np.array([8, 15, 7], uint4)),
    (
        Case("float4", "BitCast", [NIBBLES], {"to": TensorProto.FLOAT4E2M1}, opset=26),
        np.array([-0.0, -6, 6], float4_e2m1fn),
    ),
    (Case("pairs", "BitCast", [np.array([1, 3], uint2)], {"to": TensorProto.INT2}, opset=26), np.array([1, -1], int2)),
]

ERRORS = [
    (Case("nibbles", "BitCast", [NIBBLES], {"to": TensorProto.INT8}, opset=26), InvalidModelError, "one width"),
    (Case("width", "BitCast", [LARGE], {"to": TensorProto.INT64}, opset=26), InvalidModelError, "one width"),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)


@pytest.mark.parametrize(
    ("x", "to", "attributes", "opset", "expected"),
    [
        (LARGE, TensorProto.FLOAT8E4M3FN, {}, 21, [-448, -448, 0.3125, 448, 448, 448]),
        (LARGE, TensorProto.FLOAT8E4M3FN, {"saturate": 0}, 21, [np.nan, np.nan, 0.3125, 448, np.nan, np.nan]),
        (LARGE, TensorProto.FLOAT8E4M3FNUZ, {}, 21, [np.nan, -240, 0.3125, 240, 240, np.nan]),
        (LARGE, TensorProto.FLOAT8E4M3FNUZ, {}, 24, [-240, -240, 0.3125, 240, 240, 240]),
        (
            np.float32([0, 2**-127, 1.1, np.inf, np.nan]),
            TensorProto.FLOAT8E8M0,
            {},
            24,
            [2**-127, 2**-127, 2, 2.0**127, np.nan],
        ),
        (
            np.float32([0, 1.4, 1.5, np.inf]),
            TensorProto.FLOAT8E8M0,
            {"saturate": 0, "round_mode": "nearest"},
            24,
            [np.nan, 1, 2, np.nan],
        ),
        (np.float64([1e-300, 1 + 1e-12, 4, 1e300]), TensorProto.FLOAT8E8M0, {}, 24, [2**-127, 2, 4, 2.0**127]),
        (np.float64([1.5 - 1e-12, 1.5]), TensorProto.FLOAT8E8M0, {"round_mode": "nearest"}, 24, [1, 2]),
        (ints(0, 3, 2**60, 2**60 + 1), TensorProto.FLOAT8E8M0, {}, 24, [2**-127, 4, 2.0**60, 2.0**61]),
        (np.uint64([1, 2**64 - 1]), TensorProto.FLOAT8E8M0, {"round_mode": "down"}, 24, [1, 2.0**63]),
        (np.int32([0, 2**30 + 1]), TensorProto.FLOAT8E8M0, {"saturate": 0}, 24, [np.nan, 2.0**31]),
        (np.uint8([5, 255]), TensorProto.FLOAT8E8M0, {}, 24, [8, 256]),
    ],
)
def test_float8_follows_the_tables_of_the_specification(x, to, attributes, opset, expected, provider):
    [got] = run_case(Case("float8", "Cast", [x], {"to": to, **attributes}, opset), provider)
    np.testing.assert_array_equal(got.astype(np.float32), np.float32(expected))
