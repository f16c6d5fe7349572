"""ONNX's cases: the node tests of the onnx package, the tables of tests/operators, and both restated."""

import functools
import importlib
import random
import re
import warnings
from collections import defaultdict
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from oracle import TOLERANCES, Case, assert_close, run_onnxruntime

from conformance.harness import Example, NoOracle, Trial
from conformance.onnx_restating import dtype_of, dtypes_by_role, restated
from conformance.onnx_schemas import all_schemas, schema_at
from opweave.coverage.record import OperatorKey
from opweave.ir.dtypes import dtype_name

NODE_TESTS = "ONNX's node tests"
ENVIRONMENT = {name: version(name) for name in ("onnx", "onnxruntime")}


@dataclass(frozen=True)
class Template:
    case: Case
    given: list | None  # Its results, if they do not come from ONNX Runtime.

    @property
    def schema(self):
        case = self.case
        return schema_at(case.domain, case.op, case.domain_version if case.domain else case.opset)

    @functools.cached_property
    def results(self):
        return run_onnxruntime(*self.case.build(is_open=False)) if self.given is None else self.given


def trials():
    own, tests = list(_own_templates()), _node_tests()
    templates = defaultdict(list)
    for template in (*own, *filter(None, map(_as_template, tests))):
        templates[template.case.domain, template.case.op].append(template)
    by_name = {test.name: test for test in tests}
    yield from (_node_trial(test, by_name) for test in tests)
    yield from map(_own_trial, own)
    for schema in all_schemas():
        usable = [each for each in templates[schema.domain, schema.op] if each.schema]
        is_newest = schema is schema_at(schema.domain, schema.op, 999)
        for role, dtypes in schema.allowed.items():
            for dtype in dtypes:
                for name in ("first", "drawn") if is_newest and len(dtypes) > 1 else ("first",):
                    prepare = functools.partial(_restated_example, usable, schema, role, dtype, name)
                    yield Trial(schema.key, schema.version, role, dtype_name(dtype), name, prepare)


def _labelled(domain, op, opset, items, name, prepare):
    """A trial that is filed under the dtype of its first input."""
    schema, key = schema_at(domain, op, opset), OperatorKey("onnx", domain or "ai.onnx", op)
    roles = schema.roles(schema.inputs, len(items)) if schema else [""] * len(items)
    pairs = [(role, dtype) for role, item in zip(roles, items) if (dtype := dtype_of(item)) is not None]
    role, dtype = pairs[0] if pairs else ("", None)
    role = role if schema and role in schema.allowed else ""
    return Trial(
        key, schema.version if schema else opset, role, dtype_name(dtype) if dtype else "no input", name, prepare
    )


def _own_templates():
    for path in sorted((Path(__file__).parent.parent / "operators").glob("test_*.py")):
        module = importlib.import_module(f"operators.{path.stem}")
        cases, specified = module.TestTables.tables if hasattr(module, "TestTables") else ((), ())
        yield from (Template(case, None) for case in cases)
        yield from (Template(case, results) for case, *results in specified)


def _own_trial(template):
    case = template.case

    def prepare():
        model, feeds = case.build(is_open=True)
        compare = functools.partial(assert_close, tolerance=case.tolerance)
        oracle = "ONNX Runtime" if template.given is None else "the specification"
        return Example(model, [(feeds, template.results)], compare, oracle)

    opset = case.domain_version if case.domain else case.opset
    return _labelled(case.domain, case.op, opset, case.inputs, f"own_{case.name}", prepare)


def _restated_example(templates, schema, role, dtype, name):
    """From the first template that can be restated, or from one drawn with a seed. Empty results prove little."""
    if name == "drawn":
        templates = random.Random(f"{schema.op}{role}{dtype}").sample(templates, len(templates))
    templates = [
        each for each in templates if any(np.size(x) if isinstance(x, np.ndarray) else 1 for x in each.results)
    ]
    for template in sorted(templates, key=lambda each: abs(each.schema.version - schema.version) * (name == "first")):
        known = dtypes_by_role(template.case, schema, template.results)
        found = restated(template.case, known, schema, role, dtype, template.schema) if role in known else None
        if found is None and template.schema is schema and known.get(role) == dtype and template.given is not None:
            found = template.case, template.given, "the specification"
        if found:
            case, expected, oracle = found
            model, feeds = case.build(is_open=name == "drawn")
            return Example(model, [(feeds, expected)], functools.partial(_compare_restated, case), oracle)
    raise NoOracle("No oracle runs a case at this version and dtype.")


def _compare_restated(case, got, expected):
    """A result is as precise as the coarsest float that went into it."""
    names = [dtype.name for dtype in map(dtype_of, [*case.inputs, expected]) if dtype is not None]
    bounds = [TOLERANCES[name] for name in names if name in TOLERANCES]
    assert_close(got, expected, max([case.tolerance or 0, *bounds]))


@functools.cache
def _node_tests():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def _as_value(item):
    if isinstance(item, list):
        return list(map(_as_value, item))
    if isinstance(item, onnx.TensorProto):
        return onnx.numpy_helper.to_array(item)
    return None if item is None else np.asarray(item)


def _opset(model, domain):
    return next(each.version for each in model.opset_import if each.domain == domain)


def _as_template(test):
    graph, inputs, results = test.model.graph, *map(_as_value, map(list, test.data_sets[0]))
    if len(graph.node) > 1 or not all(isinstance(each, np.ndarray) for each in inputs):
        return None
    [node], fed = graph.node, dict(zip((each.name for each in graph.input), inputs))
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    if any(isinstance(value, onnx.GraphProto) or value == [] for value in attributes.values()):
        return None
    if node.op_type in ("Bernoulli", "Dropout"):  # Their results follow one particular random stream.
        return None
    versions = {"domain_version" if node.domain else "opset": _opset(test.model, node.domain)}
    omitted = tuple(at for at, name in enumerate(node.output) if not name)
    options = {"outputs": len(node.output), "omitted": omitted, "domain": node.domain, **versions}
    return Template(
        Case(test.name, node.op_type, [fed.get(name) for name in node.input], attributes, **options), results
    )


def _node_trial(test, by_name):
    """A test of a function's expansion is filed under the function."""
    plain = by_name.get(re.sub("_expanded.*", "", test.name), test)
    node = next((each for each in plain.model.graph.node if each.op_type != "Constant"), plain.model.graph.node[0])
    runs = [tuple(map(_as_value, map(list, data))) for data in test.data_sets]
    fed = dict(zip((each.name for each in test.model.graph.input), runs[0][0]))

    def prepare():
        return Example(test.model.SerializeToString(), runs, functools.partial(_compare_node_test, test), NODE_TESTS)

    items = [fed.get(name) for name in node.input]
    return _labelled(node.domain, node.op_type, _opset(plain.model, node.domain), items, test.name, prepare)


def _compare_node_test(test, got, expected):
    """With the tolerances of ONNX's own runner."""
    if isinstance(expected, list):
        for item, wanted in zip(got, expected, strict=True):
            _compare_node_test(test, item, wanted)
    elif expected is None or expected.dtype.kind in "OUbiu":
        assert_close(got, expected if expected is None or expected.dtype.kind != "U" else expected.astype(object))
    else:
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        relative = max(test.rtol, 2**-6) if expected.dtype.name == "bfloat16" else test.rtol
        np.testing.assert_allclose(got.astype(np.complex128), expected.astype(np.complex128), relative, test.atol)
