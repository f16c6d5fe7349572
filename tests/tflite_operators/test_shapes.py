import numpy as np
from litert import Case, out, stored, table_tests
from litert_samples import BASIC, COMMON, EVERY, FIXED_WIDTH, OPAQUE, at_each, i32, scalar, spanning, unary
from oracle import normal

from opweave import InvalidInputError, InvalidModelError

X = normal(2, 3, 4)
BLOCKS_IN, BLOCKS_OUT = ("SpaceToDepthOptions", {"block_size": 2}), ("DepthToSpaceOptions", {"block_size": 2})
SEQUENCES = "ReverseSequenceOptions", {"seq_dim": 1, "batch_dim": 0}


def shape(kind, dtype=np.int32):
    return Case(kind, "SHAPE", [spanning(kind, 2, 3)], ("ShapeOptions", {"out_type": dtype}), [out(dtype)])


CASES = [
    *at_each(OPAQUE, shape),
    Case("long", "SHAPE", [normal(0, 3)], ("ShapeOptions", {"out_type": np.int64}), [out(np.int64)]),
    *at_each(OPAQUE, lambda kind: Case(kind, "RANK", [spanning(kind, 2, 3)], None, [out(np.int32)])),
    *unary("RESHAPE", OPAQUE, (2, 3), i32(-1, 2)),
    Case("fed", "RESHAPE", [X, np.int32([4, -1])]),
    Case("option", "RESHAPE", [X], ("ReshapeOptions", {"new_shape": [6, -1]})),
    Case("placeholder", "RESHAPE", [X, scalar(0)], ("ReshapeOptions", {"new_shape": [24]})),
    Case("old_scalar", "RESHAPE", [normal(1, 1)], ("ReshapeOptions", {"new_shape": [0]})),
    Case("scalar", "RESHAPE", [normal(1, 1), i32()]),
    Case("inferred_beside_zero", "RESHAPE", [normal(0, 6), i32(0, -1, 2)]),
    *unary("SQUEEZE", OPAQUE, (1, 3, 1), options=("SqueezeOptions", {"squeeze_dims": [-1, 2]})),
    Case("all", "SQUEEZE", [normal(1, 3, 1)], ("SqueezeOptions", {})),
    *unary("EXPAND_DIMS", OPAQUE, (2, 3), scalar(-1)),
    Case("fed", "EXPAND_DIMS", [X, np.int64([1])]),
    *unary("TRANSPOSE", FIXED_WIDTH, (2, 3), i32(1, 0)),
    Case("fed", "TRANSPOSE", [X, np.int32([-1, 0, 1])]),
    *unary("BROADCAST_TO", f"{FIXED_WIDTH} complex128", (2, 1), i32(2, 2, 3)),
    Case("fed", "BROADCAST_TO", [normal(3), np.int64([2, 3])]),
    *at_each(
        "int32 int64", lambda kind: Case(kind, "BROADCAST_ARGS", [np.array([3, 1, 0], kind), np.array([4, 1], kind)])
    ),
    *unary("TILE", EVERY, (2, 3), i32(2, 2)),
    Case("fed", "TILE", [X, np.int64([1, 2, 3])]),
    *unary("REVERSE_V2", COMMON, (2, 3), i32(1)),
    Case("axes", "REVERSE_V2", [X, i32(1, 2)]),
    *unary("REVERSE_SEQUENCE", "float32 uint8 int16 int32 int64 quint8 qint16", (2, 3), i32(2, 3), options=SEQUENCES),
    Case("batch_last", "REVERSE_SEQUENCE", [X, np.int64([2, 0, 1, 2])], ("ReverseSequenceOptions", {"batch_dim": 2})),
    *unary("SPACE_TO_DEPTH", BASIC, (1, 2, 4, 3), options=BLOCKS_IN),
    *unary("DEPTH_TO_SPACE", BASIC, (1, 2, 3, 8), options=BLOCKS_OUT),
]
ERRORS = [
    (Case("size", "RESHAPE", [X, i32(5, -1)]), InvalidModelError, "same number of elements"),
    (Case("fed_size", "RESHAPE", [X, np.int32([5, 5])]), InvalidInputError, "same number of elements"),
    (Case("short", "TRANSPOSE", [X, i32(1, 0)]), InvalidModelError, "must name each axis"),
    (Case("axes", "EXPAND_DIMS", [X, i32(0, 1)]), InvalidModelError, "one number"),
    (Case("sizes", "BROADCAST_ARGS", [np.int32([2]), stored(np.int32([3]))]), InvalidInputError, "do not broadcast"),
    (Case("odd", "SPACE_TO_DEPTH", [normal(1, 3, 2, 1)], BLOCKS_IN), InvalidModelError, "multiple of 2"),
]
TestTables = table_tests(CASES, errors=ERRORS)
