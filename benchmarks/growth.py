"""How time and memory grow with the number of nodes, the batch, the sequence and the weights."""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from runners import model_file

import opweave

WIDTH = 32


def _declared(name, shape=("n", WIDTH), dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def _model(nodes, inputs, outputs, stored=()):
    graph = helper.make_graph(nodes, "graph", inputs, [_declared(name, None) for name in outputs], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10).SerializeToString()


def _residual(x, y, at):
    products = [make_node("MatMul", [x, f"w{at}"], [f"p{at}"]), make_node("Tanh", [f"p{at}"], [f"t{at}"])]
    return [*products, make_node("Add", [x, f"t{at}"], [y])]


def _elementwise(x, y, at):
    return [make_node("Sin", [x], [f"s{at}"]), make_node("Add", [x, f"s{at}"], [y])]


def _views(x, y, at):
    turned = [make_node("Transpose", [x], [f"t{at}"]), make_node("Shape", [x], [f"s{at}"])]
    return [*turned, make_node("Reshape", [f"t{at}", f"s{at}"], [y])]


def _branches(x, y, at):
    then, otherwise = (helper.make_graph([make_node(op, [x], [op])], op, [], [_declared(op)]) for op in ("Sin", "Cos"))
    test = [make_node("ReduceMax", [x], [f"m{at}"], keepdims=0), make_node("Cast", [f"m{at}"], [f"c{at}"], to=9)]
    return [*test, make_node("If", [f"c{at}"], [y], then_branch=then, else_branch=otherwise)]


def _loops(x, y, at):
    inputs = [_declared("i", (), TensorProto.INT64), _declared("go", (), TensorProto.BOOL), _declared("old")]
    body = helper.make_graph([make_node("Sin", ["old"], ["new"])], "body", inputs, [inputs[1], _declared("new")])
    return [make_node("Loop", ["three", "", x], [y], body=body)]


def _filters(x, y, at):
    test = [
        make_node("ReduceMax", [x, "last"], [f"m{at}"], keepdims=0),
        make_node("Cast", [f"m{at}"], [f"c{at}"], to=9),
    ]
    return [*test, make_node("Compress", [x, f"c{at}"], [y], axis=0)]


def _chain(link):
    def build(count):
        nodes = [node for at in range(count) for node in link(f"x{at}", f"x{at + 1}", at)]
        weights = np.random.default_rng(0).normal(0, 0.1, (count * (link is _residual), WIDTH, WIDTH)).astype("f")
        stored = {"three": np.array(3), "last": np.array([1])} | {f"w{at}": each for at, each in enumerate(weights)}
        stored = [numpy_helper.from_array(array, name) for name, array in stored.items()]
        return _model(nodes, [_declared("x0")], [f"x{count}"], stored)

    return build


def _side_by_side(join):
    def build(count):
        names = [f"y{at}" for at in range(count)]
        nodes = [make_node("Sin", [f"x{at}"], [name]) for at, name in enumerate(names)]
        nodes += [make_node(join, names, ["z"], **{"axis": 1} if join == "Concat" else {})] if join else []
        return _model(nodes, [_declared(f"x{at}") for at in range(count)], ["z"] if join else names)

    return build


# With the number of links in the smaller graph.
GRAPHS = {
    "residual layers": (_chain(_residual), 500),
    "elementwise steps": (_chain(_elementwise), 500),
    "transposes and reshapes": (_chain(_views), 300),
    "branches": (_chain(_branches), 200),
    "loops": (_chain(_loops), 200),
    "sizes that depend on data": (_chain(_filters), 40),
    "inputs and outputs": (_side_by_side(None), 500),
    "terms of a sum": (_side_by_side("Sum"), 500),
    "parts of a concatenation": (_side_by_side("Concat"), 300),
}


def _megabytes(field):
    return (
        next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if field in line) / 1e3
    )


def _in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _cost(work):
    """Seconds of CPU, and the megabytes by which the peak rises."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, began = _megabytes("VmRSS"), time.process_time()
    work()
    return time.process_time() - began, _megabytes("VmHWM") - before


def _load_and_run(content):
    model = opweave.load(content, threads=1)
    model.run([np.ones((4, WIDTH), np.float32)] * len(model.inputs))


def _cost_of_graph(name, times):
    build, count = GRAPHS[name]
    _load_and_run(build(2))
    content = build(count * times)
    return _cost(lambda: _load_and_run(content))


def _cost_of_run(folder, axis, times):
    model, feeds = opweave.load(model_file(folder), threads=1), np.load(folder / "inputs0.npz")
    feeds = {name: np.concatenate([x] * times, axis) for name, x in feeds.items()}
    _, megabytes = _cost(lambda: model.run(feeds))
    return min(_cost(lambda: model.run(feeds))[0] for _ in range(3)), megabytes


def print_row(title, cost, *arguments):
    (seconds, megabytes), (more_seconds, more_megabytes) = (_in_new_process(cost, *arguments, n) for n in (1, 10))
    times = f"{seconds:.3g} → {more_seconds:.3g} | {more_seconds / seconds:.1f}"
    print(f"| {title} | {times} | {megabytes:.0f} → {more_megabytes:.0f} |", flush=True)


def write_large_model(folder, gigabytes, side=8192):
    """Products whose weights lie in one file. Gives the input, and the answer as NumPy computes it."""
    random, nodes, stored = np.random.default_rng(0), [], []
    first = answer = random.standard_normal((2, side), np.float32)
    with (folder / "weights.bin").open("wb") as file:
        for at in range(-(-gigabytes * 10**9 // (4 * side * side))):
            weights = (random.random((side, side), np.float32) - 0.5) * np.float32((12 / side) ** 0.5)
            tensor = TensorProto(name=f"w{at}", dims=weights.shape, data_type=TensorProto.FLOAT, data_location=1)
            for key, value in {"location": "weights.bin", "offset": file.tell(), "length": weights.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            weights.tofile(file)
            stored.append(tensor)
            nodes.append(make_node("MatMul", [f"x{at}", f"w{at}"], [f"x{at + 1}"]))
            answer = answer @ weights
    (folder / "model.onnx").write_bytes(_model(nodes, [_declared("x0", ["n", side])], [f"x{len(nodes)}"], stored))
    return first, answer


def _run_large_model(folder, x, expected):
    results = []
    seconds, megabytes = _cost(lambda: results.extend(opweave.load(folder / "model.onnx").run([x]).values()))
    difference = np.abs(results[0] - expected).max() / np.abs(expected).max()
    size = (folder / "weights.bin").stat().st_size / 1e6
    print(
        f"{size:,.0f} MB of weights: {seconds:.1f} s, a peak of {megabytes:,.0f} MB, a difference of {difference:.0e}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--graphs", nargs="*", choices=GRAPHS, help="without names, all of them")
    add(
        "--batch",
        type=Path,
        nargs="+",
        default=[],
        metavar="FOLDER",
        help="with inputs0.npz and a model that leaves it open",
    )
    add("--sequence", type=Path, nargs="+", default=[], metavar="FOLDER")
    add("--gigabytes", type=int, help="of weights; it needs as much disk and memory")
    options = parser.parse_args()
    os.environ["OPWEAVE_CACHE_DIR"] = ""
    print("| ten times the | s | times | MB |\n|---|---|---|---|")
    for name in () if options.graphs is None else options.graphs or GRAPHS:
        print_row(f"{name}, from {GRAPHS[name][1]}", _cost_of_graph, name)
    for axis, (kind, folders) in enumerate({"batch": options.batch, "sequence": options.sequence}.items()):
        for folder in folders:
            print_row(f"{kind} of {folder.name}", _cost_of_run, folder, axis)
    if options.gigabytes:
        with tempfile.TemporaryDirectory() as folder:
            _in_new_process(_run_large_model, Path(folder), *write_large_model(Path(folder), options.gigabytes))


if __name__ == "__main__":
    main()
