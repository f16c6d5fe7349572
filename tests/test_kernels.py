"""The tuned kernels, at sizes that leave partial tiles, blocks and vectors."""

import re
import signal
import threading
import time

import ml_dtypes
import numpy as np
import onnx
import pytest
import scipy.special
from networks import encoder_feeds, encoder_layer, residual_network
from onnx import TensorProto
from onnx.helper import make_node
from oracle import Case, Stored, assert_matches_onnxruntime, declare, ints, make_model, normal
from single_node import row_name

import opweave
from opweave.providers.cpu import jit
from opweave.providers.cpu.codegen.emitter import Emitter


def conv(name, image, weights, **attributes):
    return Case(name, "Conv", [normal(*image), Stored(normal(*weights)), Stored(normal(weights[0]))], attributes)


CASES = [
    Case("one_row", "MatMul", [normal(1, 300), Stored(normal(300, 77))]),
    Case("several_blocks", "MatMul", [normal(2, 131, 701), Stored(normal(701, 203))]),
    Case("packed_in_the_run", "MatMul", [normal(2, 1, 13, 21), normal(3, 21, 35)]),
    Case("no_depth", "MatMul", [normal(5, 0), normal(0, 9)]),
    conv("stem", (1, 3, 37, 41), (20, 3, 7, 7), pads=[3] * 4, strides=[2, 2]),
    conv("dilated", (2, 9, 12, 11), (17, 9, 3, 2), pads=[2, 0, 1, 3], dilations=[2, 3]),
    conv("grouped", (1, 24, 9, 9), (15, 8, 3, 3), pads=[1] * 4, group=3),
    conv("winograd_large_patches", (2, 32, 29, 27), (40, 32, 3, 3), pads=[1] * 4),
    conv("winograd_uneven_pads", (1, 48, 18, 23), (64, 48, 3, 3), pads=[0, 2, 1, 0]),
    conv("winograd_small_patches", (1, 128, 6, 6), (130, 128, 3, 3), pads=[1] * 4),
    Case("winograd_fed_weights", "Conv", [normal(4, 32, 17, 15), normal(41, 32, 3, 3)], {"pads": [1] * 4}),
    conv("winograd_few_filters", (1, 48, 30, 31), (24, 48, 3, 3), pads=[1] * 4),
    conv("narrow_groups", (2, 40, 9, 7), (40, 8, 3, 3), pads=[1] * 4, strides=[2, 1], group=5),
    conv("one_filter", (2, 11, 9, 21), (1, 11, 3, 5), pads=[1, 2, 1, 0]),
    conv("depthwise", (2, 19, 11, 21), (19, 1, 3, 3), pads=[1] * 4, group=19),
    conv("depthwise_strided", (1, 32, 15, 14), (32, 1, 5, 5), pads=[1, 2, 2, 2], strides=[2, 2], group=32),
    conv("depthwise_dilated", (1, 8, 15, 14), (8, 1, 3, 7), pads=[6] * 4, dilations=[2, 2], group=8),
    conv("depthwise_wide", (1, 16, 70), (16, 1, 31), pads=[15, 15], group=16),
    conv("depthwise_large", (1, 5, 33, 40), (5, 1, 23, 9), pads=[11, 4, 11, 4], strides=[2, 1], group=5),
    conv("depthwise_doubling", (1, 9, 8, 8), (18, 1, 3, 3), group=9),
    Case("half", "MatMul", [normal(9, 40, dtype=np.float16), Stored(normal(40, 33, dtype=np.float16))]),
    Case("one_row_by_a_fed_matrix", "Gemm", [normal(1, 70), normal(45, 70)], {"transB": 1}),
    Case("in_strips", "Transpose", [normal(3, 131, 77)], {"perm": [0, 2, 1]}),
    *(Case(f"woven_{n}", "Transpose", [normal(2, n, 37)], {"perm": [0, 2, 1]}) for n in (2, 3, 4)),
    *(Case(f"spaced_{n}", "Slice", [normal(3, 131), *map(Stored, map(ints, (1, 131, 1, n)))]) for n in (2, 3, 4)),
    Case("woven_bytes", "Pad", [np.arange(111, dtype=np.uint8).reshape(37, 3), Stored(ints(2, 0, 1, 1))]),
    Case("two_queries", "Attention", [normal(2, 4, 2, 20), normal(2, 2, 33, 20), normal(2, 2, 33, 70)], opset=23),
    Case("few", "TopK", [np.round(normal(3, 900) * 20), ints(7)], outputs=2),
    Case("many", "TopK", [np.round(normal(3, 900) * 20), ints(300)], outputs=2),
    Case("largest_step", "Slice", [normal(5, 4), *map(Stored, (ints(1), ints(9), ints(0), ints(2**63 - 1)))]),
    Case("one_query", "Attention", [normal(1, 2, 1, 16), normal(1, 2, 45, 16), normal(1, 2, 45, 24)], opset=23),
    Case("blocks", "Attention", [normal(2, 2, 53, 13), normal(2, 2, 70, 13), normal(2, 2, 70, 9)], opset=23),
    Case("long_rows", "Softmax", [normal(3, 5001)]),
    Case("long_rows", "LayerNormalization", [normal(5, 1003) + 30, Stored(normal(1003))]),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_kernel(case, tiling):
    case.check("cpu")


@pytest.mark.parametrize("threads", [1, 3])
def test_networks(threads, tiling):
    images = [{"image": normal(1, 3, 61, 47)}, {"image": normal(3, 3, 20, 64)}]
    assert_matches_onnxruntime(residual_network(), *images, threads=threads)
    texts = [encoder_feeds(1, 1), encoder_feeds(3, 37), encoder_feeds(2, 150)]
    assert_matches_onnxruntime(encoder_layer(), *texts, threads=threads)


def kernel_kinds(texts):
    names = re.findall(r"^define void @([a-z_]+)\d+\(", "\n".join(texts), re.MULTILINE)
    return sorted(name for name in names if name != "tile" and "_" not in name)


def test_networks_reach_the_tuned_kernels_with_their_neighbours_fused(compilations, tiling):
    opweave.load(residual_network())
    # The loops pad the image, pool, and take the mean.
    assert kernel_kinds(compilations) == ["depthwise", "loop", "loop", "loop", "product", "product", "winograd"]
    compilations.clear()
    opweave.load(encoder_layer())
    # The three projections share their code. The loops look up, add the residual, and normalise.
    assert kernel_kinds(compilations) == ["attention", "loop", "loop", "loop", "product"]


def run_node(op, x, **attributes):
    model = make_model(
        [make_node(op, ["x"], ["y"], **attributes)],
        [declare("x", x.dtype, ["n"])],
        ["y"],
        opset=onnx.defs.onnx_opset_version(),
    )
    return opweave.load(model, strict=True).run([x])["y"]


@pytest.mark.parametrize(
    ("op", "exact", "last_places"),
    [
        ("Exp", np.exp, 2),
        ("Log", np.log, 3),
        ("Erf", scipy.special.erf, 6),
        ("Tanh", np.tanh, 6),
        ("Sin", np.sin, 2),
        ("Cos", np.cos, 2),
        ("Expm1", np.expm1, 5),
        ("Log1p", np.log1p, 5),
    ],
)
def test_vector_functions_over_all_magnitudes(op, exact, last_places, vector_width):
    patterns = np.arange(0, 2**32, 4099, dtype=np.uint64).astype(np.uint32).view(np.float32)
    x = np.concatenate([patterns, np.float32([0, -0.0, 1, np.inf, -np.inf, np.nan])])
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64))
        rounded, got = expected.astype(np.float32), run_node(op, x)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert (np.abs(got[finite] - expected[finite]) <= last_places * np.spacing(np.abs(rounded[finite]))).all()


@pytest.mark.parametrize("op", ["Erf", "Tanh"])
def test_saturating_functions_reach_one(op, vector_width):
    assert run_node(op, np.float32([-1e4, -10, 10, 1e4])).tolist() == [-1, -1, 1, 1]


@pytest.mark.parametrize(("dtype", "code"), [(np.float16, "FLOAT16"), (ml_dtypes.bfloat16, "BFLOAT16")])
def test_half_floats_convert_exactly(dtype, code, vector_width):
    every_half = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = every_half.astype(np.float32)
        np.testing.assert_array_equal(run_node("Cast", every_half, to=TensorProto.FLOAT), wide)
        ties = wide[:-1] / 2 + wide[1:] / 2
        x = np.concatenate([ties, np.nextafter(ties, np.float32(0)), wide * 1.5, np.float32([65520, 1e30])])
        got = run_node("Cast", x, to=getattr(TensorProto, code))
        np.testing.assert_array_equal(got.astype(np.float32), x.astype(dtype).astype(np.float32))


def test_rows_that_are_wholly_masked_give_zeros_when_the_exporter_guards_them(provider):
    nodes = [
        make_node("MatMul", ["q", "k"], ["products"]),
        make_node("Add", ["products", "mask"], ["scores"]),
        make_node("Softmax", ["scores"], ["weights"]),
        make_node("IsNaN", ["weights"], ["is_nan"]),
        make_node("Where", ["is_nan", "zero", "weights"], ["guarded"]),
        make_node("MatMul", ["guarded", "v"], ["y"]),
    ]
    feeds = {"q": normal(4, 8), "k": normal(8, 5), "v": normal(5, 3), "mask": np.zeros((4, 5), np.float32)}
    feeds["mask"][1], feeds["mask"][2, :3] = -np.inf, -np.inf
    inputs = [declare(name, "f", array.shape) for name, array in feeds.items()]
    assert_matches_onnxruntime(make_model(nodes, inputs, ["y"], {"zero": np.float32(0)}), feeds, provider=provider)


def test_a_long_sum_across_an_outer_axis_stays_accurate(provider):
    x = np.maximum(normal(2**20, 8), 0) + np.float32(0.1)
    node = make_node("ReduceMean", ["x", "axes"], ["y"])
    model = opweave.load(make_model([node], [declare("x", "f", ["n", 8])], ["y"], {"axes": ints(0)}), [provider])
    np.testing.assert_allclose(model.run([x])["y"][0], x.mean(0, np.float64), rtol=1e-5)


def test_a_normalisation_reads_its_row_three_times_however_long(monkeypatch):
    """For the mean, the variance and the result. A reduction inside another one's loop would be quadratic."""
    depths, write, open_folds = [], Emitter._fold, []

    def counted(emitter, fold):
        depths.append(sum(variable in emitter.f.known for outer in open_folds for variable in outer.over))
        open_folds.append(fold)
        result = write(emitter, fold)
        open_folds.pop()
        return result

    monkeypatch.setattr(Emitter, "_fold", counted)
    Case("", "LayerNormalization", [normal(2, 4096), Stored(normal(4096))]).check("cpu")
    assert depths == [0, 0] * 2


def test_ctrl_c_frees_no_module_that_is_being_compiled(monkeypatch):
    monkeypatch.setattr(jit, "default_threads", lambda: 3)
    monkeypatch.setattr(jit, "MIN_LINES_FOR_A_PART", 100)
    started, were_closed, finished = threading.Barrier(3), [], threading.Semaphore(0)

    def emit(machine, module):
        if started.wait(60) == 0:
            time.sleep(0.05)  # The main thread is waiting by then.
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)
        were_closed.append(module.closed)
        finished.release()

    monkeypatch.setattr(jit, "_emit", emit)
    with pytest.raises(KeyboardInterrupt):
        opweave.load(residual_network())
    assert all(finished.acquire(timeout=60) for _ in range(3))
    assert were_closed == [False] * 3


def test_sizes_may_be_intricate_formulas_of_open_dims():
    slices = [make_node("Slice", [f"x{at}", "one", "end"], [f"x{at + 1}"]) for at in range(400)]
    model = make_model(slices, [declare("x0", "f", ["n"])], ["x400"], {"one": ints(1), "end": ints(2**62)})
    assert_matches_onnxruntime(model, {"x0": normal(420)}, {"x0": normal(9)})
    pad, pads = make_node("Pad", ["x", "pads"], ["y"]), {"pads": ints(*[1] * 8, *[0] * 8)}
    assert_matches_onnxruntime(make_model([pad], [declare("x", "f", [None] * 8)], ["y"], pads), {"x": normal(*[2] * 8)})


def test_a_module_compiled_in_parts_gives_the_same_bits(monkeypatch):
    feeds = {"image": normal(1, 3, 33, 47)}
    monkeypatch.setattr(jit, "default_threads", lambda: 1)
    whole = opweave.load(residual_network()).run(feeds)
    monkeypatch.setattr(jit, "default_threads", lambda: 3)
    monkeypatch.setattr(jit, "MIN_LINES_FOR_A_PART", 100)
    np.testing.assert_equal(opweave.load(residual_network()).run(feeds), whole)
    # As on the systems whose object files LLVM links.
    monkeypatch.setattr("opweave.providers.cpu.machine.executable.link", jit.link)
    np.testing.assert_equal(opweave.load(residual_network()).run(feeds), whole)


def test_layers_that_differ_only_in_a_number_or_in_what_they_share_are_not_taken_for_alike():
    numbers = {"zero": np.float32(0), "minus_zero": np.float32(-0.0), "two": np.float32(2)}
    nodes = [make_node("Mul", ["x", name], [f"by_{name}"]) for name in numbers]
    nodes += [make_node("Sub", list(pair), [pair]) for pair in ("xx", "xy", "yx")]
    feeds = {"x": normal(40), "y": normal(40) + 1}
    inputs = [declare(name, "f", [40]) for name in feeds]
    results = opweave.load(make_model(nodes, inputs, [node.output[0] for node in nodes], numbers)).run(feeds)
    x, y = feeds.values()
    expected = [*(x * number for number in numbers.values()), x - x, x - y, y - x]
    assert [each.tobytes() for each in results.values()] == [each.tobytes() for each in expected]


def test_a_very_tall_depthwise_window_does_not_overflow_the_stack():
    inputs = [normal(1, 2, 300_000, 2), Stored(normal(2, 1, 300_000, 1))]
    assert_matches_onnxruntime(*Case("tall", "Conv", inputs, {"group": 2}).build(is_open=False), tolerance=1e-4)


@pytest.mark.parametrize("narrow", ["FLOAT16", "INT8", "INT16", "INT32"])
def test_a_narrowed_tail_of_one_element_leaves_its_neighbour_alone(narrow, vector_width):
    code = getattr(TensorProto, narrow)
    nodes = [make_node("Cast", ["x"], ["first"], to=code), make_node("Concat", ["second", "first"], ["y"], axis=1)]
    wide, dtype = np.float32 if narrow == "FLOAT16" else np.int64, onnx.helper.tensor_dtype_to_np_dtype(code)
    feeds = {"x": np.arange(34, dtype=wide).reshape(2, 17), "second": np.full((2, 3), -1, dtype)}
    inputs = [declare(name, x.dtype, x.shape) for name, x in feeds.items()]
    assert_matches_onnxruntime(make_model(nodes, inputs, ["y"]), feeds)


@pytest.mark.parametrize(
    ("image", "filters", "is_fed"),
    [((2, 32, 29, 27), 72, False), ((1, 128, 6, 6), 130, False), ((4, 32, 17, 15), 41, True)],
)
def test_winograd_keeps_a_nan_or_an_infinity_within_its_windows(image, filters, is_fed, vector_width, compilations):
    x, weights = normal(*image), normal(filters, image[1], 3, 3)
    weights[np.abs(weights) < 0.3] = 0  # Times an infinity, these give NaN.
    x[0, 1, 0, 0], x[0, 5, 4, 3], x[-1, 7, -1, -1], x[-1, 0, 0, -2] = np.nan, np.inf, -np.inf, np.nan
    case = Case("", "Conv", [x, weights if is_fed else Stored(weights)], {"pads": [1] * 4})
    assert_matches_onnxruntime(*case.build(is_open=False))
    assert "winograd" in kernel_kinds(compilations)


def test_winograd_does_not_overflow_where_the_sums_do_not(compilations):
    x = np.full((1, 32, 28, 28), 3e38, np.float32) * np.sign(normal(1, 32, 28, 28))
    case = Case("", "Conv", [x, Stored(normal(32, 32, 3, 3) / 1000)])
    assert_matches_onnxruntime(*case.build(is_open=False))
    assert "winograd" in kernel_kinds(compilations)


@pytest.mark.parametrize(
    "case",
    [
        Case(
            "many_taps",
            "Conv",
            [normal(1, 1, 4000), Stored(normal(514, 1, 1024))],
            {"dilations": [2], "strides": [256]},
        ),
        Case("few_leaders", "TopK", [normal(1 << 21), Stored(ints(3))], outputs=2),
        Case("one_row", "TopK", [normal(1 << 18), Stored(ints(300))], outputs=2),
    ],
    ids=str,
)
def test_scratch_memory_is_in_proportion_to_the_work(case):
    assert_matches_onnxruntime(*case.build(is_open=True), threads=8, limits=opweave.Limits(memory_bytes=24 << 20))


def test_sizes_that_share_their_parts_are_not_written_out_in_full():
    nodes = []
    for at in range(10):
        nodes += [
            make_node("MaxPool", [f"x{at}"], [f"pooled{at}"], kernel_shape=[3], strides=[2], ceil_mode=1, pads=[1, 2]),
            make_node("Slice", [f"pooled{at}", "start", "end", "axis"], [f"part{at}"]),
            make_node("Concat", [f"part{at}", f"x{at}"], [f"x{at + 1}"], axis=2),
        ]
    constants = {"start": ints(-5), "end": ints(-1), "axis": ints(2)}
    model = make_model(nodes, [declare("x0", "f", [1, 2, "n"])], ["x10"], constants)
    assert_matches_onnxruntime(model, {"x0": normal(1, 2, 9)})


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(("op", "reduce"), [("MaxPool", np.max), ("LpPool", np.linalg.norm)])
def test_a_vast_window_visits_only_the_input(op, reduce, is_open):
    x = normal(1, 2, 4, 5)
    source, feeds = Case("", op, [x], {"kernel_shape": [2**31 - 1] * 2, "auto_pad": "SAME_UPPER"}).build(
        is_open=is_open
    )
    expected = np.broadcast_to(reduce(x, axis=(2, 3), keepdims=True), x.shape)
    np.testing.assert_allclose(opweave.load(source).run(feeds)["y0"], expected, rtol=1e-5)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_large_window_over_padding(op):
    window = {"kernel_shape": [70, 60], "pads": [69, 3, 65, 59], "strides": [3, 2], "dilations": [2, 1]}
    Case("", op, [normal(2, 3, 21, 75)], window).check("cpu")


def empty(*shape):
    return np.empty(shape, np.float32)


VAST = 1 << 28
VAST_AND_EMPTY = [
    (Case("", "CumSum", [empty(VAST, VAST, 0), Stored(np.array(2))]), (VAST, VAST, 0)),
    (Case("", "TopK", [empty(VAST, VAST, 0), Stored(ints(0))], outputs=2), (VAST, VAST, 0)),
    (
        Case("depthwise", "Conv", [empty(VAST, 4, VAST, 0), Stored(normal(4, 1, 1, 1))], {"group": 4}),
        (VAST, 4, VAST, 0),
    ),
    (Case("taps", "Conv", [empty(1, 0, VAST, VAST), Stored(empty(8, 0, VAST, VAST))]), (1, 8, 1, 1)),
    (
        Case("", "Attention", [empty(VAST, 1, VAST, 0), *[empty(VAST, 1, 0, 0)] * 2], {"scale": 1.0}, opset=23),
        (VAST, 1, VAST, 0),
    ),
    (Case("", "ReduceSum", [empty(VAST, VAST, 2, 0), Stored(ints(0, 1, 3))]), (1, 1, 2, 1)),
]


@pytest.mark.parametrize(("case", "shape"), VAST_AND_EMPTY, ids=row_name)
def test_the_rows_of_an_empty_tensor_are_not_visited(case, shape):
    source, feeds = case.build(is_open=True)
    result = opweave.load(source, strict=True).run(feeds)["y0"]
    assert result.shape == shape and not result.any()
