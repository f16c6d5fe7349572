"""The tensors that a command is given: read from files, or made up."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opweave.cli import images, json_tensors, tables
from opweave.errors import InvalidInputError, InvalidModelError, OutOfMemoryError, printable, quoted
from opweave.feeds import declared_shape
from opweave.frontends.files import Files
from opweave.frontends.source import TensorSpec
from opweave.ir.dtypes import FLOATS, STRING, Array
from opweave.limits import DEFAULT_LIMITS, enforcing, excess

_NUMPY_MAGIC = (b"\x93NUMPY", b"PK")


@dataclass(frozen=True)
class Reader:
    columns: str | None = None
    decimal: str | None = None
    mean: str = "0"
    std: str = "1"
    kind: str = "input"  # What the tensors are to the model.

    def read(self, arguments: Sequence[str] | None, specs: Sequence[TensorSpec]) -> dict[str, Any]:
        tensors: dict[str, Any] = {}
        by_name = {name: spec for spec in specs for name in (spec.name.removesuffix(":0"), spec.name)}
        for argument in arguments or ():
            is_named = "=" in argument and not os.path.exists(argument)
            name, _, path = argument.partition("=") if is_named else ("", "", argument)
            unfed = [spec for spec in specs if spec.name not in tensors]
            takers = [by_name.get(name) or TensorSpec(name, None, None)] if name else unfed
            with enforcing(printable(path), DEFAULT_LIMITS):
                in_file = self._read_file(path, takers, by_name)
            for key, value in in_file.items():
                if not (name or key or unfed):
                    found = f"the model has {len(specs)} {self.kind}s"
                    raise InvalidInputError(f"{printable(path)} is one file too many: {found}.")
                target = name or key or unfed[0].name
                spec = by_name.get(target)
                if (target := spec.name if spec else target) in tensors:
                    twice = f"is given twice, the second time by {printable(path)}"
                    raise InvalidInputError(f"{self.kind} {quoted(target)} {twice}.")
                tensors[target] = _relabelled(value, spec)
        return tensors

    def _read_file(self, path: str, takers: Sequence[TensorSpec], specs: dict[str, TensorSpec]) -> dict[str, Any]:
        """A tensor that has no name is for the first of the `takers`."""
        file, suffix = printable(path), Path(path).suffix.lower()
        first = takers[0] if takers else TensorSpec("", None, None)
        try:
            content = Path(path).read_bytes()
        except OSError as error:
            raise InvalidInputError(f"{file} cannot be read: {error.strerror}.") from None
        if content.startswith(_NUMPY_MAGIC) and (suffix != ".csv" or not content.startswith(b"PK")):
            arrays = _read_numpy(file, content)
            # `np.savez` numbers the arrays that it is given no names for.
            is_numbered = [key.removeprefix("arr_") for key in arrays] == list(map(str, range(len(arrays))))
            if is_numbered and len(arrays) <= len(takers) and specs.keys().isdisjoint(arrays):
                return {spec.name: array for spec, array in zip(takers, arrays.values())}
            return arrays
        if suffix == ".pb":
            name, value = _read_onnx_value(path, first)
            is_known = name in specs or (self.kind != "input" and not Path(path).stem.startswith("output_"))
            return {name if is_known else "": value}
        if suffix == ".json":
            return json_tensors.read_json(file, content, first, specs, takers, self.columns)
        if suffix in (".csv", ".tsv", ".txt"):
            return tables.read_csv(file, content, takers or [first], self.columns, self.decimal)
        if suffix in images.SUFFIXES:
            return {"": images.read_image(file, content, first, self.mean, self.std)}
        raise _not_numpy(file)


def _not_numpy(file: str) -> InvalidInputError:
    others = "Other files must end in .pb, .json, .csv or the suffix of an image"
    return InvalidInputError(f"{file} is not a whole .npy or .npz file of numbers or text. {others}.")


def _read_numpy(file: str, content: bytes) -> dict[str, Array]:
    try:
        loaded = np.load(io.BytesIO(content))
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except MemoryError as error:
        raise OutOfMemoryError(f"{file} is damaged, or too large: {error}.") from None
    except Exception:  # Its header is parsed as Python and its archive by one of four codecs, each with its own errors.
        raise _not_numpy(file) from None
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):  # Another zip file, such as a workbook.
        raise _not_numpy(file)
    return arrays


def _relabelled(value: Any, spec: TensorSpec | None) -> Any:
    """NumPy saves bfloat16 and its like as bytes of no type."""
    is_raw = isinstance(value, np.ndarray) and value.dtype.type is np.void and value.dtype.names is None
    if is_raw and spec and spec.dtype is not None and spec.dtype.kind == "V" and spec.dtype.itemsize == value.itemsize:
        return value.view(spec.dtype)
    return value


def _read_onnx_value(path: str, spec: TensorSpec) -> tuple[str, Any]:
    """The file does not say which message it holds, so the spec does."""
    import onnx
    from google.protobuf.message import DecodeError
    from onnx import numpy_helper

    from opweave.frontends.onnx.tensors import read_tensor

    files = Files(path)
    readers: dict[str, tuple[Any, Any]] = {
        "tensor": (onnx.TensorProto, lambda message: read_tensor(message, files)),
        "sequence": (onnx.SequenceProto, numpy_helper.to_list),
        "optional": (onnx.OptionalProto, numpy_helper.to_optional),
        "map": (onnx.MapProto, numpy_helper.to_dict),
    }
    message_type, read = readers[kind := next(iter(spec.containers), "tensor")]
    try:
        message = message_type.FromString(bytes(files.content))
        return str(message.name), read(message)
    except (DecodeError, InvalidModelError, ValueError, TypeError, KeyError, IndexError) as error:
        raise InvalidInputError(f"{printable(path)} is not an ONNX {kind}: {printable(str(error))}") from None


def with_made_up(feeds: dict[str, Any], specs: Sequence[TensorSpec], seed: int) -> dict[str, Any]:
    random = np.random.default_rng(seed)
    unfed = [spec for spec in specs if spec.name not in feeds and spec.containers[:1] != ("optional",)]
    return feeds | {spec.name: _made_up(spec, random) for spec in unfed}


def _made_up(spec: TensorSpec, random: np.random.Generator) -> Array:
    """Random floats, or ones, which are valid as token ids and as masks."""
    if spec.containers:
        raise InvalidInputError(
            f"input {quoted(spec.name)} is a {spec.containers[0]}. Give a .json or .pb file for it."
        )
    if spec.dtype is None or spec.shape is None or not all(isinstance(size, int) for size in spec.shape):
        raise InvalidInputError(
            f"input {quoted(spec.name)} has the open shape {declared_shape(spec)}. "
            f"Give a file for it, or its sizes with --shape {printable(spec.name)}=..."
        )
    shape = [size for size in spec.shape if isinstance(size, int)]
    too_large = OutOfMemoryError(f"input {quoted(spec.name)} does not fit in memory with the shape {shape}.")
    if excess(math.prod(shape) * (spec.dtype.itemsize + 8 * (spec.dtype in FLOATS))):  # Floats are drawn as float64.
        raise too_large
    try:
        if spec.dtype in FLOATS:
            return random.standard_normal(shape).astype(spec.dtype)
        return np.full(shape, "a" if spec.dtype == STRING else 1, spec.dtype)
    except (MemoryError, ValueError):  # The latter if it is empty, and its other sizes do not fit in an address.
        raise too_large from None
