"""The oneDNN provider, against ONNX Runtime."""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import random_convnets
from networks import encoder_feeds, encoder_layer, residual_network
from onnx.helper import make_node
from oracle import Case, Stored, assert_close, assert_matches_onnxruntime, declare, make_model, normal, run_onnxruntime

import opweave
from opweave.providers.onednn import builder, executable, program
from opweave.providers.onednn.descriptors import Role
from opweave.providers.onednn.library import LIBRARY_VARIABLE, Handle, library
from opweave.providers.reference import Interpreter

pytestmark = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="PyPI has no oneDNN")

IMAGE = normal(2, 12, 9, 10)
STATISTICS = [normal(12, seed=1), normal(12, seed=2), normal(12, seed=3), np.exp(normal(12))]
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
CASES = [
    Case("padded", "AveragePool", [IMAGE], WINDOW, opset=7),
    Case("pads_count", "AveragePool", [IMAGE], WINDOW | {"count_include_pad": 1}, opset=7),
    Case("overhang", "AveragePool", [IMAGE], {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
    Case("same", "AveragePool", [normal(1, 3, 11)], {"kernel_shape": [4], "auto_pad": "SAME_LOWER"}, opset=7),
    Case("stored", "BatchNormalization", [IMAGE, *map(Stored, STATISTICS)], opset=7),
    Case("fed", "BatchNormalization", [IMAGE, *STATISTICS], opset=15),
    Case("single_pixel", "BatchNormalization", [normal(3, 12, 1, 1), *map(Stored, STATISTICS)], opset=9),
    Case("image", "Conv", [normal(1, 3, 9, 9), Stored(normal(8, 3, 3, 2)), Stored(normal(8))], WINDOW),
    Case("fed", "Conv", [IMAGE, normal(6, 4, 3, 3), normal(6)], {"group": 3, "dilations": [2, 1]}),
    Case("same", "Conv", [IMAGE, Stored(normal(12, 1, 4, 4))], {"group": 12, "auto_pad": "SAME_UPPER"}),
    Case("volume", "Conv", [normal(1, 2, 4, 5, 6), Stored(normal(3, 2, 2, 2, 2))], {"pads": [3] * 6}),
    Case("stored", "Gemm", [normal(1, 40), Stored(normal(10, 40)), Stored(normal(10))], {"transB": 1}, opset=7),
    Case("scaled", "Gemm", [normal(6, 5), normal(6, 7), normal(5, 1)], {"transA": 1, "alpha": 0.5, "beta": 2.0}),
    Case("whole_addend", "Gemm", [normal(5, 6), normal(7, 6), normal(5, 7)], {"transB": 1}),
    Case("scalar_addend", "Gemm", [normal(5, 6), normal(6, 7), normal()]),
    Case("image", "GlobalAveragePool", [IMAGE], opset=7),
    Case("image", "GlobalMaxPool", [IMAGE], opset=7),
    Case("volume", "GlobalMaxPool", [-np.abs(normal(1, 2, 3, 4, 5))], opset=7),
    Case("roots", "LRN", [IMAGE], {"size": 5, "alpha": 0.7}, opset=7),
    Case("power", "LRN", [IMAGE], {"size": 3, "alpha": 0.7, "beta": 0.4, "bias": 2.0}),
    Case("padded", "MaxPool", [-np.abs(IMAGE)], WINDOW, opset=7),
    Case("overhang", "MaxPool", [IMAGE], {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
    Case("image", "Relu", [IMAGE], opset=7),
    Case("scalar", "Relu", [normal()]),
    Case("one", "Sum", [IMAGE], opset=7),
    Case("three", "Sum", [IMAGE, IMAGE * 2, Stored(IMAGE + 1)], opset=7),
    Case("broadcast", "Sum", [normal(3, 1), normal(2, 1, 4), normal(4)]),
]


@pytest.fixture
def without_numpy(monkeypatch):
    """Neither may NumPy stand in, nor may a kernel count on fresh memory being zero."""
    monkeypatch.delattr(Interpreter, "run")
    monkeypatch.setattr(executable, "allocate_lasting", lambda size: np.full(size, 255, np.uint8))


@pytest.fixture
def programs(monkeypatch):
    """Those built from here on."""
    built, lower = [], executable.lower
    monkeypatch.setattr(executable, "lower", lambda *arguments: built.append(lower(*arguments)) or built[-1])
    return built


def image(*shape):
    return {"image": normal(*shape)}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_operator(case, without_numpy):
    case.check("onednn")


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_networks(first, without_numpy):
    for seed in range(first, first + 20):
        random_convnets.check(seed)


def test_residual_blocks_take_one_primitive_for_each_convolution(programs, without_numpy):
    nodes, last = [], "x"
    for block in "abc":
        nodes += [
            make_node("Conv", [last, "w", "b"], [f"{block}0"], pads=[1] * 4),
            make_node("Relu", [f"{block}0"], [f"{block}1"]),
            make_node("Conv", [f"{block}1", "w", "b"], [f"{block}2"], pads=[1] * 4),
            make_node("Add", [f"{block}2", last], [f"{block}3"]),
            make_node("Relu", [f"{block}3"], [last := f"{block}4"]),
        ]
    constants = {"w": normal(32, 32, 3, 3) / 17, "b": normal(32)}
    model = make_model(nodes, [declare("x", "f", [1, 32, 14, 14])], [last], constants)
    assert_matches_onnxruntime(model, {"x": normal(1, 32, 14, 14)}, provider="onednn")
    [built] = programs
    is_convolution = [Role.WEIGHTS in step.tensors for step in built.steps if isinstance(step.action, Handle)]
    # The input is reordered for the first convolution and for the first sum, and the result once.
    assert is_convolution == [False, True, False, *[True] * 5, False]


def test_open_sizes_keep_few_programs_and_share_their_weights(programs, without_numpy, monkeypatch):
    monkeypatch.setattr(executable, "MAX_PROGRAMS", 2)
    reordered, allocate = [], builder.allocate_lasting
    monkeypatch.setattr(builder, "allocate_lasting", lambda size: reordered.append(size) or allocate(size))
    source, counts = residual_network(), []
    with opweave.load(source, ["onednn"], strict=True, threads=1) as model:
        for height in (20, 20, 21, 20, 22, 20):
            feeds = image(1, 3, height, 20)
            assert_close(model.run(feeds)["logits"], *run_onnxruntime(source, feeds))
            counts.append((len(programs), len(reordered)))
    assert counts == [(count, counts[0][1]) for count in (1, 1, 2, 2, 3, 4)]
    assert reordered


def test_many_threads_run_at_once(without_numpy):
    source = residual_network()
    runs = [image(1 + at % 2, 3, 16 + at, 24) for at in range(4)]
    expected = [run_onnxruntime(source, feeds)[0] for feeds in runs]
    with opweave.load(source, ["onednn"], strict=True, threads=1) as model, ThreadPoolExecutor(6) as pool:
        for got, wanted in zip(list(pool.map(model.run, runs * 25)), expected * 25):
            assert_close(got["logits"], wanted)


def test_the_number_of_threads_is_set_for_the_run_only(monkeypatch):
    seen, run, before = [], program.Program.run, library().omp_get_max_threads()
    monkeypatch.setattr(
        program.Program, "run", lambda *each: seen.append(library().omp_get_max_threads()) or run(*each)
    )
    for threads in (1, 3):
        opweave.load(residual_network(), ["onednn"], threads=threads).run(image(1, 3, 8, 8))
        assert (seen[-1], library().omp_get_max_threads()) == (threads, before)


def test_empty_batch():
    with opweave.load(residual_network(), ["onednn"], strict=True) as model:
        assert model.run(image(0, 3, 8, 8))["logits"].shape == (0, 10)


def test_sizes_that_do_not_fit_name_their_node():
    model, _ = Case("open", "Gemm", [normal(2, 3), normal(3, 4)]).build(is_open=True)
    with pytest.raises(opweave.InvalidInputError, match=r"Gemm.*\n.*inner sizes must be equal, but are 3 and 5"):
        opweave.load(model, ["onednn"], strict=True).run([normal(2, 3), normal(5, 4)])


@pytest.mark.parametrize(
    ("ops", "x", "expected"),
    [
        (["Relu"], [np.nan, -np.inf, -1, np.inf], [np.nan, 0, 0, np.inf]),
        (["Sqrt", "Relu"], [-1, 0, 4, 9], [np.nan, 0, 2, 3]),
        (["MaxPool"], [np.nan, 1, 2, np.nan], [np.nan, 2, np.nan]),
        (["MaxPool"], [-np.inf, -np.inf, 1, 2], [-np.inf, 1, 2]),
        (["GlobalMaxPool"], [1, np.nan, 3, 2], [np.nan]),
    ],
)
def test_maxima_keep_nan_and_infinity(ops, x, expected):
    window = {"MaxPool": {"kernel_shape": [2]}}
    nodes = [make_node(op, [f"x{at}"], [f"x{at + 1}"], **window.get(op, {})) for at, op in enumerate(ops)]
    model = opweave.load(make_model(nodes, [declare("x0", "f", [1, 1, 4])], [f"x{len(ops)}"]), ["onednn"], strict=True)
    np.testing.assert_array_equal(*model.run([np.float32([[x]])]).values(), [[expected]])


@pytest.mark.filterwarnings("ignore:.*cannot run on onednn")
def test_what_it_declines_goes_to_cpu_with_cheap_neighbours():
    nodes = [
        make_node("Conv", ["x", "w"], ["a"]),
        make_node("Relu", ["a"], ["b"]),
        make_node("Sin", ["b"], ["c"]),
        make_node("Neg", ["c"], ["d"]),
    ]
    source = make_model(nodes, [declare("x", "f", IMAGE.shape)], ["d"], {"w": normal(4, 12, 1, 1)})
    assert_matches_onnxruntime(source, {"x": IMAGE}, provider="onednn", strict=False)
    placed = opweave.load(source, ["onednn"]).explain().nodes
    assert [node.provider for node in placed] == ["onednn", "onednn", "cpu", "cpu"]
    assert "no sin kernel" in placed[2].reason
    assert "fused with its neighbours" in placed[3].reason
    assert_matches_onnxruntime(encoder_layer(), encoder_feeds(2, 7), provider="onednn", strict=False)
    with pytest.raises(opweave.UnsupportedError, match="onednn: no maximum kernel for float64"):
        Case("double", "Relu", [normal(3, dtype=np.float64)]).check("onednn")


FORKING = """
import os, signal, sys, numpy, opweave
model, feeds = opweave.load(sys.argv[1], ["onednn"], threads=2), [numpy.ones((1, 3, 64, 64), "f")]
first = model.run(feeds)["logits"]
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(int((model.run(feeds)["logits"] != first).any()))
assert os.waitpid(child, 0)[1] == 0 and (model.run(feeds)["logits"] == first).all()
"""


def test_it_runs_after_fork(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(residual_network())
    subprocess.run([sys.executable, "-c", FORKING, path], check=True)


def test_a_missing_library_says_how_to_install_it(tmp_path):
    code = "import opweave, sys; opweave.load(sys.argv[1], ['onednn'])"
    (path := tmp_path / "model.onnx").write_bytes(residual_network())
    environment = os.environ | {LIBRARY_VARIABLE: str(tmp_path / "absent.so")}
    error = subprocess.run([sys.executable, "-c", code, path], env=environment, capture_output=True, text=True).stderr
    assert 'UnsupportedError: provider "onednn" needs oneDNN 3' in error
    assert 'pip install ".[onednn]"' in error


@pytest.mark.parametrize("limit", ["tensor_bytes", "memory_bytes"])
def test_limits_hold(limit):
    source, feeds = Case("", "Conv", [normal(1, 16, 64, 64), Stored(normal(256, 16, 1, 1))]).build(is_open=True)
    model = opweave.load(source, ["onednn", "cpu"], limits=opweave.Limits(**{limit: 1 << 20}))
    with pytest.raises(opweave.OutOfMemoryError, match=f'(?s)node "y0".*{limit}'):
        model.run(feeds)
