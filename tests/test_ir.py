"""Dims, the printer, the verifier, resources and stored plans."""

import io
import random

import numpy as np
import pytest
from networks import encoder_feeds, encoder_layer, residual_network
from oracle import assert_close, normal, run_onnxruntime

import opweave
from opweave import ops
from opweave.frontends import read_files
from opweave.frontends.files import Files
from opweave.frontends.translation import Scope, translate
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT32
from opweave.ir.graph import Graph
from opweave.ir.prims.state import FirstToken, ReadVariable, WriteVariable
from opweave.ir.printer import format_graph
from opweave.ir.types import TensorType
from opweave.ir.verifier import MalformedGraphError, verify
from opweave.passes import optimise
from opweave.runtime import stored
from opweave.runtime.compiler import compile_graph
from opweave.runtime.placement import Placement
from opweave.runtime.plan import Call

OPERATIONS = [
    (lambda a, b: a + b, lambda a, b: a + b),
    (lambda a, b: a - b, lambda a, b: a - b),
    (lambda a, b: a * b, lambda a, b: a * b),
    (dims.floor_div, lambda a, b: a // b),
    (dims.minimum, min),
    (dims.maximum, max),
    (dims.less, lambda a, b: int(a < b)),
    (dims.equal, lambda a, b: int(a == b)),
]


@pytest.mark.parametrize("seed", range(20))
def test_simplifying_a_dim_keeps_its_value_and_its_bounds_hold(seed):
    choose = random.Random(seed)
    for _ in range(50):
        values = {dims.Symbol("a"): choose.randint(0, 9), dims.Symbol("b", -9, 9): choose.randint(-9, 9)}
        pool = [(symbol.dim, value) for symbol, value in values.items()] * 2 + [(n, n) for n in (-3, 1, 2, 4)]
        for _ in range(8):
            (symbolic, plain), (a, b) = choose.choice(OPERATIONS), choose.choices(pool, k=2)
            if symbolic is not dims.floor_div or b[1] != 0:
                pool.append((dim := symbolic(a[0], b[0]), value := plain(a[1], b[1])))
                assert dims.evaluate(dim, values) == value
                assert dims.bounds(dim)[0] <= value <= dims.bounds(dim)[1]


def test_splitting_an_index_and_joining_it_again_cancels():
    shape = (dims.Symbol("batch").dim, 12, dims.Symbol("length").dim)
    offset = dims.Variable(dims.product(shape)).dim
    assert dims.flat_index(dims.split_index(offset, shape), shape) == offset


def small_graph():
    graph = Graph()
    x = graph.add_input(TensorType(FLOAT32, (dims.Symbol("n").dim, 2)))
    graph.outputs = [ops.reduce_sum(x * 3, [0], keepdims=True)]
    return graph


def test_printer():
    assert format_graph(optimise(small_graph(), lambda node: True)).splitlines() == [
        "graph(%0: float32[n, 2]):",
        "  %1: float32[1, 1] = Constant([[3.0]])",
        "  %2: float32[n, 2] = multiply(%0, %1)",
        "  %3: float32[1, 2] = Reduce(%2, function=add, axes=[0])",
        "  return %3",
    ]


def test_the_verifier_finds_nodes_out_of_order_and_wrong_types():
    graph = small_graph()
    graph.nodes.reverse()
    with pytest.raises(MalformedGraphError, match="before it is defined"):
        verify(graph)
    graph = small_graph()
    graph.outputs[0].type = TensorType(FLOAT32, (2,))
    with pytest.raises(MalformedGraphError, match="types that its rule does not give"):
        verify(graph)


def test_layout_leaves_one_transpose_in_a_convolutional_network():
    source = read_files(Files(residual_network()), None)
    scope = Scope(Graph(), source.files, source.graph.constants)
    scope.values["image"] = scope.graph.add_input(TensorType(FLOAT32, (1, 3, 32, 32)))
    scope.graph.outputs = translate(scope, source.graph.operations, ["logits"])
    names = [node.op.name for node in optimise(scope.graph, lambda node: True).nodes]
    assert names.count("Transpose") == 1 and "multiply" not in names


def test_a_read_of_a_variable_is_a_snapshot_and_writes_outlive_the_run(provider):
    graph, kind, length = Graph(), TensorType(FLOAT32, (2,)), dims.Symbol("length")
    token, before = graph.emit(
        ReadVariable("total", TensorType(FLOAT32, (length.dim,)), (length,)), *graph.emit(FirstToken())
    )
    graph.emit(WriteVariable("total"), token, before + graph.add_input(kind))
    graph.outputs = [before]
    plan, step = compile_graph(graph, Placement([provider], strict=True)), np.float32([1, 10])
    resources = {"total": np.zeros(2, np.float32)}
    seen = [plan.run_for_caller([step], Call({}, 1, resources))[0].tolist() for _ in range(3)]
    assert seen == [[0, 0], [1, 10], [2, 20]]
    with pytest.raises(opweave.InvalidInputError, match='variable "total" is read before'):
        plan.run([step], Call({}, 1, {}))


def saved(source, provider):
    file = io.BytesIO()
    [entry] = opweave.load(source, providers=[provider])._held().default._entries.values()
    stored.save_plan(entry, file)
    return file.getvalue()


@pytest.mark.parametrize(
    ("source", "feeds"), [(encoder_layer, encoder_feeds(2, 9)), (residual_network, {"image": normal(2, 3, 21, 30)})]
)
def test_a_stored_plan_runs_without_compiling(source, feeds, provider, compilations):
    content = saved(source(), provider)
    compilations.clear()
    entry, arrays = stored.load_plan(io.BytesIO(content)), list(feeds.values())
    [got] = entry.plan.run_for_caller(arrays, Call(entry.bind([array.shape for array in arrays]), 2, {}))
    assert_close(got, run_onnxruntime(source(), feeds)[0])
    assert not compilations


def test_a_stored_plan_that_is_damaged_or_of_another_version_is_refused(monkeypatch):
    content = saved(encoder_layer(), "cpu")
    with pytest.raises(opweave.InvalidInputError, match="damaged"):
        stored.load_plan(io.BytesIO(content[:5000] + b"?" * 8 + content[5008:]))
    monkeypatch.setattr(stored, "FORMAT_VERSION", 3)
    with pytest.raises(opweave.InvalidInputError, match="has version 2,"):
        stored.load_plan(io.BytesIO(content))
