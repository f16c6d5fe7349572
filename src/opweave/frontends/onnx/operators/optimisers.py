"""The optimisers of ai.onnx.preview.training."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.signatures import one_of, onnx_op
from opweave.ir.dtypes import FLOAT64, FLOATS
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import checks, optimisers

DOMAIN = "ai.onnx.preview.training"
EPSILON = 1e-6


def _scalars(rate: Value, count: Value) -> tuple[Value, Value]:
    """R and T in float64, where the rate for this step is worked out."""
    common_dtype("a learning rate", rate.tensor, allowed=FLOATS)
    count = checks.as_indices(count, "T")
    return ops.cast(checks.single(rate, "R"), FLOAT64), ops.cast(checks.single(count, "T"), FLOAT64)


def _update_each(tensors: Sequence[Value], kinds: int, penalty: float, step: Callable[..., list[Value]]) -> list[Value]:
    """Inputs and outputs are listed by kind: all the weights, then all the gradients, then each accumulator."""
    count, rest = divmod(len(tensors), kinds)
    if rest or not count:
        raise InvalidModelError(
            f"it has {len(tensors)} inputs after R and T, but it needs {kinds} for each optimised tensor."
        )
    results = []
    for x, gradient, *accumulators in (tensors[at::count] for at in range(count)):
        common_dtype("optimising", *(each.tensor for each in (x, gradient, *accumulators)), allowed=FLOATS)
        results.append(step(x, penalty * x + gradient, *accumulators))
    return [result for kind in zip(*results) for result in kind]


@onnx_op("Adagrad", since=1, domain=DOMAIN)
def adagrad(
    rate: Value,
    count: Value,
    *tensors: Value,
    decay_factor: float = 0,
    epsilon: float = EPSILON,
    norm_coefficient: float = 0,
) -> list[Value]:
    rate, count = _scalars(rate, count)
    decayed = rate / (1 + count * decay_factor)

    def step(x: Value, gradient: Value, squares: Value) -> list[Value]:
        return optimisers.adagrad(x, gradient, squares, rate=ops.cast(decayed, x.dtype), epsilon=epsilon)

    return _update_each(tensors, 3, norm_coefficient, step)


@onnx_op("Adam", since=1, domain=DOMAIN)
def adam(
    rate: Value,
    count: Value,
    *tensors: Value,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = EPSILON,
    norm_coefficient: float = 0,
    norm_coefficient_post: float = 0,
) -> list[Value]:
    rate, count = _scalars(rate, count)
    rate = ops.where(count > 0, optimisers.unbiased_rate(rate, ops.power(alpha, count), ops.power(beta, count)), rate)

    def step(x: Value, *others: Value) -> list[Value]:
        moved, *averages = optimisers.adam(
            x, *others, rate=ops.cast(rate, x.dtype), mean_decay=alpha, square_decay=beta, epsilon=epsilon
        )
        return [(1 - norm_coefficient_post) * moved, *averages]

    return _update_each(tensors, 4, norm_coefficient, step)


@onnx_op("Momentum", since=1, domain=DOMAIN)
def momentum(
    rate: Value, count: Value, *tensors: Value, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Value]:
    nesterov = one_of("mode", mode, ("standard", "nesterov")) == "nesterov"
    rate, count = _scalars(rate, count)
    gain = ops.where(count > 0, beta, ops.full_like(rate, 1))

    def step(x: Value, *others: Value) -> list[Value]:
        own_rate, own_gain = ops.cast(rate, x.dtype), ops.cast(gain, x.dtype)
        return optimisers.momentum(x, *others, rate=own_rate, decay=alpha, gain=own_gain, nesterov=nesterov)

    return _update_each(tensors, 3, norm_coefficient, step)
