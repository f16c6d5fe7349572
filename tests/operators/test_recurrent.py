import numpy as np
import pytest
from onnx import helper
from oracle import Case, Stored, assert_close, declare, make_model, normal, run_onnxruntime
from single_node import table_tests

import opweave
from opweave.errors import InvalidModelError

STEPS, BATCH, FEATURES, HIDDEN = 5, 3, 4, 6
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
LENGTHS = np.int32([5, 0, 2])


def operands(op, directions, steps=STEPS, lengths=None):
    """Every input that the operator takes, in order."""
    width = GATES[op] * HIDDEN
    shapes = [(width, FEATURES), (width, HIDDEN), (2 * width,)]
    weights = [Stored(normal(directions, *shape, seed=1) / 2) for shape in shapes]
    states = [normal(directions, BATCH, HIDDEN, seed=seed) for seed in range(2 if op == "LSTM" else 1)]
    peepholes = [Stored(normal(directions, 3 * HIDDEN))] if op == "LSTM" else []
    return [normal(steps, BATCH, FEATURES), *weights, lengths, *states, *peepholes]


def layer(name, op, *, given=None, steps=STEPS, lengths=None, fed=False, **attributes):
    inputs = operands(op, 2 if attributes.get("direction") == "bidirectional" else 1, steps, lengths)[:given]
    inputs = [each.array if fed and isinstance(each, Stored) else each for each in inputs]
    return Case(name, op, inputs, {"hidden_size": HIDDEN, **attributes}, outputs=3 if op == "LSTM" else 2)


CASES = [
    layer("bare", "RNN", given=3),
    layer("lengths", "RNN", lengths=np.int32([5, 1, 2]), direction="bidirectional", activations=["Relu", "Tanh"]),
    layer("clip", "RNN", direction="reverse", clip=0.5),
    layer("bare", "GRU", given=3),
    layer("reset_before", "GRU", fed=True, clip=0.8),
    layer("reset_after", "GRU", linear_before_reset=1, direction="bidirectional", lengths=LENGTHS),
    layer(
        "activations",
        "GRU",
        direction="bidirectional",
        activations=["HardSigmoid", "Softsign", "Sigmoid", "ScaledTanh"],
        activation_alpha=[0.3, 0.9],
        activation_beta=[0.4, 1.2],
    ),
    layer("bare", "LSTM", given=3),
    layer("one_step", "LSTM", given=7, steps=1),
    layer("peepholes_and_lengths", "LSTM", direction="bidirectional", lengths=LENGTHS),
    layer("clip", "LSTM", direction="reverse", clip=0.4, fed=True),
    layer("coupled", "LSTM", input_forget=1),
    layer("activations", "LSTM", activations=["Sigmoid", "Elu", "LeakyRelu"], activation_alpha=[0.7, 0.2]),
    layer("lengths", "GRU", lengths=LENGTHS),
]


TestTables = table_tests(cases=CASES)


def lstm_model(inputs, **attributes):
    names = ["" if each is None else f"x{at}" for at, each in enumerate(inputs)]
    feeds = {name: getattr(each, "array", each) for name, each in zip(names, inputs) if name}
    node = helper.make_node("LSTM", names, ["y", "h", "c"], **{"hidden_size": HIDDEN, **attributes})
    return make_model([node], [declare(name, x.dtype, x.shape) for name, x in feeds.items()], ["y", "h", "c"]), feeds


def test_batch_first_layout(provider):
    # ONNX Runtime lacks this layout, so it runs the other one.
    inputs = operands("LSTM", 2, lengths=LENGTHS)
    y, h, c = run_onnxruntime(*lstm_model(inputs, direction="bidirectional"))
    for at in (0, 5, 6):
        inputs[at] = inputs[at].swapaxes(0, 1)
    model, feeds = lstm_model(inputs, direction="bidirectional", layout=1)
    with opweave.load(model, providers=[provider]) as loaded:
        results = loaded.run(feeds).values()
    for got, expected in zip(results, (y.transpose(2, 0, 1, 3), h.swapaxes(0, 1), c.swapaxes(0, 1)), strict=True):
        assert_close(got, expected)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"direction": "both"}, "one of forward, reverse, bidirectional"),
        ({"hidden_size": 5}, r"P has shape \[1, 18\], but it must have shape \[1, 15\]"),
        ({"activations": ["Tanh"]}, "has 1 entries, but it must have 3"),
        ({"activations": ["Tanh", "Tanh", "Swish"]}, "must be one of Relu, Tanh"),
        ({"activations": ["Tanh", "Tanh", "ScaledTanh"]}, "needs entries in activation_alpha"),
    ],
)
def test_invalid_layer(attributes, message, provider):
    with pytest.raises(InvalidModelError, match=message):
        opweave.load(lstm_model(operands("LSTM", 1), **attributes)[0], providers=[provider])
