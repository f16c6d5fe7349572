"""ONNX's cases: the node tests of the onnx package, the tables of tests/operators, and both restated."""

import functools
import importlib
import random
import warnings
from collections import defaultdict
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
from oracle import assert_close

from conformance import limitations
from conformance.harness import Example, NoOracle, Trial
from conformance.onnx_node_tests import as_template, labelled, node_tests, node_trial
from conformance.onnx_oracles import RUNTIME, SPECIFICATION, Template, answers, tolerance_of
from conformance.onnx_restating import restatings
from conformance.onnx_schemas import all_schemas, schema_at
from conformance.onnx_values import tensors_of
from opweave.ir.dtypes import dtype_name

ENVIRONMENT = {name: version(name) for name in ("onnx", "onnxruntime")}


def trials():
    own, tests = list(_own_templates()), node_tests()
    templates = defaultdict(list)
    for template in (*own, *filter(None, map(as_template, tests))):
        templates[template.case.domain, template.case.op].append(template)
    by_name = {test.name: test for test in tests}
    yield from (node_trial(test, by_name) for test in tests)
    yield from map(_own_trial, own)
    for schema in all_schemas():
        yield from _restated_trials(schema, [each for each in templates[schema.domain, schema.op] if each.schema])


def _own_templates():
    for path in sorted((Path(__file__).parent.parent / "operators").glob("test_*.py")):
        module = importlib.import_module(f"operators.{path.stem}")
        cases, specified = module.TestTables.tables if hasattr(module, "TestTables") else ((), ())
        yield from map(Template, cases)
        yield from (Template(case, results) for case, *results in specified)


def _own_trial(template):
    case = template.case

    def prepare():
        model, feeds = case.build(is_open=True)
        compare = functools.partial(assert_close, tolerance=case.tolerance)
        return Example(
            model, [(feeds, template.results)], compare, RUNTIME if template.given is None else SPECIFICATION
        )

    opset = case.domain_version if case.domain else case.opset
    return labelled(case.domain, case.op, opset, case.inputs, f"own_{case.name}", prepare)


def _restated_trials(schema, templates):
    """The "first" has fixed sizes and the nearest template. The "drawn" has open sizes and a template drawn by seed."""
    nearest = sorted(templates, key=lambda each: abs(each.schema.version - schema.version))
    is_newest = schema is schema_at(schema.domain, schema.op, 999)
    for role, dtypes in schema.allowed.items():
        for dtype in dtypes:
            orders = {"first": nearest}
            if is_newest and len(dtypes) > 1:
                orders["drawn"] = random.Random(f"{schema.op}{role}{dtype}").sample(templates, len(templates))
            for name, order in orders.items():
                trial = Trial(schema.key, schema.version, role, dtype_name(dtype), name, None)
                yield replace(trial, prepare=functools.partial(_restated_example, trial, order, schema, dtype))


def _restated_example(trial, templates, schema, dtype):
    """From the first template that can be restated and that has an oracle."""

    def is_faulty(oracle):
        return any(fault.spoils(trial, oracle) for fault in limitations.ORACLE_FAULTS)

    with warnings.catch_warnings(action="ignore"):
        for template in _telling_first(templates):
            for restating in restatings(template.case, template.results, schema, trial.role, dtype):
                for answer in answers(template, restating, is_faulty):
                    case = restating.case()
                    model, feeds = case.build(is_open=trial.name == "drawn")
                    compare = functools.partial(_compare, case, answer.precision)
                    return Example(model, [(feeds, answer.results)], compare, answer.oracle)
    raise NoOracle("No oracle runs a case at this version and dtype.")


def _telling_first(templates):
    """Empty results prove little, so those templates come last."""
    for is_telling in (True, False):
        for template in templates:
            if any(x.size for x in tensors_of(template.results)) == is_telling and not template.is_disputed:
                yield template


def _compare(case, precision_of_the_oracle, got, expected):
    if isinstance(expected, np.ndarray) and expected.dtype.kind == "c":
        assert got.dtype == expected.dtype
        got, expected = (np.stack([x.real, x.imag]) for x in (got, expected))
    assert_close(got, expected, max(precision_of_the_oracle, tolerance_of(case, expected)))
