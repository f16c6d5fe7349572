"""Limits, timeouts, and what a server needs."""

import _thread
import contextlib
import multiprocessing
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from networks import residual_network
from onnx import TensorProto, helper
from onnx.helper import make_node
from oracle import declare, ints, make_graph, make_model, normal

import opweave
from opweave import Limits, OutOfMemoryError, TimedOutError, limits
from opweave.locks import Lock
from opweave.providers import threads
from opweave.providers.cpu.machine import executable

FILLED = make_model(
    [make_node("ConstantOfShape", ["shape"], ["a"]), make_node("Exp", ["a"], ["b"]), make_node("Sin", ["a"], ["c"])],
    [declare("shape", np.int64, [1])],
    ["b", "c"],
)


@pytest.mark.parametrize(("name", "most"), [("tensor_bytes", 10**6), ("memory_bytes", 2 * 10**6)])
def test_a_run_stays_within_its_memory(name, most, provider):
    model = opweave.load(FILLED, [provider], limits=Limits(**{name: most}))
    for _ in range(4):
        assert model.run([ints(100_000)])["b"].sum() == 100_000
    with pytest.raises(OutOfMemoryError, match=rf"(?s)node .*limit of {most:,}; see Limits\({name}"):
        model.run([ints(250_001)])
    assert model.run([ints(3)])["b"].sum() == 3


def test_what_an_earlier_run_took_does_not_count():
    nodes = [make_node("MatMul", [name, "w"], [f"{name} product"]) for name in "ab"]
    nodes += [make_node("ReduceMax", [f"{name} product"], [f"{name} most"]) for name in "ab"]
    nodes += [make_node("Mul", [f"{one} product", f"{other} most"], [f"{one} scaled"]) for one, other in ("ab", "ba")]
    nodes += [make_node("ReduceMin", [f"{name} scaled"], [f"{name} least"]) for name in "ab"]
    inputs = [declare(name, "f", [f"{name}_rows", 4]) for name in "ab"]
    content = make_model(nodes, inputs, ["a least", "b least"], {"w": np.ones((4, 256), "f")})
    model = opweave.load(content, threads=1, limits=Limits(memory_bytes=16 << 20))
    for rows in [(10_000, 1), (1, 10_000)] * 2:
        assert model.run([np.ones((count, 4), "f") for count in rows])["a least"] == 16


def test_by_default_the_machines_memory_is_the_limit(provider):
    with pytest.raises(OutOfMemoryError, match="but there are only"):
        opweave.load(FILLED, [provider]).run([ints(2**38 - 1)])


def test_constants_that_double_are_stopped():
    nodes = [make_node("Concat", [f"x{at}"] * 2, [f"x{at + 1}"], axis=0) for at in range(50)]
    with pytest.raises(OutOfMemoryError, match=r'(?s)node "x23".*memory_bytes'):
        opweave.load(make_model(nodes, [], ["x50"], {"x0": normal(1)}), limits=Limits(memory_bytes=50 << 20))


@pytest.mark.parametrize("name", ["tensor_bytes", "memory_bytes"])
def test_weights_count_as_memory(name):
    product = make_model(
        [make_node("MatMul", ["x", "w"], ["y"])], [declare("x", "f", [2, 99])], ["y"], {"w": normal(99, 99)}
    )
    with pytest.raises(OutOfMemoryError, match=name):
        opweave.load(product, limits=Limits(**{name: 20_000}))


def test_a_vast_view_is_refused_before_it_is_copied():
    with pytest.raises(OutOfMemoryError, match=r'input "image".*tensor_bytes'):
        opweave.load(residual_network(), ["reference"]).run([np.broadcast_to(np.float32(1), (1, 3, 2**20, 2**20))])


def calls(depth, times):
    """Each function calls the one before so many times."""
    opsets, functions = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)], []
    for level in range(depth + 1):
        op, domain = (f"f{level - 1}", "own") if level else ("Neg", "")
        nodes = [make_node(op, [f"v{at}"], [f"v{at + 1}"], domain=domain) for at in range(times)]
        functions.append(helper.make_function("own", f"f{level}", ["v0"], [f"v{times}"], nodes, opsets))
    call = make_node(f"f{depth}", ["x"], ["y"], domain="own")
    return make_model([call], [declare("x", "f", [1])], ["y"], opset_imports=opsets[1:], functions=functions)


def test_calls_count_as_nodes():
    with pytest.raises(opweave.UnsupportedError, match=r"limit of 1,000; see Limits\(nodes"):
        opweave.load(calls(30, 2), limits=Limits(nodes=1000))


def test_the_limit_on_nesting_can_be_moved_either_way():
    for depth, chosen in (70, None), (5, Limits(nesting=4)):
        with pytest.raises(opweave.OpweaveError, match=r"see Limits\(nesting"):
            opweave.load(calls(depth, 1), limits=chosen)
    assert opweave.load(calls(70, 1), limits=Limits(nesting=80)).run([[2.0]])["y"] == -2
    with pytest.raises(opweave.UnsupportedError, match="Python's stack"):
        opweave.load(calls(900, 1), limits=Limits(nesting=1000))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Limits(nodes=0),
        lambda: Limits(tensor_bytes=1e9),
        lambda: opweave.load(FILLED, limits={"nodes": 5}),
        lambda: opweave.load(FILLED).run([ints(1)], timeout=-1),
        lambda: opweave.load(FILLED).run([ints(1)], timeout="1"),
    ],
)
def test_a_wrong_setting_is_refused(mistake):
    with pytest.raises(opweave.InvalidInputError, match="must be"):
        mistake()


def counting(*scanned):
    inputs = [declare("i", np.int64, []), declare("go", bool, []), declare("x", "f", [])]
    nodes = [make_node("Cos", ["x"], ["y"]), make_node("Cast", ["y"], ["on"], to=TensorProto.BOOL)]
    body = make_graph(nodes, inputs, ["on", "y", *scanned])
    loop = make_node("Loop", ["count", "", "start"], ["end", *scanned], body=body)
    return make_model([loop], [declare("count", np.int64, [])], ["end", *scanned], {"start": np.float32(0)})


def test_a_timeout_ends_an_endless_loop(provider):
    model = opweave.load(counting(), [provider])
    with pytest.raises(TimedOutError, match=r"timeout of 0\.05 s\.$"):
        model.run([np.int64(2**62)], timeout=0.05)
    assert model.run([np.int64(1)], timeout=60)["end"] == 1


def test_a_timeout_says_that_it_ended_compiling():
    model = opweave.load(FILLED)
    with pytest.raises(TimedOutError, match="It was still compiling"):
        model.run([ints(1)], ["a"], timeout=1e-9)
    assert model.run([ints(1)], ["a"], timeout=60)["a"] == 0


def test_the_rows_of_an_endless_loop_stay_within_its_memory(provider):
    model = opweave.load(counting("i"), [provider], limits=Limits(memory_bytes=1 << 20))
    with pytest.raises(OutOfMemoryError, match=r'(?s)node "end".*memory_bytes'):
        model.run([np.int64(2**62)])


# What ends a kernel that is hours of work on little memory, and what it gives.
LONG_KERNELS = {
    "rows": ([make_node("ReduceSum", ["waves", "last"], ["y"])], lambda _, waves: waves.sum(1)),
    "one sum": ([make_node("ReduceSum", ["waves"], ["y"])], lambda _, waves: waves.sum()),
    "one maximum": ([make_node("ReduceMax", ["waves"], ["y"])], lambda _, waves: waves.max()),
}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(("ending", "expected"), LONG_KERNELS.values(), ids=LONG_KERNELS)
def test_a_timeout_and_ctrl_c_each_end_one_long_kernel(ending, expected, count):
    nodes = [make_node("Unsqueeze", ["x", "last"], ["column"]), make_node("Sub", ["x", "column"], ["gaps"])]
    nodes += [make_node("Sin", ["gaps"], ["waves"]), *ending]
    content = make_model(nodes, [declare("x", "f", ["n"])], ["y"], {"last": ints(-1), "zero": ints(0)})
    model, x = opweave.load(content, threads=count), normal(4_000_000)
    with pytest.raises(TimedOutError):
        model.run([x], timeout=0.01)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.02, _thread.interrupt_main).start()
        model.run([x], timeout=30)
    np.testing.assert_allclose(model.run([x[:9]])["y"].ravel(), expected(x[:9], np.sin(x[:9] - x[:9, None])), atol=1e-5)


def test_a_long_scatter_pauses_and_keeps_its_order(monkeypatch):
    inputs = [declare("x", "f", [9]), declare("places", np.int64, ["n"]), declare("new", "f", ["n"])]
    scatter = make_model([make_node("ScatterElements", ["x", "places", "new"], ["y"])], inputs, ["y"])
    monkeypatch.setattr(executable, "CYCLES_PER_PAUSE", 50_000)
    monkeypatch.setattr(executable, "check_time", pauses := mock.Mock())
    feeds = [normal(9), np.arange(900_000) % 9, normal(900_000)]
    np.testing.assert_equal(opweave.load(scatter, threads=3).run(feeds)["y"], feeds[2][-9:])
    assert pauses.call_count > 20


def test_loading_has_a_limit_on_its_time():
    with pytest.raises(TimedOutError, match=r"loading took more than the limit of 0\.01; see Limits\(load_seconds"):
        opweave.load(calls(13, 2), limits=Limits(load_seconds=0.01))


@contextlib.contextmanager
def a_run_that_holds_the_state():
    """Gives a model that adds up what it is fed, while another thread is in the midst of feeding it."""
    inputs = [declare("x", "f", [1]), declare("old", "f", [1])]
    model = opweave.load(make_model([make_node("Add", ["x", "old"], ["new"])], inputs, ["new"]), carry={"new": "old"})
    model.run([[1.0], [2.0]])
    began, may_end = threading.Event(), threading.Event()

    class Slow:
        def __array__(self, dtype=None, copy=None):
            began.set()
            may_end.wait()
            return np.float32([100])

    with ThreadPoolExecutor(1) as pool:
        pool.submit(model.run, [Slow()])
        began.wait()
        try:
            yield model
        finally:
            may_end.set()


def test_a_timeout_ends_the_wait_for_another_run():
    with a_run_that_holds_the_state() as model, pytest.raises(TimedOutError):
        model.run([[1.0]], timeout=0.01)
    assert model.run([[1.0]], ["new"])["new"] == 104


def test_a_child_of_fork_does_not_wait_for_its_parents_run():
    with a_run_that_holds_the_state() as model:
        child = multiprocessing.get_context("fork").Process(
            target=lambda: np.testing.assert_equal(model.run([[1.0]], ["new"], timeout=10)["new"], [4])
        )
        child.start()
        child.join()
    assert child.exitcode == 0


def test_a_fork_while_another_thread_compiles_and_logs():
    script = """
import os, threading, time
from opweave.locks import COMPILING
import logging
def compile():
    with COMPILING:
        began.set()
        time.sleep(0.2)
        logging.getLogger("new")
began = threading.Event()
threading.Thread(target=compile).start()
began.wait()
os.fork() or os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_ctrl_c_leaves_no_lock_held():
    lock, before = Lock(), signal.signal(signal.SIGALRM, signal.default_int_handler)
    for _ in range(200):
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 1e-4)
            while True:
                with lock:
                    pass
    signal.signal(signal.SIGALRM, before)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lock.acquire, False).result()


def test_a_dropped_model_gives_back_its_weights_and_its_threads():
    script = """
import gc, threading, weakref, opweave
from networks import normal, residual_network
from opweave.providers.cpu import assembler
gc.disable()
allocate, weights = assembler.allocate_lasting, []
assembler.allocate_lasting = lambda size: weights.append(weakref.ref(block := allocate(size))) or block
model = opweave.load(residual_network(), threads=3)
for _ in range(3):
    model.run([normal(4, 3, 90, 90)])
workers = [each for each in threading.enumerate() if each.name.startswith("opweave")]
assert len(workers) == 2 and weights[0]() is not None
del model
assert weights[0]() is None
for each in workers:
    each.join()
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True, timeout=120)


@pytest.mark.parametrize("earlier_runs", [0, 3])
@pytest.mark.parametrize(("raised", "seen"), [(KeyError, opweave.OpweaveError), (MemoryError, OutOfMemoryError)])
def test_a_fault_that_nothing_foresaw_is_still_one_of_our_errors(raised, seen, earlier_runs, monkeypatch):
    model = opweave.load(FILLED)
    for _ in range(earlier_runs):
        model.run([ints(2)])
    monkeypatch.setattr(limits, "UNFORESEEN", (LookupError,))
    with (
        mock.patch.object(executable.NativeRegion, "_finish", side_effect=raised("this")),
        pytest.raises(seen, match=r"model in memory.*this"),
    ):
        model.run([ints(3)])
    assert model.run([ints(3)])["b"].sum() == 3


@pytest.mark.parametrize("count", [1, 3])
def test_pauses_change_no_bit(count, monkeypatch):
    feeds = [normal(2, 3, 150, 170)]
    expected = opweave.load(residual_network(), threads=1).run(feeds)
    monkeypatch.setattr(executable, "CYCLES_PER_PAUSE", 50_000)
    np.testing.assert_equal(opweave.load(residual_network(), threads=count).run(feeds), expected)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, 16),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
    ],
)
def test_default_threads_follow_a_containers_quota(files, expected, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "CGROUPS", tmp_path)
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: range(16), raising=False)
    assert threads.default_threads() == expected


@pytest.mark.parametrize("shift", [-1, 1, 0])
def test_guard_pages_catch_a_read_of_one_element_too_many(shift):
    negation = make_model([make_node("Neg", ["x"], ["y"])], [declare("x", "f", [5])], ["y"])
    script = f"""
import numpy, guard_pages, opweave
from opweave.providers.cpu.codegen.emitter import Emitter
guard_pages.install()
address = Emitter._address
Emitter._address = lambda self, buffer, offset, dtype: address(self, buffer, offset + {shift}, dtype)
opweave.load({negation!r}).run([numpy.ones(5, "f")])
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent).returncode == -11 * bool(shift)
