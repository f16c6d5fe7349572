"""Restates a case at another version and dtype, and finds an oracle for it. opweave has no say in either."""

import contextlib
import re
import warnings
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from oracle import Maybe, Stored, run_onnxruntime

from conformance.limitations import ORACLE_FAULTS
from opweave.ir.dtypes import BOOL, COMPLEX, FLOATS, INTEGERS, STRING, TINY_FLOATS, dtype_name

DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
NEED_NO_ZEROS = ("Div", "Mod", "Pow", "Reciprocal", "Range", "ReduceLogSum")
STAND_INS = [np.dtype(name) for name in ("float64", "float32", "int64", "int32", "uint8", "int8")]


def dtype_of(item):
    """Of a tensor, or of the items in a container. None if there are none."""
    if isinstance(item, Stored | Maybe):
        return dtype_of(item.array if isinstance(item, Stored) else item.content)
    if isinstance(item, list | dict):
        return dtype_of(next(iter(item.values() if isinstance(item, dict) else item), None))
    return None if item is None else STRING if isinstance(item, str) else np.asarray(item).dtype


def _each_tensor(item, change):
    if isinstance(item, Stored):
        return Stored(change(item.array))
    if isinstance(item, Maybe):
        return replace(item, content=_each_tensor(item.content, change))
    if isinstance(item, dict):
        raise ValueError("a map is not restated")
    return [change(each) for each in item] if isinstance(item, list) else item if item is None else change(item)


def _fitted(x, dtype, op):
    """Like values that `dtype` holds exactly, as numbers."""
    x = np.asarray(x).astype(np.float64) if x.dtype not in INTEGERS else np.asarray(x).astype(np.int64)
    if dtype in FLOATS or dtype in COMPLEX:
        largest = float(ml_dtypes.finfo(dtype).max)
        x = np.where(
            np.isfinite(x),
            np.clip(x, -largest, largest),
            np.nan_to_num(x, posinf=1, neginf=-1) if dtype in TINY_FLOATS else x,
        )
        x = np.abs(x) + (x == 0) if dtype.name == "float8_e8m0fnu" else x
        return x.astype(dtype).real.astype(np.float64)
    if x.dtype in FLOATS:
        x = np.nan_to_num(x, posinf=9, neginf=-9)
        x = np.clip(np.rint(x if np.array_equal(x, np.rint(x)) else 3 * x), -(2**24), 2**24).astype(np.int64)
    least, most = (
        (0, 1)
        if dtype == BOOL
        else (-99, 99)
        if dtype == STRING
        else (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max)
    )
    x = (
        x % 2
        if dtype == BOOL
        else np.clip(x if least else np.abs(np.maximum(x, -(2**62))), least, min(most, 2**63 - 1))
    )
    return x + (x == 0) if op in NEED_NO_ZEROS else x


def _encoded(numbers, dtype, *, is_moved):
    """What `is_moved` rather than computed with needs a zero that matches the operator's padding."""
    numbers = np.asarray(numbers)
    if dtype == STRING:
        return np.array([str(int(x)) if x or not is_moved else "" for x in numbers.flat], object).reshape(numbers.shape)
    if dtype in COMPLEX:
        result = numbers.astype(dtype)
        result.imag = np.where(np.isfinite(numbers), numbers, 0) / 2
        return result
    return numbers.astype(dtype)


def _with_attributes(case, schema, role, old, new):
    """The attributes, with each that says or has the role's dtype changed too."""
    attributes, code = dict(case.attributes), onnx.helper.np_dtype_to_tensor_dtype
    if role in schema.outputs and role not in schema.inputs:
        attributes |= {name: code(new) for name in DTYPE_ATTRIBUTES if name in schema.attributes}
        if isinstance(case.attributes.get("to"), str):
            attributes["to"] = onnx.TensorProto.DataType.Name(code(new))
    for name, value in case.attributes.items():
        if isinstance(value, onnx.TensorProto) and name == "value":
            numbers = _fitted(onnx.numpy_helper.to_array(value), new, case.op)
            attributes[name] = onnx.numpy_helper.from_array(_encoded(numbers, new, is_moved=True))
        elif isinstance(value, onnx.GraphProto) and old is not None:
            attributes[name] = graph = onnx.GraphProto.FromString(value.SerializeToString())
            for declared in (*graph.input, *graph.output):
                if declared.type.tensor_type.elem_type == code(old) and old in FLOATS:
                    declared.type.tensor_type.elem_type = code(new)
    return attributes


def _roles(case, schema):
    own = len(case.inputs) - case.captured
    return schema.roles(schema.inputs, own) + [schema.outputs[-1]] * case.captured


def _retyped(case, schema, roles, dtype, held_as):
    """The case with the values of these roles made to fit `dtype`, and stored as `held_as`."""
    is_moved = not case.op.startswith("Cast")
    inputs, old = list(case.inputs), None
    for at, role in enumerate(_roles(case, schema)):
        if role in roles and inputs[at] is not None:
            old = dtype_of(inputs[at])
            if (old, old) != (dtype, held_as):
                change = lambda x: _encoded(_fitted(x, dtype, case.op), held_as, is_moved=is_moved)  # noqa: E731
                inputs[at] = _each_tensor(inputs[at], change)
    return replace(case, inputs=inputs, attributes=_with_attributes(case, schema, roles[0], old, held_as))


def dtypes_by_role(case, schema, results):
    pairs = [*zip(schema.roles(schema.outputs, case.outputs), _with_gaps(case, results))][::-1]
    pairs += [*zip(_roles(case, schema), case.inputs)][::-1]
    return {role: dtype for role, item in pairs if (dtype := dtype_of(item)) is not None}


def _with_gaps(case, results):
    results = iter(results)
    return [None if at in case.omitted else next(results, None) for at in range(case.outputs)]


def at_version(case, schema):
    return replace(case, domain_version=schema.version) if case.domain else replace(case, opset=schema.version)


def _is_valid(case, schema):
    if not schema.attributes.issuperset(case.attributes):
        return False
    found = {}
    for role, item in zip(_roles(case, schema), case.inputs):
        if role in schema.allowed and (dtype := dtype_of(item)) is not None:
            found.setdefault(role, set()).add(dtype)
    if any(not dtypes.issubset(schema.allowed[role]) for role, dtypes in found.items()):
        return False
    if not schema.is_standard:
        return True
    try:
        model = onnx.load_from_string(case.build(is_open=False)[0])
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = 10, {each.domain: each.version for each in model.opset_import}
        if not any(isinstance(value, onnx.GraphProto) for value in case.attributes.values()):
            onnx.checker.check_node(model.graph.node[0], context)
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def _by_onnxruntime(case):
    return run_onnxruntime(*case.build(is_open=False))


def _by_reference(case):
    model, feeds = case.build(is_open=False)
    return [x if isinstance(x, list | None) else np.asarray(x) for x in ReferenceEvaluator(model).run(None, feeds)]


def _oracles(template, schema, roles, dtype, newest):
    """In order of trust: a name, the case that it runs, and how."""
    case = _retyped(template, schema, roles, dtype, dtype)
    stand_ins = [each for each in STAND_INS if (each in FLOATS) == (dtype in FLOATS | COMPLEX)]
    stand_ins = stand_ins[::-1] if dtype.itemsize == 1 and dtype in INTEGERS and dtype.kind not in "iu" else stand_ins
    twins = [_retyped(template, schema, roles, dtype, each) for each in (*stand_ins, STAND_INS[1]) if each != dtype]
    yield "ONNX Runtime", case, _by_onnxruntime
    if case.op.startswith(("Cast", "BitCast", "Quantize", "QLinear", "Bitwise", "BitShift")):  # Width matters.
        twins = []
    for twin in twins:
        yield "ONNX Runtime at a wider dtype", twin, _by_onnxruntime
    for each in (case, *twins) if newest else ():
        yield "ONNX Runtime at a later version", at_version(each, newest), _by_onnxruntime
    yield "onnx.reference", case, _by_reference
    for twin in twins:
        yield "onnx.reference", twin, _by_reference


def restated(template, known, schema, role, dtype, own_schema):
    """The case, its expected results and their oracle; None if it cannot be restated so, or no oracle runs it.

    `known` is the template's dtype for each role, and `own_schema` is that of the template's version.
    """
    template = at_version(template, schema)
    alike = [
        other for other, each in known.items() if each == known.get(role) and dtype in schema.allowed.get(other, ())
    ]
    for roles in dict.fromkeys([(role,), (role, *sorted(set(alike) - {role}))]):
        with contextlib.suppress(ValueError, TypeError), warnings.catch_warnings(action="ignore"):
            case = _retyped(template, schema, roles, dtype, dtype)
            # ONNX Runtime begins at opset 7. A node that is valid before then means what it does later.
            newest = own_schema if schema.version < 7 and not schema.domain and own_schema.version <= 12 else None
            if _is_valid(case, schema):
                for name, asked, run in _oracles(template, schema, roles, dtype, newest):
                    if (expected := _ask(name, run, asked, case, schema, roles, dtype)) is not None:
                        return case, expected, name
    return None


def _ask(name, run, asked, case, schema, roles, dtype):
    label = f"{name}/{case.op}/{schema.version}/{roles[0]}/{dtype_name(dtype)}"
    if any(re.search(fault.pattern, label) for fault in ORACLE_FAULTS):
        return None
    try:
        results = run(asked)
    except Exception:
        return None
    sides = [role for at, role in enumerate(schema.roles(schema.outputs, case.outputs)) if at not in case.omitted]
    held_as = dtypes_by_role(asked, schema, results).get(roles[0])
    is_twin = dtypes_by_role(case, schema, []).get(roles[0], dtype) != held_as or asked.attributes != case.attributes
    if not is_twin:
        return results if held_as == dtype else None
    if asked.attributes == case.attributes and roles[0] not in schema.inputs:
        return None
    return [
        _each_tensor(result, lambda x: _encoded(x, dtype, is_moved=True))
        if role in roles or (dtype_of(result) == held_as and _follows_input(schema, role, case))
        else result
        for role, result in zip(sides, results)
    ]


def _follows_input(schema, role, case):
    """Whether an output whose role is its own still takes the dtype of the input, as a sequence's items do."""
    is_named = any(name in case.attributes for name in DTYPE_ATTRIBUTES)
    is_numeric_choice = len(schema.allowed.get(role, ())) > 2
    return is_numeric_choice and not is_named and role not in schema.inputs
