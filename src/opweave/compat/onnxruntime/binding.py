"""`IOBinding`: inputs and outputs that stay attached to a session from run to run."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from opweave.compat.errors import InputRuntimeError, InputValueError, UnsupportedRuntimeError
from opweave.compat.onnxruntime.values import OrtValue, device_of, dtype_of
from opweave.errors import quoted, unknown_name
from opweave.ir.containers import unshared
from opweave.ir.device_arrays import on_host
from opweave.ir.dtypes import bit_width
from opweave.ir.types import TensorType
from opweave.model_access import file_of
from opweave.providers.provider import DeviceProvider

if TYPE_CHECKING:
    from opweave.compat.onnxruntime.session import InferenceSession


def _at_address(device_type: str, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    """As with ONNX Runtime, the caller vouches for the memory."""
    if device_type.lower() != "cpu":
        advice = "Bind an OrtValue, which OrtValue.from_dlpack makes without a copy, or do without IO binding."
        raise UnsupportedRuntimeError(f"an address on {device_type!r} cannot be bound. {advice}")
    dtype, sizes = dtype_of(element_type), tuple(map(int, shape))
    if dtype.kind in "OSU" or bit_width(dtype) < 8 * dtype.itemsize:
        raise UnsupportedRuntimeError(f"{dtype} cannot be bound by address. Use bind_cpu_input, or bind no buffer.")
    if min(sizes, default=0) < 0 or ((length := math.prod(sizes) * dtype.itemsize) and not address):
        raise InputRuntimeError(f"a tensor of shape {list(sizes)} cannot lie at address {address}.")
    memory: Any = (ctypes.c_char * length).from_address(address) if length else bytearray()
    return OrtValue(np.frombuffer(memory, dtype).reshape(sizes))


class IOBinding:
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        # A value to write into, or else the device on which each run leaves a new one.
        self._outputs: dict[str, OrtValue | DeviceProvider | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        session = self._session
        if name not in (known := [each.name for each in (*session._inputs_meta, *session._overridable_initializers)]):
            raise InputRuntimeError(str(unknown_name(file_of(session._sess), "input", name, known)))
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self.bind_cpu_input(name, _at_address(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._outputs[name] = device_of(device_type, device_id)
        elif element_type is None or shape is None:
            raise InputValueError(f"output {quoted(name)} has a buffer_ptr, so it needs an element_type and a shape.")
        else:
            self._outputs[name] = _at_address(device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def synchronize_inputs(self) -> None:
        """Binding starts no work that would have to end."""

    def synchronize_outputs(self) -> None:
        """A run ends only when its work has."""

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [each.numpy().copy() if each.is_tensor() else unshared(each._value) for each in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs, self._results = {}, []

    def _devices(self) -> list[DeviceProvider | None]:
        return [each._device if isinstance(each, OrtValue) else each for each in self._outputs.values()]

    def _deliver(self, results: Mapping[str, Any], source: DeviceProvider | None) -> None:
        """`source` is the device on which results may be."""
        delivered = []
        for (name, target), device in zip(self._outputs.items(), self._devices()):
            result = results[name] if device is source else on_host(results[name])
            if not isinstance(target, OrtValue):
                delivered.append(OrtValue(result, device))
                continue
            made, room = (TensorType(each.dtype, each.shape) for each in (OrtValue(result)._tensor(), target._tensor()))
            if made != room:
                raise InputRuntimeError(f"output {quoted(name)} is {made}, but the buffer bound to it is {room}.")
            target._store(result)
            delivered.append(target)
        self._results = delivered
