import numpy as np
from oracle import Case, Stored, normal
from single_node import table_tests

from opweave.errors import InvalidModelError

IMAGES = normal(2, 6, 3, 4) * 2 + 1


def parameters(*shape, count=2):
    return [abs(normal(*shape, seed=seed)) + 0.1 for seed in range(count)]


CASES = [
    Case("stored", "BatchNormalization", [IMAGES, *map(Stored, parameters(6, count=4))], {"epsilon": 0.1}),
    Case("matrix", "BatchNormalization", [normal(5, 6), *parameters(6, count=4)], opset=9),
    Case("each_element", "BatchNormalization", [IMAGES, *parameters(6, 3, 4, count=4)], {"spatial": 0}, opset=7),
    Case("training", "BatchNormalization", [IMAGES, *parameters(6, count=4)], {"training_mode": 1}, outputs=3),
    Case("old_training", "BatchNormalization", [IMAGES, *parameters(6, count=4)], opset=9, outputs=5),
    Case("images", "InstanceNormalization", [IMAGES, *parameters(6)]),
    Case("by_channel", "GroupNormalization", [IMAGES, *parameters(6)], {"num_groups": 3}),
    Case("statistics", "LayerNormalization", [IMAGES, *parameters(3, 4)], {"axis": -2}, outputs=3),
    Case("half", "LayerNormalization", [normal(3, 40, dtype=np.float16) * 300, normal(40, dtype=np.float16)]),
    Case("empty_batch", "LayerNormalization", [normal(0, 4), *parameters(4)]),
    Case("two_axes", "RMSNormalization", [IMAGES, normal(3, 4)], {"axis": 2}, opset=23),
    Case("zero_row", "LpNormalization", [np.float32([[0, 0], [3, -4]])]),
    Case("l1", "LpNormalization", [IMAGES], {"p": 1, "axis": 1}),
    Case("default_axes", "MeanVarianceNormalization", [IMAGES]),
    Case("half_scale", "LayerNormalization", [IMAGES, normal(4, dtype=np.float16)], opset=16),
]


def training_of_each_element():
    """The batch has means 2 and 4, and variances 1 and 16."""
    inputs = [np.float32([[[1, 0]], [[3, 8]]]), *np.float32([[[1, 2]], [[0, 5]], [[4, 4]], [[3, 0]]])]
    attributes = {"epsilon": 0.0, "momentum": 0.5, "spatial": 0}
    case = Case("training_of_each_element", "BatchNormalization", inputs, attributes, opset=7, outputs=5)
    return case, np.float32([[[-1, 3]], [[1, 7]]]), *np.float32([[[3, 4]], [[2, 8]], [[2, 4]], [[1, 0.25]]])


# ONNX Runtime lacks these or departs from the specification, which gives the results.
SPECIFIED = [
    training_of_each_element(),
    (
        Case(
            "by_group",
            "GroupNormalization",
            [np.float32([[1, 3, 0, 8]]), np.float32([1, 2]), np.float32([0, 5])],
            {"num_groups": 2, "epsilon": 0.0},
            opset=18,
        ),
        np.float32([[-1, 1, 3, 7]]),
    ),
    (
        Case(
            "first_opset",
            "BatchNormalization",
            [np.float32([[[[1, 5]]]]), *np.float32([[3], [1], [1], [4]])],
            {"consumed_inputs": [0, 0, 0, 1, 1], "is_test": 1, "epsilon": 0.0},
            opset=1,
        ),
        np.float32([[[[1, 7]]]]),
    ),
    (
        Case("default_alpha", "LRN", [np.float64([[[[1000]]]])], {"size": 1}),
        np.float64([[[[1000 / (1 + float(np.float32(1e-4)) * 1e6) ** 0.75]]]]),
    ),
]

ERRORS = [
    (
        Case("channels", "InstanceNormalization", [IMAGES, *parameters(1)]),
        InvalidModelError,
        r"scale is \[1\], but it must be \[6\]",
    ),
    (
        Case("groups", "GroupNormalization", [IMAGES, *parameters(6)], {"num_groups": 4}),
        InvalidModelError,
        "6 channels cannot be split into 4",
    ),
    (Case("p", "LpNormalization", [IMAGES], {"p": 3}), InvalidModelError, "p is 3, but it must be 1 or 2"),
    (
        Case("is_test", "BatchNormalization", [IMAGES, *parameters(6, count=4)], {"is_test": 1}, opset=6, outputs=5),
        InvalidModelError,
        "with is_test it gives only one",
    ),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
