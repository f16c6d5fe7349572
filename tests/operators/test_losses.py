import numpy as np
import pytest
from onnx.helper import make_node
from oracle import Case, assert_close, declare, ints, make_model, normal
from single_node import table_tests

import opweave
from opweave.errors import InvalidInputError

NLL, ENTROPY = "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"
SCORES, WEIGHTS = normal(2, 4, 3), np.float32([0.5, 2, 1, 3])
LABELS = ints(0, 3, 1, 1, 2, 3).reshape(2, 3)
WITH_GAPS = np.where(LABELS == 1, -100, LABELS)

CASES = [
    Case("mean", NLL, [normal(3, 4), ints(3, 0, 1)], opset=13),
    Case("weighted_mean", NLL, [SCORES, LABELS, WEIGHTS], {"ignore_index": 3}, opset=13),
    Case("ignored_out_of_range", NLL, [SCORES, WITH_GAPS], {"ignore_index": -100, "reduction": "none"}, opset=22),
    Case("empty_sum", NLL, [normal(0, 4), ints()], {"reduction": "sum"}, opset=13),
    Case("weighted_mean", ENTROPY, [SCORES, WITH_GAPS, WEIGHTS], {"ignore_index": -100}, opset=13, outputs=2),
    Case("large_scores", ENTROPY, [SCORES * 1e4, LABELS.astype(np.int32)], {"reduction": "sum"}, opset=13),
]


TestTables = table_tests(cases=CASES)


def load(provider, dtype, **attributes):
    inputs = [declare("x", dtype, [None, 2]), declare("labels", np.int64, [None])]
    model = make_model([make_node(NLL, ["x", "labels"], ["y"], **attributes)], inputs, ["y"], opset=12)
    return opweave.load(model, providers=[provider])


def test_an_ignored_infinity_takes_no_part(provider):
    got = load(provider, np.float32, ignore_index=0).run([np.float32([[-np.inf, 0], [0, -2]]), ints(0, 1)])
    assert_close(got["y"], np.array(2, np.float32))


def test_a_mean_of_half_floats_does_not_overflow(provider):
    got = load(provider, np.float16).run([np.full((1000, 2), -100, np.float16), np.zeros(1000, np.int64)])
    assert_close(got["y"], np.array(100, np.float16))


def test_a_negative_label_does_not_count_from_the_end(provider):
    with pytest.raises(InvalidInputError, match="a label is -1, but it must be from 0 to 1"):
        load(provider, np.float32).run([normal(2, 2), ints(0, -1)])
