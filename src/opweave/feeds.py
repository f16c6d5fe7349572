"""Checks what a caller feeds or pins against a model's declared inputs."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from opweave.errors import InvalidInputError, OutOfMemoryError, printable, quoted, unknown_name
from opweave.frontends.source import TensorSpec
from opweave.ir.device_arrays import DeviceArray
from opweave.ir.dims import MAX_OPEN_DIM
from opweave.ir.dtypes import ALL, FLOATS, INTEGERS, STRING, Array, dtype_name
from opweave.ir.types import format_shape
from opweave.limits import excess
from opweave.providers.provider import DeviceProvider

_PINNED_FOR_CUDA = 3  # One of DLPack's kinds of device.


def folded(name: str) -> str:
    """The same for all the ways in which a column or a key may spell an input's name."""
    return unicodedata.normalize("NFC", name.strip().removesuffix(":0").casefold())


def row_size(spec: TensorSpec) -> int | None:
    """How many columns of a table it takes, if that is fixed."""
    sizes = [size for size in (spec.shape or ())[1:] if isinstance(size, int)]
    return math.prod(sizes) if spec.shape is not None and len(sizes) == len(spec.shape[1:]) else None


def declared_shape(spec: TensorSpec) -> str:
    return printable(format_shape(tuple("?" if size is None else size for size in spec.shape or ())))


def check_shape(file: str, spec: TensorSpec, shape: Sequence[Any]) -> None:
    """Entries of `shape` that are not integers match anything."""
    if spec.shape is None:
        return
    found = f"{file}: input {quoted(spec.name)} has shape {format_shape(tuple(shape))}"
    if len(shape) != len(spec.shape):
        raise InvalidInputError(f"{found}, but it must have {len(spec.shape)} axes: {declared_shape(spec)}.")
    for axis, (size, wanted) in enumerate(zip(shape, spec.shape)):
        if isinstance(size, int) and isinstance(wanted, int) and size != wanted:
            raise InvalidInputError(f"{found}, but axis {axis} must be {wanted}, as in {declared_shape(spec)}.")
        if isinstance(size, int) and not 0 <= size <= MAX_OPEN_DIM:
            raise InvalidInputError(f"{found}, but sizes must be from 0 to {MAX_OPEN_DIM}.")


def pinned(file: str, specs: Sequence[TensorSpec], shapes: Mapping[str, Sequence[Any]]) -> tuple[TensorSpec, ...]:
    by_name = {spec.name: spec for spec in specs}
    if not isinstance(shapes, Mapping):
        raise InvalidInputError(f"shapes is {shapes!r:.60}, but it must map input names to shapes.")
    for name, shape in shapes.items():
        if name not in by_name:
            raise unknown_name(file, "input", name, by_name)
        if not isinstance(shape, list | tuple) or not all(isinstance(n, int | np.integer | str | None) for n in shape):
            raise InvalidInputError(f"shapes gives {shape!r:.60} for {quoted(name)}, but it must list sizes or None.")
        sizes = [size if isinstance(size, str | None) else int(size) for size in shape]
        check_shape(file, by_name[name], sizes)
        declared = by_name[name].shape or (None,) * len(sizes)
        merged = (old if new is None or isinstance(old, int) else new for new, old in zip(sizes, declared))
        by_name[name] = replace(by_name[name], shape=tuple(merged))
    return tuple(by_name.values())


def _as_text(item: str | bytes) -> str:
    return item.decode() if isinstance(item, bytes) else str(item)


def _as_bytes(item: str | bytes) -> bytes:
    return bytes(item) if isinstance(item, bytes) else item.encode()


def _as_numpy(fed: Any) -> Array:
    """Some arrays have no `__array__`, and PyTorch's refuses bfloat16, float8 and whatever is on a GPU."""
    if not hasattr(fed, "__dlpack__"):
        return np.asarray(fed)
    with suppress(TypeError):
        if hasattr(fed, "__array__"):
            return np.asarray(fed)
    with suppress(BufferError, RuntimeError):
        return np.from_dlpack(fed)
    return _through_dlpack(fed)


def _through_dlpack(fed: Any) -> Array:
    """NumPy's own `from_dlpack` knows no narrow floats."""
    from opweave.providers.gpu.cuda import dlpack

    if fed.__dlpack_device__()[0] not in (dlpack.CPU, _PINNED_FOR_CUDA):
        raise BufferError("it is on a device that the model does not run on. Copy it to the host.")
    pointer, dtype, shape, strides = dlpack.view_of(capsule := fed.__dlpack__())
    if 0 in shape:
        return np.empty(shape, dtype)
    steps = strides and tuple(stride * dtype.itemsize for stride in strides)
    layout = {"version": 3, "data": (pointer, True), "typestr": f"|V{dtype.itemsize}", "shape": shape, "strides": steps}
    return np.asarray(SimpleNamespace(__array_interface__=layout, owner=capsule)).view(dtype)


def as_array(file: str, spec: TensorSpec, fed: Any) -> Array:
    """The feed as a contiguous array. Arrays must have the declared dtype; Python's own numbers are converted."""
    if (
        type(fed) is np.ndarray
        and fed.dtype is spec.dtype is not STRING
        and (flags := fed.flags).c_contiguous
        and flags.aligned
    ):
        return fed
    where = f"{file}: input {quoted(spec.name)}"
    try:
        array = _as_numpy(fed)
        # NumPy's own string types drop trailing NULs.
        array = np.asarray(fed, object) if array.dtype.kind in "SU" else array
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise InvalidInputError(f"{where} is not a tensor: {error}") from None
    if cause := excess(array.nbytes):  # A broadcast view may stand for far more than it holds.
        raise OutOfMemoryError(f"{where}: {cause}")
    if array.dtype.kind in "SUO":
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise InvalidInputError(f"{where} is of type {type(fed).__name__}, and holds neither numbers nor strings.")
        try:
            texts = list(map(_as_bytes if spec.holds_bytes else _as_text, array.flat))
        except UnicodeError as error:
            raise InvalidInputError(f"{where} holds text that is not UTF-8: {error}") from None
        array = np.array(texts, STRING).reshape(array.shape)
    dtype = array.dtype.newbyteorder("=") if array.dtype.byteorder == ">" else array.dtype
    if spec.dtype is not None and dtype != spec.dtype and type(fed) in (list, tuple, int, float):
        with np.errstate(all="ignore"):
            is_number = dtype in INTEGERS | FLOATS and spec.dtype in INTEGERS | FLOATS
            if is_number and (spec.dtype in FLOATS or np.array_equal(array.astype(spec.dtype), array)):
                dtype = spec.dtype
    if dtype not in ALL or (spec.dtype is not None and dtype != spec.dtype):
        wanted = "a numeric or string dtype" if spec.dtype is None else dtype_name(spec.dtype)
        raise InvalidInputError(f"{where} has dtype {dtype_name(dtype)}, but it must be {wanted}.")
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])


def as_device_array(file: str, spec: TensorSpec, fed: Any, device: DeviceProvider) -> DeviceArray | None:
    """None if the feed is not on a device."""
    array = None if isinstance(fed, np.ndarray) else fed if isinstance(fed, DeviceArray) else device.adopt(fed)
    if array is not None and spec.dtype is not None and array.dtype != spec.dtype:
        found = f"{file}: input {quoted(spec.name)} has dtype {dtype_name(array.dtype)}"
        raise InvalidInputError(f"{found}, but it must be {dtype_name(spec.dtype)}.")
    return array


def as_container(file: str, spec: TensorSpec, fed: Any, *, may_vary: bool = False) -> Any:
    """A list, a dict or None with checked contents. The tensors of a sequence `may_vary` in shape."""
    if not spec.containers:
        array = as_array(file, spec, fed)
        if not may_vary:
            check_shape(file, spec, array.shape)
        return array
    container, inner = spec.containers[0], replace(spec, containers=spec.containers[1:])
    if container == "optional":
        return None if fed is None else as_container(file, inner, fed, may_vary=may_vary)
    if container == "sequence" and isinstance(fed, list | tuple):
        return [as_container(file, inner, item, may_vary=True) for item in fed]
    if container == "map" and isinstance(fed, list | tuple) and len(fed) == 1:
        [fed] = fed  # ONNX Runtime takes a batch of one.
    if container == "map" and isinstance(fed, Mapping):
        keys = as_array(file, replace(spec, dtype=spec.key_dtype), list(fed)) if fed else np.empty(0)
        values = as_array(file, spec, list(fed.values())) if fed else keys
        if values.size == keys.size:
            return dict(zip(keys.tolist(), values.ravel().tolist()))
    wanted = "a list of its items" if container == "sequence" else "a dict of single numbers or strings"
    raise InvalidInputError(f"{file}: input {quoted(spec.name)} is a {container}, so it must be {wanted}: {fed!r:.60}.")
