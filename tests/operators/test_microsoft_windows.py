from functools import partial

import numpy as np
from oracle import Case, Stored, ints, normal
from single_node import table_tests

from opweave.errors import InvalidInputError

contrib = partial(Case, domain="com.microsoft")

X, FILTERS = normal(2, 2, 5, 6), normal(2, 3, 3, 3)
BOXES = np.float32([[0, 0, 1, 1], [0.1, 0.7, 0.9, 0.2], [-0.3, 0.4, 0.6, 1.4], [0.15, 0.1, 1, 1]])
IMAGES = np.int32([1, 0, 1, 0])
WORDS = np.int32([[1, 2, 3, 4, 2], [4, 0, 0, 0, 0], [3, 0, 2, 1, 0]])
LETTERS = [normal(4, 1, 2, 3), normal(4), normal(5, 3)]


def flags(*shape):
    return np.int32(normal(*shape) > -0.6)


CASES = [
    contrib("fed", "ConvTransposeWithDynamicPads", [X, FILTERS, ints(1, 0, 2, 1), normal(3)], {"strides": [2, 2]}),
    contrib(
        "stored",
        "ConvTransposeWithDynamicPads",
        [X, Stored(FILTERS), Stored(ints(1, 1, 0, 1))],
        {"strides": [2, 3], "output_padding": [1, 2], "group": 2},
    ),
    contrib("bilinear", "CropAndResize", [X, BOXES, IMAGES, np.int32([3, 4])], {"extrapolation_value": 9.0}),
    contrib("nearest", "CropAndResize", [X, BOXES, IMAGES, Stored(np.int32([4, 3]))], {"mode": "nearest"}),
    contrib("middle", "CropAndResize", [X, BOXES, IMAGES, np.int32([1, 8])]),
    contrib("no_boxes", "CropAndResize", [X, BOXES[:0], IMAGES[:0], np.int32([2, 2])]),
    contrib("shared", "MaxpoolWithMask", [X, flags(1, 1, 5, 6)], {"kernel_shape": [3, 3], "pads": [1, 1, 0, 2]}),
    contrib("planes", "MaxpoolWithMask", [X, flags(2, 2, 5, 6)], {"kernel_shape": [2, 3], "strides": [1, 2]}),
    contrib("line", "MaxpoolWithMask", [X[0], np.int32([[[0, 1, 1, 0, 1, 1]]])], {"kernel_shape": [2]}),
    contrib("volume", "MaxpoolWithMask", [X[None], flags(1, 1, 2, 5, 6)], {"kernel_shape": [2, 2, 2]}),
    contrib("words", "WordConvEmbedding", [WORDS, *LETTERS]),
    contrib("declared", "WordConvEmbedding", [WORDS[:2], *LETTERS], {"embedding_size": 4, "conv_window_size": 2}),
]

# ONNX Runtime leaves the row of an empty word unwritten.
SPECIFIED = [(contrib("empty", "WordConvEmbedding", [np.int32([[0, 2, 0]]), *LETTERS]), np.zeros((1, 4), np.float32))]

ERRORS = [
    (contrib("negative", "ConvTransposeWithDynamicPads", [X, FILTERS, ints(1, 0, -2, 1)]), InvalidInputError, "Pads"),
    (contrib("image", "CropAndResize", [X, BOXES, IMAGES + 1, np.int32([2, 2])]), InvalidInputError, "batch index"),
    (contrib("size", "CropAndResize", [X, BOXES, IMAGES, np.int32([2, 0])]), InvalidInputError, "at least 1"),
    (contrib("code", "WordConvEmbedding", [WORDS + 1, *LETTERS]), InvalidInputError, "index"),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
