import numpy as np
from onnx import TensorProto, helper
from oracle import Case, declare, ints, make_graph, normal
from single_node import table_tests

from opweave.errors import InvalidModelError

Q, K, V = normal(2, 4, 3, 5), normal(2, 2, 6, 5), normal(2, 2, 6, 2)
BIAS = normal(3, 6)


def modifier(*nodes, **constants):
    return make_graph(list(nodes), [declare("a", np.float32, [None] * 4)], ["b"], constants)


def case(name, inputs=(Q, K, V), **attributes):
    return Case(name, "FlexAttention", list(inputs), attributes, domain="ai.onnx.preview")


def expected(scale=5**-0.5, score_mod=lambda scores: scores, prob_mod=lambda weights: weights):
    weights = np.exp(score_mod(Q @ K.repeat(2, 1).swapaxes(2, 3) * scale))
    return prob_mod(weights / weights.sum(-1, keepdims=True)) @ V.repeat(2, 1)


ADD_BIAS = modifier(
    helper.make_node("CastLike", ["bias", "a"], ["c"]), helper.make_node("Add", ["a", "c"], ["b"]), bias=BIAS
)
SQUARE = modifier(helper.make_node("Mul", ["a", "a"], ["b"]))
# Which axes a bare Squeeze removes depends on sizes, so with open ones the whole node waits for a run.
SQUEEZE = modifier(helper.make_node("Squeeze", ["a"], ["b"]))
TOTAL = modifier(helper.make_node("ReduceSum", ["a", "axes"], ["b"]), axes=ints(3))

SPECIFIED = [
    (case("shared_heads"), expected()),
    (case("modified", scale=0.5, score_mod=ADD_BIAS, prob_mod=SQUARE), expected(0.5, lambda s: s + BIAS, np.square)),
    (case("deferred", score_mod=SQUEEZE), expected()),
    (case("precision", softmax_precision=TensorProto.DOUBLE, prob_mod=SQUARE), expected(prob_mod=np.square)),
    (case("no_queries", (Q[:, :, :0], K, V)), normal(2, 4, 0, 2)),
]

ERRORS = [
    (case("rank", (Q[0], K, V)), InvalidModelError, "batch, heads, sequence, features"),
    (case("heads", (Q[:, :3], K, V)), InvalidModelError, "3 query heads"),
    (case("shape", score_mod=TOTAL), InvalidModelError, "the result of score_mod"),
]

TestTables = table_tests(specified=SPECIFIED, errors=ERRORS, also_open=True)
