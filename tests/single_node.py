"""One-node models for what ONNX Runtime cannot check: errors, and forms that only the specification has."""

import numpy as np
import pytest
from onnx import helper
from oracle import Stored, assert_close, declare, make_model

import opweave


def run_case(case, provider):
    names = ["" if item is None else f"x{at}" for at, item in enumerate(case.inputs)]
    feeds = {name: item for name, item in zip(names, case.inputs) if isinstance(item, np.ndarray)}
    constants = {name: item.array for name, item in zip(names, case.inputs) if isinstance(item, Stored)}
    outputs = [f"y{at}" for at in range(case.outputs)]
    node = helper.make_node(case.op, names, outputs, **case.attributes)
    inputs = [declare(name, x.dtype, x.shape) for name, x in feeds.items()]
    with opweave.load(make_model([node], inputs, outputs, constants, case.opset), providers=[provider]) as model:
        return list(model.run(feeds).values())


def assert_gives(case, provider, *expected):
    for got, wanted in zip(run_case(case, provider), expected, strict=True):
        assert_close(got, wanted, case.tolerance)


def assert_fails(case, provider, error, message):
    with pytest.raises(error, match=message):
        run_case(case, provider)


def row_name(value):
    """A test's id for a row that starts with a case."""
    return str(value) if hasattr(value, "op") else ""
