"""The files of one model."""

from __future__ import annotations

import mmap
import os
from pathlib import Path, PureWindowsPath

from opweave.errors import InvalidInputError, InvalidModelError, OpweaveError, UnsupportedError, printable, quoted

MAP_FROM_BYTES = 32 << 20  # A larger file is mapped, so that its weights are never in memory twice.
_STREAM_FOLDERS = ("/dev", "/dev/fd", "/proc/self/fd")  # Whoever names /dev/stdin, or a shell's <(...), means a pipe.


def _model_file(folder: Path) -> Path:
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if os.path.exists(folder / name):
            return folder / name
    within = [each.parent.name for each in sorted(folder.glob("*/saved_model.pb"))]
    hint = (
        f" Its folder {quoted(within[-1])} has one." if within else " For any other model, give the path of its file."
    )
    raise InvalidModelError(f"{printable(str(folder))} is a folder with no saved_model.pb in it.{hint}")


def _check_is_file(path: Path) -> None:
    """Reading a pipe or a device might never end."""
    if os.path.exists(path) and not path.is_file():
        raise InvalidModelError(f"{printable(str(path))} is not an ordinary file.")


def _homes(model: Path) -> list[Path]:
    """Where a model's other files may really lie: beside it, beside what it links to, or among a hub's blobs."""
    folder = model.absolute().parent.resolve()
    repositories = [each.parent for each in folder.parents if each.name == "snapshots" and "--" in each.parent.name]
    # A Hugging Face cache has blobs for each repository, and others that all share.
    blobs = [owner / "blobs" for repository in repositories for owner in (repository, repository.parent)]
    return [folder, model.resolve().parent, *blobs]


class Files:
    def __init__(self, source: str | os.PathLike[str] | bytes) -> None:
        self._mapped: list[tuple[Path, os.stat_result]] = []
        self._beside: dict[str, memoryview] = {}
        self._offered: dict[bytes, str] = {}
        self.stem = ""  # The file's name without its last suffix.
        if isinstance(source, bytes | bytearray | memoryview):
            self.name, self._folder, self.content = "the model in memory", None, memoryview(bytes(source))
        elif isinstance(source, str | os.PathLike):
            # Links are left as they are: in a Hugging Face cache, a model's other files lie beside the link.
            path = Path(source)
            self.name = printable(path.name or path.absolute().name)
            path = _model_file(path) if os.path.isdir(path) else path
            if str(path.parent) not in _STREAM_FOLDERS:
                _check_is_file(path)
            self.stem, self._folder, self.content = path.stem, path.absolute().parent, self._read(path)
            self._homes = _homes(path)
        else:
            raise InvalidInputError(f"source is of type {type(source).__name__}, but it must be a path or bytes.")

    def beside(self, location: str) -> memoryview:
        """Another file that the model names."""
        if self._folder is None:
            raise InvalidModelError(f"its data is in the file {quoted(location)}: load the model by its path.")
        strictest = PureWindowsPath(location)
        if strictest.anchor or ".." in strictest.parts:
            raise InvalidModelError(f"its data is in {quoted(location)}, but must be within the model's folder.")
        if location not in self._beside:
            self._beside[location] = self._read_other(self._folder / location)
        return self._beside[location]

    @property
    def others(self) -> list[str]:
        """The locations of those that have been read beside it."""
        return list(self._beside)

    @property
    def size(self) -> int:
        return sum(map(len, (self.content, *self._beside.values())))

    @property
    def assets(self) -> list[bytes]:
        return list(self._offered)

    def has(self, location: str) -> bool:
        return self._folder is not None and os.path.exists(self._folder / location)

    def offer(self, location: str) -> bytes:
        """The path of a file that belongs to the model, which `offered` will then read."""
        path = os.fsencode(location if self._folder is None else self._folder / location)
        self._offered[path] = location
        return path

    def offered(self, path: bytes) -> memoryview:
        """A file that a node names by its path."""
        if path not in self._offered:
            raise UnsupportedError(f"it reads {quoted(os.fsdecode(path))}, which is not one of the model's assets.")
        return self.beside(self._offered[path])

    def named_in(self, error: OpweaveError) -> OpweaveError:
        return error if str(error).startswith(self.name) else type(error)(f"{self.name}: {error}")

    def check_unchanged(self) -> None:
        """Call before reading again: a mapping shows whatever has been written over its file since."""
        for path, before in self._mapped:
            now = path.stat() if path.exists() else None
            same_file = now is not None and os.path.samestat(before, now)
            if now and same_file and (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                raise InvalidModelError(f"{printable(str(path))} was overwritten after it was loaded. Load it again.")

    def _read_other(self, path: Path) -> memoryview:
        _check_is_file(path)
        if os.path.exists(path) and not any(map(path.resolve().is_relative_to, self._homes)):
            found = f"{printable(str(path))} leads by a link to {printable(str(path.resolve()))}"
            raise InvalidModelError(f"{found}, but must be within the model's folder. Put a copy there.")
        return self._read(path)

    def _read(self, path: Path) -> memoryview:
        try:
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                if status.st_size < MAP_FROM_BYTES:
                    return memoryview(file.read())
                self._mapped.append((path.absolute(), status))
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise InvalidModelError(f"{printable(str(path))} cannot be read: {cause}.") from error
