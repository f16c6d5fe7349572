"""Operations that stay one node so that a provider can claim them. Each is defined by its decomposition."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from opweave import ops
from opweave.ir.dtypes import FLOATS
from opweave.ir.graph import Value, apply
from opweave.ir.primitive import common_dtype
from opweave.ir.prims.control import Composite
from opweave.ir.prims.elementwise import Elementwise
from opweave.ir.types import TensorType


@dataclass(frozen=True)
class Normalizing(Composite):
    """Scales each element by statistics of those that it shares `axes` with."""

    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        common_dtype(self.name, x, allowed=FLOATS)
        return x


@dataclass(frozen=True)
class Softmax(Normalizing):
    def decompose(self, x: Value) -> Value:
        # Shifting by the maximum keeps exp finite and cancels out in the division.
        wide = ops.widen(x)
        weights = ops.exp(wide - ops.reduce_max(wide, self.axes, keepdims=True))
        return ops.cast(weights / ops.reduce_sum(weights, self.axes, keepdims=True), x.dtype)


@dataclass(frozen=True)
class Standardize(Normalizing):
    """The core of layer, instance, group and RMS normalisation, without the learned scale and shift."""

    epsilon: float
    centred: bool = True

    def decompose(self, x: Value) -> Value:
        wide = ops.widen(x)
        deviation = wide - ops.reduce_mean(wide, self.axes, keepdims=True) if self.centred else wide
        variance = ops.reduce_mean(deviation * deviation, self.axes, keepdims=True)
        return ops.cast(deviation / ops.sqrt(variance + self.epsilon), x.dtype)


T = TypeVar("T")


@dataclass(frozen=True)
class ScoreStep:
    """An elementwise function of attention's scores, such as a scale or a mask."""

    op: Elementwise
    operands: tuple[int | None, ...]  # None for the scores, else a position among the node's extra inputs.

    def arguments(self, scores: T, extras: tuple[T, ...]) -> list[T]:
        return [scores if at is None else extras[at] for at in self.operands]


@dataclass(frozen=True)
class Attention(Composite):
    """softmax(steps(queries @ keys)) @ values, for [..., Q, D], [..., D, K] and [..., K, V]."""

    steps: tuple[ScoreStep, ...]
    nan_is_zero: bool  # Exporters add this for rows in which everything is masked.
    type: TensorType

    def infer(self, *operands: TensorType) -> TensorType:
        return self.type

    def decompose(self, queries: Value, keys: Value, values: Value, *extras: Value) -> Value:
        scores = ops.matmul(queries, keys)
        for step in self.steps:
            scores = apply(step.op, *step.arguments(scores, extras))
        weights = Softmax((scores.rank - 1,)).decompose(scores)
        return ops.matmul(ops.where(ops.is_nan(weights), 0, weights) if self.nan_is_zero else weights, values)
