"""One step of each gradient descent method. A step gives the new weights, and then its new accumulators.

Settings are numbers, or scalars of the dtype of the weights.
"""

from __future__ import annotations

from opweave import ops
from opweave.ir.graph import Value

Setting = Value | float


def _blend(average: Value, latest: Value, keep: Setting) -> Value:
    return keep * average + (1 - keep) * latest


def adagrad(x: Value, gradient: Value, squares: Value, *, rate: Setting, epsilon: Setting) -> list[Value]:
    squares = squares + gradient * gradient
    return [x - rate * gradient / (ops.sqrt(squares) + epsilon), squares]


def unbiased_rate(rate: Value, mean_decay_power: Value, square_decay_power: Value) -> Value:
    """Adam's rate, corrected for averages that began at zero. The powers are the decays to the number of steps."""
    return rate * ops.sqrt(1 - square_decay_power) / (1 - mean_decay_power)


def adam(
    x: Value,
    gradient: Value,
    mean: Value,
    mean_square: Value,
    *,
    rate: Setting,
    mean_decay: Setting,
    square_decay: Setting,
    epsilon: Setting,
) -> list[Value]:
    mean, mean_square = _blend(mean, gradient, mean_decay), _blend(mean_square, gradient * gradient, square_decay)
    return [x - rate * mean / (ops.sqrt(mean_square) + epsilon), mean, mean_square]


def momentum(
    x: Value, gradient: Value, velocity: Value, *, rate: Setting, decay: Setting, gain: Setting = 1, nesterov: bool
) -> list[Value]:
    """`gain` scales the gradient on its way into the velocity."""
    velocity = decay * velocity + gain * gradient
    return [x - rate * (gradient + decay * velocity if nesterov else velocity), velocity]
