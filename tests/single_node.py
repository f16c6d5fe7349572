"""One-node models for what ONNX Runtime cannot check: errors, and forms that only the specification has."""

import pytest
from oracle import assert_close

import opweave


def run_case(case, provider):
    source, feeds = case.build(is_open=False)
    with opweave.load(source, providers=[provider]) as model:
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
