import numpy as np
from oracle import Case, Stored, ints, normal
from single_node import table_tests

from opweave.errors import InvalidInputError, InvalidModelError

BLOCK = normal(2, 3, 4)

CASES = [
    Case("ints", "Constant", [], {"value_ints": [1, 2]}),
    Case("zeros", "ConstantOfShape", [ints(2, 0, 3)]),
    Case("same", "Identity", [BLOCK]),
    Case("part", "Shape", [BLOCK], {"start": -2, "end": 9}),
    Case("block", "Size", [BLOCK]),
    Case("stored", "Reshape", [BLOCK, Stored(ints(0, -1, 2))]),
    Case("fed", "Reshape", [BLOCK, ints(2, 0, 1, -1, 2)]),
    Case("allowzero", "Reshape", [normal(0, 3), ints(3, 0)], {"allowzero": 1}),
    Case("negative_axis", "Flatten", [BLOCK], {"axis": -1}),
    Case("all", "Squeeze", [normal(1, 3, 1)]),
    Case("unsorted", "Unsqueeze", [BLOCK, Stored(ints(-1, 0))]),
    Case("reversed", "Transpose", [BLOCK]),
    Case("both_ways", "Expand", [normal(3, 1), ints(2, 1, 4)]),
    Case("negative_axis", "Concat", [BLOCK, normal(2, 1, 4)], {"axis": -2}),
    Case("fed", "Tile", [BLOCK, ints(2, 1, 3)]),
    Case("none", "Tile", [BLOCK, Stored(ints(1, 0, 2))]),
    Case("dcr", "DepthToSpace", [normal(2, 12, 2, 3)], {"blocksize": 2}),
    Case("crd", "DepthToSpace", [normal(2, 12, 2, 3)], {"blocksize": 2, "mode": "CRD"}),
    Case("blocks", "SpaceToDepth", [normal(2, 3, 4, 6)], {"blocksize": 2}),
    Case("attribute", "Split", [BLOCK], {"axis": -1, "split": [1, 3]}, opset=11, outputs=2),
    Case("equal", "Split", [BLOCK], {"axis": 2}, opset=13, outputs=2),
    Case("fed", "Split", [BLOCK, ints(1, 0, 2)], {"axis": 1}, outputs=3),
    Case("uneven", "Split", [normal(7)], {"num_outputs": 4}, outputs=4),
    Case("attributes", "Slice", [BLOCK], {"starts": [1, -3], "ends": [2**63 - 1, -1], "axes": [1, 2]}, opset=9),
    Case("backwards", "Slice", [BLOCK, ints(9, -9), ints(-(2**63), -9), Stored(ints(-1, 1)), ints(-2, -1)]),
    Case("attributes", "Pad", [normal(2, 3)], {"pads": [0, 1, 2, 0], "value": 1.5}, opset=10),
    Case("cutting", "Pad", [normal(2, 3), ints(1, -1, 0, 2), np.array(7, np.float32)]),
    Case("reflect", "Pad", [BLOCK, ints(2, 1), None, Stored(ints(-1))], {"mode": "reflect"}),
    Case("wrap", "Pad", [normal(2, 3), Stored(ints(1, 2, 0, 1))], {"mode": "wrap"}),
    Case("attribute", "Unsqueeze", [BLOCK], {"axes": [0, 2]}, opset=11),
]

# ONNX Runtime lacks these or departs from the specification, which gives the results.
SPECIFIED = [
    (Case("attribute", "Reshape", [BLOCK], {"shape": [0, -1]}, opset=1), BLOCK.reshape(2, 12)),
    (Case("default_axis", "Concat", [BLOCK, BLOCK], opset=1), np.concatenate([BLOCK, BLOCK], 1)),
    (
        Case("paddings", "Pad", [normal(3)], {"paddings": [1, 2], "mode": "edge"}, opset=1),
        np.pad(normal(3), (1, 2), "edge"),
    ),
    (
        Case("one_axis", "Tile", [BLOCK, Stored(np.float32(2)), Stored(np.float32(1))], opset=1),
        np.tile(BLOCK, (1, 2, 1)),
    ),
]

ERRORS = [
    *(
        (Case("matrix", op, [normal(2), ints(1, 2)[None]]), InvalidModelError, "1 axes")
        for op in ("Reshape", "Expand", "Unsqueeze", "Pad", "ReduceSum")
    ),
    (Case("two_open", "Reshape", [BLOCK, ints(-1, -1)]), InvalidInputError, "only one size may be -1"),
    (Case("count", "Reshape", [BLOCK, ints(5, -1)]), InvalidInputError, r"cannot be reshaped to \[5, -1\]"),
    (Case("channels", "DepthToSpace", [normal(1, 6, 1, 1)], {"blocksize": 2}), InvalidModelError, "a multiple of 4"),
    (Case("uneven", "Split", [normal(7)], opset=13, outputs=2), InvalidModelError, "must add up to axis 0"),
    (Case("count", "Tile", [BLOCK, ints(2)]), InvalidModelError, r"repeats is \[1\], but it must be \[3\]"),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
