from dataclasses import replace
from functools import partial

import numpy as np
from oracle import Case, Stored, normal, run_onnxruntime
from single_node import table_tests

fused = partial(Case, domain="com.microsoft")

BYTES = np.random.default_rng(0).integers(0, 256, (2, 4, 7)).astype(np.uint8)
WEIGHTS = np.random.default_rng(1).integers(0, 256, (7, 3)).astype(np.uint8)
# Seven bits, because with eight ONNX Runtime's sums saturate on some processors.
SIGNED = WEIGHTS.view(np.int8) // 2
SCALE, SCALES, ZEROS = np.float32([0.03]), np.float32([0.5, 0.01, 0.2]), np.uint8([100, 128, 7])
PROJECTION = [BYTES, np.tile(WEIGHTS // 2, 4) + np.arange(12, dtype=np.uint8) // 4, normal(12), SCALE / 30]
IDS = np.int32([[3, 0, 1], [2, 2, 0]])
TABLES = map(Stored, [BYTES[0], BYTES[1], BYTES[1, 2:], *WEIGHTS.T[:2].copy()])
EMBEDDING = [IDS, IDS % 2, *TABLES, np.int32([[1, 1, 1], [1, 0, 0]])]
EMBEDDING += [
    *(Stored(np.float32(at / 30)) for at in range(1, 6)),
    *(Stored(np.uint8(at)) for at in range(100, 150, 10)),
]

CASES = [
    fused("plain", "MatMulIntegerToFloat", [BYTES, SIGNED, SCALE, SCALE]),
    fused("columns", "MatMulIntegerToFloat", [BYTES, WEIGHTS, SCALE, SCALES, np.uint8([9]), ZEROS, normal(3)]),
    fused("rows", "MatMulIntegerToFloat", [BYTES, WEIGHTS, normal(2, 4, 1), SCALES]),
    fused("swapped_scales", "MatMulIntegerToFloat", [BYTES[0, :3], WEIGHTS, SCALES, SCALE]),
    fused("vector", "MatMulIntegerToFloat", [BYTES[0, 0], WEIGHTS, SCALE, SCALES]),
    fused("stored", "DynamicQuantizeMatMul", [normal(2, 4, 7), Stored(SIGNED), Stored(SCALE)]),
    fused("columns", "DynamicQuantizeMatMul", [normal(4, 7), WEIGHTS, SCALES, ZEROS, normal(3)]),
    fused("empty", "DynamicQuantizeMatMul", [normal(0, 7), WEIGHTS, SCALE]),
    fused("real", "QGemm", [BYTES[0], SCALE, ZEROS[:1], WEIGHTS, SCALES, ZEROS, np.int32([[9], [-700], [0], [5]])]),
    fused(
        "stored",
        "QGemm",
        [BYTES[0].T.copy(), SCALE, ZEROS[:1], SIGNED.T.copy(), SCALE, np.int8([1]), None, SCALES[:1] / 3, ZEROS[1:2]],
        {"transA": 1, "transB": 1, "alpha": 0.7},
    ),
    fused("masked", "QAttention", [*PROJECTION, SCALE, np.int32([4, 2]), ZEROS[1:2], np.uint8([60])], {"num_heads": 2}),
    fused(
        "past",
        "QAttention",
        [
            *PROJECTION,
            np.abs(normal(12)) / 50,
            None,
            ZEROS[1:2],
            np.arange(55, 67, dtype=np.uint8),
            normal(2, 2, 2, 3, 2),
        ],
        {"num_heads": 2, "unidirectional": 1},
        outputs=2,
    ),
    fused("segments", "QEmbedLayerNormalization", EMBEDDING, outputs=2),
    fused(
        "plain",
        "QEmbedLayerNormalization",
        [None if at in (1, 4, 7, 10, 15) else each for at, each in enumerate(EMBEDDING)],
        outputs=2,
    ),
]


def with_signed_input(case):
    """ONNX Runtime lacks it, but moving the input and its zero point by 128 changes no result."""
    inputs = [(x ^ 128).view(np.int8) if at in (0, 6) else x for at, x in enumerate(case.inputs)]
    return replace(case, name="signed_input", inputs=inputs), *run_onnxruntime(*case.build(is_open=False))


SPECIFIED = [with_signed_input(next(case for case in CASES if case.op == "QAttention"))]

TestTables = table_tests(cases=CASES, specified=SPECIFIED)
