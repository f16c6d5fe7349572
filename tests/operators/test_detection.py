import numpy as np
import pytest
from onnx.helper import make_node
from oracle import Case, Stored, declare, ints, make_model, normal
from single_node import table_tests

import opweave
from opweave.errors import InvalidInputError, InvalidModelError


def number(value):
    return np.float32([value])


NMS = "NonMaxSuppression"
BOXES, SCORES = normal(2, 40, 4), normal(2, 3, 40)  # Corners come in either order, and centred sizes may be negative.
POINTS_AND_TWINS = np.float32([[[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 1, 1], [0, 0, 1, 1], [0, 0, 1, 0.5]]])
LEVEL = np.ones((1, 1, 5), np.float32)
IMAGE, IMAGES = normal(2, 3, 9, 11), ints(1, 0, 1, 1, 0)
# Inside, over the border, smaller than a pixel, reversed, and wholly outside.
ROIS = np.float32([[1.2, 0.7, 9.9, 6.4], [-3.1, -2.2, 14.3, 12.4], [4, 4, 4.3, 4.2], [7, 6, 2, 1], [30, 30, 34, 35]])
BINS = {"output_height": 2, "output_width": 3}

CASES = [
    Case("classes_and_images", NMS, [BOXES, SCORES, ints(6), number(0.2), number(0.3)]),
    Case("no_limit", NMS, [BOXES, SCORES, Stored(ints(2**63 - 1)), Stored(number(0.1))], opset=10),
    Case("centred_ties", NMS, [BOXES, np.round(SCORES), ints(2**63 - 1), None, number(0)], {"center_point_box": 1}),
    Case("overlap_at_the_threshold", NMS, [POINTS_AND_TWINS, LEVEL, ints(9), number(0.5)]),
    Case("infinitely_low_scores", NMS, [POINTS_AND_TWINS, LEVEL * -np.inf, ints(9), number(1)]),
    Case("some_classes_empty", NMS, [BOXES, SCORES, ints(3), number(0.5), number(2)]),
    Case("default_limit", NMS, [BOXES, SCORES]),
    Case("negative_limit", NMS, [BOXES, SCORES, ints(-1)]),
    Case("no_boxes", NMS, [normal(1, 0, 4), normal(1, 2, 0), ints(3)]),
    Case("adaptive", "RoiAlign", [IMAGE, ROIS, IMAGES], BINS),
    Case("adaptive_maximum", "RoiAlign", [IMAGE, ROIS, IMAGES], BINS | {"mode": "max"}),
    Case("fixed_samples", "RoiAlign", [IMAGE, ROIS, IMAGES], BINS | {"sampling_ratio": 2, "spatial_scale": 0.5}),
    Case("unshifted", "RoiAlign", [IMAGE, ROIS, IMAGES], BINS, opset=10),
    Case("one_stored_region", "RoiAlign", [IMAGE, Stored(ROIS[:1]), Stored(IMAGES[:1])], opset=16),
    Case("double", "RoiAlign", [IMAGE.astype(np.float64), ROIS.astype(np.float64), IMAGES], BINS),
    Case("no_regions", "RoiAlign", [IMAGE, ROIS[:0], IMAGES[:0]], BINS),
]


TestTables = table_tests(cases=CASES)


@pytest.mark.parametrize(
    ("op", "feeds", "message"),
    [
        (NMS, [BOXES, SCORES, ints(1), number(1.5)], "iou_threshold is out of range"),
        (NMS, [BOXES[:1], SCORES, ints(1)], "the shape of boxes is"),
        ("RoiAlign", [IMAGE, ROIS[:2], ints(0, -1)], "a batch index is -1, but it must be from 0 to 1"),
    ],
)
def test_bad_input(op, feeds, message, provider):
    inputs = [declare(f"x{at}", x.dtype, [None] * x.ndim) for at, x in enumerate(feeds)]
    model = make_model([make_node(op, [each.name for each in inputs], ["y"])], inputs, ["y"])
    with opweave.load(model, providers=[provider]) as loaded, pytest.raises(InvalidInputError, match=message):
        loaded.run(feeds)


def test_bad_attribute():
    node = make_node("RoiAlign", ["x", "rois", "images"], ["y"], sampling_ratio=-1)
    model = make_model([node], [declare("x", "f", IMAGE.shape)], ["y"], {"rois": ROIS, "images": IMAGES})
    with pytest.raises(InvalidModelError, match="sampling_ratio is -1, but it must be at least 0"):
        opweave.load(model)
