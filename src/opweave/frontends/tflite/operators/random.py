"""Random tensors. With seeds they are LiteRT's, run after run."""

from __future__ import annotations

import math

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.operators.conventions import require_rank
from opweave.frontends.tflite.signatures import NodeContext, tflite_op
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import FLOAT32, FLOATS, INT32, INT64
from opweave.ir.graph import Graph, Value, limit_rank
from opweave.ops import checks, random
from opweave.ops.shapes import as_size

COUNTERS_PER_SAMPLE = 512  # What a multinomial draw reserves, although it uses far fewer.


def _stream(graph: Graph, seeds: tuple[int, int], counters: Dim) -> random.Stream:
    source = graph.origins[0]
    resource = f"generator of {source.op} {source.name} with seeds {seeds}"
    return (
        random.continued_stream(graph, resource, seeds, counters)
        if any(seeds)
        else random.next_stream(graph, resource, None)
    )


def _stream_and_shape(shape: Value, seeds: tuple[int, int], node: NodeContext) -> tuple[random.Stream, Shape]:
    limit_rank(ops.decide(node.graph, shape.size))
    sizes = tuple(as_size(node.graph, size) for size in ops.to_dims(shape))
    return _stream(node.graph, seeds, dims.ceil_div(dims.product(sizes), 4)), sizes


@tflite_op("RANDOM_UNIFORM")
def uniform(shape: Value, *, seed: int = 0, seed2: int = 0, node: NodeContext) -> Value:
    return random.fractions(*_stream_and_shape(shape, (seed, seed2), node), FLOAT32)


@tflite_op("RANDOM_STANDARD_NORMAL")
def normal(shape: Value, *, seed: int = 0, seed2: int = 0, node: NodeContext) -> Value:
    return random.normal(*_stream_and_shape(shape, (seed, seed2), node), FLOAT32)


@tflite_op("MULTINOMIAL")
def multinomial(logits: Value, samples: Value, *, seed: int = 0, seed2: int = 0, node: NodeContext) -> Value:
    """A class whose logit is not finite is never drawn."""
    require_rank(logits, 2, "the logits")
    if logits.dtype not in FLOATS:
        raise InvalidModelError(f"the logits are {logits.type}, but they must be floats.")
    count = as_size(node.graph, ops.to_dim(checks.single(samples, "num_samples")))
    stream = _stream(node.graph, (seed, seed2), logits.shape[0] * dims.ceil_div(count, 4) * 4 * COUNTERS_PER_SAMPLE)
    classes = random.categorical(stream, ops.where(ops.is_finite(logits), logits, -math.inf), count)
    return ops.cast(classes, INT32 if node.output.dtype == INT32 else INT64)
