from functools import partial

import ml_dtypes
import numpy as np
from oracle import Case, Stored, ints, normal, run_onnxruntime
from single_node import table_tests

from opweave.errors import InvalidInputError, InvalidModelError

contrib = partial(Case, domain="com.microsoft")


def octets(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(np.uint8)


def product(name, bits, *others, features=48, dtype=np.float32, **attributes):
    """Five columns, each of three blocks of 16."""
    inputs = [normal(2, 3, features, dtype=dtype), Stored(octets(5, 3, 2 * bits)), Stored(normal(5, 3, dtype=dtype))]
    attributes = {"K": features, "N": 5, "bits": bits, "block_size": 16, **attributes}
    return contrib(name, "MatMulNBits", [*inputs, *others], attributes)


def gathered(name, data, indices, scales, zero_points=None, **attributes):
    inputs = [Stored(data), indices, Stored(scales), None if zero_points is None else Stored(zero_points)]
    return contrib(name, "GatherBlockQuantized", inputs, {"block_size": 16, **attributes})


def nibbles(*shape):
    return (octets(*shape).view(np.int8) // 16).astype(ml_dtypes.int4)


GROUPS, ROWS = np.int32(np.arange(48) * 7 % 3), ints([3, 0], [-1, 3])

CASES = [
    *(product(f"{bits}_bits", bits) for bits in (2, 4, 8)),
    *(product(f"{bits}_bit_zeros", bits, Stored(octets(5, size))) for bits, size in ((2, 1), (4, 2), (8, 3))),
    product("flat_zeros", 4, Stored(octets(10)), None, Stored(normal(5)), features=41),
    product("float_zeros", 4, Stored(normal(5, 3) + 8)),
    product("groups", 4, Stored(normal(5, 3) + 8), Stored(GROUPS)),
    product("half", 4, dtype=np.float16),
    gathered("bytes", octets(4, 40), ROWS, normal(4, 3), bits=8),
    gathered("packed", octets(4, 20), ROWS, normal(4, 3), octets(4, 2)),
    gathered("pairs", octets(4, 2, 8), np.int32([1]), normal(4, 2, 2, dtype=np.float16), bits=2, quantize_axis=2),
    gathered("outside", octets(4, 16), ints(4, 1, -5), normal(4, 2)),
    gathered("signed", nibbles(4, 20), ROWS, normal(4, 2), nibbles(4, 2)),
    gathered("columns", nibbles(20, 4), ROWS, normal(2, 4), gather_axis=1, quantize_axis=0),
    gathered("along_blocks", nibbles(3, 20), ints(19, 2), normal(3, 2), gather_axis=1),
    gathered("float8", normal(4, 6).astype(ml_dtypes.float8_e4m3fn), ROWS, normal(1, 1), block_size=0),
]


def regrouped():
    """With g_idx, ONNX Runtime ignores zero points that are packed, but not the same ones as floats."""
    packed = octets(5, 2)
    floats = np.float32(np.stack([packed & 15, packed >> 4], -1).reshape(5, 4)[:, :3])
    expected = run_onnxruntime(*product("", 4, Stored(floats), Stored(GROUPS)).build(is_open=False))
    return product("groups_with_packed_zero_points", 4, Stored(packed), Stored(GROUPS)), *expected


ERRORS = [
    (product("bits", 3), InvalidModelError, "2, 4 or 8"),
    (product("short", 4, features=20), InvalidModelError, "the shape of B"),
    (product("group", 4, None, GROUPS + 1), InvalidInputError, "from 0 to 2"),
    (gathered("block", octets(4, 16), ROWS, normal(4, 2), block_size=24), InvalidModelError, "power of two"),
]


TestTables = table_tests(cases=CASES, specified=[regrouped()], errors=ERRORS)
