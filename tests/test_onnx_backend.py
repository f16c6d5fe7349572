import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from oracle import declare, make_model, normal

from opweave import UnsupportedError
from opweave.compat import onnx_backend as backend

X = normal(2, 3)


def model_of(op):
    return onnx.load_from_string(make_model([make_node(op, ["x"], ["y"])], [declare("x", "float32", [2, 3])], ["y"]))


@pytest.mark.parametrize("inputs", [X, [X], {"x": X}])
def test_results_go_by_position_and_by_name(inputs):
    results = backend.prepare(model_of("Neg"), strict=True, rtol=1e-3).run(inputs)
    assert results[0] is results["y"]
    np.testing.assert_array_equal(results[0], -X)


def test_a_node_runs_at_the_opset_given():
    [flat] = backend.run_node(make_node("Softmax", ["x"], ["y"], axis=0), [X], opset_version=11)
    [columns] = backend.run_node(make_node("Softmax", ["x"], ["y"], axis=0), [X])
    np.testing.assert_allclose([flat.sum(), columns.sum()], [1, 3], rtol=1e-6)


def test_a_node_may_repeat_or_omit_inputs_and_take_sequences():
    np.testing.assert_array_equal(backend.run_node(make_node("Mul", ["x", "x"], ["y"]), [X, X])[0], X * X)
    assert backend.run_node(make_node("Clip", ["x", "", "top"], ["y"]), [X, np.float32(-9)])[0].max() == -9
    assert backend.run_node(make_node("SequenceLength", ["s"], ["n"]), [[X, X]])[0] == 2


def test_what_is_unsupported_is_said():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA:1")
    assert backend.is_compatible(model_of("Neg"))
    assert not backend.is_compatible(model_of("Unheard"))
    with pytest.raises(UnsupportedError, match="CUDA"):
        backend.run_model(model_of("Neg"), [X], "CUDA")
