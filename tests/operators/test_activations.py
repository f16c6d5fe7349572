import numpy as np
import pytest
from oracle import Case, normal

CASES = [
    Case("trailing_axes", "Softmax", [normal(2, 3, 4)], opset=11),  # 2-D would hide it.
    Case("large_logits", "Softmax", [np.float32([[1e4, 1e4 + 1]])]),
    Case("empty_batch", "Softmax", [normal(0, 4)]),
    Case("middle_axis", "Softmax", [normal(2, 5, 9)], {"axis": 1}),
    Case("exact", "Gelu", [normal(3, 37) * 4]),
    Case("tanh", "Gelu", [normal(3, 37) * 4], {"approximate": "tanh"}),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_activation(case, provider):
    case.check(provider)
