from functools import partial

import numpy as np
from oracle import Case, Stored, ints, normal
from scipy.special import ndtr
from single_node import table_tests

from opweave.errors import InvalidModelError

contrib = partial(Case, domain="com.microsoft")

X = normal(2, 3, 4)

CASES = [
    contrib("copy", "SampleOp", [X]),
    contrib("last", "ExpandDims", [X, Stored(np.int32(-1))]),
    contrib("fed", "ExpandDims", [X, np.array(1, np.int32)]),
    contrib("rows", "GatherND", [X, np.int32([[1, 2], [0, -1]])]),
    contrib("fill", "Pad", [X, ints(0, 1, 2, 0, -1, 1), np.float32([7])]),
    contrib("row_of_pads", "Pad", [X, ints(0, 1, 2, 0, 2, 1)[None]], {"mode": "reflect"}),
    contrib("edge", "Pad", [X, Stored(ints(0, 1, 2, 0, 2, 1))], {"mode": "edge"}),
    contrib("unit_step", "Range", [np.int16([2]), np.int16([7])]),
    contrib("down", "Range", [np.array(each, np.float32) for each in (2, -1, -0.75)]),
    contrib("lower", "Trilu", [X, np.array(1)], {"upper": 0}),
    contrib("default", "GridSample", [normal(1, 2, 3, 4), normal(1, 2, 5, 2)]),
    contrib("cubic", "GridSample", [normal(1, 2, 3, 4), normal(1, 2, 5, 2)], {"mode": "bicubic", "align_corners": 1}),
    contrib("squares", "CDist", [normal(3, 4), normal(5, 4)], {"metric": "sqeuclidean"}),
    contrib("roots", "CDist", [normal(3, 4), normal(5, 4)], {"metric": "euclidean"}),
]

IMAGE, GAMMA, BETA = normal(2, 3, 2, 4), normal(4), normal(4, seed=1)
GATES = (X + BETA)[..., 2:]
GROUPS = IMAGE.reshape(2, 6, 2, 2)
STANDARD = (GROUPS - GROUPS.mean((1, 3), keepdims=True)) / np.sqrt(GROUPS.var((1, 3), keepdims=True) + 1e-5)
NORMED = STANDARD.reshape(IMAGE.shape) * GAMMA + BETA

# ONNX Runtime runs these only on a GPU.
SPECIFIED = [
    (contrib("skip", "BiasAdd", [X, BETA, 2 * X]), 3 * X + BETA),
    (contrib("halves", "BiasSplitGelu", [X, BETA]), (X + BETA)[..., :2] * GATES * ndtr(GATES)),
    (
        contrib("last", "GroupNorm", [IMAGE, GAMMA, BETA], {"groups": 2, "activation": 1}),
        NORMED / (1 + np.exp(-NORMED)),
    ),
    (
        contrib(
            "first",
            "GroupNorm",
            [np.moveaxis(IMAGE, 3, 1).copy(), GAMMA, BETA],
            {"groups": 2, "activation": 0, "channels_last": 0},
        ),
        np.moveaxis(NORMED, 3, 1),
    ),
]

ERRORS = [
    (contrib("axis", "ExpandDims", [X, Stored(np.int32(4))]), InvalidModelError, "from -4 to 3"),
    (contrib("metric", "CDist", [X[0], X[1]], {"metric": "cosine"}), InvalidModelError, "one of euclidean"),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
