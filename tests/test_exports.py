"""Idioms of PyTorch's exporters, which span several nodes."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node
from oracle import Case, Stored, assert_matches_onnxruntime, declare, ints, make_graph, make_model, normal
from single_node import run_case

import opweave
from opweave import InvalidInputError
from opweave.ir import dims

ROWS = declare("x", "float32", ["n", 3])
NUMBERS = {"zero": 0, "one": 1, "first_axis": ints(0)}


def loop(steps, carried, results, outputs, trips="count"):
    """`carried` maps the body's names to the initial values."""
    body = make_graph(steps, [declare("i", "int64", []), declare("go", "bool", [])], ["go", *results])
    body.input.extend(make_graph([], [], list(carried)).output)
    return make_node("Loop", [trips, "", *carried.values()], outputs, body=body)


def assert_never_deferred(model):
    assert not [node for node in opweave.load(model, strict=True).explain().nodes if "deferred" in node.reason]


def recurrence(start, axis, new_axis):
    """for row in x.unbind(0): state = state + row; states.append(state)"""
    steps = [
        make_node("SequenceAt", ["rows", "i"], ["row"]),
        make_node("Add", ["state", "row"], ["next"]),
        make_node("SequenceInsert", ["states", "next"], ["more"]),
        make_node("Neg", ["next"], ["negated"]),
    ]
    nodes = [
        make_node("SplitToSequence", ["x", "one"], ["rows"], keepdims=0),
        make_node("SequenceLength", ["rows"], ["count"]),
        make_node("SequenceConstruct" if start else "SequenceEmpty", start, ["start"]),
        loop(steps, {"states": "start", "state": "h"}, ["more", "next", "negated"], ["all", "last", "stacked"]),
        make_node("ConcatFromSequence", ["all"], ["y"], axis=axis, new_axis=new_axis),
    ]
    return nodes, ["y", "last", "stacked", "all"], NUMBERS | {"h": normal(2, 3)}


@pytest.mark.parametrize(
    ("start", "axis", "new_axis", "length"), [([], 1, 1, "n"), ([], -1, 0, "n"), (["h"], 0, 0, "n"), ([], -1, 1, 4)]
)
def test_a_list_that_a_loop_only_extends_is_joined_natively(provider, start, axis, new_axis, length):
    nodes, outputs, constants = recurrence(start, axis, new_axis)
    model = make_model(nodes, [declare("x", "float32", [length, 3])], outputs, constants)
    runs = [{"x": normal(size, 3)} for size in ((4, 1) if length == "n" else (4,))]
    assert_matches_onnxruntime(model, *runs, provider=provider)


def test_a_list_that_stayed_empty_cannot_be_joined():
    nodes, outputs, constants = recurrence([], 0, 1)
    with pytest.raises(InvalidInputError, match="an empty sequence cannot be joined"):
        opweave.load(make_model(nodes, [ROWS], outputs, constants)).run({"x": normal(0, 3)})


def test_a_loop_may_read_the_list_that_it_extends(provider):
    steps = [
        make_node("SequenceAt", ["items", "i"], ["latest"]),
        make_node("Add", ["latest", "x"], ["next"]),
        make_node("SequenceInsert", ["items", "next"], ["more"]),
    ]
    nodes = [make_node("SequenceConstruct", ["x"], ["start"]), loop(steps, {"items": "start"}, ["more"], ["all"])]
    model = make_model(nodes, [declare("x", "float32", [3])], ["all"], {"count": 3})
    assert_matches_onnxruntime(model, {"x": normal(3)}, provider=provider)


@pytest.mark.parametrize("length", [5, 0])
def test_a_loop_collects_prefixes_beside_rows(provider, length):
    steps = [
        make_node("Unsqueeze", ["i", "first_axis"], ["end"]),
        make_node("Slice", ["x", "first_axis", "end", "last_axis"], ["prefix"]),
        make_node("SequenceInsert", ["prefixes", "prefix"], ["more"]),
        make_node("SequenceInsert", ["ends", "end"], ["further"]),
    ]
    nodes = [
        make_node("SequenceEmpty", [], ["none"]),
        make_node("SequenceEmpty", [], ["no_ends"], dtype=TensorProto.INT64),
        loop(steps, {"prefixes": "none", "ends": "no_ends"}, ["more", "further"], ["all", "all_ends"]),
    ]
    constants = NUMBERS | {"last_axis": ints(1), "count": length}
    model = make_model(nodes, [ROWS], ["all", "all_ends"], constants)
    assert_matches_onnxruntime(model, {"x": normal(2, 3)}, {"x": normal(0, 3)}, provider=provider)


def test_bounds_cut_from_offsets_need_no_deferral(provider):
    """EmbeddingBag. Past the end of the offsets, both bounds are empty."""
    nodes = [
        make_node("Unsqueeze", ["i", "first_axis"], ["at"]),
        make_node("Add", ["i", "one"], ["following"]),
        make_node("Unsqueeze", ["following", "first_axis"], ["after"]),
        make_node("Add", ["after", "one"], ["beyond"]),
        make_node("Slice", ["offsets", "at", "after"], ["start"]),
        make_node("Slice", ["offsets", "after", "beyond"], ["end"]),
        make_node("Slice", ["x", "start", "end"], ["bag"]),
    ]
    inputs = [ROWS, declare("offsets", "int64", ["bags"]), declare("i", "int64", [])]
    model = make_model(nodes, inputs, ["bag"], NUMBERS)
    runs = [{"x": normal(6, 3), "offsets": ints(0, 2, 2, 6), "i": np.array(i)} for i in (0, 1, 2, -4, 7)]
    assert_matches_onnxruntime(model, *runs, provider=provider)
    assert_never_deferred(model)


def repeat_interleave():
    steps = [
        make_node("SequenceAt", ["counts", "i"], ["times"]),
        make_node("SequenceAt", ["rows", "i"], ["row"]),
        make_node("Concat", ["times", "width"], ["shape"], axis=0),
        make_node("Expand", ["row", "shape"], ["copies"]),
        make_node("SequenceInsert", ["parts", "copies"], ["more"]),
    ]
    nodes = [
        make_node("Shape", ["repeats"], ["count"]),
        make_node("ConstantOfShape", ["count"], ["ones"], value=numpy_helper.from_array(ints(1))),
        make_node("SplitToSequence", ["repeats", "ones"], ["counts"]),
        make_node("SplitToSequence", ["x", "ones"], ["rows"]),
        make_node("SequenceEmpty", [], ["none"]),
        loop(steps, {"parts": "none"}, ["more"], ["all"]),
        make_node("ConcatFromSequence", ["all"], ["y"], axis=0),
    ]
    return make_model(nodes, [ROWS, declare("repeats", "int64", ["n"])], ["y", "all"], {"width": ints(3)})


def test_rows_are_repeated_by_counts(provider):
    runs = [{"x": normal(len(counts), 3), "repeats": ints(*counts)} for counts in ([2, 0, 9, 1, 1, 30], [0], [1, 1])]
    assert_matches_onnxruntime(repeat_interleave(), *runs, provider=provider)


@pytest.mark.parametrize(("sizes", "message"), [((2, 2), "add up to 4"), ((4, 2, -1), "part is -1")])
def test_any_number_of_sizes_must_cover_the_axis(sizes, message):
    with pytest.raises(InvalidInputError, match=message):
        run_case(Case("sizes", "SplitToSequence", [normal(5), ints(*sizes)]), "cpu", is_open=True)


@pytest.mark.parametrize(("window", "strides"), [((4, 3), (2, 3)), ((5,), (2,))])
def test_depthwise_upsampling(provider, window, strides):
    x, weights = normal(2, 5, *(6, 7)[: len(window)]), normal(5, 1, *window)
    attributes = {"group": 5, "strides": strides, "pads": [1] * 2 * len(window)}
    Case("depthwise", "ConvTranspose", [x, Stored(weights)], attributes).check(provider)


def test_a_steady_signal_has_a_phase_at_every_frequency():
    """Vocoders take atan(imag / real), which is NaN if both round to 0."""
    window = np.hanning(21)[:20].astype(np.float32)
    signal = np.repeat(normal(200, 1, 1), 20, axis=1)
    [spectra] = run_case(Case("steady", "STFT", [signal, np.array(5), window], on_host=True), "cpu")
    assert spectra.any(axis=-1).all()


def test_the_text_of_a_size_stays_short_however_deep_the_network():
    size = dims.Symbol("height").dim
    for layer in range(60):
        size = dims.maximum(size - size % (layer + 2), dims.Symbol("least").dim)
    assert len(str(size)) < 1000
