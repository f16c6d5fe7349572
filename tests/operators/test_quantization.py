import numpy as np
from ml_dtypes import float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz, float8_e8m0fnu
from onnx import TensorProto
from oracle import Case, Stored, normal
from single_node import table_tests

from opweave.errors import InvalidModelError

REALS = normal(3, 5) * 100
BYTES = REALS.astype(np.int32).astype(np.int8)
HALF = np.array(0.5, np.float32)
SCALES = np.float32([0.5, 2, 0.125])


def quantized(*shape, dtype=np.uint8, scale=0.02, zero_point=120):
    """A tensor, its scale and its zero point."""
    data = np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)
    return [data, np.array(scale, np.float32), np.array(zero_point, dtype)]


def signed(*shape, scale=0.02, zero_point=0):
    return quantized(*shape, dtype=np.int8, scale=scale, zero_point=zero_point)


TO_UNSIGNED = [np.array(0.07, np.float32), np.array(100, np.uint8)]
TO_SIGNED = [np.array(0.07, np.float32), np.array(-9, np.int8)]

CASES = [
    Case("batched", "QLinearMatMul", [*quantized(2, 3, 9), *quantized(9, 4), *TO_UNSIGNED], opset=10),
    Case("signed", "QLinearMatMul", [*signed(3, 9, zero_point=5), *signed(9, 4), *TO_SIGNED]),
    Case("empty", "QLinearMatMul", [*quantized(0, 9), *quantized(9, 4), *TO_UNSIGNED]),
    Case(
        "columns",
        "QLinearMatMul",
        [*quantized(3, 9), *quantized(9, 3, scale=SCALES / 50, zero_point=[90, 128, 140]), *TO_UNSIGNED],
    ),
    Case("padded", "QLinearConv", [*quantized(2, 3, 5, 6), *quantized(4, 3, 3, 3), *TO_UNSIGNED], {"pads": [1] * 4}),
    Case(
        "filters",
        "QLinearConv",
        [
            *signed(1, 3, 9, zero_point=-7),
            *map(Stored, [*signed(3, 1, 3, scale=SCALES / 50, zero_point=[0] * 3), *TO_SIGNED]),
            np.int32([-4000, 0, 999]),
        ],
        {"group": 3, "strides": [2], "auto_pad": "SAME_UPPER"},
    ),
    Case("ties", "QuantizeLinear", [np.float32([-1, 0.25, 0.75, 1.25, 1e9, -np.inf]), HALF], opset=10),
    Case("rows", "QuantizeLinear", [REALS, SCALES, np.int8([1, -3, 100])], {"axis": -2}),
    Case("wide", "QuantizeLinear", [REALS * 200, HALF], {"output_dtype": TensorProto.INT16}),
    Case("blocks", "QuantizeLinear", [REALS, abs(normal(3, 3)) + 1, BYTES[:, :3].copy()], {"block_size": 2}),
    Case("vector", "DequantizeLinear", [np.uint8([0, 255]), HALF, np.array(128, np.uint8)]),
    Case("rows", "DequantizeLinear", [BYTES, SCALES, np.int8([1, -128, 127])], {"axis": 0}),
    Case("bias", "DequantizeLinear", [np.int32([-(2**31), 7]), HALF]),
    Case("blocks", "DequantizeLinear", [BYTES, normal(2, 5)], {"axis": 0, "block_size": 2}),
    Case("mixed_signs", "DynamicQuantizeLinear", [REALS], outputs=3),
    Case("zeros", "DynamicQuantizeLinear", [np.zeros(3, np.float32)], outputs=3),
    Case(
        "columns",
        "MatMulInteger",
        [BYTES.view(np.uint8), BYTES.T.view(np.uint8).copy(), np.array(200, np.uint8), np.uint8([0, 9, 255])],
    ),
]

# ONNX Runtime lacks these or departs from the specification, which gives the results.


def stored_as(dtype, values, scale, zero_point):
    return [np.array(values, dtype), np.array(scale, np.float32), np.array(zero_point, dtype)]


FLOAT8_FACTOR = stored_as(float8_e4m3fn, [[1.5, 0.75], [448, 448]], 0.5, 0.5)

SPECIFIED = [
    (
        Case(
            "float8",
            "QLinearMatMul",
            [*FLOAT8_FACTOR, *stored_as(float8_e5m2, [[0.5], [8]], 1, 0), *stored_as(float8_e4m3fn, 0, 2, 1)[1:]],
        ),
        np.array([[1.625], [448]], float8_e4m3fn),
    ),
    (
        Case(
            "float8_by_integers",
            "QLinearMatMul",
            [*FLOAT8_FACTOR, *stored_as(np.int8, [[4], [3]], 1, 1), *stored_as(np.uint8, 0, 0.5, 1)[1:]],
        ),
        np.uint8([[5], [255]]),
    ),
    (
        Case("rows", "MatMulInteger", [np.int8([[1, 2], [3, 4]]), np.int8([[1], [10]]), np.int8([1, 2])]),
        np.int32([[10], [21]]),
    ),
    (
        Case("saturates", "QuantizeLinear", [np.float32([-1e10, 1e10]), HALF, np.array(0, np.int32)]),
        np.int32([-(2**31), 2**31 - 1]),
    ),
    *(
        (
            Case(
                f"to_{dtype.__name__}",
                "QLinearMatMul",
                [
                    *stored_as(np.int8, [[1, 2]], 1, 0),
                    *stored_as(np.int8, [[3], [4]], 1, 0),
                    *stored_as(dtype, 0, 2, 0.5)[1:],
                ],
            ),
            np.array([[6]], dtype),
        )
        for dtype in (float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz)
    ),
    (
        Case(
            "power_of_two",
            "DequantizeLinear",
            [np.int8([-3, 5]), np.array(0.25, float8_e8m0fnu)],
            {"output_dtype": TensorProto.FLOAT},
            opset=24,
        ),
        np.float32([-0.75, 1.25]),
    ),
]

ERRORS = [
    (
        Case("scales", "QLinearConv", [*quantized(1, 1, 4), *quantized(2, 1, 3, scale=SCALES), *TO_UNSIGNED]),
        InvalidModelError,
        "one for each of the 2 filters",
    ),
    (
        Case("types", "QuantizeLinear", [REALS, HALF, np.array(0, np.int8)], {"output_dtype": TensorProto.UINT8}),
        InvalidModelError,
        "output_dtype is uint8",
    ),
    (
        Case("blocks", "DequantizeLinear", [BYTES, normal(3, 2)], {"block_size": 2}),
        InvalidModelError,
        r"must be \[3, 3\]",
    ),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
