"""Branches, loops, and the escape hatch for what only a run can tell."""

import gpus
import numpy as np
import pytest
from onnx.helper import make_node
from oracle import assert_matches_onnxruntime, declare, ints, make_graph, make_model, normal

import opweave
from opweave.providers.cpu import provider as cpu
from opweave.providers.cpu.machine.program import LaunchWord, Op


def branch(nodes, constants=None):
    return make_graph(nodes, [], [declare(nodes[-1].output[0], "f", None)], constants)


def loop(nodes, carried, results, constants=None, condition="go"):
    inputs = [declare("i", "i8", []), declare("go", "?", []), *(declare(name, "f", None) for name in carried)]
    outputs = [declare("again", "?", []), *(declare(name, "f", None) for name in results)]
    return make_graph([*nodes, make_node("Identity", [condition], ["again"])], inputs, outputs, constants)


def runs(**columns):
    return [dict(zip(columns, map(np.asarray, row))) for row in zip(*columns.values())]


def test_branches_of_different_sizes(provider):
    doubled, negated = make_node("Concat", ["x", "x"], ["a"], axis=0), make_node("Neg", ["x"], ["b"])
    nodes = [
        make_node("If", ["c"], ["chosen"], then_branch=branch([doubled]), else_branch=branch([negated])),
        make_node("Softmax", ["chosen"], ["y"], axis=0),
    ]
    model = make_model(nodes, [declare("c", "?", []), declare("x", "f", ["n", 3])], ["y"])
    assert_matches_onnxruntime(model, *runs(c=[True, False], x=[normal(2, 3), normal(5, 3)]), provider=provider)


def test_branches_of_different_rank_chosen_by_a_size(provider, compilations):
    squeezed, kept = make_node("Squeeze", ["x", "one"], ["a"]), make_node("Identity", ["x"], ["b"])
    nodes = [
        make_node("Shape", ["x"], ["length"], start=1),
        make_node("Equal", ["length", "one"], ["is_one"]),
        make_node("If", ["is_one"], ["chosen"], then_branch=branch([squeezed]), else_branch=branch([kept])),
        make_node("Softmax", ["chosen"], ["y"]),
    ]
    model = make_model(nodes, [declare("x", "f", ["n", "m"])], ["y"], {"one": ints(1)})
    feeds = runs(x=[normal(2, 1), normal(2, 3), normal(7, 1), normal(4, 9)])
    assert_matches_onnxruntime(model, *feeds, provider=provider)
    assert len(compilations) == (2 if provider == "cpu" else 0)


def test_axes_that_are_fed_are_deferred_and_explained(provider):
    nodes = [make_node("ReduceSum", ["x", "axes"], ["sum"], keepdims=0), make_node("Exp", ["sum"], ["y"])]
    model = make_model(nodes, [declare("x", "f", [2, 3, 4]), declare("axes", "i8", [None])], ["y"])
    feeds = runs(x=[normal(2, 3, 4)] * 3, axes=[[0], [-1, 1], [0]])
    assert_matches_onnxruntime(model, *feeds, provider=provider)
    assert [node.reason for node in opweave.load(model).explain().nodes] == [
        'deferred until a run gives the value of "axes"'
    ] * 2
    with pytest.raises(opweave.InvalidInputError, match="axis is 5, but the tensor has 3 axes"):
        opweave.load(model).run({"x": normal(2, 3, 4), "axes": ints(5)})


def test_an_input_of_unknown_rank(provider):
    model = make_model([make_node("Transpose", ["x"], ["y"])], [declare("x", "f", None)], ["y"])
    assert_matches_onnxruntime(model, *runs(x=[normal(3), normal(2, 3, 4), normal(5, 1, 2)]), provider=provider)


def test_fed_sizes_compile_nothing(compilations):
    nodes = [make_node("Reshape", ["x", "shape"], ["r"]), make_node("Slice", ["r", "start", "end"], ["y"])]
    inputs = [declare("x", "f", ["n"]), declare("shape", "i8", [2]), declare("start", "i8", [1])]
    model = make_model(nodes, [*inputs, declare("end", "i8", [1])], ["y"])
    feeds = runs(x=[normal(12), normal(30)], shape=[[4, 3], [-1, 2]], start=[[1], [-4]], end=[[3], [2**63 - 1]])
    assert_matches_onnxruntime(model, *feeds)
    assert len(compilations) == 1


def test_a_loop_whose_values_grow_swap_and_are_stacked(provider):
    body = loop(
        [
            make_node("Concat", ["grown", "a"], ["longer"], axis=0),
            make_node("Add", ["a", "b"], ["sum"]),
            make_node("Identity", ["b"], ["old_b"]),
            make_node("ReduceSum", ["longer"], ["total"], keepdims=0),
            make_node("Less", ["total", "most"], ["is_small"]),
        ],
        carried=["grown", "a", "b"],
        results=["longer", "old_b", "sum", "total"],
        constants={"most": np.float32(500)},
        condition="is_small",
    )
    node = make_node("Loop", ["n", "true", "x", "x", "x"], ["grown_out", "a_out", "b_out", "totals"], body=body)
    inputs = [declare("n", "i8", []), declare("x", "f", ["k"])]
    model = make_model([node], inputs, list(node.output), {"true": True})
    feeds = runs(n=[3, 1000, 1], x=[np.float32([1, 2]), np.float32([1]), normal(40)])
    assert_matches_onnxruntime(model, *feeds, provider=provider)


def test_a_loop_with_a_fallback_inside_runs_on_the_host():
    nodes = [
        make_node("Det", ["a"], ["area"]),
        make_node("Add", ["area", "x"], ["next"]),
    ]
    node = make_node("Loop", ["n", "", "x"], ["y", "rows"], body=loop(nodes, ["a"], ["next", "area"]))
    model = make_model([node], [declare("n", "i8", []), declare("x", "f", [2, 2])], ["y", "rows"])
    with pytest.warns(RuntimeWarning, match="1 node cannot run on cpu"):
        results = opweave.load(model).run([np.array(2), np.float32([[2, 0], [0, 3]])])
    np.testing.assert_allclose(results["rows"], [6, 36], rtol=1e-6)
    np.testing.assert_allclose(results["y"], [[38, 36], [36, 39]], rtol=1e-6)


def by_rows():
    return [
        make_node("Add", ["i", "one_int"], ["place"]),
        make_node("ScatterND", ["table", "place", "row"], ["filled"]),
    ]


def with_fed_axes():
    nodes = by_rows()
    nodes[0].input[0] = "vector"
    return [make_node("Unsqueeze", ["i", "axes"], ["vector"]), *nodes]


def by_columns():
    nodes = by_rows()
    nodes[1].input[0], nodes[1].output[0] = "turned", "written"
    return [make_node("Transpose", ["table"], ["turned"]), *nodes, make_node("Transpose", ["written"], ["filled"])]


@pytest.mark.parametrize(("writing", "axis"), [(by_rows, 0), (with_fed_axes, 0), (by_columns, 1)])
def test_filling_a_tensor_row_by_row_never_copies_it_in_the_loop(writing, axis, monkeypatch):
    """Each row is the one before it plus 1."""
    reading = [make_node("Gather", ["table", "i"], ["last"], axis=axis), make_node("Add", ["last", "one"], ["row"])]
    body = loop([*reading, *writing()], ["table"], ["filled", "last"], {"one": np.float32(1), "one_int": ints(1)})
    inputs = [declare("n", "i8", []), declare("empty", "f", [["length", 8], [8, "length"]][axis])]
    node = make_node("Loop", ["n", "", "empty"], ["y", "rows"], body=body)
    monkeypatch.setattr("opweave.providers.cpu.kernels.small_loops.MAX_STEPS", 0)  # So that the machine runs it.
    programs, compile_program = [], cpu.compile_program
    monkeypatch.setattr(cpu, "compile_program", lambda *given: programs.append(compile_program(*given)) or programs[-1])
    model = opweave.load(make_model([node], [*inputs, declare("axes", "i8", [1])], ["y", "rows"]), strict=True)
    empty = np.zeros((5001, 8), np.float32).swapaxes(0, axis).copy()
    filled, rows = model.run([5000, empty, [0]]).values()
    np.testing.assert_array_equal(filled.swapaxes(0, axis), np.arange(5001).repeat(8).reshape(-1, 8))
    np.testing.assert_array_equal(rows, filled.swapaxes(0, axis)[:-1])
    assert not empty.any()

    [program] = programs
    instructions = program.code[: len(program.code) // 4 * 4].reshape(-1, 4).tolist()
    end = next(at for at, instruction in enumerate(instructions) if instruction[0] == Op.JUMP_BACK)
    copied = [program.registers[c] for op, _, _, c in instructions[instructions[end][2] // 4 : end] if op == Op.COPY]
    # A size that depends on the length would be computed in the run, and so start as 0.
    launches = [b for op, _, b, _ in instructions[instructions[end][2] // 4 : end] if op == Op.LAUNCH]
    assert all(0 < program.registers[program.code[listed + LaunchWord.UNITS]] <= 8 for listed in launches)
    assert copied and all(0 < size <= 8 * 4 for size in copied)


def test_nested_loops_and_branches(provider):
    inner = loop([make_node("Mul", ["b", "half"], ["halved"])], ["b"], ["halved"], {"half": np.float32(0.5)})
    for value in (*inner.input, *inner.output):
        value.name = {"i": "j", "go": "on", "again": "more"}.get(value.name, value.name)
    inner.node[-1].input[0], inner.node[-1].output[0] = "on", "more"
    shrink = branch([make_node("Loop", ["i", "", "a"], ["shrunk"], body=inner)])
    nodes = [
        make_node("ReduceMax", ["a"], ["peak"], keepdims=0),
        make_node("Greater", ["peak", "most"], ["is_large"]),
        make_node(
            "If",
            ["is_large"],
            ["next"],
            then_branch=shrink,
            else_branch=branch([make_node("Add", ["a", "x"], ["sum"])]),
        ),
    ]
    node = make_node("Loop", ["n", "", "x"], ["y"], body=loop(nodes, ["a"], ["next"], {"most": np.float32(3)}))
    model = make_model([node], [declare("n", "i8", []), declare("x", "f", ["k"])], ["y"])
    assert_matches_onnxruntime(model, *runs(n=[0, 9], x=[normal(4), normal(21)]), provider=provider)


def test_scan_backwards_along_another_axis(provider):
    nodes = [make_node("Add", ["total", "item"], ["sum"]), make_node("Neg", ["sum"], ["row"])]
    typed = [declare(name, "f", [2]) for name in ("total", "item", "sum", "row")]
    settings = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [1]}
    body = make_graph(nodes, typed[:2], typed[2:])
    node = make_node("Scan", ["start", "x"], ["y", "rows"], body=body, num_scan_inputs=1, **settings)
    model = make_model([node], [declare("x", "f", [2, "n"])], ["y", "rows"], {"start": normal(2)})
    assert_matches_onnxruntime(model, *runs(x=[normal(2, 1), normal(2, 600)]), provider=provider)


def test_a_long_chain_of_deferred_nodes():
    nodes = [make_node("ReduceSum", [f"x{at}", f"axes{at}"], [f"x{at + 1}"]) for at in range(300)]
    inputs = [declare("x0", "f", [2, 3]), *(declare(f"axes{at}", "i8", [1]) for at in range(300))]
    feeds = {"x0": normal(2, 3)} | {f"axes{at}": ints(at % 2) for at in range(300)}
    assert_matches_onnxruntime(make_model(nodes, inputs, ["x300"]), feeds, provider="reference")


def test_rows_of_deferred_type_can_be_reversed_or_absent(provider):
    squeeze = [make_node("Gather", ["x", "i"], ["item"]), make_node("ReduceSum", ["item", "axis"], ["row"])]
    body = loop([make_node("Mul", ["i", "zero"], ["axis"]), *squeeze], [], ["row"], {"zero": ints(0)})
    body.output[1].CopyFrom(declare("row", "i8", [1, 3]))
    inputs = [declare("n", "i8", []), declare("x", "i8", [4, 2, 3])]
    model, x = (
        make_model([make_node("Loop", ["n", ""], ["y"], body=body)], inputs, ["y"]),
        np.arange(24).reshape(4, 2, 3),
    )
    assert_matches_onnxruntime(model, *runs(n=[3, 0], x=[x, x]), provider=provider)

    body = make_graph(
        [make_node("Squeeze", ["item"], ["row"])], [declare("item", "f", None)], [declare("row", "f", [3])]
    )
    node = make_node("Scan", ["x"], ["y"], body=body, num_scan_inputs=1, scan_output_directions=[1])
    loaded = opweave.load(make_model([node], [declare("x", "f", ["a", "b", 3])], ["y"]), [provider])
    np.testing.assert_array_equal(loaded.run([normal(4, 1, 3)])["y"], normal(4, 1, 3)[::-1, 0])


@pytest.mark.parametrize("provider", ["cpu", "reference", *gpus.NAMES])
def test_a_size_is_computed_anew_once_a_loop_has_changed_it(provider):
    provider = gpus.usable(provider) if provider in gpus.NAMES else provider
    nodes = [make_node("Add", ["x", "x"], ["twice"]), make_node("ReduceMax", ["twice"], ["peak"], keepdims=0)]
    nodes += [make_node("Less", ["peak", "most"], ["again"]), make_node("Neg", ["twice"], ["row"])]
    inputs = [declare("i", np.int64, []), declare("go", bool, []), declare("x", "f", [300])]
    loop = make_node(
        "Loop", ["", "yes", "start"], ["end", "rows"], body=make_graph(nodes, inputs, ["again", "twice", "row"])
    )
    constants = {"yes": np.array(True), "most": np.float32(1000)}
    model = make_model([loop, make_node("Abs", ["rows"], ["y"])], [declare("start", "f", [300])], ["y"], constants)
    feeds = [{"start": np.full(300, start, "f")} for start in (100, 1)]
    assert_matches_onnxruntime(model, *feeds, provider=provider)
