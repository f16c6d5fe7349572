"""MediaPipe's custom operators that look closer at part of an image. Their transforms are [batch, 4, 4] matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.operators.conventions import require_floats, require_rank
from opweave.frontends.tflite.signatures import tflite_op
from opweave.ir.dtypes import INT64
from opweave.ir.graph import Value
from opweave.ops import checks, frames, slicing


def _frame(matrix: Value, x: Value) -> Value:
    """Depth takes no part."""
    matrix = ops.reshape(require_floats(matrix), (x.shape[0], 4, 4))
    return ops.take(ops.narrow(matrix, 1, 0, 2), x.graph.constant([0, 1, 3], INT64), 2)


def _crop_size(height: float, width: float) -> tuple[int, int]:
    if not (1 <= height < 2**31 and 1 <= width < 2**31):
        raise InvalidModelError(f"output_height is {height} and output_width {width}, but each must be at least 1.")
    return int(height), int(width)


def _points(landmarks: Value, chosen: Any) -> Value:
    if not isinstance(chosen, list) or not chosen or not all(isinstance(at, int) and abs(at) < 2**31 for at in chosen):
        raise InvalidModelError(f"it chooses the landmarks {chosen!r:.60}, but needs a list of their numbers.")
    indices = landmarks.graph.constant(chosen, INT64)
    checks.require_within(indices, landmarks.shape[1] - 1, "the number of a landmark")
    return ops.narrow(ops.take(landmarks, indices, 1), 2, 0, 2)


@tflite_op("Landmarks2TransformMatrix", domain="custom")
def transform_from_landmarks(
    landmarks: Value,
    *,
    subset_idxs: Any,
    left_rotation_idx: int,
    right_rotation_idx: int,
    target_rotation_radians: float = 0,
    output_height: int,
    output_width: int,
    scale_x: float,
    scale_y: float,
) -> Value:
    """To the image from a crop round the subset, in which the line from left to right has the target rotation."""
    require_rank(require_floats(landmarks), 3, "the landmarks")
    height, width = _crop_size(output_height, output_width)
    run, rise = ops.split(_points(landmarks, [right_rotation_idx]) - _points(landmarks, [left_rotation_idx]), 2, [1, 1])
    angle = ops.atan2(rise, run) - target_rotation_radians
    frame = frames.enclosing(_points(landmarks, subset_idxs), angle, (width, height), (scale_x, scale_y))
    linear, shift = ops.split(frame, 2, [2, 1])
    rest = ops.broadcast_to(frame.graph.constant(np.eye(4)[2:], frame.dtype), (frame.shape[0], 2, 4))
    return ops.concat([ops.concat([linear, ops.full_like(shift, 0), shift], 2), rest], 1)


@tflite_op("TransformLandmarks", domain="custom")
def transform_landmarks(landmarks: Value, matrix: Value) -> Value:
    require_rank(landmarks, 3, "the landmarks")
    points, depths = slicing.split_inferring(landmarks, 2, (2, -1))
    return ops.concat([frames.mapped(points, _frame(matrix, landmarks)), depths], 2)


@tflite_op("TransformTensorBilinear", domain="custom")
def transform_image(x: Value, matrix: Value, *, output_height: int, output_width: int) -> Value:
    require_rank(require_floats(x), 4, "the input")
    return frames.crop(x, _frame(matrix, x), *_crop_size(output_height, output_width))
