"""A model as it travels to another process: its files, the options that it was loaded with, and its state."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opweave.errors import InvalidModelError, UnsupportedError, printable
from opweave.frontends.files import Files

if TYPE_CHECKING:
    from opweave.model import Model

FORMAT_VERSION = 1


def options_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Copies, since the caller may change its lists and dicts later."""
    return {name: _copied(value) for name, value in arguments.items() if name != "source"}


def _copied(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    return list(value) if isinstance(value, list) else value


def files_of(source: str | os.PathLike[str] | bytes | Files) -> Files:
    return source if isinstance(source, Files) else Files(source)


class Parcel:
    def __init__(self, model: Model) -> None:
        held = model._held()
        files, state = held.default.source.files, held.state
        files.check_unchanged()
        assets = [location for location in files._offered.values() if files.has(location)]
        self.version, self.options = FORMAT_VERSION, model._options
        self.name, self.stem, self.content = files.name, files.stem, bytes(files.content)
        self.folder = files._folder and str(files._folder)  # A SavedModel's state may hold the paths of its assets.
        self.others = {location: bytes(files.beside(location)) for location in (*files.others, *assets)}
        self.state = None if state.is_as_loaded(state.resources) else state.arrays()

    def open(self, **changed_options: Any) -> Model:
        from opweave.model import load

        if self.version > FORMAT_VERSION:
            raise UnsupportedError(f"the model was pickled in format {self.version}, which needs a newer opweave.")
        files: Any = _CarriedFiles(self)
        model = load(files, **self.options | changed_options)
        if self.state is not None:
            held = model._held()
            pruner = held.default.source.pruner
            for array in self.state.values():
                array.flags.writeable = False
            held.state.restore(self.state, pruner.variables() if pruner else {})
        return model


class _CarriedFiles(Files):
    """It never looks at the disk."""

    def __init__(self, parcel: Parcel) -> None:
        super().__init__(parcel.content)
        self.name, self.stem, self._folder = parcel.name, parcel.stem, Path(parcel.folder) if parcel.folder else None
        self._carried = {Path(parcel.folder or "", location): content for location, content in parcel.others.items()}

    def has(self, location: str) -> bool:
        return self._folder is not None and self._folder / location in self._carried

    def _read_other(self, path: Path) -> memoryview:
        if path not in self._carried:
            raise InvalidModelError(f"{printable(str(path))} was not among the model's files when it was pickled.")
        return memoryview(self._carried[path])
