"""A host primitive that reads the features of serialised `Example` and `SequenceExample` messages."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from google.protobuf.message import DecodeError

from opweave.errors import InvalidInputError, quoted
from opweave.frontends.tensorflow.messages import Message, message_class
from opweave.frontends.tensorflow.tensors import require_room
from opweave.ir.dims import Dim, Symbol
from opweave.ir.dtypes import FLOAT32, INT64, STRING, Array, DType
from opweave.ir.primitive import Primitive
from opweave.ir.prims.byte_strings import shown
from opweave.ir.prims.tokens import items_and_splits
from opweave.ir.types import TensorType
from opweave.limits import check_time

FIELDS = {FLOAT32: "float_list", INT64: "int64_list", STRING: "bytes_list"}
Items = Sequence[Any] | None  # The values of a feature in one message or step, or None if it is missing.


@dataclass(frozen=True)
class Feature:
    """What it gives depends on its layout:

    - "fixed": [batch, *shape], where a missing feature takes its default.
    - "padded": [batch, longest, *shape], filled up with its default, which is one value; and the lengths.
    - "sparse": indices, values, and a tensor without elements whose other sizes are the longest rows.
    - "ragged": values, and the splits of each level.
    """

    key: str
    dtype: DType
    layout: Literal["fixed", "padded", "sparse", "ragged"]
    shape: tuple[int, ...] = ()
    has_steps: bool = False  # It is a feature list, which has one more axis and no default.
    is_required: bool = False  # Of a feature list.

    @property
    def takes_default(self) -> bool:
        return self.layout in ("fixed", "padded") and not self.has_steps

    @property
    def open_sizes(self) -> int:
        levels = 1 + self.has_steps
        return {"fixed": 0, "padded": 1, "sparse": 1 + levels, "ragged": levels}[self.layout]

    def types(self, batch: Dim, sizes: Sequence[Dim]) -> list[TensorType]:
        if self.layout in ("fixed", "padded"):
            lengths = [TensorType(INT64, (batch,))] * (self.layout == "padded")
            return [TensorType(self.dtype, (batch, *sizes, *self.shape)), *lengths]
        values = TensorType(self.dtype, (sizes[0],))
        if self.layout == "sparse":
            return [TensorType(INT64, (sizes[0], len(sizes))), values, TensorType(INT64, (0, *sizes[1:]))]
        return [values, TensorType(INT64, (batch + 1,)), *(TensorType(INT64, (size,)) for size in sizes[1:])]

    def error(self, problem: str) -> InvalidInputError:
        return InvalidInputError(f"the feature {'list ' * self.has_steps}{quoted(self.key)} {problem}.")

    def items(self, stored: Message) -> Items:
        if stored is None or (field := stored.WhichOneof("kind")) is None:
            return None
        if field != FIELDS[self.dtype]:
            raise self.error(f"holds a {field}, but the model reads it as a {FIELDS[self.dtype]}")
        return list(getattr(stored, field).value)

    def from_features(self, maps: Sequence[Message], default: Array) -> list[Array]:
        rows = [self.items(each.get(self.key)) for each in maps]
        if self.layout == "fixed":
            if None in rows and not default.size and 0 not in self.shape:
                raise self.error(f"is missing from example {rows.index(None)}, and has no default")
            self._require_room(len(rows))
            filler = default.ravel().tolist()
            return [self._whole([filler if row is None else row for row in rows])]
        values, splits = items_and_splits([row or () for row in rows], self.dtype)
        if self.layout != "padded":
            return self._listed(values, [splits])
        count = math.prod(self.shape)
        if not count or (splits % count).any():
            raise self.error(f"has a number of values that is no multiple of {count}, the size of one step")
        return self._padded(values.reshape(-1, *self.shape), splits // count, default)

    def from_lists(self, maps: Sequence[Message]) -> list[Array]:
        lists = [each.get(self.key) for each in maps]
        if self.is_required and None in lists:
            raise self.error(f"is missing from example {lists.index(None)}, which the model does not allow")
        steps = [[] if each is None else [self.items(step) or () for step in each.feature] for each in lists]
        outer, rows = np.cumsum([0, *map(len, steps)], dtype=INT64), list(itertools.chain.from_iterable(steps))
        if self.layout == "padded":
            return self._padded(self._whole(rows), outer, np.array(b"" if self.dtype == STRING else 0, self.dtype))
        values, inner = items_and_splits(rows, self.dtype)
        return self._listed(values, [outer, inner])

    def _require_room(self, count: int) -> None:
        """Defaults and padding make the result far larger than the messages."""
        require_room(count * math.prod(self.shape) * self.dtype.itemsize)

    def _whole(self, rows: Sequence[Sequence[Any]]) -> Array:
        count = math.prod(self.shape)
        if wrong := set(map(len, rows)) - {count}:
            raise self.error(f"has {min(wrong)} values, but its shape {list(self.shape)} takes {count}")
        return np.fromiter(itertools.chain.from_iterable(rows), self.dtype).reshape(len(rows), *self.shape)

    def _padded(self, steps: Array, splits: Array, fill: Array) -> list[Array]:
        lengths = np.diff(splits)
        self._require_room(len(lengths) * int(lengths.max(initial=0)))
        table = np.empty((len(lengths), lengths.max(initial=0), *self.shape), self.dtype)
        table[...] = fill.reshape(1)
        table[np.arange(table.shape[1]) < lengths[:, None]] = steps
        return [table, lengths]

    def _listed(self, values: Array, nested: Sequence[Array]) -> list[Array]:
        if self.layout == "ragged":
            return [values, *nested]
        axes, widths = [np.arange(len(nested[0]) - 1, dtype=INT64)], []
        for splits in nested:
            lengths = np.diff(splits)
            axes = [*(each.repeat(lengths) for each in axes), np.arange(splits[-1]) - splits[:-1].repeat(lengths)]
            widths.append(lengths.max(initial=0))
        return [np.stack(axes, -1), values, np.empty((0, *widths), INT64)]


@dataclass(frozen=True)
class ReadExamples(Primitive):
    """Takes a vector of messages, and the default of each feature that has one. An empty default is none."""

    are_sequences: bool
    features: tuple[Feature, ...]
    sizes: tuple[Symbol, ...]

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.sizes

    def types(self, batch: Dim) -> Iterator[list[TensorType]]:
        sizes = (each.dim for each in self.sizes)
        return (each.types(batch, list(itertools.islice(sizes, each.open_sizes))) for each in self.features)

    def infer(self, serialised: TensorType, *defaults: TensorType) -> tuple[TensorType, ...]:
        return tuple(itertools.chain.from_iterable(self.types(serialised.size)))

    def reference(self, serialised: Array, *defaults: Array) -> tuple[Array, ...]:
        messages = list(map(self._parsed, serialised.tolist()))
        maps = [(each.context if self.are_sequences else each.features).feature for each in messages]
        lists = [each.feature_lists.feature_list for each in messages] if self.are_sequences else []
        results, given = [], iter(defaults)
        for each in self.features:
            check_time()
            default = next(given) if each.takes_default else serialised[:0]
            results += each.from_lists(lists) if each.has_steps else each.from_features(maps, default)
        return tuple(results)

    def _parsed(self, serialised: bytes) -> Message:
        name = "SequenceExample" if self.are_sequences else "Example"
        try:
            return message_class(name).FromString(serialised)
        except DecodeError:
            raise InvalidInputError(f"{shown(serialised)} is not a serialised {name}.") from None
