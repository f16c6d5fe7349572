"""Tensors in files, and made-up ones."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opweave.errors import InvalidInputError, printable, quoted
from opweave.feeds import declared_shape
from opweave.frontends.source import TensorSpec
from opweave.ir.dtypes import FLOATS, STRING, Array


def read_feeds(arguments: Sequence[str], inputs: Sequence[TensorSpec]) -> dict[str, Array]:
    feeds: dict[str, Array] = {}
    for argument in arguments:
        name, _, path = (
            argument.partition("=") if "=" in argument and not Path(argument).exists() else ("", "", argument)
        )
        unfed = [spec.name for spec in inputs if spec.name not in feeds]
        for key, array in _read_arrays(path).items():
            if not (name or key or unfed):
                raise InvalidInputError(f"{printable(path)} is one file too many: the model has {len(inputs)} inputs.")
            if (target := name or key or unfed[0]) in feeds:
                raise InvalidInputError(f"input {quoted(target)} is given twice, the second time by {printable(path)}.")
            feeds[target] = array
    return feeds


def _read_arrays(path: str) -> dict[str, Array]:
    """The one array of an .npy file has no name."""
    try:
        loaded = np.load(path)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            return dict(loaded)
    except OSError as error:
        raise InvalidInputError(f"{printable(path)} cannot be read: {error.strerror}.") from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InvalidInputError(f"{printable(path)} is not a whole .npy or .npz file of numbers or text.") from None


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """A sequence's items are "name/0" and so on, and a map is "name/keys" and "name/values"."""
    if isinstance(value, list):
        for at, item in enumerate(value):
            yield from _flattened(f"{name}/{at}", item)
    elif isinstance(value, dict):
        yield from ((f"{name}/keys", np.array(list(value))), (f"{name}/values", np.array(list(value.values()))))
    elif value is not None:
        yield name, value


def write_arrays(path: Path, results: Mapping[str, Any]) -> None:
    """As an .npz file. `np.savez` would take outputs named "file" or "allow_pickle" for its own arguments."""
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in (part for result in results.items() for part in _flattened(*result)):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, np.array(array.tolist()) if array.dtype == STRING else array)
    except OSError as error:
        raise InvalidInputError(f"{printable(str(path))} cannot be written: {error.strerror}.") from None


def made_up(spec: TensorSpec) -> Array:
    """Random floats, or ones, which are valid as token ids and as masks."""
    if spec.containers:
        raise InvalidInputError(f"input {quoted(spec.name)} is a {spec.containers[0]}, which only Python can feed.")
    if spec.dtype is None or spec.shape is None or not all(isinstance(size, int) for size in spec.shape):
        raise InvalidInputError(
            f"input {quoted(spec.name)} has the open shape {declared_shape(spec)}. "
            f"Give a file for it, or its sizes with --shape {printable(spec.name)}=..."
        )
    shape = [size for size in spec.shape if isinstance(size, int)]
    if spec.dtype in FLOATS:
        return np.random.default_rng(0).standard_normal(shape).astype(spec.dtype)
    return np.full(shape, "a" if spec.dtype == STRING else 1, spec.dtype)
