from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from oracle import Case, Stored, assert_close, declare, make_model, normal, run_onnxruntime
from single_node import table_tests

import opweave
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.domains import NCHWC
from opweave.passes import optimise
from opweave.runtime import compiler

blocked = partial(Case, domain=NCHWC)

X, WINDOW = normal(2, 32, 5, 4), {"kernel_shape": [3, 2]}
STEP = {"pads": [1, 0, 1, 1], "strides": [2, 1]}

# Sizes that fit blocks of 8 and of 16, so that both runtimes take this processor's.
CASES = [
    blocked("padded", "ReorderInput", [normal(2, 20, 3, 2)]),
    blocked("last", "ReorderInput", [normal(2, 3, 2, 20)], {"channels_last": 1}),
    blocked("cut", "ReorderOutput", [X], {"channels": 29}),
    blocked("last", "ReorderOutput", [X], {"channels": 32, "channels_last": 1}),
    blocked("dense", "Conv", [X, Stored(normal(16, 32, 3, 2)), normal(16)], {**STEP, "activation": "Relu"}),
    blocked("sum", "Conv", [X, normal(32, 32, 1, 1), None, X + 1]),
    blocked("first", "Conv", [normal(1, 3, 5, 4), Stored(normal(16, 3, 2, 2))], {"dilations": [2, 1]}),
    blocked("depthwise", "Conv", [X, Stored(normal(32, 1, 3, 3))], {**STEP, "group": 32}),
    blocked("groups", "Conv", [X, Stored(normal(32, 16, 2, 2))], {"group": 2}),
    blocked("padded", "MaxPool", [X], {**WINDOW, **STEP}),
    blocked("padded", "AveragePool", [X], {**WINDOW, **STEP}),
    blocked("counted", "AveragePool", [X], {**WINDOW, **STEP, "count_include_pad": 1}),
    blocked("whole", "GlobalAveragePool", [X]),
    blocked("whole", "GlobalMaxPool", [X]),
    blocked("nearest", "Upsample", [X], {"scales": [1, 1, 3, 2]}),
    *(
        blocked(way, "Upsample", [X], {"scales": [1, 1, 2, 3], "mode": "linear", "coordinate_transformation_mode": way})
        for way in ("asymmetric", "align_corners", "half_pixel")
    ),
]

ERRORS = [
    (blocked("ragged", "GlobalMaxPool", [normal(1, 5, 2, 2)]), InvalidModelError, "whole blocks"),
    (blocked("many", "ReorderOutput", [X], {"channels": 33}), InvalidModelError, "no 33 elements"),
]


TestTables = table_tests(cases=CASES, errors=ERRORS)


def saved_with_blocks_of(block, weights):
    """A pointwise convolution as a processor with this block size would save it."""
    filters, channels = weights.shape
    padded = np.pad(weights, [(0, -filters % block), (0, -channels % block)])
    stored = padded.reshape(-1, block, padded.shape[1] // block, block).transpose(0, 2, 3, 1)
    nodes = [
        helper.make_node("ReorderInput", ["x"], ["a"], domain=NCHWC),
        helper.make_node("Conv", ["a", "w"], ["b"], domain=NCHWC),
        helper.make_node("ReorderOutput", ["b"], ["y"], domain=NCHWC, channels=filters),
    ]
    inputs, constants = [declare("x", np.float32, [1, channels, 2, 3])], {"w": stored.reshape(*padded.shape, 1, 1)}
    return make_model(nodes, inputs, ["y"], constants, opset_imports=[helper.make_opsetid(NCHWC, 1)])


@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize("filters", [24, 1024], ids=["by_shapes", "by_weights"])
def test_a_file_from_either_processor_gives_the_same_answer(block, filters):
    weights, x = normal(filters, 64) * np.exp(normal(filters, 1) / 2), normal(1, 64, 2, 3)
    with opweave.load(saved_with_blocks_of(block, weights), providers=["reference"]) as model:
        assert_close(model.run({"x": x})["y"], np.einsum("fc,nchw->nfhw", weights, x))


def optimised_network(path, *, gated):
    nodes = [
        helper.make_node("Conv", ["x", "first"], ["a"]),
        helper.make_node("Conv", ["a", "second"], ["b"]),
        helper.make_node("Sigmoid", ["a"], ["c"]),
        helper.make_node("GlobalAveragePool" if gated else "Relu", ["b"], ["d"]),
        helper.make_node("Mul", ["c", "d"], ["e"]),
        helper.make_node("Concat", ["e", "b"], ["f"], axis=1),
        helper.make_node("Conv", ["f", "last"], ["y"]),
    ]
    constants = {"first": normal(32, 3, 3, 3), "second": normal(32, 32, 1, 1), "last": normal(5, 64, 1, 1)}
    source = make_model(nodes, [declare("x", np.float32, [2, 3, 6, 7])], ["y"], constants)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(path), 4
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    assert NCHWC in {node.domain for node in onnx.load(path).graph.node}
    return source


@pytest.mark.parametrize("gated", [False, True])
def test_what_the_optimiser_saves_gives_the_answer_of_its_source(gated, provider, tmp_path):
    source, feeds = optimised_network(tmp_path / "saved.onnx", gated=gated), {"x": normal(2, 3, 6, 7)}
    with opweave.load(tmp_path / "saved.onnx", providers=[provider], strict=True) as model:
        assert_close(model.run(feeds)["y"], run_onnxruntime(source, feeds)[0])


def test_the_blocks_cancel(tmp_path, monkeypatch):
    optimised_network(tmp_path / "saved.onnx", gated=False)
    graphs = []
    monkeypatch.setattr(compiler, "optimise", lambda *given: graphs.append(optimise(*given)) or graphs[-1])
    opweave.load(tmp_path / "saved.onnx", providers=["reference"]).close()
    [graph] = graphs
    assert max(value.rank for node in graph.nodes for value in node.outputs) == 4
