"""The `onnx.backend` interface. Keywords that `opweave.load` takes are passed on to it."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend.base import BackendRep, namedtupledict

from opweave.errors import InvalidInputError, UnsupportedError
from opweave.model import Model, load

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

Source = ModelProto | str | os.PathLike[str] | bytes


class PreparedModel(BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._names = [spec.name for spec in model.outputs]
        self._results = namedtupledict("Outputs", self._names)

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """`inputs` is a list, a dict or one array. The results can be indexed by position or by name."""
        results = self.model.run([inputs] if isinstance(inputs, np.ndarray | np.generic) else inputs)
        return self._results(*(results[name] for name in self._names))


def supports_device(device: str) -> bool:
    return device.partition(":")[0].upper() == "CPU"


def is_compatible(model: Source, device: str = "CPU", **options: Any) -> bool:
    try:
        prepare(model, device, **options).model.close()
    except UnsupportedError:
        return False
    return True


def prepare(model: Source, device: str = "CPU", **options: Any) -> PreparedModel:
    if not supports_device(device):
        raise UnsupportedError(f"device is {device!r}, but only CPU is supported.")
    # ONNX's test runner passes its tolerances along with the options.
    known = {name: value for name, value in options.items() if name in inspect.signature(load).parameters}
    return PreparedModel(load(model.SerializeToString() if isinstance(model, ModelProto) else model, **known))


def run_model(model: Source, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: NodeProto,
    inputs: Sequence[Any] | Mapping[str, Any],
    device: str = "CPU",
    outputs_info: Any = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """`inputs` has one value for each input that the node names. The opset of its domain defaults to the newest."""
    names = [name for name in node.input if name]
    if not isinstance(inputs, Mapping) and len(inputs) not in (len(names), len(set(names))):
        raise InvalidInputError(f"the {node.op_type} node has {len(names)} inputs, but {len(inputs)} are given.")
    if not isinstance(inputs, Mapping):
        inputs = dict(zip(names if len(inputs) == len(names) else dict.fromkeys(names), inputs))
    declared = [helper.make_value_info(name, _type_of(value)) for name, value in inputs.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    newest = {"": defs.onnx_opset_version(), "ai.onnx.ml": defs.onnx_ml_opset_version()}
    versions = newest | {node.domain: opset_version or newest.get(node.domain, 1)}
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    model = helper.make_model(helper.make_graph([node], "node", declared, outputs), opset_imports=opsets)
    return run_model(model, inputs, device, **options)


def _type_of(value: Any) -> Any:
    if value is None:
        return helper.make_optional_type_proto(helper.make_tensor_type_proto(0, None))
    if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
        return helper.make_sequence_type_proto(_type_of(value[0]) if value else helper.make_tensor_type_proto(0, None))
    if isinstance(value, dict):
        key, item = next(iter(value.items()), (0, 0.0))
        scalar = _type_of(np.float32(item) if type(item) is float else item)
        return helper.make_map_type_proto(_type_of(key).tensor_type.elem_type, scalar)
    array = np.asarray(value)
    dtype = np.dtype(object) if array.dtype.kind in "SU" else array.dtype
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), array.shape)
