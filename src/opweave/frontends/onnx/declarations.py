"""The types that an ONNX file declares for its values."""

from __future__ import annotations

from onnx import ValueInfoProto

from opweave.errors import UnsupportedError, quoted
from opweave.frontends.onnx.tensors import onnx_dtype
from opweave.frontends.onnx.wire import text
from opweave.frontends.source import TensorSpec


def read_spec(value: ValueInfoProto) -> TensorSpec:
    declared, containers, key_dtype = value.type, [], None
    while (kind := declared.WhichOneof("value")) in ("optional_type", "sequence_type", "map_type"):
        containers.append(kind.removesuffix("_type"))
        if kind == "map_type":
            key_dtype, declared = onnx_dtype(declared.map_type.key_type), declared.map_type.value_type
        else:
            declared = getattr(declared, kind).elem_type
    tensor = declared.tensor_type
    sizes = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else text(dim.dim_param) or None
        for dim in tensor.shape.dim
    ]
    dtype = onnx_dtype(tensor.elem_type) if tensor.elem_type else None
    shape = tuple(sizes) if tensor.HasField("shape") else None
    return TensorSpec(text(value.name), dtype, shape, containers=tuple(containers), key_dtype=key_dtype)


def read_input_spec(value: ValueInfoProto) -> TensorSpec:
    spec, kind = read_spec(value), value.type.WhichOneof("value")
    if kind in ("sparse_tensor_type", "opaque_type"):
        raise UnsupportedError(f"input {quoted(spec.name)} has a {kind.replace('_', ' ')}, which no operator takes.")
    check_maps(spec, f"input {quoted(spec.name)}")
    return spec


def check_maps(spec: TensorSpec, name: str) -> None:
    if "map" in spec.containers[:-1] or ("map" in spec.containers and spec.dtype is None):
        raise UnsupportedError(f"{name} is a map whose values are not numbers or strings.")
