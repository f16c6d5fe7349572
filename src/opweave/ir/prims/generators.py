"""Where random numbers start. Each access to a generator is one step, so runs at the same time never share numbers."""

from __future__ import annotations

import os
from dataclasses import dataclass

import numpy as np

from opweave.errors import OutOfMemoryError
from opweave.ir.budget import reserve
from opweave.ir.dims import Dim
from opweave.ir.dtypes import FLOAT64, UINT32, UINT64, Array
from opweave.ir.prims.state import Stateful
from opweave.ir.types import TensorType
from opweave.locks import Lock

_DRAWING = Lock()


@dataclass(frozen=True)
class NextBlock(Stateful):
    """A key of two words, and the first of 2**64 counters of four words that no other access is given.

    With a seed of 64 bits, the resource counts the accesses. Without one, each takes its block from the system's
    entropy, so that forked processes differ too.
    """

    resource: str
    seed: int | None

    def infer(self) -> tuple[TensorType, TensorType]:
        return TensorType(UINT32, (2,)), TensorType(UINT32, (4,))

    def access(self, resources: dict[str, Array]) -> tuple[Array, Array]:
        if self.seed is None:
            key, block = np.frombuffer(os.urandom(16), UINT64)
        else:
            with _DRAWING:
                key, block = self.seed, int(resources.get(self.resource, 0))
                resources[self.resource] = np.array(block + 1, UINT64)
        words = np.array([key, 0, block], UINT64).view(UINT32)
        return words[:2], words[2:]


@dataclass(frozen=True)
class NextCounters(Stateful):
    """As `NextBlock`, but the counters go on from where the last access ended. The operand is how many are taken."""

    resource: str
    key: int
    block: int

    def infer(self, count: TensorType) -> tuple[TensorType, TensorType]:
        return TensorType(UINT32, (2,)), TensorType(UINT32, (4,))

    def access(self, resources: dict[str, Array], count: Array) -> tuple[Array, Array]:
        with _DRAWING:
            taken = int(resources.get(self.resource, 0))
            resources[self.resource] = np.array((taken + int(count)) % 2**64, UINT64)
        words = np.array([self.key, taken, self.block], UINT64).view(UINT32)
        return words[:2], words[2:]


@dataclass(frozen=True)
class NextFromTwister(Stateful):
    """The next numbers of NumPy's `RandomState(seed).uniform()`. The operand is `count` as a tensor."""

    resource: str
    seed: int
    count: Dim
    is_bookkeeping = False

    def infer(self, count: TensorType) -> TensorType:
        return TensorType(FLOAT64, (self.count,))

    def access(self, resources: dict[str, Array], count: Array) -> tuple[Array]:
        reserve(int(count) * FLOAT64.itemsize)
        twister = np.random.RandomState(self.seed)
        with _DRAWING:
            if (stored := resources.get(self.resource)) is not None:
                twister.set_state(("MT19937", stored[:-1], int(stored[-1]), 0, 0.0))
            try:
                numbers = twister.random_sample(int(count))
            except MemoryError:
                raise OutOfMemoryError(f"there is no memory for {int(count):,} random numbers.") from None
            state = twister.get_state(legacy=False)["state"]
            resources[self.resource] = np.append(state["key"], state["pos"]).astype(UINT32)
        return (numbers,)
