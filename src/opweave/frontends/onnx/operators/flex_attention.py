"""Attention whose scores and probabilities pass through subgraphs."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError, UnsupportedError
from opweave.frontends.onnx.operators.casts import float_dtype
from opweave.frontends.onnx.signatures import NodeContext, onnx_op
from opweave.frontends.source import SourceGraph
from opweave.ir.dtypes import FLOATS
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ir.prims.control import Deferred
from opweave.ops import attention, nn


def _modified(x: Value, modifier: SourceGraph | None, name: str, node: NodeContext) -> Value:
    if modifier is None:
        return x
    results = node.scope.call(modifier, node.graph, [x])
    if len(results) != 1:
        raise InvalidModelError(f"{name} gives {len(results)} results, but it must give one.")
    [result] = results
    if isinstance(result.op, Deferred):
        # The rest of this node needs the result's type, so all of it waits for what the subgraph waits for.
        for dim in result.op.needed_dims:
            ops.decide(node.graph, dim)
        raise UnsupportedError(f"the structure of {name} depends on values that it computes.")
    if result.dtype != x.dtype:
        raise InvalidModelError(f"{name} gives {result.type}, but it must keep the type of its input, {x.type}.")
    return ops.require_shape(result, x.shape, f"the result of {name}")


@onnx_op("FlexAttention", since=1, domain="ai.onnx.preview")
def flex_attention(
    queries: Value,
    keys: Value,
    values: Value,
    *,
    scale: float | None = None,
    score_mod: SourceGraph | None = None,
    prob_mod: SourceGraph | None = None,
    softmax_precision: int | None = None,
    node: NodeContext,
) -> Value:
    for each in (queries, keys, values):
        if each.rank != 4:
            raise InvalidModelError(f"an input is {each.type}, but it must be [batch, heads, sequence, features].")
    common_dtype("attention", queries.tensor, keys.tensor, values.tensor, allowed=FLOATS)

    def weigh(scores: Value) -> Value:
        if softmax_precision is not None:
            scores = ops.cast(scores, float_dtype("softmax_precision", softmax_precision))
        weights = nn.softmax(_modified(scores, score_mod, "score_mod", node), axes=[-1])
        return _modified(weights, prob_mod, "prob_mod", node)

    return ops.cast(attention.attend_by(weigh, queries, keys, values, scale=scale), queries.dtype)
