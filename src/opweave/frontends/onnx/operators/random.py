"""Random tensors, and Dropout. As in ONNX Runtime, each node has a generator of its own."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.operators.casts import float_dtype
from opweave.frontends.onnx.operators.legacy import onnx_op_since_first
from opweave.frontends.onnx.signatures import Ints, NodeContext, onnx_op
from opweave.frontends.onnx.tensors import onnx_dtype
from opweave.ir.dims import Shape
from opweave.ir.dtypes import FLOAT32, FLOATS, INT32, INT64, DType, dtype_name
from opweave.ir.graph import Graph, Value
from opweave.ops import checks, control, random


def _generator(graph: Graph, seed: float | None) -> str:
    """A name that is the same in every plan of the model. Nodes that share one still draw different numbers."""
    source = graph.origins[0]
    return f"generator of {source.op} {source.name} with seed {seed}"


def _stream(graph: Graph, seed: float | None) -> random.Stream:
    bits = None if seed is None else int.from_bytes(struct.pack("<d", seed), "little")
    return random.next_stream(graph, _generator(graph, seed), bits)


def _checked(shape: Ints) -> Shape:
    if min(shape, default=0) < 0:
        raise InvalidModelError(f"shape is {list(shape)}, but no size may be negative.")
    return shape


def _float_like(x: Value, dtype: int | None) -> DType:
    if dtype is None and x.dtype not in FLOATS:
        raise InvalidModelError(f"the input is {x.type}, but without a dtype attribute it must have a float type.")
    return x.dtype if dtype is None else float_dtype("dtype", dtype)


@onnx_op("RandomUniform", since=1)
def random_uniform(
    *, shape: Ints, dtype: int = 1, low: float = 0, high: float = 1, seed: float | None = None, node: NodeContext
) -> Value:
    return random.uniform(_stream(node.graph, seed), _checked(shape), float_dtype("dtype", dtype), low, high)


@onnx_op("RandomUniformLike", since=1)
def random_uniform_like(
    x: Value, *, dtype: int | None = None, low: float = 0, high: float = 1, seed: float | None = None, node: NodeContext
) -> Value:
    return random.uniform(_stream(node.graph, seed), x.shape, _float_like(x, dtype), low, high)


@onnx_op("RandomNormal", since=1)
def random_normal(
    *, shape: Ints, dtype: int = 1, mean: float = 0, scale: float = 1, seed: float | None = None, node: NodeContext
) -> Value:
    return random.normal(_stream(node.graph, seed), _checked(shape), float_dtype("dtype", dtype), mean, scale)


@onnx_op("RandomNormalLike", since=1)
def random_normal_like(
    x: Value,
    *,
    dtype: int | None = None,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
    node: NodeContext,
) -> Value:
    return random.normal(_stream(node.graph, seed), x.shape, _float_like(x, dtype), mean, scale)


@onnx_op("Bernoulli", since=15)
def bernoulli(x: Value, *, dtype: int | None = None, seed: float | None = None, node: NodeContext) -> Value:
    return ops.cast(random.bernoulli(_stream(node.graph, seed), x), x.dtype if dtype is None else onnx_dtype(dtype))


@onnx_op("Multinomial", since=7)
def multinomial(
    x: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, node: NodeContext
) -> Value:
    if (result := onnx_dtype(dtype)) not in (INT32, INT64):
        raise InvalidModelError(f"dtype is {dtype_name(result)}, but it must be int32 or int64.")
    if sample_size < 0:
        raise InvalidModelError(f"sample_size is {sample_size}, but it may not be negative.")
    return ops.cast(random.categorical(_stream(node.graph, seed), x, sample_size), result)


def _all_kept(graph: Graph, x: Value) -> list[Value]:
    return [x, ops.broadcast_to(graph.constant(True), x.shape)]


def _dropped(graph: Graph, x: Value, ratio: Value, seed: int | None = None) -> list[Value]:
    if ratio.constant is not None and ratio.size == 1 and ratio.constant.item() == 0:
        return _all_kept(graph, x)
    if seed is None:
        draws = random.fractions(_stream(graph, None), x.shape, FLOAT32)
    else:  # The specification's examples fix the mask for a seed.
        draws = random.next_from_twister(graph, _generator(graph, seed), seed, x.shape)
    return random.dropout(graph.adopt(x), graph.adopt(ratio), draws)


@onnx_op_since_first("Dropout", through=6)
def dropout_with_test_flag(x: Value, *, is_test: int = 0, ratio: float = 0.5, node: NodeContext) -> list[Value]:
    y, mask = _dropped(node.graph, x, node.graph.constant(0 if is_test else ratio, FLOAT32))
    return [y, ops.cast(mask, x.dtype)]


# Opsets 7 to 11 have no way to ask for training.
@onnx_op("Dropout", since=7, through=9)
def dropout_with_float_mask(x: Value, *, ratio: float = 0.5) -> list[Value]:
    return [x, ops.full_like(x, 1)]


@onnx_op("Dropout", since=10, through=11)
def dropout_by_attribute(x: Value, *, ratio: float = 0.5) -> list[Value]:
    return _all_kept(x.graph, x)


@onnx_op("Dropout", since=12)
def dropout(
    x: Value,
    ratio: Value | None = None,
    training_mode: Value | None = None,
    *,
    seed: int | None = None,
    node: NodeContext,
) -> Sequence[Value]:
    if training_mode is None:
        return _all_kept(node.graph, x)
    is_training = checks.single(training_mode, "training_mode")
    if seed is not None:  # Training would be a fallback, which should not count against runs that only infer.
        ops.static(training_mode)
    return control.cond(
        node.graph.adopt(is_training),
        lambda graph: _dropped(graph, x, ratio or graph.constant(0.5, FLOAT32), seed),
        lambda graph: _all_kept(graph, x),
    )
