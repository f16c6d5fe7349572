"""Small ONNX models, checked against ONNX Runtime with its optimiser off."""

import os
from dataclasses import dataclass, field

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import opweave

TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}


def normal(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def declare(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def make_graph(nodes, inputs, outputs, constants=None):
    """An output given by name alone has no declared type."""
    outputs = [helper.make_empty_tensor_value_info(each) if isinstance(each, str) else each for each in outputs]
    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    return helper.make_graph(nodes, "graph", inputs, outputs, stored)


def make_model(nodes, inputs, outputs, constants=None, opset=21, **options):
    opsets = [helper.make_opsetid("", opset), *options.pop("opset_imports", [])]
    graph = make_graph(nodes, inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, **options).SerializeToString()


def run_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"]).run(None, feeds)


def assert_close(got, expected, tolerance=None):
    """Floats may differ by a share of the largest finite expected value; all else must be equal."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(got, expected)
        return
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0) or 1
    allowed = (tolerance or TOLERANCES[expected.dtype.name]) * float(scale)
    np.testing.assert_allclose(got.astype(np.float64), expected.astype(np.float64), rtol=0, atol=allowed)


def assert_matches_onnxruntime(model, *runs, provider="cpu", tolerance=None, strict=True, **options):
    with opweave.load(model, providers=[provider], strict=strict, **options) as loaded:
        for feeds in runs:
            for got, expected in zip(loaded.run(feeds).values(), run_onnxruntime(model, feeds), strict=True):
                assert_close(got, expected, tolerance)


@dataclass(frozen=True)
class Stored:
    """An input that is an initialiser, not a feed."""

    array: np.ndarray


@dataclass(frozen=True)
class Case:
    """One node. An input is an array to feed, `Stored`, or None if it is left out."""

    name: str
    op: str
    inputs: list
    attributes: dict = field(default_factory=dict)
    opset: int = 21
    outputs: int = 1
    tolerance: float | None = None
    domain: str = ""
    omitted: tuple = ()  # The positions of outputs that are left out.
    domain_version: int = 1
    on_host: bool = False  # It needs a host primitive, which is a fallback for every provider but `reference`.

    def is_strict(self, provider):
        return provider == "reference" or not self.on_host

    def __str__(self):
        return f"{self.op}-{self.name}"

    def build(self, *, is_open):
        """The model and its feeds."""
        names = ["" if item is None else f"x{at}" for at, item in enumerate(self.inputs)]
        feeds = {name: item for name, item in zip(names, self.inputs) if isinstance(item, np.ndarray)}
        constants = {name: item.array for name, item in zip(names, self.inputs) if isinstance(item, Stored)}
        outputs = ["" if at in self.omitted else f"y{at}" for at in range(self.outputs)]
        node = helper.make_node(self.op, names, outputs, domain=self.domain, **self.attributes)
        imports = [helper.make_opsetid(self.domain, self.domain_version)] if self.domain else []
        inputs = [declare(name, x.dtype, [None] * x.ndim if is_open else x.shape) for name, x in feeds.items()]
        return make_model([node], inputs, filter(None, outputs), constants, self.opset, opset_imports=imports), feeds

    def check(self, provider):
        """With the feeds' sizes declared, and again with every size left open."""
        for is_open in (False, True):
            options = {"provider": provider, "tolerance": self.tolerance, "strict": self.is_strict(provider)}
            assert_matches_onnxruntime(*self.build(is_open=is_open), **options)
