"""Short files that ask for long formulas, numbers or lists: each gets an answer or an error, and no long wait."""

import io

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node
from oracle import assert_matches_onnxruntime, declare, ints, make_model, normal

import opweave
from opweave import InvalidModelError, Limits, OutOfMemoryError, UnsupportedError, limits, ops
from opweave.ir import arrays, dims, image_files, lists, packed_rows
from opweave.ir.dtypes import FLOAT32, INT64
from opweave.ir.graph import Graph
from opweave.ir.types import TensorType
from opweave.ops import trees

VECTOR, ONE = declare("x", "f", ["n"]), np.ones(1, "f")


def repeated(count, step):
    """Nodes from "v0" to "y"."""
    names = [*(f"v{at}" for at in range(count)), "y"]
    return [node for before, after in zip(names, names[1:]) for node in step(before, after)]  # noqa: RUF007


def squared(a, b):
    return [make_node("Mul", [a, a], [f"{a}*"]), make_node("Sub", [f"{a}*", "one"], [b])]


def lowered(a, b):
    return [make_node("Sub", [a, "one"], [f"{a}-"]), make_node("Max", [f"{a}-", "one"], [b])]


@pytest.mark.parametrize(("count", "step"), [(40, squared), (400, lowered)])
def test_long_arithmetic_on_a_shape_is_left_to_the_run(count, step, provider):
    nodes = [make_node("Shape", ["x"], ["v0"]), *repeated(count, step)]
    assert_matches_onnxruntime(make_model(nodes, [VECTOR], ["y"], {"one": ints(1)}), {"x": ONE}, provider=provider)


@pytest.mark.parametrize("factor", [np.int32(1103515245), np.int64(6364136223846793005)])
def test_a_hash_of_a_shape_wraps(factor, provider):
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("CastLike", ["shape", "factor"], ["size"]),
        make_node("Mul", ["size", "factor"], ["product"]),
        make_node("Mod", ["product", "buckets"], ["y"]),
    ]
    model = make_model(nodes, [declare("x", "f", ["n"])], ["y"], {"factor": factor, "buckets": type(factor)(1000)})
    assert_matches_onnxruntime(model, {"x": normal(5)}, provider=provider)


def test_bytes_that_follow_from_a_shape_wrap(provider):
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Equal", ["shape", "one"], ["is_one"]),
        make_node("Where", ["is_one", "high", "low"], ["byte"]),
        make_node("Add", ["byte", "high"], ["sum"]),
        make_node("Cast", ["sum"], ["y"], to=TensorProto.INT64),
    ]
    model = make_model(nodes, [VECTOR], ["y"], {"one": ints(1), "high": np.uint8([200]), "low": np.uint8([1])})
    assert_matches_onnxruntime(model, {"x": ONE}, provider=provider)


@pytest.mark.parametrize(("size", "error"), [("n", UnsupportedError), (3, OutOfMemoryError)])
def test_a_size_that_is_squared_again_and_again(size, error):
    def step(a, b):
        return [make_node("Einsum", [a, a], [f"{a}*"], equation="i,j->ij"), make_node("Reshape", [f"{a}*", "all"], [b])]

    with pytest.raises(error, match=r'node "v\d'):
        opweave.load(make_model(repeated(40, step), [declare("v0", "f", [size])], ["y"], {"all": ints(-1)}))


def test_products_of_long_sums_are_not_multiplied_out():
    symbols = [dims.Symbol(f"n{at}") for at in range(20)]
    product = dims.product(each.dim + 1 for each in symbols)
    assert len(product.terms) <= dims.MAX_TERMS and dims.evaluate(product, dict.fromkeys(symbols, 2)) == 3**20


def test_a_matrix_of_the_pairs_among_many_joined_lists(provider):
    feeds = {f"x{at}": normal(at % 3, 4) + at / 91 for at in range(91)}
    nodes = [make_node("Concat", feeds, ["all"], axis=0), make_node("Gemm", ["all", "all"], ["pairs"], transB=1)]
    nodes += [make_node("Reshape", ["pairs", "flat"], ["y"])]
    model = make_model(nodes, [declare(name, "f", [f"{name}_rows", 4]) for name in feeds], ["y"], {"flat": ints(-1)})
    assert_matches_onnxruntime(model, feeds, provider=provider)


def test_long_division_has_a_limit():
    symbols = [dims.Symbol(f"n{at}").dim for at in range(32)]
    with pytest.raises(UnsupportedError, match="too intricate"):
        dims.floor_div(dims.product([symbols[-1]] * 30), sum(symbols))


def test_bounds_and_values_of_nested_squares_stay_short():
    dim = (symbol := dims.Symbol("n")).dim
    for _ in range(60):
        dim = (dim * dim + 1) // 2
    assert dims.evaluate(dim, {symbol: 1}) == 1
    with pytest.raises(OutOfMemoryError):
        dims.evaluate(dim, {symbol: 3})


def test_broadcasts_that_share_their_parts():
    a, b = dims.Symbol("a").dim, dims.Symbol("b").dim
    for _ in range(60):
        a, b = (dims.broadcast(dims.broadcast(x, dims.Symbol("n").dim), y) for x, y in ((a, b), (b, a)))
    both = dims.broadcast(a, b)
    assert dims.broadcast(both, a) == both


def test_a_declared_count_of_sizes_has_a_limit():
    with pytest.raises(UnsupportedError, match="at most 4,096"):
        ops.to_dims(Graph().add_input(TensorType(INT64, (10**9,))))


def test_a_sequence_where_a_tensor_belongs():
    nodes = [make_node("SequenceConstruct", ["x"], ["items"]), make_node("SequenceAt", ["items", "items"], ["y"])]
    with pytest.raises(InvalidModelError, match="a tensor is needed here"):
        opweave.load(make_model(nodes, [VECTOR], ["y"]))


@pytest.mark.parametrize("axis", [2**40, -(2**31)])
def test_a_sequence_joined_on_a_vast_axis(axis):
    items = helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, None)
    model = make_model([make_node("ConcatFromSequence", ["items"], ["y"], axis=axis)], [items], ["y"])
    with pytest.raises(opweave.InvalidInputError, match=f"cannot be joined on axis {axis}"):
        opweave.load(model).run([[ONE, ONE]])


def test_a_long_sequence_is_edited_in_the_run():
    nodes = [
        make_node("SequenceConstruct", ["x"] * 1025, ["long"]),
        make_node("SequenceInsert", ["long", "other", "second"], ["longer"]),
        make_node("SequenceErase", ["longer"], ["items"]),
        make_node("ConcatFromSequence", ["items"], ["y"], axis=0),
    ]
    model = make_model(nodes, [VECTOR], ["y"], {"other": 2 * ONE, "second": 1})
    assert_matches_onnxruntime(model, {"x": ONE}, provider="reference")


def test_sampling_on_many_axes():
    inputs = [declare("x", "f", [1] * 22), declare("grid", "f", [1] * 21 + [20])]
    with pytest.raises(UnsupportedError, match="1,048,576 elements"):
        opweave.load(make_model([make_node("GridSample", ["x", "grid"], ["y"])], inputs, ["y"]))


def test_the_depth_of_a_tree_that_is_one_long_path():
    count = 5000
    following = np.minimum(np.arange(count) + 1, count - 1)
    successors = np.stack([following, following, following, np.full(count, count - 1)], 1)
    assert trees.Nodes(np.zeros(count), np.zeros(count), successors).depth() == count - 1


LIST, MANY = lists.ItemList(FLOAT32, (1000,), -1), np.array(10**6)


def unwritten(count, shape):
    return arrays.new_array(np.array(count), "", FLOAT32, shape, False, False, False)


def large_png():
    file = io.BytesIO()
    pytest.importorskip("PIL.Image").new("1", (1000, 1000)).save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    "ask",
    [
        lambda: lists.resized(LIST, MANY),
        lambda: lists.with_item(LIST, MANY, np.zeros(1000, "f"), FLOAT32, True),
        lambda: lists.scattered(LIST, MANY[None], np.zeros((1, 1000), "f"), FLOAT32),
        lambda: lists.stacked(lists.resized(LIST, np.array(1000)), FLOAT32, None, -1),
        lambda: lists.concatenated(lists.resized(LIST, np.array(1000)), ints(), FLOAT32, None),
        lambda: arrays.stack(unwritten(MANY, (0,)), FLOAT32, None),
        lambda: arrays.stack(unwritten(1000, (1000,)), FLOAT32, None),
        lambda: arrays.unstack(unwritten(MANY, None), np.zeros((MANY, 0), "f"), FLOAT32),
        lambda: packed_rows.pack_each_row(np.zeros((MANY, 0))),
        lambda: image_files.read(large_png(), 3, deep=False, shrink=1, fast=True, smooth=True),
    ],
)
def test_what_the_host_makes_counts_as_memory(ask):
    with limits.enforcing("", Limits(memory_bytes=10**6)), pytest.raises(OutOfMemoryError, match="memory_bytes"):
        ask()
