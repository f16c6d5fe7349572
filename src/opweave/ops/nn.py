"""Activations and normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opweave import ops
from opweave.ir.graph import Value, apply
from opweave.ops.composites import Softmax, Standardize
from opweave.ops.reductions import chosen_axes


def relu(x: Value) -> Value:
    return ops.maximum(x, 0)


@ops.in_wide_floats
def sigmoid(x: Value) -> Value:
    return 1 / (1 + ops.exp(-x))


@ops.in_wide_floats
def gelu(x: Value) -> Value:
    return 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5)))


@ops.in_wide_floats
def gelu_tanh(x: Value) -> Value:
    return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))


def softmax(x: Value, *, axes: Sequence[int]) -> Value:
    return apply(Softmax(chosen_axes(x, axes)), x)


def standardize(x: Value, *, axes: Sequence[int], epsilon: float, centred: bool = True) -> Value:
    """To a mean of 0 and a variance of 1 or, if not `centred`, to a mean square of 1."""
    return apply(Standardize(chosen_axes(x, axes), epsilon, centred), x)
