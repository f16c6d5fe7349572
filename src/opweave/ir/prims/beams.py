"""The host primitive that decodes connectionist temporal classification by a beam search over prefixes."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from opweave.errors import InvalidInputError
from opweave.ir.budget import reserve
from opweave.ir.dtypes import INT64, Array
from opweave.ir.primitive import Primitive
from opweave.ir.types import TensorType
from opweave.limits import check_time

NEVER = -math.inf  # Probabilities are kept as logarithms.
_PREFIX_BYTES = 512


@dataclass(eq=False)
class _Prefix:
    parent: _Prefix | None
    label: int
    on_blank: float = NEVER  # Of its alignments that end in a blank,
    on_label: float = NEVER  # of those that end in its last label,
    total: float = NEVER  # and of both. It is NEVER for a prefix outside the beam.
    children: dict[int, _Prefix] = field(default_factory=dict)

    def labels_backwards(self) -> Iterator[int]:
        prefix = self
        while prefix.parent is not None:
            yield prefix.label
            prefix = prefix.parent


def _advanced(beam: list[_Prefix], logs: Array, width: int) -> list[_Prefix]:
    """The beam after one more step, likeliest first."""
    reserve(min(width, len(beam) * len(logs)) * _PREFIX_BYTES)
    before = {each: (each.on_blank, each.total) for each in beam}
    scores = logs.tolist()
    for each in beam:
        if (parent := each.parent) is not None:
            arriving = before[parent][parent.label != each.label] if parent in before else NEVER
            each.on_label = float(np.logaddexp(each.on_label, arriving)) + scores[each.label]
        each.on_blank = each.total + scores[-1]
        each.total = float(np.logaddexp(each.on_blank, each.on_label))
    order = itertools.count(0, -1)  # Of two that are equally likely, the later goes first.
    kept = sorted((each.total, next(order), each) for each in beam)

    def floor() -> float:
        return kept[0][0] if len(kept) == width else NEVER

    for each in beam:
        check_time()
        if each not in before or before[each][1] <= floor():
            continue
        on_blank, total = before[each]
        hopeful = np.flatnonzero(logs[:-1] + total > floor()).tolist()
        for label in sorted({*hopeful, *(label for label, child in each.children.items() if child in before)}):
            child = each.children.get(label) or _Prefix(each, label)
            if child.total > NEVER:
                continue
            if not (score := scores[label] + (on_blank if label == each.label else total)) > floor():
                before.pop(child, None)  # One that was pushed out and cannot return grows no further.
                continue
            if len(kept) == width:
                heapq.heappop(kept)[2].total = NEVER
            each.children[label], child.on_blank, child.on_label, child.total = child, NEVER, score, score
            heapq.heappush(kept, (score, next(order), child))
    return [each for _, _, each in sorted(kept, reverse=True)]


@dataclass(frozen=True)
class BeamSearch(Primitive):
    """From log-probabilities, [batch, time, classes] with the blank last, and the length of each sequence.

    Gives the labels of the likeliest paths, [paths, batch, time] padded with -1, and their logs, [batch, paths].
    """

    width: int
    paths: int
    merge_repeated: bool  # Also those repeats that a blank stood between.

    def infer(self, logs: TensorType, lengths: TensorType) -> tuple[TensorType, TensorType]:
        return TensorType(INT64, (self.paths, *logs.shape[:2])), TensorType(logs.dtype, (logs.shape[0], self.paths))

    def reference(self, logs: Array, lengths: Array) -> tuple[Array, Array]:
        labels, totals = (
            np.full((self.paths, *logs.shape[:2]), -1, INT64),
            np.empty((len(logs), self.paths), logs.dtype),
        )
        for row, length in enumerate(lengths):
            beam = [_Prefix(None, -1, on_blank=0, total=0)]
            for step in logs[row, :length].astype(float):
                beam = _advanced(beam, step, self.width)
            if len(beam) < self.paths:
                raise InvalidInputError(f"sequence {row} has {len(beam)} paths, but {self.paths} are asked for.")
            for at, prefix in enumerate(beam[: self.paths]):
                path = list(prefix.labels_backwards())[::-1]
                path = [label for label, _ in itertools.groupby(path)] if self.merge_repeated else path
                labels[at, row, : len(path)], totals[row, at] = path, prefix.total
        return labels, totals
