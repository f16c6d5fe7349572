import numpy as np
import pytest
from onnx import helper
from oracle import Case, Stored, assert_close, assert_matches_onnxruntime, declare, ints, make_model, normal
from single_node import table_tests

import opweave
from opweave.errors import InvalidInputError, InvalidModelError

IMAGE = normal(2, 3, 5, 10)
BYTES = (IMAGE * 40 + 128).astype(np.uint8)
GRID = normal(2, 4, 6, 2) * 1.5
WITH_INFINITY = np.float32([[[[1, 2], [3, 4]]], [[[np.inf] * 2] * 2]])


def scales(*factors):
    return np.float32([1, 1, *factors])


def by_scales(name, factors, mode, coordinates="half_pixel", x=IMAGE, **attributes):
    attributes |= {"mode": mode, "coordinate_transformation_mode": coordinates}
    return Case(name, "Resize", [x, None, factors], attributes)


def by_sizes(name, sizes, mode, coordinates="half_pixel", roi=None, **attributes):
    attributes |= {"mode": mode, "coordinate_transformation_mode": coordinates}
    return Case(name, "Resize", [IMAGE, roi, None, sizes], attributes)


def sampled(mode, padding, align_corners):
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    return Case(f"{mode}_{padding}_{align_corners}", "GridSample", [IMAGE, GRID], attributes)


CASES = [
    by_scales("doubling", Stored(scales(2, 2)), "nearest", "asymmetric", nearest_mode="floor"),
    by_scales("ties_down", Stored(scales(2, 0.5)), "nearest"),
    by_scales("ties_up", Stored(scales(2, 0.5)), "nearest", nearest_mode="round_prefer_ceil"),
    by_scales("fed_scales", scales(1.7, 0.6), "nearest", nearest_mode="ceil"),
    by_scales("size_rounds_in_float32", Stored(scales(1.4, 0.7)), "linear"),
    by_scales("corners", Stored(scales(0.5, 2.5)), "linear", "align_corners"),
    by_scales("symmetric", scales(0.7, 1.25), "linear", "half_pixel_symmetric"),
    by_scales("empty_batch", Stored(scales(2, 2)), "linear", x=normal(0, 3, 2, 2)),
    by_scales("uint8", Stored(scales(2, 2)), "linear", x=BYTES),
    by_scales("cubic", Stored(scales(1.5, 0.8)), "cubic"),
    by_scales("cubic_inside", Stored(scales(2, 0.8)), "cubic", cubic_coeff_a=-0.5, exclude_outside=1),
    by_scales("antialias", Stored(scales(2, 0.3)), "linear", antialias=1),
    by_sizes("antialias_cubic", Stored(ints(3, 4)), "cubic", antialias=1, axes=[2, 3]),
    by_sizes("antialias_inside", Stored(ints(2, 3, 2, 3)), "linear", antialias=1, exclude_outside=1),
    by_sizes("one_row", Stored(ints(2, 3, 1, 7)), "linear", "pytorch_half_pixel"),
    by_sizes("axes_reversed", Stored(ints(4, 9)), "nearest", axes=[3, 2]),
    by_sizes("not_larger", Stored(ints(4, 7)), "linear", axes=[2, 3], keep_aspect_ratio_policy="not_larger"),
    by_sizes("not_smaller", Stored(ints(4, 13)), "nearest", axes=[2, 3], keep_aspect_ratio_policy="not_smaller"),
    by_sizes(
        "crop",
        Stored(ints(2, 3, 4, 6)),
        "linear",
        "tf_crop_and_resize",
        roi=np.float32([0, 0, 0.3, -0.2, 1, 1, 1.2, 0.7]),
        extrapolation_value=9.0,
    ),
    Case(
        "empty_placeholders",
        "Resize",
        [IMAGE, normal(0), normal(0), Stored(ints(2, 3, 8, 4))],
        {"coordinate_transformation_mode": "tf_half_pixel_for_nn"},
        opset=11,
    ),
    Case("opset_10", "Resize", [IMAGE, scales(1.5, 0.7)], opset=10),
    Case("input", "Upsample", [IMAGE, Stored(scales(2, 1.5))], {"mode": "linear"}, opset=9),
    Case("attribute", "Upsample", [IMAGE], {"scales": [1.0, 2.0, 1.0, 3.0]}, opset=7),
    sampled("nearest", "zeros", 0),
    sampled("nearest", "reflection", 1),
    sampled("linear", "zeros", 1),
    sampled("linear", "border", 0),
    sampled("cubic", "reflection", 0),
    Case("volume", "GridSample", [normal(1, 2, 3, 4, 5), normal(1, 2, 2, 3, 3)]),
]


# ONNX Runtime lacks these.
SPECIFIED = [
    (
        Case("first_opset", "Upsample", [np.float32([[[[0, 1]]]])], {"height_scale": 1.0, "width_scale": 2.0}, opset=1),
        np.float32([[[[0, 0, 1, 1]]]]),
    ),
    (
        Case("complex", "Upsample", [np.complex64([2, 4j])], {"scales": [2.0], "mode": "linear"}, opset=7),
        np.complex64([2, 1 + 2j, 4j, 4j]),
    ),
    (
        Case(
            "thirds",
            "Resize",
            [np.float64([0, 1]), None, None, Stored(ints(3))],
            {"mode": "linear", "coordinate_transformation_mode": "asymmetric"},
        ),
        np.float64([0, 2 / 3, 1]),
    ),
]

TestTables = table_tests(cases=CASES, specified=SPECIFIED)


@pytest.mark.parametrize("attributes", [{"mode": "nearest"}, {"mode": "linear", "antialias": 1}], ids=str)
def test_fed_sizes(attributes, provider):
    # Not a `Case`, as ONNX Runtime refuses sizes whose length is open.
    inputs = [declare("x", np.float32, [None] * 4), declare("sizes", np.int64, [4])]
    model = make_model([helper.make_node("Resize", ["x", "", "", "sizes"], ["y"], **attributes)], inputs, ["y"])
    runs = [{"x": IMAGE, "sizes": ints(2, 3, *space)} for space in [(2, 3), (8, 1), (5, 13)]]
    assert_matches_onnxruntime(model, *runs, provider=provider)


def load(provider, shape, factors=None, **attributes):
    """A Resize by stored scales, or by fed ones if there are none."""
    inputs = [declare("x", np.float32, shape)] + [declare("scales", np.float32, [4])] * (factors is None)
    node = helper.make_node("Resize", ["x", "", "scales"], ["y"], **attributes)
    constants = {} if factors is None else {"scales": factors}
    return opweave.load(make_model([node], inputs, ["y"], constants), providers=[provider])


def test_fed_scales_keep_the_items_of_a_batch_apart(provider):
    with load(provider, WITH_INFINITY.shape, mode="linear", coordinate_transformation_mode="asymmetric") as model:
        got = model.run([WITH_INFINITY, scales(1, 2)])["y"]
    assert_close(got[0, 0], np.float32([[1, 1.5, 2, 2], [3, 3.5, 4, 4]]))


def test_fed_scale_must_be_positive(provider):
    with load(provider, IMAGE.shape) as model, pytest.raises(InvalidInputError, match="axis 3 is not positive"):
        model.run([IMAGE, scales(2, np.nan)])


@pytest.mark.parametrize(
    ("factors", "attributes", "message"),
    [
        (scales(2), {}, "must have 4 elements"),
        (scales(2, -1), {}, "axis 3 is -1, but it must be positive"),
        (scales(2, 2), {"mode": "area"}, "one of nearest, linear, cubic"),
        (scales(2, 2), {"coordinate_transformation_mode": "tf_crop_and_resize"}, "roi is missing"),
    ],
)
def test_invalid_resize(factors, attributes, message, provider):
    with pytest.raises(InvalidModelError, match=message):
        load(provider, IMAGE.shape, factors, **attributes)
