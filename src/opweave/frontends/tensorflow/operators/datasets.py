"""Datasets. They run element by element on the calling thread, so what only tunes a pipeline changes nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opweave.errors import InvalidModelError
from opweave.frontends.tensorflow import pipelines
from opweave.frontends.tensorflow.blocks import Binding
from opweave.frontends.tensorflow.closures import closure
from opweave.frontends.tensorflow.lowering import Lowering
from opweave.frontends.tensorflow.nodes import Node
from opweave.frontends.tensorflow.pipelines import DATASET, Dataset, Elements
from opweave.frontends.tensorflow.signatures import lowers, tf_op
from opweave.frontends.tensorflow.tensors import DataType
from opweave.ir.dtypes import STRING
from opweave.ir.graph import Value, graph_of
from opweave.ops.objects import call_host

Recipe = Callable[..., Elements]

PLAIN: dict[str, Recipe] = {
    "TensorDataset": pipelines.single,
    "TensorSliceDataset": pipelines.slices,
    "TakeDataset": pipelines.taken,
    "SkipDataset": pipelines.skipped,
    "RepeatDataset": pipelines.repeated,
    "ZipDataset": pipelines.zipped,
    "ConcatenateDataset": pipelines.joined,
    "BatchDataset": pipelines.batched,
    "BatchDatasetV2": pipelines.batched,
    "PaddedBatchDataset": pipelines.padded,
    "PaddedBatchDatasetV2": pipelines.padded,
    "UnbatchDataset": pipelines.unbatched,
    "SleepDataset": pipelines.sleeping,
    "ExperimentalSleepDataset": pipelines.sleeping,
}
WITH_FUNCTION: dict[str, Recipe] = {
    "MapDataset": pipelines.mapped,
    "ExperimentalMapDataset": pipelines.mapped,
    "ParallelMapDataset": pipelines.mapped,
    "ParallelMapDatasetV2": pipelines.mapped,
    "FilterDataset": pipelines.filtered,
    "TakeWhileDataset": pipelines.taken_while,
    "FlatMapDataset": pipelines.flat_mapped,
}


def _described(*operands: Any) -> Dataset:
    """A dataset may outlive the run, and an array may be the caller's own."""
    return Dataset(operands[-1], tuple(each.copy() if isinstance(each, np.ndarray) else each for each in operands[:-1]))


def _dataset(recipe: Recipe, operands: Sequence[Value], *settings: Any) -> Value:
    return call_host(graph_of(*operands), _described, operands, [DATASET], *settings, recipe)[0]


def _from_inputs(recipe: Recipe) -> Callable[..., Value]:
    def translate(*inputs: Value | list[Value]) -> Value:
        return _dataset(recipe, [each for item in inputs for each in (item if isinstance(item, list) else [item])])

    return translate


for name, recipe in PLAIN.items():
    tf_op(name)(_from_inputs(recipe))


@tf_op("PrefetchDataset", "OptionsDataset", "ModelDataset", "OptimizeDataset", "OptimizeDatasetV2", "FinalizeDataset")
@tf_op("RewriteDataset", "WrapDatasetVariant", "UnwrapDatasetVariant")
def same_elements(source: Value, *settings: Value) -> Value:
    return source


@tf_op("RangeDataset")
def counted(start: Value, stop: Value, step: Value, *, output_types: tuple[DataType, ...]) -> Value:
    if isinstance(output_types[0], str) or output_types[0] == STRING:
        raise InvalidModelError("output_types must be a type of numbers.")
    return _dataset(pipelines.counted, [start, stop, step], output_types[0])


@tf_op("CacheDataset", "CacheDatasetV2")
def cached(source: Value, filename: Value, cache: Value | None = None) -> Value:
    return _dataset(pipelines.cached, [source, filename])


@tf_op("ShuffleDataset", "ShuffleDatasetV3")
def shuffled(
    source: Value,
    size: Value,
    seed: Value,
    seed2: Value,
    generator: Value | None = None,
    *,
    reshuffle_each_iteration: bool,
) -> Value:
    return _dataset(pipelines.shuffled, [source, size, seed, seed2], reshuffle_each_iteration)


@lowers("DummySeedGenerator", "DummyMemoryCache")
def unused_handle(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    return [lowering.constant(0)]


def _added(lowering: Lowering, node: Node, recipe: Recipe, operands: Sequence[str]) -> Sequence[Binding]:
    return lowering.add(node.source, operands, node.outputs, lambda _, *values: [_dataset(recipe, values)])


@lowers(*WITH_FUNCTION)
def with_function(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    [source], captured, *_ = node.grouped(inputs)
    function = closure(lowering, node, "predicate" if node.defines("predicate") else "f", captured)
    return _added(lowering, node, WITH_FUNCTION[node.op], [lowering.value(node.source, source), function])


@lowers("ScanDataset")
def scanned(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    dataset, state, captured = node.grouped(inputs)
    source, *first = (lowering.value(node.source, each) for each in (*dataset, *state))
    return _added(lowering, node, pipelines.scanned, [source, closure(lowering, node, "f", captured), *first])


@lowers("GeneratorDataset")
def generated(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    pairs = zip(("init_func", "next_func", "finalize_func"), node.grouped(inputs))
    return _added(lowering, node, pipelines.generated, [closure(lowering, node, *pair) for pair in pairs])
