from functools import partial

import numpy as np
from ml_dtypes import int4, uint4
from oracle import Case, Stored, normal
from single_node import table_tests

from opweave.errors import InvalidModelError

contrib = partial(Case, domain="com.microsoft")

A, B = np.random.default_rng(0).integers(0, 256, (2, 2, 4, 6, 6)).astype(np.uint8)
SIGNED, OTHER = A.view(np.int8), B.view(np.int8)


def grid(scale, zero_point, dtype=np.uint8):
    return Stored(np.float32(scale)), None if zero_point is None else Stored(dtype(zero_point))


# Round scales give many ties, where the order of the steps shows.
FINE, COARSE, WIDE = grid(0.1, 120), grid(0.2, 131), grid(2, 100)
CENTRED, SHIFTED, BARE = grid(0.1, 0, np.int8), grid(0.3, -7, np.int8), grid(0.2, None)
POOL = {"kernel_shape": [3, 2], "strides": [2, 1]}
FILTERS = [Stored(SIGNED[0, :, :, :4].reshape(4, 6, 2, 2) // 2), *grid(0.01, 0, np.int8)]

CASES = [
    contrib("ties", "QLinearAdd", [A, *FINE, B, *grid(0.3, 99), *COARSE]),
    contrib("first_repeats", "QLinearAdd", [SIGNED[..., :1].copy(), *CENTRED, OTHER, *SHIFTED, *CENTRED]),
    contrib(
        "fed_scales", "QLinearAdd", [A, np.array(0.013, np.float32), np.array(3, np.uint8), B[0, 0, 0], *FINE, *COARSE]
    ),
    contrib("ties", "QLinearMul", [A, *FINE, B, *COARSE, *WIDE]),
    contrib("signed", "QLinearMul", [SIGNED, *CENTRED, OTHER[0, :, :1, :1].copy(), *SHIFTED, *grid(3, 1, np.int8)]),
    contrib("unsigned", "QLinearSigmoid", [A, *FINE, *grid(1 / 256, 0)]),
    contrib("signed", "QLinearLeakyRelu", [SIGNED, *SHIFTED, *BARE], {"alpha": 0.25}),
    contrib("axis", "QLinearSoftmax", [A, *grid(0.02, 9), *grid(1 / 256, 0)], {"opset": 13, "axis": 1}),
    contrib("trailing", "QLinearSoftmax", [SIGNED, *CENTRED, *grid(1 / 256, -128, np.int8)], {"opset": 11, "axis": 2}),
    contrib("mixed", "QLinearWhere", [A > B, A, *FINE, B[0], *COARSE, *COARSE]),
    contrib("mixed", "QLinearConcat", [*COARSE, A, *FINE, B, *COARSE], {"axis": -2}),
    contrib("ties", "QLinearAveragePool", [A, *FINE, *FINE], {**POOL, "pads": [1, 1, 0, 0]}),
    contrib("overhang", "QLinearAveragePool", [A, *FINE, *COARSE], {**POOL, "ceil_mode": 1, "count_include_pad": 1}),
    contrib("last", "QLinearAveragePool", [SIGNED, *CENTRED, *SHIFTED], {**POOL, "channels_last": 1}),
    contrib("same", "QLinearAveragePool", [A, *FINE, *FINE], {"kernel_shape": [3, 4], "auto_pad": "SAME_UPPER"}),
    contrib("large", "QLinearAveragePool", [A.reshape(1, 2, 12, 12), *FINE, *FINE], {"kernel_shape": [9, 7]}),
    contrib("whole", "QLinearAveragePool", [A.reshape(2, 36, 4), *FINE, *FINE], {"kernel_shape": [4]}),
    contrib("first", "QLinearGlobalAveragePool", [A, *FINE, *grid(0.03, 128)]),
    contrib("last", "QLinearGlobalAveragePool", [SIGNED, *SHIFTED, *CENTRED], {"channels_last": 1}),
    contrib("padded", "NhwcMaxPool", [SIGNED], {**POOL, "pads": [1, 1, 0, 1], "ceil_mode": 1}),
    contrib("last", "QLinearConv", [A, *FINE, *FILTERS, *COARSE, np.int32([1, -900, 70, 0])], {"channels_last": 1}),
    contrib("wide", "QuantizeLinear", [normal(3, 4), *grid(1e-4, 5, np.int16)]),
    contrib("axis", "DequantizeLinear", [A, np.float32([0.5, 0.1]), np.uint8([3, 200])], {"axis": 0}),
    contrib("half", "QuantizeLinear", [normal(3, 4, dtype=np.float16), Stored(np.float16(1e-4)), Stored(np.int16(5))]),
]

# ONNX Runtime has the schema but no kernel, or cannot return the dtype to Python.
SPECIFIED = [
    (
        contrib(
            "rows",
            "QLinearReduceMean",
            [np.uint8([[120, 130], [0, 20]]), *FINE, *grid(0.5, 50)],
            {"axes": [1], "keepdims": 0},
        ),
        np.uint8([51, 28]),
    ),
    (
        contrib(
            "signed",
            "QLinearReduceMean",
            [np.int8([[0, 10], [-120, -100]]), *CENTRED, *grid(0.5, 5, np.int8)],
            {"axes": [1], "keepdims": 0},
        ),
        np.int8([6, -17]),
    ),
    *(
        (
            contrib(dtype.__name__, "QuantizeLinear", [np.float32([-9, 1.25, 9]), *grid(0.5, 3, dtype)]),
            np.array(ends, dtype),
        )
        for dtype, ends in ((int4, [-8, 5, 7]), (uint4, [0, 5, 15]))
    ),
]

ERRORS = [
    (contrib("mixed", "QLinearAdd", [A, *FINE, SIGNED, *CENTRED, *FINE]), InvalidModelError, "int8"),
    (contrib("scales", "QLinearSigmoid", [A, normal(4), None, *FINE]), InvalidModelError, "one element"),
    (contrib("short", "QLinearConcat", [*FINE, A, FINE[0]], {"axis": 0}), InvalidModelError, "each part needs"),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
