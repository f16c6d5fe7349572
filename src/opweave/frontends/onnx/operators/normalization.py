"""Normalisation layers."""

from __future__ import annotations

from opweave import ops
from opweave.frontends.onnx.signatures import onnx_op
from opweave.ir.graph import Value
from opweave.ops import nn


@onnx_op("LayerNormalization", since=1)
def layer_normalization(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    scaled = nn.standardize(x, axes=range(ops.normalize_axis(axis, x.rank), x.rank), epsilon=epsilon) * scale
    return scaled if bias is None else scaled + bias
