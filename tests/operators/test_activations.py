import numpy as np
from oracle import Case, normal
from single_node import run_case, table_tests

from opweave.errors import InvalidModelError

WIDE = normal(3, 37) * 4

CASES = [
    Case("trailing_axes", "Softmax", [normal(2, 3, 4)], opset=11),  # 2-D would hide it.
    Case("large_logits", "Softmax", [np.float32([[1e4, 1e4 + 1]])]),
    Case("empty_batch", "Softmax", [normal(0, 4)]),
    Case("middle_axis", "Softmax", [normal(2, 5, 9)], {"axis": 1}),
    Case("exact", "Gelu", [WIDE]),
    Case("tanh", "Gelu", [WIDE], {"approximate": "tanh"}),
    *(Case("defaults", op, [WIDE]) for op in ("Relu", "Sigmoid", "Softsign", "HardSwish", "Mish", "LeakyRelu", "Selu")),
    *(Case("alpha", op, [WIDE], {"alpha": 1.5}) for op in ("Elu", "Celu", "ThresholdedRelu")),
    Case("alpha", "Swish", [WIDE], {"alpha": 1.5}, opset=24),
    Case("slope", "HardSigmoid", [WIDE], {"alpha": 0.3, "beta": 0.4}),
    Case("large", "Softplus", [np.float32([-200, -1, 0, 3, 200])]),
    Case("bias", "Shrink", [WIDE], {"bias": 0.5, "lambd": 1.5}),
    Case("integers", "Shrink", [np.int32([-5, -1, 0, 2, 5])], {"bias": 1.5, "lambd": 1.5}),
    Case("rows", "PRelu", [WIDE, normal(3, 1)]),
    Case("trailing_axes", "LogSoftmax", [normal(2, 3, 4)], opset=11),
    Case("ties", "LogSoftmax", [np.float32([[1e4, 1e4, 9999], [0, 1, 2]])]),
    Case("trailing_axes", "Hardmax", [normal(2, 3, 4)], opset=11),
    Case("ties", "Hardmax", [np.float32([[1, 3], [1, 2], [0, 3]])], {"axis": 0}),
    Case("inference", "Dropout", [WIDE, np.array(0.5, np.float32)], outputs=2),
    Case("drops_nothing", "Dropout", [WIDE, np.array(0, np.float32), np.array(True)], outputs=2),
    Case("attribute", "Dropout", [WIDE], {"ratio": 0.2}, opset=7),
]

# ONNX Runtime lacks these or departs from the specification, which gives the results.
SPECIFIED = [
    (
        Case("channels", "PRelu", [-np.ones((1, 2, 2), np.float32), np.float32([2, 3])], opset=6),
        np.float32([[[-2, -2], [-3, -3]]]),
    ),
    (Case("masked", "LogSoftmax", [np.float32([0, -20, -np.inf])]), np.float32([0, -20, -np.inf])),
    (Case("gate", "SwiGLU", [WIDE, WIDE + 1], opset=28), WIDE / (1 + np.exp(-WIDE)) * (WIDE + 1)),
    (Case("gate", "GeGLU", [np.float32([0, 1, 9]), np.float32([5, 2, 2])], opset=29), np.float32([0, 1.6826895, 18])),
]

ERRORS = [
    (Case("shapes", "SwiGLU", [WIDE, normal(1, 37)], opset=28), InvalidModelError, r"but it must be \[3, 37\]"),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)


def test_log_softmax_keeps_a_log_probability_near_zero(provider):
    [got] = run_case(Case("near_certain", "LogSoftmax", [np.float32([0, -20])]), provider)
    np.testing.assert_allclose(got, [-np.exp(-20), -20], rtol=1e-5)
