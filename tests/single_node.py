"""One-node models for what ONNX Runtime cannot check: errors, and forms that only the specification has."""

import pytest
from oracle import assert_close

import opweave


def run_case(case, provider, is_open=False):
    source, feeds = case.build(is_open=is_open)
    with opweave.load(source, providers=[provider], strict=case.is_strict(provider)) as model:
        return list(model.run(feeds).values())


def assert_gives(case, provider, *expected, is_open=False):
    for got, wanted in zip(run_case(case, provider, is_open), expected, strict=True):
        assert_close(got, wanted, case.tolerance)


def assert_fails(case, provider, error, message):
    with pytest.raises(error, match=message):
        run_case(case, provider)


def row_name(value):
    """A test's id for a row that starts with a case."""
    return str(value) if hasattr(value, "op") else ""


def table_tests(cases=(), specified=(), errors=(), also_open=False):
    """The tests of a family's tables. The coverage sweep restates `cases` and `specified` at other dtypes and opsets.

    `cases` are checked against ONNX Runtime. A row of `specified` is a case and its results, for what ONNX Runtime
    lacks or gets wrong. A row of `errors` is a case, an error type and a pattern for its message.
    With `also_open`, the rows of `specified` run again with every size left open.
    """

    class Tests:
        tables = cases, specified
        if cases:

            @pytest.mark.parametrize("case", cases, ids=str)
            def test_matches_onnxruntime(self, case, provider):
                case.check(provider)

        if specified:

            @pytest.mark.parametrize("row", specified, ids=lambda row: str(row[0]))
            def test_matches_specification(self, row, provider):
                assert_gives(row[0], provider, *row[1:])
                if also_open:
                    assert_gives(row[0], provider, *row[1:], is_open=True)

        if errors:

            @pytest.mark.parametrize(("case", "error", "message"), errors, ids=row_name)
            def test_error(self, case, error, message, provider):
                assert_fails(case, provider, error, message)

    return Tests
