"""Sequences, optionals and maps."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node
from oracle import Case, Maybe, Stored, assert_matches_onnxruntime, declare, ints, make_graph, make_model, normal
from single_node import table_tests

import opweave
from opweave import InvalidInputError, InvalidModelError

ITEMS = [normal(2, 3), normal(1, 3), normal(4, 3)]
RAGGED = [normal(2), normal(1, 3), normal()]
ML = {"domain": "ai.onnx.ml"}
FLOAT_VECTOR = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])


def untyped(*names):
    return [helper.make_empty_tensor_value_info(name) for name in names]


A, B, C = (declare(name, "float32", None) for name in "abc")
PAIRING = make_graph([make_node("Concat", ["a", "b"], ["c"], axis=0)], [A, B], [C])
WEIGHTS = {3: np.float32(1.5), 1: np.float32(-2), 9: np.float32(4)}
CASES = [
    Case("plain", "SequenceEmpty", [], {"dtype": TensorProto.INT32}),
    Case("ragged", "SequenceConstruct", RAGGED),
    Case("plain", "SequenceLength", [RAGGED]),
    Case("from_the_end", "SequenceAt", [RAGGED, np.array(-2)]),
    Case("at_the_end", "SequenceInsert", [ITEMS, normal(5)]),
    Case("before_the_last", "SequenceInsert", [ITEMS, normal(5), np.array(-1)]),
    Case("the_last", "SequenceErase", [ITEMS]),
    Case("the_first", "SequenceErase", [ITEMS, np.array(0)]),
    Case("short_last_part", "SplitToSequence", [normal(2, 7), np.array(3)], {"axis": -1}),
    Case("stored_size", "SplitToSequence", [normal(7, 2), Stored(np.array(3))]),
    Case("sizes", "SplitToSequence", [normal(5, 2), ints(1, 0, 4)]),
    Case("slices", "SplitToSequence", [normal(3, 2)], {"keepdims": 0}),
    Case("scalars", "SplitToSequence", [normal(3)], {"keepdims": 0}),
    Case("ragged", "ConcatFromSequence", [ITEMS], {"axis": 0}, on_host=True),
    Case("stacked", "ConcatFromSequence", [[normal(2, 3)] * 2], {"axis": -1, "new_axis": 1}, on_host=True),
    Case("with_a_tensor", "SequenceMap", [ITEMS, normal(1, 3)], {"body": PAIRING}),
    Case("two_sequences", "SequenceMap", [ITEMS, ITEMS[::-1]], {"body": PAIRING}),
    Case("tensor", "Optional", [normal(2)]),
    Case("sequence", "Optional", [ITEMS]),
    Case("empty", "Optional", [], {"type": FLOAT_VECTOR}),
    Case("present", "OptionalHasElement", [Maybe(normal(2))]),
    Case("empty", "OptionalHasElement", [Maybe(normal(2), is_present=False)]),
    Case("tensor", "OptionalHasElement", [normal(2)]),
    Case("tensor", "OptionalGetElement", [Maybe(normal(2))]),
    Case("sequence", "OptionalGetElement", [Maybe(ITEMS)]),
    Case("sequence", "Identity", [RAGGED]),
    Case("integers", "ZipMap", [normal(2, 3)], {"classlabels_int64s": [5, 1, 2]}, **ML),
    Case("strings", "ZipMap", [normal(2)], {"classlabels_strings": ["b", "a"]}, **ML),
    Case("integers", "DictVectorizer", [WEIGHTS], {"int64_vocabulary": [1, 2, 3]}, **ML),
    Case("strings", "DictVectorizer", [{"b": np.float32(2)}], {"string_vocabulary": ["a", "b"]}, **ML),
    Case("dense", "CastMap", [WEIGHTS], **ML),
    Case("sparse", "CastMap", [WEIGHTS], {"map_form": "SPARSE", "max_map": 5, "cast_to": "TO_INT64"}, **ML),
]
# ONNX Runtime's Python interface cannot feed these maps.
SPECIFIED = [
    (Case("counts", "DictVectorizer", [{"b": 2}], {"string_vocabulary": ["a", "b"]}, **ML), np.int64([[0, 2]])),
    (Case("doubles", "DictVectorizer", [{"b": 0.1}], {"string_vocabulary": ["b"]}, **ML), np.float64([[0.1]])),
    (Case("doubles_by_number", "DictVectorizer", [{4: 0.1}], {"int64_vocabulary": [4]}, **ML), np.float64([[0.1]])),
    (
        Case("texts", "DictVectorizer", [{2: "x"}], {"int64_vocabulary": [1, 2]}, on_host=True, **ML),
        np.array([["", "x"]], object),
    ),
    (Case("parsed", "CastMap", [{2: "1.5", 0: "-3"}], on_host=True, **ML), np.float32([[-3, 1.5]])),
    (Case("texts", "CastMap", [{1: "a"}], {"cast_to": "TO_STRING"}, on_host=True, **ML), np.array([["a"]], object)),
]
ERRORS = [
    (Case("position", "SequenceAt", [ITEMS, np.array(3)]), InvalidInputError, r'"y0"(?s:.*)from -3 to 2'),
    (Case("position", "SequenceInsert", [ITEMS, normal(1), np.array(-4)]), InvalidInputError, "from -3 to 3"),
    (Case("dtype", "SequenceInsert", [ITEMS, ints(1)]), InvalidModelError, "float32 and int64"),
    (Case("nested", "SequenceInsert", [ITEMS, ITEMS]), InvalidModelError, "only tensors"),
    (Case("size", "CastMap", [WEIGHTS], {"map_form": "SPARSE", "max_map": 0}, **ML), InvalidModelError, "at least 1"),
    (Case("tensor", "SequenceLength", [normal(2)]), InvalidModelError, "a sequence is needed"),
    (Case("sequence", "Relu", [ITEMS]), InvalidModelError, "a tensor is needed"),
    (Case("zero", "SplitToSequence", [normal(2), np.array(0)]), InvalidInputError, "at least 1"),
    (Case("ranks", "ConcatFromSequence", [RAGGED], {"axis": 0}, on_host=True), InvalidInputError, "cannot be joined"),
    (Case("lengths", "SequenceMap", [ITEMS, ITEMS[:1]], {"body": PAIRING}), InvalidInputError, "3 and 1 items"),
    (Case("empty", "OptionalGetElement", [Maybe(normal(2), is_present=False)]), InvalidInputError, "is empty"),
    (Case("columns", "ZipMap", [normal(2, 3)], {"classlabels_int64s": [1]}, **ML), InvalidModelError, "must be"),
    (Case("keys", "DictVectorizer", [WEIGHTS], {"string_vocabulary": ["a"]}, **ML), InvalidModelError, "keys are"),
]
TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)


def test_parts_of_an_open_axis_are_taken_natively(provider):
    nodes = [
        make_node("SplitToSequence", ["x", "two"], ["parts"]),
        make_node("SequenceAt", ["parts", "last"], ["part"]),
        make_node("SequenceLength", ["parts"], ["count"]),
        make_node("Neg", ["part"], ["y"]),
    ]
    model = make_model(nodes, [declare("x", "float32", ["n", 3])], ["y", "count"], {"two": 2, "last": -1})
    assert_matches_onnxruntime(model, {"x": normal(5, 3)}, {"x": normal(2, 3)}, provider=provider)


def test_a_loop_collects_items_of_growing_size(provider):
    steps = [
        make_node("Concat", ["rows", "x"], ["more"], axis=0),
        make_node("SequenceInsert", ["items", "more"], ["longer"]),
    ]
    scalars = [declare("i", "int64", []), declare("go", "bool", [])]
    body = make_graph(steps, scalars + untyped("rows", "items"), ["go", "more", "longer"])
    nodes = [
        make_node("SequenceEmpty", [], ["none"]),
        make_node("Loop", ["n", "", "x", "none"], ["last", "all"], body=body),
        make_node("ConcatFromSequence", ["all"], ["joined"], axis=0),
        make_node("Relu", ["joined"], ["y"]),
    ]
    model = make_model(nodes, [declare("x", "float32", [1, 3]), declare("n", "int64", [])], ["y", "all"])
    assert_matches_onnxruntime(model, {"x": normal(1, 3), "n": np.array(4)}, provider=provider, strict=False)


def test_returned_items_belong_to_the_caller():
    source, feeds = Case("same", "Identity", [[np.zeros(2, np.float32)]]).build(is_open=False)
    opweave.load(source).run(feeds)["y0"][0][:] = 1
    assert not feeds["x0"][0].any()


def test_an_optional_input_may_be_left_out():
    model = opweave.load(Case("absent", "OptionalHasElement", [Maybe(normal(2))]).build(is_open=False)[0])
    assert model.inputs[0].containers == ("optional",)
    assert not model.run({})["y0"]


@pytest.mark.parametrize(
    ("declared", "fed", "message"),
    [
        (ITEMS, normal(2), "must be a list"),
        (ITEMS, [ints(1)], "must be float32"),
        (WEIGHTS, {"a": 1.0}, "must be int64"),
        (WEIGHTS, {1: [1.0, 2.0]}, "single numbers"),
        (Maybe(normal(2)), normal(3), "must be 2"),
    ],
)
def test_a_wrong_container_is_named(declared, fed, message):
    model = opweave.load(Case("same", "Identity", [declared]).build(is_open=False)[0])
    with pytest.raises(InvalidInputError, match=f'"x0".*{message}'):
        model.run([fed])
