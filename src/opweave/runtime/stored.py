"""Plans as files, so that a process can run one without translating or compiling.

A file is an `.npz` archive: `table` is JSON that lists the plan's records, each after those it refers to, and the
other members are its arrays. It holds machine code, so it must come from a trusted place. Only the release that
wrote it reads it: it is a cache of work, never the only copy of anything.
"""

from __future__ import annotations

import dataclasses
import importlib
import json
import zipfile
from importlib.metadata import version
from typing import IO, Any

import numpy as np

from opweave.errors import InvalidInputError, UnsupportedError
from opweave.ir import dims
from opweave.ir.dims import Symbol, SymDim, Term
from opweave.ir.dtypes import STRING, Array, dtype_name, dtype_named
from opweave.ir.prims.control import Deferred
from opweave.providers.memory import allocate_lasting

FORMAT_VERSION = 1


def _stamp() -> list[Any]:
    return [FORMAT_VERSION, version("opweave")]


def save_plan(plan: Any, file: IO[bytes]) -> None:
    """`plan` is a `Plan`, or a record that holds one."""
    writer = _Writer()
    writer.reference(plan)
    table = json.dumps({"version": _stamp(), "records": writer.records}).encode()
    np.savez(file, *writer.arrays, table=np.frombuffer(table, np.uint8))


def load_plan(file: IO[bytes]) -> Any:
    try:
        with np.load(file) as archive:
            table = json.loads(archive["table"].tobytes())
            if table["version"] != _stamp():
                raise InvalidInputError(f"the plan has version {table['version']}, but this is {_stamp()}.")
            built: list[Any] = []
            for kind, *parts in table["records"]:
                built.append(
                    _build(kind, [built[each[0]] if isinstance(each, list) else each for each in parts], archive)
                )
            return built[-1]
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError, TypeError, AttributeError, ImportError) as error:
        raise InvalidInputError(f"the stored plan is damaged ({error}).") from error


class _Writer:
    def __init__(self) -> None:
        self.records: list[list[Any]] = []
        self.arrays: list[Array] = []
        self._seen: dict[int, tuple[int, Any]] = {}  # Holding the item keeps its id from being used again.

    def reference(self, item: Any) -> Any:
        """A JSON scalar as it is, and anything else as [its place in the table]."""
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if id(item) not in self._seen:
            kind, *parts = self._parts(item)
            self.records.append([kind, *map(self.reference, parts)])
            self._seen[id(item)] = len(self.records) - 1, item
        return [self._seen[id(item)][0]]

    def _parts(self, item: Any) -> list[Any]:
        match item:
            case tuple():
                return ["tuple", *item]
            case np.dtype():
                return ["dtype", dtype_name(item)]
            case np.ndarray() if item.dtype == STRING:
                return ["strings", item.shape, *item.flat]
            case np.ndarray():
                return ["array", self._member(np.ascontiguousarray(item).reshape(-1)), item.dtype, item.shape]
            case bytes():
                return ["bytes", self._member(np.frombuffer(item, np.uint8))]
            case Symbol():
                return ["symbol", item.name, item.low, item.high]
            case Term():
                return ["term", item.function, item.left, item.right]
            case SymDim():
                return ["sum", *item.terms.items()]
            case Deferred():
                raise UnsupportedError(f"the plan cannot be stored, because a part of it is {item.reason}.")
        fields = [getattr(item, field.name) for field in dataclasses.fields(item)]
        return ["record", type(item).__module__.removeprefix("opweave."), type(item).__name__, *fields]

    def _member(self, array: Array) -> str:
        self.arrays.append(array.view(np.uint8))
        return f"arr_{len(self.arrays) - 1}"


def _build(kind: str, parts: list[Any], archive: Any) -> Any:
    match kind:
        case "tuple":
            return tuple(parts)
        case "dtype":
            return dtype_named(*parts)
        case "strings":
            return np.array(parts[1:], STRING).reshape(parts[0])
        case "array":
            stored = archive[parts[0]]
            memory = allocate_lasting(stored.size)
            memory[:] = stored
            return memory.view(parts[1]).reshape(parts[2])
        case "bytes":
            return archive[parts[0]].tobytes()
        case "symbol":
            return Symbol(*parts)
        case "term":
            return dims.rebuild_term(*parts)
        case "sum":
            return sum(
                coefficient * dims.product(atom.dim if isinstance(atom, Symbol) else atom for atom in monomial)
                for monomial, coefficient in parts
            )
    module, name, *fields = parts
    record = getattr(importlib.import_module(f"opweave.{module}"), name)
    return record(**{field.name: item for field, item in zip(dataclasses.fields(record), fields, strict=True)})
