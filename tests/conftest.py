import os
import signal
import zlib
from dataclasses import replace

import gpus
import guard_pages
import pytest

from opweave import limits, passes
from opweave.ir.verifier import verify
from opweave.passes import run_rules
from opweave.providers.cpu import jit
from opweave.providers.cpu.target import FORCING_VARIABLE, TARGETS, host_targets
from opweave.runtime.deferral import RunDeferred
from opweave.runtime.disk_cache import FOLDER_VARIABLE

os.environ[FOLDER_VARIABLE] = ""  # Tests compile for real, and leave nothing behind.
limits.UNFORESEEN = ()  # A test that expects an OpweaveError must not pass on a fault of our own.
signal.signal(signal.SIGINT, signal.default_int_handler)  # Some press Ctrl-C, which a job in the background ignores.


@pytest.fixture(autouse=True)
def verify_every_graph(monkeypatch):
    """Before and after each stage of the passes."""
    visible, translate = [frozenset()], RunDeferred._translate

    def verified(graph, rules):
        verify(graph, visible[-1])
        verify(rewritten := run_rules(graph, rules), visible[-1])
        return rewritten

    def with_outer_symbols(deferred, *arguments):
        visible.append(frozenset(deferred.op.visible))
        try:
            return translate(deferred, *arguments)
        finally:
            visible.pop()

    monkeypatch.setattr(RunDeferred, "_translate", with_outer_symbols)
    monkeypatch.setattr(passes, "run_rules", verified)


@pytest.fixture(params=["cpu", "reference"])
def provider(request):
    return request.param


@pytest.fixture(params=gpus.NAMES)
def gpu(request):
    return gpus.usable(request.param)


@pytest.fixture
def webgpu():
    return gpus.usable("webgpu")


@pytest.fixture(params=list(host_targets()))
def vector_width(request, monkeypatch):
    """Forces each instruction set that this CPU can run."""
    monkeypatch.setenv(FORCING_VARIABLE, request.param)


@pytest.fixture(params=[*host_targets(), "avx512vnni-shaped", "neondot-shaped"])
def tiling(request, monkeypatch):
    """Also the lanes and tiles of other instruction sets, which LLVM fits to this CPU's registers."""
    name, _, shaped = request.param.partition("-")
    if not shaped:
        monkeypatch.setenv(FORCING_VARIABLE, name)
        return
    widest = next(iter(host_targets().values()))
    shape = {field: getattr(TARGETS[name], field) for field in ("lanes", "registers", "multiplies_bytes")}
    imitation = replace(widest, name=request.param, **shape)
    monkeypatch.setitem(host_targets(), request.param, imitation)
    monkeypatch.setenv(FORCING_VARIABLE, request.param)


@pytest.fixture
def compilations(monkeypatch):
    """The IR of each module that is compiled from here on."""
    texts, compile_all = [], jit.compile_objects
    monkeypatch.setattr(jit, "compile_objects", lambda text, target: texts.append(text) or compile_all(text, target))
    return texts


def pytest_addoption(parser):
    parser.addoption("--guard-pages", action="store_true", help="make cpu fault at an access beyond a buffer")


@pytest.fixture(autouse=True)
def guarded_if_asked(request, monkeypatch):
    if request.config.getoption("--guard-pages"):
        guard_pages.install(monkeypatch.setattr)


def _one_in(item):
    is_compiled = "[cpu-" in item.name
    if "tensorflow_operators" in item.nodeid or "test_stablehlo" in item.nodeid:
        return 12 if is_compiled else 6
    return 6 if is_compiled else 2


def pytest_collection_modifyitems(config, items):
    """A run of the whole suite takes a fixed sample of the operator tables' rows. The sweep runs them all."""
    if config.args_source != pytest.Config.ArgsSource.TESTPATHS:
        return
    rows = [item for item in items if "::test_matches_" in item.nodeid]
    left_out = {item for item in rows if zlib.crc32(item.nodeid.encode()) % _one_in(item)}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
