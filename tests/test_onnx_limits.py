"""Small ONNX files whose numbers ask for a great deal, or whose values are of the wrong kind."""

import numpy as np
import pytest
from onnx import TensorProto, helper, load_from_string, numpy_helper
from onnx.helper import make_node
from oracle import Case, assert_matches_onnxruntime, declare, ints, make_graph, make_model, normal
from single_node import assert_fails, assert_gives

import opweave
from opweave import InvalidModelError, Limits, OpweaveError, OutOfMemoryError, UnsupportedError

SMALL = Limits(memory_bytes=1 << 20)
OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)]


def function(name, inputs, nodes):
    return helper.make_function("own", name, inputs, nodes[-1].output, nodes, OPSETS)


def calling(functions, inputs=("x",)):
    call = make_node(functions[-1].name, inputs, ["y"], domain="own")
    return make_model([call], [declare("x", "f", [2])], ["y"], opset_imports=OPSETS[1:], functions=functions)


def doubling(innermost, levels):
    twice = [[make_node(f"f{at}", [a], [b], domain="own") for a, b in ("ab", "bc")] for at in range(levels)]
    return calling([function(f"f{at}", ["a"], nodes) for at, nodes in enumerate([innermost, *twice])])


def test_calls_are_counted_before_any_is_read():
    with pytest.raises(UnsupportedError, match=r"Limits\(nodes"):
        opweave.load(doubling([make_node("Neg", ["a"], ["b"])], 60), limits=Limits(nodes=10**15))
    heavy = make_node("Constant", [], ["b"], value=numpy_helper.from_array(normal(1000)))
    with pytest.raises(OutOfMemoryError, match="every call of a function"):
        opweave.load(doubling([heavy], 10), limits=SMALL)


def test_an_input_that_a_call_leaves_out_stays_out_in_inner_calls_and_branches():
    branch = make_graph([make_node("Clip", ["a", "low"], ["c"])], [], ["c"])
    always = make_node("Constant", [], ["yes"], value=numpy_helper.from_array(np.array(True)))
    inner = function(
        "inner", ["a", "low"], [always, make_node("If", ["yes"], ["b"], then_branch=branch, else_branch=branch)]
    )
    outer = function("outer", ["a", "low"], [make_node("inner", ["a", "low"], ["b"], domain="own")])
    assert_matches_onnxruntime(calling([inner, outer]), {"x": np.float32([-1, 2])})


def storing(tensors=(), sparse=()):
    model = load_from_string(make_model([make_node("Identity", ["w"], ["y"])], [], ["y"]))
    model.graph.initializer.extend(tensors)
    model.graph.sparse_initializer.extend(sparse)
    return model.SerializeToString()


def external(name, dtype, shape, **fields):
    entries = [{"key": key, "value": value} for key, value in {"location": "data", **fields}.items()]
    return TensorProto(name=name, data_type=dtype, dims=shape, data_location="EXTERNAL", external_data=entries)


@pytest.mark.parametrize(
    ("tensors", "error", "message"),
    [
        ([external("w", TensorProto.FLOAT, [2**62] * 20)], InvalidModelError, "does not make"),
        ([external("w", TensorProto.FLOAT, [1] * 33)], InvalidModelError, "at most 32"),
        ([external("w", TensorProto.FLOAT, [1], offset="9" * 5000)], InvalidModelError, "whole numbers"),
        ([external("w" * at, TensorProto.INT4, [200_000]) for at in range(1, 9)], OutOfMemoryError, "memory_bytes"),
    ],
)
def test_external_data(tensors, error, message, tmp_path):
    (tmp_path / "data").write_bytes(bytes(100_000))
    (tmp_path / "model").write_bytes(storing(tensors))
    with pytest.raises(error, match=f'tensor "w+": .*{message}'):
        opweave.load(tmp_path / "model", limits=SMALL)


@pytest.mark.parametrize(
    ("count", "indices", "shape", "error"),
    [
        (1, ints(0), [1 << 20], OutOfMemoryError),
        (1, ints(-1), [4], InvalidModelError),
        (1, ints(4), [4], InvalidModelError),
        (1, ints(0, 1), [4], InvalidModelError),
        (2, np.array([True, True]), [2], InvalidModelError),
    ],
)
def test_a_sparse_tensor_is_checked(count, indices, shape, error):
    sparse = helper.make_sparse_tensor(*map(numpy_helper.from_array, (normal(count), indices), "wi"), shape)
    with pytest.raises(error, match='sparse tensor "w"'):
        opweave.load(storing(sparse=[sparse]), limits=SMALL)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("ConstantOfShape", ["list"]),
        *((op, ["x", "list"]) for op in ("Reshape", "Expand", "Pad", "Split")),
        *((op, ["x", "list", "list"]) for op in ("Slice", "Col2Im")),
    ],
)
def test_a_list_that_is_declared_too_long(op, inputs):
    declared = [declare("x", "f", [1, 1, 1]), declare("list", np.int64, [1 << 30])]
    with pytest.raises(InvalidModelError, match="has 1073741824 entries"):
        opweave.load(make_model([make_node(op, inputs, ["y"])], declared, ["y"]))


def test_split_counts_the_outputs_that_have_no_name(provider):
    assert_gives(Case("first", "Split", [np.arange(6)], opset=13, outputs=3, omitted=(1, 2)), provider, ints(0, 1))


def test_padding_costs_the_reference_nothing():
    far, x = 1 << 40, np.float32([[[[1, 5], [3, 2]]]])
    wide = {"kernel_shape": [far, far], "pads": [far - 1] * 4, "strides": [far, far]}
    assert_gives(Case("wide", "MaxPool", [x], wide), "reference", x)


def test_strings_that_double_are_stopped():
    nodes = [make_node("StringConcat", [f"x{at}"] * 2, [f"x{at + 1}"]) for at in range(24)]
    with pytest.raises(OutOfMemoryError, match='node "x21"'):
        opweave.load(make_model(nodes, [], ["x24"], {"x0": np.array(["a"], object)}), limits=SMALL)
    model = opweave.load(make_model(nodes, [declare("x0", object, [1])], ["x24"]), limits=SMALL)
    with pytest.raises(OutOfMemoryError, match='node "x21"'):
        model.run([np.array(["a"], object)])


def test_a_sequence_in_place_of_a_tensor():
    body = make_graph([], [declare("state", np.int64, [1]), declare("item", "f", [])], ["state", "state"])
    for case in (
        Case("axis", "Tile", [normal(2), np.float32(2), [ints(1)]], opset=1),
        Case("row", "Scan", [[ints(1)], normal(2)], {"body": body, "num_scan_inputs": 1}, outputs=2),
    ):
        assert_fails(case, "reference", OpweaveError, "tensor")


def test_an_optional_map_needs_a_type_for_its_values():
    unknown = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(0, None))
    assert_fails(Case("map", "Optional", [], {"type": unknown}), "reference", UnsupportedError, "is a map")
