"""Each version of each registered operator, with the dtypes that its schema allows."""

import functools
import re
from dataclasses import dataclass

import numpy as np
import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import opweave.frontends.onnx.operators  # noqa: F401  Importing registers the translations.
from opweave.coverage.record import OperatorKey
from opweave.frontends.registry import TRANSLATIONS
from opweave.ir.dtypes import dtype_named

WHOLE = "int8 int16 int32 int64 uint8 uint16 uint32 uint64"
# Dtypes that releases of ONNX Runtime ran although the schema lacks them, from the version given on.
BEYOND_THE_SCHEMA = [
    ("Compress Concat ConstantOfShape DynamicSlice Expand ExpandDims Gather GatherND Identity If Loop", 1, "bfloat16"),
    ("RandomNormalLike RandomUniformLike ReverseSequence Scan Scatter Shape Shrink Sign Slice Split", 1, "bfloat16"),
    ("Squeeze Transpose Unsqueeze", 1, "bfloat16"),
    ("Flatten Reshape", 1, f"bfloat16 bool string {WHOLE}"),
    ("Cast", 6, "string"),
    ("Sum", 6, "int32 int64 uint32 uint64"),
    ("ReduceLogSum ReduceLogSumExp", 28, "int32"),
]


@dataclass(frozen=True)
class Schema:
    domain: str
    op: str
    version: int
    inputs: tuple[str, ...]  # The type variable, or the fixed type, of each. The last one covers all further ones.
    outputs: tuple[str, ...]
    allowed: dict  # From a type variable to its dtypes, those of a container's items included.
    beyond: dict  # Those of `allowed` that the schema itself lacks.
    attributes: frozenset
    is_standard: bool  # The onnx package knows it, and can check a node against it.

    @property
    def key(self):
        return OperatorKey("onnx", self.domain or "ai.onnx", self.op)

    def roles(self, side, count):
        return [side[min(at, len(side) - 1)] if side else "" for at in range(count)]

    def fixed_dtype(self, role):
        """None for a type variable."""
        return _dtype(role) if role.endswith(")") else None

    def role_of_attribute(self, name):
        """The role whose dtype a tensor attribute has, if it has one's."""
        if name == "keys_tensor":
            return self.inputs[0]
        return self.outputs[0] if name in ("value", "values_tensor", "default_tensor") else None


def _dtype(type_string):
    name = re.findall(r"\w+", type_string)[-1].upper()
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name)))


def _schema(source, is_standard):
    inputs, outputs = (
        tuple(each.type_str if is_standard else each.typeStr for each in side)
        for side in (source.inputs, source.outputs)
    )
    allowed = {
        each.type_param_str: sorted(set(map(_dtype, each.allowed_type_strs)), key=str)
        for each in source.type_constraints
        if each.type_param_str in inputs + outputs
    }
    if not allowed:  # Its types are all fixed, so that of the first input stands for them.
        allowed, inputs = {"": [_dtype(inputs[0])]}, ("", *inputs[1:])
    widest = max(reversed(allowed) if source.name == "Cast" else allowed, key=lambda role: len(allowed[role]))
    beyond = {widest: [each for each in _beyond(source.name, source.since_version) if each not in allowed[widest]]}
    allowed[widest] += beyond[widest]
    names = frozenset(source.attributes)
    return Schema(
        source.domain, source.name, source.since_version, inputs, outputs, allowed, beyond, names, is_standard
    )


def _beyond(op, version):
    rows = [dtypes for ops, since, dtypes in BEYOND_THE_SCHEMA if op in ops.split() and version >= since]
    return [dtype_named(name) for dtypes in rows for name in dtypes.split()]


@functools.cache
def _known():
    """By domain, operator and version. ONNX Runtime adds its own operators and the retired ones."""
    found = {}
    for sources, is_standard in ((get_all_operator_schema(), False), (onnx.defs.get_all_schemas_with_history(), True)):
        for source in sources:
            if ("onnx", source.domain, source.name) in TRANSLATIONS or is_standard:
                versions = found.setdefault((source.domain, source.name), {})
                # A version that only retires the operator has no schema to test.
                versions[source.since_version] = None if source.deprecated else _schema(source, is_standard)
    return found


def all_schemas():
    return [each for _, versions in sorted(_known().items()) for _, each in sorted(versions.items()) if each]


def schema_at(domain, op, opset):
    versions = {version: each for version, each in _known().get((domain, op), {}).items() if each and version <= opset}
    return versions[max(versions)] if versions else None
