import numpy as np
from litert import Case, integers, out, table_tests
from litert_samples import i32, scalar, spanning, unary
from oracle import normal

from opweave import InvalidInputError, InvalidModelError

TABLES = {"RESIZE_BILINEAR": "ResizeBilinearOptions", "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions"}


def resize(op, kind, *flags, size=(9, 4)):
    options = TABLES[op], dict.fromkeys(flags, True)
    return Case("_".join([kind, *flags]), op, [spanning(kind, 1, 3, 7, 2), np.int32(size)], options)


def suppression(name, scores, limit=10, overlap=0.4, sigma=None, least_side=1):
    corners = integers(len(scores), 2, low=0, high=4)
    boxes = np.hstack([corners + integers(len(scores), 2, seed=1, low=least_side, high=3), corners]).astype(np.float32)
    inputs = [boxes, np.float32(scores), scalar(limit), np.float32(overlap), np.float32(0.1)]
    if sigma is None:
        return Case(name, "NON_MAX_SUPPRESSION_V4", inputs, None, [out(np.int32)] * 2)
    outputs = [out(np.int32), out(np.float32), out(np.int32)]
    return Case(name, "NON_MAX_SUPPRESSION_V5", [*inputs, np.float32(sigma)], None, outputs)


TIES = integers(16, low=0, high=3) / 4
CASES = [
    *unary(
        "RESIZE_BILINEAR",
        "float32 int8 uint8 int16 qint8 quint8 qint16",
        (2, 3, 4, 2),
        i32(5, 6),
        options=("ResizeBilinearOptions", {}),
    ),
    *(
        resize("RESIZE_BILINEAR", kind, flag)
        for kind in ("float32", "quint8", "qint8")
        for flag in ("align_corners", "half_pixel_centers")
    ),
    resize("RESIZE_BILINEAR", "qint16", "align_corners", size=(1, 11)),
    *unary(
        "RESIZE_NEAREST_NEIGHBOR",
        "float32 float16 bfloat16 int8 uint8 int16 uint16 int32 uint32 bool qint8 quint8 qint16",
        (2, 3, 4, 2),
        i32(5, 3),
        options=("ResizeNearestNeighborOptions", {}),
    ),
    resize("RESIZE_NEAREST_NEIGHBOR", "float32", "align_corners"),
    resize("RESIZE_NEAREST_NEIGHBOR", "float32", "half_pixel_centers"),
    resize("RESIZE_NEAREST_NEIGHBOR", "float32", "align_corners", "half_pixel_centers"),
    suppression("ties", TIES),
    suppression("no_boxes", [], limit=2),
    suppression("soft", normal(12), overlap=1, sigma=0.5),
    suppression("hard_without_area", TIES, sigma=0, least_side=0),
]
ERRORS = [
    (resize("RESIZE_BILINEAR", "float32", "align_corners", "half_pixel_centers"), InvalidModelError, "at most one"),
    (resize("RESIZE_NEAREST_NEIGHBOR", "float32", size=(0, 2)), InvalidInputError, "at least 1"),
    (suppression("limit", [1], limit=-1), InvalidModelError, "may not be negative"),
    (suppression("sigma", [1], sigma=-1), InvalidInputError, "sigma is negative"),
]
TestTables = table_tests(CASES, errors=ERRORS)


def test_a_hole_in_an_image_does_not_reach_the_pixels_beside_it(provider):
    image = np.float32([1, np.nan, 3, 4]).reshape(1, 1, 4, 1)
    Case("hole", "RESIZE_BILINEAR", [image, i32(1, 8)], ("ResizeBilinearOptions", {})).check(provider)
