import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from oracle import Case, Stored
from single_node import run_case, table_tests

from opweave.errors import InvalidInputError, InvalidModelError
from opweave.ops import gguf

TERNARY = {"radix": 3, "group_size": 5}


def case(name, op, *inputs, **attributes):
    return Case(name, op, list(inputs), attributes, opset=29)


def both_ways(name, codes, words, **attributes):
    codes, storage = np.uint8(codes), {"output_type": TensorProto.UINT32} if words.dtype == np.uint32 else {}
    count = np.array(codes.shape[attributes.get("axis", -1)], np.int64)
    return [
        (case(name, "Pack", codes, **attributes, **storage), words),
        (case(name, "Unpack", words, count, **attributes), codes),
    ]


def as_words(number, count):
    return np.uint32([number >> 32 * at & 2**32 - 1 for at in range(count)])


Q8_BLOCK = np.concatenate([np.float16([0.5]).view(np.uint8), np.arange(-16, 16, dtype=np.int8).view(np.uint8)])
SPECIFIED = [
    *both_ways("three_bits", range(8), np.uint8([136, 198, 250]), bits=3),
    *both_ways("columns", [[1, 31], [2, 0], [3, 16]], np.uint8([[65, 31], [12, 64]]), bits=5, axis=0),
    *both_ways("bytes_in_words", [1, 2, 3, 255, 5], np.uint32([0xFF030201, 5]), bits=8),
    *both_ways("ternary", [0, 1, 2, 0, 1, 1, 2], np.uint8([102, 7]), **TERNARY),
    *both_ways("widest_groups", [6] * 22 + [1], as_words(7**22 - 1 + 2**62, 4), radix=7, group_size=22),
    *both_ways("empty", np.zeros((2, 0)), np.zeros((2, 0), np.uint8), bits=3),
    *both_ways("no_rows", np.zeros((0, 7)), np.zeros((0, 2), np.uint8), **TERNARY),
    (case("padding", "Unpack", np.uint8([255]), Stored(np.int64(2)), bits=3), np.uint8([7, 7])),
    (
        case("half", "DequantizePacked", Q8_BLOCK, format="gguf:q8_0", shape=[32], output_dtype=TensorProto.FLOAT16),
        np.arange(-8, 8, 0.5, np.float16),
    ),
    (case("empty", "DequantizePacked", np.uint8([]), format="gguf:q4_k", shape=[0, 256]), np.zeros((0, 256), "f4")),
]

ONE, FIVE = np.uint8([243]), np.array(5, np.int64)
ERRORS = [
    (case("code", "Pack", ONE, bits=7), InvalidInputError, "from 0 to 127"),
    (case("both", "Pack", ONE, bits=8, **TERNARY), InvalidModelError, "either bits, or both"),
    (case("wide", "Pack", ONE, radix=256, group_size=8), InvalidModelError, "below 2 \\*\\* 63"),
    (case("group", "Unpack", ONE, FIVE, **TERNARY), InvalidInputError, "below 243"),
    (case("count", "Unpack", ONE, FIVE, bits=2), InvalidInputError, "5 codes take 2"),
    (case("format", "DequantizePacked", ONE, format="q4_0", shape=[32]), InvalidModelError, "gguf:q4_0"),
    (case("shape", "DequantizePacked", ONE, format="gguf:q4_0", shape=[2, 16]), InvalidModelError, "multiple of 32"),
    (case("bytes", "DequantizePacked", ONE, format="gguf:q4_0", shape=[32]), InvalidModelError, "must be \\[18\\]"),
]

TestTables = table_tests(specified=SPECIFIED, errors=ERRORS, also_open=True)


@pytest.mark.parametrize("name", gguf.FORMATS)
def test_random_blocks_decode_exactly_as_in_the_onnx_package(name, provider):
    layout = gguf.FORMATS[name]
    data = np.random.default_rng(0).integers(0, 256, 256 * layout.size, np.uint8)
    blocks = case(name, "DequantizePacked", data, format=f"gguf:{name}", shape=[128, 2 * layout.elements])
    model, feeds = blocks.build(is_open=False)
    with np.errstate(all="ignore"):
        [expected] = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_array_equal(*run_case(blocks, provider), expected, strict=True)
