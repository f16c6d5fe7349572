"""Parses MLIR bytecode into operations, regions and numbered values."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from opweave.errors import InvalidModelError, UnsupportedError, printable
from opweave.frontends.stablehlo.attributes import Entry, Tables
from opweave.frontends.stablehlo.cursor import Cursor, item
from opweave.limits import beyond, current_limits

MAGIC = b"ML\xefR"
NEWEST_VERSION = 6
MAX_NAME = 200  # Characters that are kept of the name of an operation, since each of its uses copies it.
_STRINGS, _DIALECTS, _ENTRIES, _OFFSETS, _IR, _PROPERTIES = 0, 1, 2, 3, 4, 8
_ATTRIBUTES, _RESULTS, _OPERANDS, _SUCCESSORS, _REGIONS, _USE_ORDERS, _HAS_PROPERTIES = (1 << bit for bit in range(7))


@dataclass
class Region:
    """Of one block, as all of StableHLO's are. Values have numbers that are unique in the file."""

    arguments: list[int] = field(default_factory=list)
    types: list[int] = field(default_factory=list)
    operations: list[Op] = field(default_factory=list)


@dataclass
class Op:
    name: str  # Such as "vhlo.add_v1".
    location: int
    attributes: int | None = None  # A dictionary.
    properties: memoryview | None = None  # The attributes that it must have, in the order of their names.
    results: list[int] = field(default_factory=list)
    types: list[int] = field(default_factory=list)
    operands: list[int] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)


def parse_module(content: memoryview) -> tuple[Op, Tables]:
    cursor = Cursor(content)
    if bytes(cursor.take(4)) != MAGIC:
        raise InvalidModelError("its module is not MLIR bytecode.")
    version, producer = cursor.number(), bytes(iter(cursor.byte, 0)).decode(errors="replace")
    if version > NEWEST_VERSION:
        found = f"{version}, from {printable(producer):.40}"
        raise UnsupportedError(f"its bytecode has version {found}, but opweave reads up to version {NEWEST_VERSION}.")
    sections: dict[int, Cursor] = {}
    while not cursor.is_done:
        sections.update([cursor.section()])
    if not sections.keys() >= {_STRINGS, _DIALECTS, _ENTRIES, _OFFSETS, _IR, *[_PROPERTIES] * (version >= 5)}:
        raise InvalidModelError("it is truncated: a section of its bytecode is missing.")
    parser = _Parser(version, sections)
    return item(parser.block(sections[_IR], [], iter(()), 0).operations, 0, "module"), parser.tables


class _Parser:
    def __init__(self, version: int, sections: dict[int, Cursor]) -> None:
        self.version, self._numbers = version, itertools.count()
        self._values_left = len(sections[_IR].content)  # Each takes at least a byte, for its type.
        text = sections[_STRINGS]
        self.strings = [str(text.take(size)[:-1], errors="replace") for size in text.several(text.number)[::-1]]
        self.dialects, self.names = self._dialects(sections[_DIALECTS])
        self.tables = Tables(self.strings, *self._entries(sections[_OFFSETS], sections[_ENTRIES]))
        stored = sections.get(_PROPERTIES)
        self.properties = stored.several(lambda: stored.take(stored.number())) if stored else []

    def _dialects(self, cursor: Cursor) -> tuple[list[str], list[str]]:
        dialects, names = [], []
        for _ in range(cursor.number()):
            at, has_version = cursor.flagged() if self.version >= 1 else (cursor.number(), False)
            dialects.append(item(self.strings, at, "string"))
            if has_version:
                cursor.section()
        if self.version >= 4:
            cursor.number()
        while not cursor.is_done:
            dialect = item(dialects, cursor.number(), "dialect")
            places = cursor.several(lambda: cursor.number() >> (self.version >= 5))
            names += [f"{dialect[:MAX_NAME]}.{item(self.strings, at, 'string')[:MAX_NAME]}" for at in places]
        return dialects, names

    def _entries(self, offsets: Cursor, stored: Cursor) -> tuple[list[Entry], list[Entry]]:
        attributes, _, entries = offsets.number(), offsets.number(), []
        while not offsets.is_done:
            dialect = item(self.dialects, offsets.number(), "dialect")
            entries += [Entry(dialect, stored.take(size), flag) for size, flag in offsets.several(offsets.flagged)]
        return entries[:attributes], entries[attributes:]

    def _region(self, cursor: Cursor, visible: list[int], depth: int) -> Region:
        if depth > current_limits().nesting:
            raise UnsupportedError(f"the nesting of its regions is {beyond('nesting')}.")
        if not (blocks := cursor.number()):
            return Region()
        self._values_left -= (count := cursor.number())
        if blocks > 1 or self._values_left < 0:
            raise InvalidModelError(
                "it is not StableHLO, or is damaged: a region has several blocks or too many values."
            )
        own = list(itertools.islice(self._numbers, count))
        visible += own
        region = self.block(cursor, visible, iter(own), depth)
        del visible[len(visible) - count :]
        return region

    def block(self, cursor: Cursor, visible: list[int], own: Iterator[int], depth: int) -> Region:
        count, has_arguments = cursor.flagged()
        region = Region()
        if has_arguments:
            for _ in range(cursor.number()):
                kind, has_location = cursor.flagged() if self.version >= 4 else (cursor.number(), True)
                region.types.append(kind)
                if has_location:
                    cursor.number()
            region.arguments = _defined(own, len(region.types))
            if self.version >= 3 and cursor.byte():
                _skip_use_orders(cursor, len(region.types))
        region.operations = [self._operation(cursor, visible, own, depth) for _ in range(count)]
        return region

    def _operation(self, cursor: Cursor, visible: list[int], own: Iterator[int], depth: int) -> Op:
        name, parts = item(self.names, cursor.number(), "operation"), cursor.byte()
        op = Op(name, cursor.number())
        if parts & _ATTRIBUTES:
            op.attributes = cursor.number()
        if parts & _HAS_PROPERTIES:
            op.properties = item(self.properties, cursor.number(), "property")
        if parts & _RESULTS:
            op.types = cursor.several(cursor.number)
            op.results = _defined(own, len(op.types))
        if parts & _OPERANDS:
            op.operands = [item(visible, at, "value") for at in cursor.several(cursor.number)]
        if parts & _SUCCESSORS:
            cursor.several(cursor.number)
        if parts & _USE_ORDERS:
            _skip_use_orders(cursor, len(op.types))
        if parts & _REGIONS:
            count, is_isolated = cursor.flagged()
            inner, scope = (
                cursor.section()[1] if is_isolated and self.version >= 2 else cursor,
                [] if is_isolated else visible,
            )
            op.regions = [self._region(inner, scope, depth + 1) for _ in range(count)]
        return op


def _defined(own: Iterator[int], count: int) -> list[int]:
    if len(values := list(itertools.islice(own, count))) < count:
        raise InvalidModelError("it is damaged: a region defines more values than it declares.")
    return values


def _skip_use_orders(cursor: Cursor, values: int) -> None:
    for _ in range(cursor.number() if values > 1 else 1):
        for _ in range(values > 1):
            cursor.number()
        for _ in range(cursor.flagged()[0]):
            cursor.number()
