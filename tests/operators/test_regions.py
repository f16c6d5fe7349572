import numpy as np
from oracle import Case, Stored, normal
from single_node import table_tests

from opweave.errors import InvalidInputError, InvalidModelError

X = normal(2, 6, 7, 5)
UNEVEN = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 2], "group": 2, "offset_group": 3}
ROIS = np.float32([[1, 0, 0, 4, 6], [0, 1, 3, 1, 3], [0, -5, -3, 2.5, 40], [1, 30, 2, 40, 5], [1, 3, 5, 1, 1]])

CASES = [
    Case("plain", "DeformConv", [X, Stored(normal(3, 6, 2, 2)), normal(2, 8, 6, 4)], opset=19),
    Case(
        "grouped",
        "DeformConv",
        [X, normal(4, 3, 3, 2), 2 * normal(2, 36, 3, 5), normal(4), normal(2, 18, 3, 5)],
        UNEVEN,
        opset=22,
    ),
    Case("plain", "MaxRoiPool", [X, ROIS], {"pooled_shape": [3, 2]}),
    Case("halves", "MaxRoiPool", [X, ROIS], {"pooled_shape": [2, 4], "spatial_scale": 0.5}),
]

LINE, CUBE = np.float32([[[1, 2, 4]]]), np.arange(8, dtype=np.float32).reshape(1, 1, 2, 2, 2)
ONE_BIN = {"pooled_shape": [1, 1]}
SPECIFIED = [
    (
        Case("line", "DeformConv", [LINE, np.float32([[[1, 10]]]), np.float32([[[-0.5, 0.5], [0, np.inf]]])]),
        np.float32([[[20.5, 3]]]),
    ),
    (
        Case(
            "cube",
            "DeformConv",
            [CUBE, CUBE[..., :1, :1, 1:], np.float32([0.5, 0, 1]).reshape(1, 3, 1, 1, 1)],
            {"strides": [2] * 3},
        ),
        np.float32([[[[[3]]]]]),
    ),
    (Case("empty_batch", "DeformConv", [X[:0], normal(3, 6, 2, 2), normal(0, 8, 6, 4)]), normal(0, 3, 6, 4)),
    (Case("no_regions", "MaxRoiPool", [X, ROIS[:0]], ONE_BIN), normal(0, 6, 1, 1)),
    (Case("no_pixels", "MaxRoiPool", [X[:, :, :0], ROIS], ONE_BIN, opset=22), np.zeros((5, 6, 1, 1), np.float32)),
]

ERRORS = [
    (Case("offset", "DeformConv", [X, normal(3, 6, 2, 2), normal(2, 4, 6, 4)]), InvalidModelError, "shape of offset"),
    (
        Case("parts", "DeformConv", [X, normal(3, 6, 2, 2), X], {"offset_group": 4}),
        InvalidModelError,
        "4 offset groups",
    ),
    (Case("image", "MaxRoiPool", [X, ROIS - 1], ONE_BIN), InvalidInputError, "a batch index is -1"),
    (Case("bins", "MaxRoiPool", [X, ROIS], {"pooled_shape": [0, 1]}), InvalidModelError, "pooled_shape is"),
]

TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS, also_open=True)
