"""Runs of words with gaps, a host primitive."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from opweave.ir.budget import OBJECT_BYTES, reserve
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import STRING, Array
from opweave.ir.primitive import Primitive
from opweave.ir.prims.strings import check_strings
from opweave.ir.types import TensorType
from opweave.limits import check_time


def _words(text: bytes) -> list[bytes]:
    """The first byte is never a separator. If it is white space, its word is dropped unless it is the only one."""
    parts = re.split(rb"(?s)(?<=.)\s", text)
    return [part for part in parts if part and (len(parts) == 1 or not part[:1].isspace())]


@dataclass(frozen=True)
class SkipGrams(Primitive):
    """From one string of bytes, the runs of `shortest` to `longest` words that skip at most `gap` words at a time.

    Runs are ordered by the places of their words, and each follows those that extend it. A text of fewer than
    `longest` words has none.
    """

    count: Symbol
    shortest: int
    longest: int
    gap: int

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.count,)

    def infer(self, text: TensorType) -> TensorType:
        check_strings(text)
        return TensorType(STRING, (self.count.dim,))

    def reference(self, text: Array) -> Array:
        words = _words(text.item())
        if len(words) < self.longest:
            return np.empty(0, STRING)
        runs: list[tuple[int, ...]] = [(at,) for at in range(len(words))]
        kept = runs * (self.shortest == 1)
        for length in range(2, self.longest + 1):
            check_time()
            nexts = [range(run[-1] + 1, min(run[-1] + 2 + self.gap, len(words))) for run in runs]
            reserve((len(kept) + sum(map(len, nexts))) * (OBJECT_BYTES + 8 * length))
            runs = [(*run, at) for run, places in zip(runs, nexts) for at in places]
            kept += runs * (length >= self.shortest)
        reserve(sum(len(words[at]) for run in kept for at in run))
        kept.sort(key=lambda run: (*run, len(words)))
        return np.array([b" ".join(words[at] for at in run) for run in kept], STRING)
