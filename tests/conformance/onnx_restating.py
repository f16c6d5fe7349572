"""Restates a case at another version and dtype. opweave has no say in it."""

import re
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx.helper import np_dtype_to_tensor_dtype, tensor_dtype_to_np_dtype
from oracle import Case

from conformance.onnx_defined import defined
from conformance.onnx_schemas import Schema
from conformance.onnx_values import dtype_of, each_tensor, encoded, fitted
from opweave.ir.dtypes import FLOAT64, FLOATS, INT8, STRING

DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
NEED_NO_ZEROS = ("Div", "Mod", "Pow", "Reciprocal", "Range", "ReduceLogSum")
# On CPUs without VNNI, ONNX Runtime saturates products of unsigned and signed bytes unless the signed have 7 bits.
MULTIPLY_BYTES = re.compile("Integer|DynamicQuantize|QAttention|QGemm|QLinear(Conv|MatMul)")
# Their attributes, or the layout of their inputs, are for floats, for integers or for strings.
KEEP_THEIR_KIND = ("CategoryMapper", "Imputer", "MatMulNBits", "OneHotEncoder", "TfIdfVectorizer")


@dataclass(frozen=True)
class Restating:
    """A case whose `old` values in `roles` are made to fit `dtype`. The first role is the one under test."""

    source: Case
    schema: Schema
    roles: tuple[str, ...]
    old: np.dtype
    dtype: np.dtype

    def case(self, held_as=None):
        """With `held_as`, the same numbers are stored as that dtype, for an oracle that lacks the real one."""
        source, held_as = at_version(self.source, self.schema.version), held_as or self.dtype
        if self.old == self.dtype == held_as:
            return defined(source, self.dtype)
        inputs = [
            each_tensor(item, lambda x: self._tensor(x, held_as))
            if role in self.roles and dtype_of(item) == self.old
            else item
            for role, item in zip(input_roles(source, self.schema), source.inputs)
        ]
        return defined(replace(source, inputs=inputs, attributes=self._attributes(held_as)), self.dtype)

    def _tensor(self, x, held_as):
        numbers, op = fitted(x, self.dtype), self.source.op
        if op in NEED_NO_ZEROS:
            numbers = np.where(numbers == 0, 1, numbers)
        if self.dtype == INT8 != self.old and MULTIPLY_BYTES.search(op):
            numbers = np.asarray(numbers // 2)
        return encoded(numbers, held_as, zero="0" if op.startswith("Cast") else "")

    def _attributes(self, held_as):
        """Each that names or has the dtype of the roles changes with them."""
        attributes, schema, code = dict(self.source.attributes), self.schema, np_dtype_to_tensor_dtype(held_as)
        for name in schema.attributes.intersection(DTYPE_ATTRIBUTES):
            if schema.outputs[0] in self.roles and (name in attributes or self.roles[0] not in schema.inputs):
                is_text = isinstance(attributes.get(name), str)
                attributes[name] = onnx.TensorProto.DataType.Name(code) if is_text else code
        # Statistics have role U where they are results. Elsewhere the default would round float64 on the way.
        is_stashed = "U" in self.roles if "U" in schema.allowed else self.dtype == FLOAT64
        if "stash_type" in schema.attributes and is_stashed:
            attributes["stash_type"] = code
        for name, value in attributes.items():
            if isinstance(value, onnx.TensorProto) and schema.role_of_attribute(name) in self.roles:
                x = onnx.numpy_helper.to_array(value)
                attributes[name] = onnx.numpy_helper.from_array(self._tensor(x, held_as))
            elif isinstance(value, onnx.GraphProto) and self.old in FLOATS:
                attributes[name] = _redeclared(value, np_dtype_to_tensor_dtype(self.old), code)
        return attributes


def _redeclared(graph, old, new):
    graph = onnx.GraphProto.FromString(graph.SerializeToString())
    for declared in (*graph.input, *graph.output):
        if declared.type.tensor_type.elem_type == old:
            declared.type.tensor_type.elem_type = new
    return graph


def at_version(case, version):
    return replace(case, domain_version=version) if case.domain else replace(case, opset=version)


def input_roles(case, schema):
    """What a subgraph captures counts as the role of the results that it becomes."""
    return schema.roles(schema.inputs, len(case.inputs) - case.captured) + [schema.outputs[-1]] * case.captured


def output_roles(case, schema):
    return [role for at, role in enumerate(schema.roles(schema.outputs, case.outputs)) if at not in case.omitted]


def inferred_dtypes(case):
    """Of each result, by the type rules of the onnx package. None where they do not say."""
    model = onnx.shape_inference.infer_shapes(case.build(is_open=False)[0])
    found = {each.name: each.type for each in (*model.graph.output, *model.graph.value_info)}
    return [_element_dtype(found[each.name]) for each in model.graph.output]


def _element_dtype(declared):
    kind = declared.WhichOneof("value")
    if kind == "tensor_type":
        code = declared.tensor_type.elem_type
        return np.dtype(tensor_dtype_to_np_dtype(code)) if code else None
    return kind and _element_dtype(
        getattr(getattr(declared, kind), "value_type" if kind == "map_type" else "elem_type")
    )


def typed_roles(case, schema, results):
    """The role and the dtype of each input and result that has one."""
    outputs = [dtype or dtype_of(result) for dtype, result in zip(inferred_dtypes(case), results)]
    pairs = [*zip(input_roles(case, schema), map(dtype_of, case.inputs)), *zip(output_roles(case, schema), outputs)]
    return [(role, dtype) for role, dtype in pairs if dtype is not None]


def restatings(case, results, schema, role, dtype):
    """The valid ways: this role alone, or with the others that had its dtype, which may have to agree with it."""
    typed = typed_roles(case, schema, results)
    old = dtype if (role, dtype) in typed else next((each for other, each in typed if other == role), None)
    if old is None or not _may_become(case, old, dtype):
        return
    alike = {other for other, each in typed if each == old and dtype in schema.allowed.get(other, ())}
    choices = [(role,), (role, *sorted(alike - {role}))]
    # ONNX Runtime's own schemas do not say which roles must agree, so there all change together if they can.
    for roles in dict.fromkeys(choices if schema.is_standard else choices[::-1]):
        restating = Restating(case, schema, roles, old, dtype)
        try:
            restated = restating.case()
        except (ValueError, TypeError):
            return
        if _is_valid(restated, schema, checks_types=dtype not in schema.beyond.get(role, ())):
            yield restating


def _may_become(case, old, new):
    if case.op in KEEP_THEIR_KIND or (case.domain, case.op) == ("com.microsoft", "GridSample"):
        return (old in FLOATS, old == STRING) == (new in FLOATS, new == STRING)
    return (case.op, new) != (
        "Col2Im",
        STRING,
    ) or old == STRING  # Blocks that overlap are added, and strings cannot be.


def _is_valid(case, schema, checks_types):
    typed = [(role, dtype_of(item)) for role, item in zip(input_roles(case, schema), case.inputs)]
    if any(dtype not in schema.allowed.get(role, [dtype]) for role, dtype in typed if dtype is not None):
        return False
    if not schema.is_standard:  # Its oracle checks the rest.
        return True
    try:
        model = onnx.load_from_string(case.build(is_open=False)[0])
        if case.op != "MeanVarianceNormalization":  # Its type rule is a function body that only takes float32.
            onnx.shape_inference.infer_shapes(model, check_type=checks_types, strict_mode=True)
        [node] = model.graph.node
        for attribute in node.attribute:  # Out of their scope, subgraphs would fail for what they capture.
            if attribute.HasField("g"):
                attribute.g.CopyFrom(onnx.GraphProto(name="empty"))
        context = onnx.checker.C.CheckerContext()
        context.ir_version = onnx.IR_VERSION
        context.opset_imports = {each.domain: each.version for each in model.opset_import}
        onnx.checker.check_node(node, context)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True
