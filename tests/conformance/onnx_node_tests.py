"""The node tests of the onnx package, as trials and as templates."""

import functools
import re
import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from oracle import Case, assert_close

from conformance.harness import Example, Trial
from conformance.onnx_oracles import Template
from conformance.onnx_schemas import schema_at
from conformance.onnx_values import dtype_of
from opweave.coverage.record import OperatorKey
from opweave.ir.dtypes import dtype_name

NODE_TESTS = "ONNX's node tests"


def labelled(domain, op, opset, items, name, prepare):
    """A trial that is filed under the dtype of its first input."""
    schema, key = schema_at(domain, op, opset), OperatorKey("onnx", domain or "ai.onnx", op)
    roles = schema.roles(schema.inputs, len(items)) if schema else [""] * len(items)
    pairs = [(role, dtype) for role, item in zip(roles, items) if (dtype := dtype_of(item)) is not None]
    role, dtype = pairs[0] if pairs else ("", None)
    role = role if schema and role in schema.allowed else ""
    return Trial(
        key, schema.version if schema else opset, role, dtype_name(dtype) if dtype else "no input", name, prepare
    )


@functools.cache
def node_tests():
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


def as_template(test):
    graph, inputs, results = test.model.graph, *map(_as_value, map(list, test.data_sets[0]))
    if len(graph.node) > 1 or not all(isinstance(each, np.ndarray) for each in inputs):
        return None
    [node], fed = graph.node, dict(zip((each.name for each in graph.input), inputs))
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    if any(isinstance(value, onnx.GraphProto) or value == [] for value in attributes.values()):
        return None
    if node.op_type in ("Bernoulli", "Dropout"):  # They follow one particular random stream.
        return None
    versions = {"domain_version" if node.domain else "opset": _opset(test.model, node.domain)}
    omitted = tuple(at for at, name in enumerate(node.output) if not name)
    options = {"outputs": len(node.output), "omitted": omitted, "domain": node.domain, **versions}
    case = Case(test.name, node.op_type, [fed.get(name) for name in node.input], attributes, **options)
    return Template(case, results, test.rtol)


def node_trial(test, by_name):
    """A test of a function's expansion is filed under the function."""
    plain = by_name.get(re.sub("_expanded.*", "", test.name), test)
    node = next((each for each in plain.model.graph.node if each.op_type != "Constant"), plain.model.graph.node[0])
    runs = [tuple(map(_as_value, map(list, data))) for data in test.data_sets]
    fed = dict(zip((each.name for each in test.model.graph.input), runs[0][0]))

    def prepare():
        return Example(test.model.SerializeToString(), runs, functools.partial(_compare_node_test, test), NODE_TESTS)

    items = [fed.get(name) for name in node.input]
    return labelled(node.domain, node.op_type, _opset(plain.model, node.domain), items, test.name, prepare)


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
