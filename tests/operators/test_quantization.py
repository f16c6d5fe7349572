import numpy as np
import pytest
from onnx import TensorProto
from oracle import Case, normal
from single_node import assert_fails, assert_gives, row_name

from opweave.errors import InvalidModelError

REALS = normal(3, 5) * 100
BYTES = REALS.astype(np.int32).astype(np.int8)
HALF = np.array(0.5, np.float32)
SCALES = np.float32([0.5, 2, 0.125])

CASES = [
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
SPECIFIED = [
    (
        Case("rows", "MatMulInteger", [np.int8([[1, 2], [3, 4]]), np.int8([[1], [10]]), np.int8([1, 2])]),
        np.int32([[10], [21]]),
    ),
    (
        Case("saturates", "QuantizeLinear", [np.float32([-1e10, 1e10]), HALF, np.array(0, np.int32)]),
        np.int32([-(2**31), 2**31 - 1]),
    ),
]

ERRORS = [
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


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnxruntime(case, provider):
    case.check(provider)


@pytest.mark.parametrize(("case", "expected"), SPECIFIED, ids=row_name)
def test_matches_specification(case, expected, provider):
    assert_gives(case, provider, expected)


@pytest.mark.parametrize(("case", "error", "message"), ERRORS, ids=row_name)
def test_error(case, error, message, provider):
    assert_fails(case, provider, error, message)
