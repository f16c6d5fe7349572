from functools import partial

import numpy as np
from oracle import Case, Stored, normal
from single_node import table_tests

fused = partial(Case, domain="com.microsoft")

X, SKIP = normal(2, 3, 8), normal(2, 3, 8, seed=1)
GAMMA, BETA, BIAS = (normal(8, seed=seed) for seed in range(3))
GEMM = [normal(3, 4), normal(4, 5), normal(5)]
CONV = [normal(2, 3, 5, 5), Stored(normal(4, 3, 3, 3)), Stored(normal(4))]
IDS, BITS = np.int32([[4, 0, 9], [1, 1, 7]]), np.int32([[1, 1, 0], [1, 0, 0]])
# Stored, because ONNX Runtime refuses these with open sizes.
WORDS, POSITIONS, SEGMENTS = (Stored(normal(rows, 8)) for rows in (10, 5, 2))
AFFINE = [Stored(GAMMA), Stored(BETA)]

CASES = [
    *(
        fused(
            name,
            "FusedGemm",
            [normal(3, 4), normal(4, 2)],
            {"activation": name, "activation_alpha": 0.5, "activation_beta": 2.0},
        )
        for name in ("Celu", "ParametricSoftplus", "ScaledTanh")
    ),
    fused("plain", "Gelu", [X]),
    fused("plain", "FastGelu", [X]),
    fused("bias", "FastGelu", [X, BIAS]),
    fused("bias", "BiasGelu", [X, BIAS]),
    fused("default", "QuickGelu", [X]),
    fused("transposed", "FusedMatMul", [normal(2, 4, 3), normal(5, 4)], {"transA": 1, "transB": 1, "alpha": 0.3}),
    fused("vector", "FusedMatMul", [normal(4), normal(4, 5)], {"transA": 1}),
    fused(
        "batches",
        "FusedMatMul",
        [normal(4, 2, 6, 3), normal(4, 2, 6, 5)],
        {"transA": 1, "transBatchA": 1, "transBatchB": 1},
    ),
    *(
        fused(name, "FusedGemm", GEMM, {"activation": name, "alpha": 0.5, **parameters})
        for name, parameters in {
            "Relu": {},
            "Softplus": {},
            "Softsign": {},
            "Elu": {"activation_alpha": 0.3},
            "ThresholdedRelu": {"activation_alpha": 0.3},
            "HardSigmoid": {"activation_alpha": 0.3, "activation_beta": 0.4},
            "Selu": {"activation_alpha": 1.5, "activation_gamma": 1.2},
        }.items()
    ),
    fused("tanh", "FusedConv", CONV, {"activation": "Tanh", "strides": [2, 1]}),
    fused("sigmoid", "FusedConv", CONV[:2], {"activation": "Sigmoid", "pads": [1, 0, 1, 2]}),
    fused("leaky", "FusedConv", CONV, {"activation": "LeakyRelu", "activation_params": [0.1]}),
    fused(
        "residual", "FusedConv", [*CONV, normal(2, 4, 3, 3)], {"activation": "Clip", "activation_params": [0.0, 6.0]}
    ),
    Case("trailing_axes", "SimplifiedLayerNormalization", [X, normal(3, 8)], {"axis": 1}),
    Case("statistics", "SimplifiedLayerNormalization", [X, GAMMA], outputs=2),
    fused("sum", "SkipLayerNormalization", [X, SKIP, GAMMA, BETA, BIAS], outputs=4, omitted=(1, 2)),
    fused("statistics", "SkipLayerNormalization", [X, SKIP[0], GAMMA], {"epsilon": 0.1}, outputs=4),
    fused("half", "SkipLayerNormalization", [each.astype(np.float16) for each in (X, SKIP[:1], GAMMA, BETA)]),
    fused("empty", "SkipLayerNormalization", [X[:0], SKIP[:0], GAMMA]),
    fused("sum", "SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA, BIAS], outputs=4, omitted=(1, 2)),
    fused("statistics", "SkipSimplifiedLayerNormalization", [X[0], SKIP[0], GAMMA], outputs=4),
    fused("bert", "EmbedLayerNormalization", [IDS, BITS, WORDS, POSITIONS, SEGMENTS, *AFFINE, BITS], outputs=3),
    fused(
        "positions",
        "EmbedLayerNormalization",
        [IDS, None, WORDS, POSITIONS, None, *AFFINE, None, np.int32([[4, 2, 0]])],
        outputs=2,
    ),
]


INTEGERS = [np.int32([[1, -2]]), np.int32([[3, 1], [1, 1]])]
# ONNX Runtime has no kernel for them.
SPECIFIED = [(fused("integers", "FusedGemm", INTEGERS, {"activation": "Relu"}), np.int32([[1, 0]]))]

TestTables = table_tests(cases=CASES, specified=SPECIFIED)
