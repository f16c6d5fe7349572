"""The linear models of ai.onnx.ml, and the steps that prepare features for a model."""

from __future__ import annotations

import math

from opweave import ops
from opweave.errors import InvalidModelError, UnsupportedError
from opweave.frontends.onnx.domains import ML
from opweave.frontends.onnx.operators.ml_conventions import (
    as_matrix,
    as_rows,
    check_features,
    class_labels,
    float_rows,
    transformed,
    two_scores,
)
from opweave.frontends.onnx.signatures import Floats, Ints, Strings, one_of, onnx_op
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT32, FLOATS, INT64
from opweave.ir.graph import Value
from opweave.ops import checks

NORMS = {"MAX": ops.reduce_max, "L1": ops.reduce_l1, "L2": ops.reduce_l2}


def _linear(x: Value, coefficients: Floats, intercepts: Floats, count: int) -> Value:
    weights = as_matrix(x, coefficients, count, "coefficients")
    if len(intercepts) not in (0, count):
        raise InvalidModelError(f"it has {len(intercepts)} intercepts, but it must have {count} or none.")
    scores = ops.matmul(float_rows(x, weights.shape[1]), ops.matrix_transpose(weights))
    return scores + x.graph.constant(intercepts, FLOAT32) if intercepts else scores


def _has_features(x: Value, count: int) -> bool:
    return bool(ops.decide(x.graph, dims.equal(as_rows(x).shape[1], count)))


@onnx_op("LinearRegressor", since=1, domain=ML)
def linear_regressor(
    x: Value, *, coefficients: Floats, intercepts: Floats = (), post_transform: str = "NONE", targets: int = 1
) -> Value:
    return transformed(_linear(x, coefficients, intercepts, targets), post_transform)


@onnx_op("LinearClassifier", since=1, domain=ML)
def linear_classifier(
    x: Value,
    *,
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    coefficients: Floats,
    intercepts: Floats = (),
    multi_class: int = 0,  # It tells how the model was trained, and changes no score.
    post_transform: str = "NONE",
) -> list[Value]:
    labels = class_labels(x.graph, classlabels_ints, classlabels_strings)
    count = len(classlabels_ints or classlabels_strings)
    # Without intercepts, only the number of features tells whether two classes share one score.
    if count == 2 and (len(intercepts) == 1 if intercepts else _has_features(x, len(coefficients))):
        score = _linear(x, coefficients, intercepts, 1)
        winner = ops.cast(ops.squeeze(score, [1]) > 0, INT64)
        return [ops.gather(labels, [winner]), two_scores(score, post_transform, is_probability=True)]
    scores = _linear(x, coefficients, intercepts, count)
    return [ops.gather(labels, [ops.arg_max(scores, 1)]), transformed(scores, post_transform)]


def _per_feature(x: Value, numbers: Floats | Ints, name: str) -> Value:
    """One number for all features, or one for each."""
    if len(numbers) == 1:
        return x.graph.constant(numbers[0], x.dtype)
    if x.rank not in (1, 2):
        raise UnsupportedError(f"the input is {x.type}, but {name} for each feature is supported only on 1 or 2 axes.")
    message = f"{name} has {len(numbers)} entries, but it must have 1, or one for each of {{}} features."
    x.graph.require(dims.equal(x.shape[-1], len(numbers)), message, x.shape[-1])
    return x.graph.constant(numbers, x.dtype)


@onnx_op("Scaler", since=1, domain=ML)
def scaler(x: Value, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Value:
    check_features(x)
    x = x if x.dtype in FLOATS else ops.cast(x, FLOAT32)
    return ops.cast((x - _per_feature(x, offset, "offset")) * _per_feature(x, scale, "scale"), FLOAT32)


@onnx_op("Normalizer", since=1, domain=ML)
def normalizer(x: Value, *, norm: str = "MAX") -> Value:
    rows = ops.cast(as_rows(x), FLOAT32)
    size = NORMS[one_of("norm", norm, list(NORMS))](rows, [1], keepdims=True)
    return ops.reshape(ops.where(ops.equal(size, 0), rows, rows / size), x.shape)


@onnx_op("Binarizer", since=1, domain=ML)
def binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    check_features(x)
    return ops.cast((x if x.dtype in FLOATS else ops.cast(x, FLOAT32)) > threshold, x.dtype)


@onnx_op("Imputer", since=1, domain=ML)
def imputer(
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    check_features(x)
    if x.dtype in FLOATS:
        name, imputed, replaced = "imputed_value_floats", imputed_value_floats, replaced_value_float
    else:
        name, imputed, replaced = "imputed_value_int64s", imputed_value_int64s, replaced_value_int64
    if not imputed:
        raise InvalidModelError(f"{name} is missing, but it is required for an input that is {x.type}.")
    # Integers are compared as int64, which is what the attributes hold.
    wide = x if x.dtype in FLOATS else ops.cast(x, INT64)
    is_missing = ops.is_nan(wide) if math.isnan(replaced) else ops.equal(wide, replaced)
    return ops.cast(ops.where(is_missing, _per_feature(wide, imputed, name), wide), x.dtype)


@onnx_op("FeatureVectorizer", since=1, domain=ML)
def feature_vectorizer(first: Value, *others: Value, inputdimensions: Ints) -> Value:
    if len(inputdimensions) != 1 + len(others) or min(inputdimensions) < 0:
        raise InvalidModelError(
            f"inputdimensions is {list(inputdimensions)}, but it needs a size of at least 0 "
            f"for each of the {1 + len(others)} inputs."
        )
    parts = []
    for x, width in zip((first, *others), inputdimensions):
        rows = as_rows(ops.reshape(x, (x.shape[0], dims.product(x.shape[1:]))) if x.rank > 2 else x)
        # A row of another length is cut, or filled with zeros.
        rows = ops.pad(ops.cast(rows, FLOAT32), (0, 0), (0, width - rows.shape[1]))
        parts.append(ops.require_shape(rows, (rows.shape[0], width), "an input"))
    return ops.concat(parts, 1)


@onnx_op("ArrayFeatureExtractor", since=1, domain=ML)
def array_feature_extractor(x: Value, indices: Value) -> Value:
    if x.rank == 0:
        raise InvalidModelError(f"the input is {x.type}, but it must have at least 1 axis.")
    indices = ops.reshape(checks.as_indices(indices, "the indices"), (indices.size,))
    checks.require_within(indices, x.shape[-1] - 1, "an index")
    return ops.take(x if x.rank > 1 else ops.unsqueeze(x, [0]), indices, -1)
