"""Results in files."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opweave.cli.json_tensors import json_text
from opweave.cli.terminal import note, writing
from opweave.errors import printable
from opweave.ir.dtypes import STRING, Array


def write_results(path: Path, results: Mapping[str, Any]) -> None:
    with writing(path) as file:
        if path.suffix.lower() == ".json":
            file.write(f"{json_text(results)}\n".encode())
            return
        if path.suffix.lower() != ".npz":
            note(f"{printable(str(path))} is written as an .npz file, whatever its name. The other choice is .json.")
        # `np.savez` would take outputs named "file" or "allow_pickle" for its own arguments.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in flattened(results).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _as_text(array) if array.dtype == STRING else array)


def _as_text(strings: Array) -> Array:
    """Objects would be pickled."""
    return np.array(strings.tolist()) if strings.size else strings.astype(str)


def flattened(results: Mapping[str, Any]) -> dict[str, Array]:
    """A sequence's items are "name/0" and so on, and a map is "name/keys" and "name/values"."""
    return dict(part for result in results.items() for part in _parts(*result))


def _parts(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(value, list):
        for at, item in enumerate(value):
            yield from _parts(f"{name}/{at}", item)
    elif isinstance(value, dict):
        yield from ((f"{name}/keys", np.array(list(value))), (f"{name}/values", np.array(list(value.values()))))
    elif value is not None:
        yield name, value


def gathered(parts: Mapping[str, Any], name: str) -> Any:
    """Undoes `flattened` for one result."""
    if name in parts:
        return parts[name]
    if f"{name}/keys" in parts:
        return dict(zip(*(np.ravel(parts.get(f"{name}/{side}", [])).tolist() for side in ("keys", "values"))))
    count = len({key.removeprefix(f"{name}/").partition("/")[0] for key in parts if key.startswith(f"{name}/")})
    return [gathered(parts, f"{name}/{at}") for at in range(count)]
