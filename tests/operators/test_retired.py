from functools import partial

import numpy as np
from oracle import Case, Stored, ints, normal
from single_node import table_tests

from opweave.errors import InvalidModelError

old = partial(Case, opset=8)

X = normal(2, 3, 4, 5)

CASES = [
    old("given", "Affine", [X], {"alpha": 2.5, "beta": -1.0}),
    old("default", "Affine", [X]),
    old("given", "Scale", [X], {"scale": -0.3}),
    old("given", "ScaledTanh", [X], {"alpha": 2.0, "beta": 0.4}),
    old("large", "ParametricSoftplus", [X * 50], {"alpha": 0.5, "beta": 3.0}),
    old("experimental", "ThresholdedRelu", [X], {"alpha": 0.3}),
    old("channels", "ImageScaler", [X], {"scale": 0.5, "bias": [1.0, -2.0, 3.0]}),
    old("border", "Crop", [X], {"border": [1, 0, 2, 1]}),
    old("size", "Crop", [X], {"border": [2, 1, 0, 0], "scale": [2, 3]}),
    old("leading", "DynamicSlice", [X, ints(1, -2), ints(9, 3)]),
    old("axes", "DynamicSlice", [X, np.int32([1]), np.int32([-1]), Stored(np.int32([-1]))]),
    old("channels", "MeanVarianceNormalization", [X], {"across_channels": 0, "normalize_variance": 1}),
    old("across", "MeanVarianceNormalization", [X], {"across_channels": 1, "normalize_variance": 1}),
    old("mean", "MeanVarianceNormalization", [X], {"across_channels": 0, "normalize_variance": 0}),
]

# ONNX Runtime's processor has nowhere to copy from or to.
SPECIFIED = [(Case("copy", name, [X]), X) for name in ("MemcpyFromHost", "MemcpyToHost")]

ERRORS = [
    (old("bias", "ImageScaler", [X], {"bias": [1.0]}), InvalidModelError, r"must be \[3\]"),
    (old("beyond", "Crop", [X], {"border": [2, 1, 0, 0], "scale": [4, 3]}), InvalidModelError, "no 4 elements"),
    (old("short", "Crop", [X], {"border": [1, 1]}), InvalidModelError, "4 entries"),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
