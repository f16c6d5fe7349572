"""Parsing `Example` and `SequenceExample` messages. The operators differ in where they keep the same settings."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal

from opweave import ops
from opweave.errors import InvalidModelError, quoted
from opweave.frontends.tensorflow.examples import FIELDS, Feature, ReadExamples
from opweave.frontends.tensorflow.nodes import Node
from opweave.frontends.tensorflow.signatures import NodeContext, tf_op
from opweave.frontends.tensorflow.tensors import DeclaredShape, can_be_array
from opweave.ir import dims
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import INT64, DType
from opweave.ir.graph import Value
from opweave.ir.primitive import literal

Keys = Sequence[bytes]
Values = Sequence[Value]


def _keys(*tensors: Value) -> list[bytes]:
    return [key for each in tensors for key in ops.static(each).flat]


def _features(keys: Keys, dtypes: Sequence[DType], layout: Literal["fixed", "sparse", "ragged"]) -> list[Feature]:
    if len(keys) != len(dtypes) or not set(dtypes) <= set(FIELDS):
        raise InvalidModelError(f"it has {len(keys)} {layout} features, and needs float, int64 or string for each.")
    return [Feature(key.decode(errors="replace"), dtype, layout) for key, dtype in zip(keys, dtypes)]


def _dense(keys: Keys, dtypes: Sequence[DType], shapes: Sequence[DeclaredShape]) -> list[Feature]:
    if len(shapes) != len(keys):
        raise InvalidModelError(f"it has {len(keys)} dense features, but {len(shapes)} shapes for them.")
    found = []
    for feature, shape in zip(_features(keys, dtypes, "fixed"), shapes):
        if shape is None or None in shape[1:]:
            raise InvalidModelError(f"the shape of {quoted(feature.key)} is open, but only its first size may be.")
        known = tuple(size for size in shape if size is not None)
        if not can_be_array(known):
            raise InvalidModelError(f"{quoted(feature.key)} has shape {known!s:.200}, which no array can have.")
        found.append(replace(feature, shape=known, layout="fixed" if known == shape else "padded"))
    return found


def _with_steps(features: Sequence[Feature], optional: Collection[bytes] = ()) -> list[Feature]:
    if any(each.layout == "padded" for each in features):
        raise InvalidModelError("the shape of a feature list's steps is open, but it must be known.")
    return [
        replace(each, has_steps=True, layout="padded", is_required=each.key.encode() not in optional)
        if each.layout == "fixed"
        else replace(each, has_steps=True)
        for each in features
    ]


def _check_default(feature: Feature, default: Value) -> None:
    count = 1 if feature.layout == "padded" else math.prod(feature.shape)
    fits = dims.either(dims.equal(default.size, count), dims.equal(default.size, 0) * (feature.layout == "fixed"))
    key = literal(quoted(feature.key))
    default.graph.require(fits, f"the default of {key} has {{}} values, but it must have {count}.", default.size)


def _read(
    serialised: Value, features: Sequence[Feature], defaults: Values, *, are_sequences: bool
) -> dict[int, list[Value]]:
    """The parts of each feature, by its id. Those of a single message have no axis for the batch."""
    if serialised.rank > 1:
        raise InvalidModelError(f"serialized is {serialised.type}, but it must be a scalar or a vector.")
    for feature, default in zip((each for each in features if each.takes_default), defaults):
        _check_default(feature, default)
    graph, batch, skipped = serialised.graph, serialised.size, 1 - serialised.rank
    sizes = tuple(Symbol("values") for each in features for _ in range(each.open_sizes))
    op = ReadExamples(are_sequences, tuple(features), sizes)
    results, found = iter(graph.emit(op, ops.reshape(serialised, (batch,)), *defaults) if features else ()), {}
    for feature, types in zip(features, op.types(batch)):
        parts = [next(results) for _ in types]
        if feature.layout == "sparse":
            shape = (batch, *parts[2].shape[1:])[skipped:]
            parts = [ops.narrow(parts[0], 1, skipped, len(shape)), parts[1], graph.from_dims(shape)]
        elif feature.layout != "ragged":
            parts = [ops.reshape(part, part.shape[skipped:]) for part in parts]
        found[id(feature)] = parts
    return found


def _parse(
    serialised: Value,
    groups: Sequence[Sequence[Feature]],
    defaults: Values,
    split_types: Sequence[DType] = (),
    *,
    are_sequences: bool = False,
    gives_lengths: bool = True,
) -> list[Value]:
    """For each group of features, the first part of each, then the second of each, and so on."""
    features = [each for group in groups for each in group]
    found, results = _read(serialised, features, defaults, are_sequences=are_sequences), []
    with_splits = [each for each in features if each.layout == "ragged"]
    if len(split_types) != len(with_splits):
        raise InvalidModelError(f"it has {len(with_splits)} ragged features, but {len(split_types)} types of splits.")
    for feature, dtype in zip(with_splits, split_types):
        values, *nested = found[id(feature)]
        if not serialised.rank:  # There is no batch to split, and TensorFlow leaves these without a meaning.
            nested[0] = serialised.graph.constant(0 if are_sequences else [], INT64)
        found[id(feature)] = [values, *(ops.cast(splits, dtype) for splits in nested)]
    for feature in features:
        if feature.layout == "padded" and not (feature.has_steps and gives_lengths):
            found[id(feature)].pop()
    for group in groups:
        results += [part for parts in zip(*(found[id(each)] for each in group)) for part in parts]
    return results


def _flat(node: Node, sparse_keys: Keys, dense_keys: Keys) -> list[list[Feature]]:
    sparse = _features(sparse_keys, node["sparse_types"], "sparse")
    return [sparse, _dense(dense_keys, node["Tdense"], node["dense_shapes"])]


@tf_op("ParseExample")
def parse_example(
    serialised: Value, names: Value, sparse_keys: Values, dense_keys: Values, defaults: Values, *, node: NodeContext
) -> Values:
    if serialised.rank != 1:
        raise InvalidModelError(f"serialized is {serialised.type}, but it must be a vector.")
    return _parse(serialised, _flat(node.definition, _keys(*sparse_keys), _keys(*dense_keys)), defaults)


@tf_op("ParseExampleV2")
def parse_example_v2(
    serialised: Value,
    names: Value,
    sparse_keys: Value,
    dense_keys: Value,
    ragged_keys: Value,
    defaults: Values,
    *,
    ragged_value_types: tuple[DType, ...],
    ragged_split_types: tuple[DType, ...],
    node: NodeContext,
) -> Values:
    groups = _flat(node.definition, _keys(sparse_keys), _keys(dense_keys))
    groups.append(_features(_keys(ragged_keys), ragged_value_types, "ragged"))
    return _parse(serialised, groups, defaults, ragged_split_types)


@tf_op("ParseSingleExample")
def parse_single_example(
    serialised: Value,
    defaults: Values,
    *,
    sparse_keys: tuple[bytes, ...],
    dense_keys: tuple[bytes, ...],
    node: NodeContext,
) -> Values:
    groups = _flat(node.definition, sparse_keys, dense_keys)
    return _parse(ops.require_shape(serialised, (), "serialized"), groups, defaults)


def _sequential(node: Node, keys: Sequence[Keys], optional: Collection[bytes]) -> list[list[Feature]]:
    """The sparse and dense features of the context, and then those of the lists."""
    dense_lists = _dense(keys[3], node["feature_list_dense_types"], node["feature_list_dense_shapes"])
    return [
        _features(keys[0], node["context_sparse_types"], "sparse"),
        _dense(keys[1], node["Tcontext_dense"], node["context_dense_shapes"]),
        _with_steps(_features(keys[2], node["feature_list_sparse_types"], "sparse")),
        _with_steps(dense_lists, optional),
    ]


@tf_op("ParseSequenceExample")
def parse_sequence_example(serialised: Value, names: Value, defaults: Values, *, node: NodeContext) -> Values:
    stored = node.definition
    keys = [stored[f"{part}_{kind}_keys"] for part in ("context", "feature_list") for kind in ("sparse", "dense")]
    groups = _sequential(stored, keys, stored["feature_list_dense_missing_assumed_empty"])
    return _parse(ops.require_shape(serialised, (serialised.size,), "serialized"), groups, defaults, are_sequences=True)


@tf_op("ParseSequenceExampleV2")
def parse_sequence_example_v2(
    serialised: Value,
    names: Value,
    context_sparse: Value,
    context_dense: Value,
    context_ragged: Value,
    list_sparse: Value,
    list_dense: Value,
    list_ragged: Value,
    may_be_missing: Value,
    defaults: Values,
    *,
    node: NodeContext,
) -> Values:
    stored, keys = node.definition, list(map(_keys, (context_sparse, context_dense, list_sparse, list_dense)))
    optional = [key for key, flag in zip(keys[3], ops.static(may_be_missing).flat) if flag]
    groups = _sequential(stored, keys, optional)
    groups.insert(2, _features(_keys(context_ragged), stored["context_ragged_value_types"], "ragged"))
    groups.append(_with_steps(_features(_keys(list_ragged), stored["feature_list_ragged_value_types"], "ragged")))
    split_types = stored["context_ragged_split_types"] + stored["feature_list_ragged_split_types"]
    return _parse(serialised, groups, defaults, split_types, are_sequences=True)


@tf_op("ParseSingleSequenceExample")
def parse_single_sequence_example(
    serialised: Value,
    optional: Value,
    context_sparse: Values,
    context_dense: Values,
    list_sparse: Values,
    list_dense: Values,
    defaults: Values,
    name: Value,
    *,
    node: NodeContext,
) -> Values:
    keys = [_keys(*each) for each in (context_sparse, context_dense, list_sparse, list_dense)]
    groups = _sequential(node.definition, keys, _keys(optional))
    serialised = ops.require_shape(serialised, (), "serialized")
    return _parse(serialised, groups, defaults, are_sequences=True, gives_lengths=False)
