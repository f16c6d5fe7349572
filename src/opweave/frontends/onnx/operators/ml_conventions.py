"""What the models of ai.onnx.ml share: rows of features, class labels and post transforms."""

from __future__ import annotations

from collections.abc import Callable

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.inputs import check_rank
from opweave.frontends.onnx.signatures import Floats, Ints, Strings, one_of
from opweave.ir.dims import Dim
from opweave.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, STRING
from opweave.ir.graph import Graph, Value
from opweave.ir.primitive import common_dtype
from opweave.ops import nn, scores

POST_TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda x: x,
    "LOGISTIC": nn.sigmoid,
    "SOFTMAX": lambda x: nn.softmax(x, axes=[-1]),
    "SOFTMAX_ZERO": lambda x: scores.softmax_of_nonzero(x, 1e-7),
    "PROBIT": scores.approximate_probit,
}


def check_features(x: Value) -> None:
    common_dtype("this operator", x.tensor, allowed=frozenset({FLOAT32, FLOAT64, INT32, INT64}))


def as_rows(x: Value) -> Value:
    """A vector is one row."""
    check_features(x)
    check_rank(x, "the input", 1, 2)
    return x if x.rank == 2 else ops.unsqueeze(x, [0])


def float_rows(x: Value, features: Dim) -> Value:
    rows = as_rows(x)
    return ops.cast(ops.require_shape(rows, (rows.shape[0], features), "the input"), FLOAT32)


def as_matrix(beside: Value, numbers: Floats, rows: int, name: str) -> Value:
    if rows < 1 or not numbers or len(numbers) % rows:
        raise InvalidModelError(
            f"{name} has {len(numbers)} entries for {rows} rows, "
            "but it needs at least one row, and the same number of entries for each."
        )
    return ops.reshape(beside.graph.constant(numbers, FLOAT32), (rows, len(numbers) // rows))


def class_labels(graph: Graph, integers: Ints, strings: Strings) -> Value:
    if bool(integers) == bool(strings):
        raise InvalidModelError(
            f"it has {len(integers)} integer and {len(strings)} string labels, but it must have exactly one kind."
        )
    return graph.constant(integers, INT64) if integers else graph.constant(strings, STRING)


def transformed(x: Value, post_transform: str) -> Value:
    """The final float32 scores. As in ONNX Runtime, only PROBIT changes a single column."""
    one_of("post_transform", post_transform, list(POST_TRANSFORMS))
    is_skipped = x.shape[1] == 1 and post_transform != "PROBIT"
    return ops.cast(x if is_skipped else POST_TRANSFORMS[post_transform](x), FLOAT32)


def two_scores(score: Value, post_transform: str, *, is_probability: bool) -> Value:
    """The final scores of two classes, from a column that speaks for the second."""
    if post_transform == "LOGISTIC":
        return transformed(ops.concat([-score, score], 1), post_transform)
    # ONNX Runtime applies no softmax here. With PROBIT it leaves one score unset, so that is not followed.
    score = transformed(score, post_transform)
    return ops.concat([1 - score if is_probability and post_transform != "PROBIT" else -score, score], 1)
