from functools import partial

import numpy as np
from oracle import Case, Stored, normal
from single_node import table_tests

fused = partial(Case, domain="com.microsoft")

BYTES = np.random.default_rng(0).integers(0, 256, (2, 4, 7)).astype(np.uint8)
WEIGHTS = np.random.default_rng(1).integers(0, 256, (7, 3)).astype(np.uint8)
# Seven bits, because with eight ONNX Runtime's sums saturate on some processors.
SIGNED = WEIGHTS.view(np.int8) // 2
SCALE, SCALES, ZEROS = np.float32([0.03]), np.float32([0.5, 0.01, 0.2]), np.uint8([100, 128, 7])

CASES = [
    fused("plain", "MatMulIntegerToFloat", [BYTES, SIGNED, SCALE, SCALE]),
    fused("columns", "MatMulIntegerToFloat", [BYTES, WEIGHTS, SCALE, SCALES, np.uint8([9]), ZEROS, normal(3)]),
    fused("rows", "MatMulIntegerToFloat", [BYTES, WEIGHTS, normal(2, 4, 1), SCALES]),
    fused("swapped_scales", "MatMulIntegerToFloat", [BYTES[0, :3], WEIGHTS, SCALES, SCALE]),
    fused("vector", "MatMulIntegerToFloat", [BYTES[0, 0], WEIGHTS, SCALE, SCALES]),
    fused("stored", "DynamicQuantizeMatMul", [normal(2, 4, 7), Stored(SIGNED), Stored(SCALE)]),
    fused("columns", "DynamicQuantizeMatMul", [normal(4, 7), WEIGHTS, SCALES, ZEROS, normal(3)]),
    fused("empty", "DynamicQuantizeMatMul", [normal(0, 7), WEIGHTS, SCALE]),
]


TestTables = table_tests(cases=CASES)
