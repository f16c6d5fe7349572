import numpy as np
from litert import Case, table_tests

from opweave import InvalidModelError

# A box of 2 by 4 about (10, 20), whose first two points lie along the y axis. The last point is not part of it.
LANDMARKS = np.float32([[[9, 18, 7], [9, 22, 7], [11, 21, 7], [99, 99, 7]]])
CROP = {"subset_idxs": [0, 1, 2], "left_rotation_idx": 0, "right_rotation_idx": 1, "scale_x": 1.5, "scale_y": 2.0}
CROP |= {"output_height": 2, "output_width": 3}
QUARTER_TURN = np.float32([[[0, -2, 0, 12], [2, 0, 0, 17], [0, 0, 1, 0], [0, 0, 0, 1]]])
UPRIGHT = np.float32([[[1, 0, 0, 8.5], [0, 4, 0, 16], [0, 0, 1, 0], [0, 0, 0, 1]]])
RAMP = np.float32(100 * np.arange(22)[:, None] + np.arange(12))[None, :, :, None]


def fitted(name, **changes):
    return Case(name, "Landmarks2TransformMatrix", [LANDMARKS], CROP | changes)


def cropped(name, **changes):
    return Case(name, "TransformTensorBilinear", [RAMP, QUARTER_TURN], CROP | changes)


SPECIFIED = [
    (fitted("turned"), QUARTER_TURN),
    (fitted("upright", target_rotation_radians=np.pi / 2), UPRIGHT),
    (Case("plane", "TransformLandmarks", [np.float32([[[1.5, 1]]]), QUARTER_TURN]), np.float32([[[10, 20]]])),
    (Case("depth", "TransformLandmarks", [np.float32([[[3, 2, 5]]]), QUARTER_TURN]), np.float32([[[8, 23, 5]]])),
    (cropped("partly_outside"), np.float32([[1760.5, 1960.5, 0], [1758.5, 1958.5, 0]])[None, :, :, None]),
]
ERRORS = [
    (fitted("absent", subset_idxs=[0, 4]), InvalidModelError, "the number of a landmark"),
    (fitted("none", subset_idxs="all"), InvalidModelError, "needs a list of their numbers"),
    (cropped("empty", output_width=0), InvalidModelError, "each must be at least 1"),
]
TestTables = table_tests(specified=SPECIFIED, errors=ERRORS)
