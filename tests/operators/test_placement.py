import numpy as np
import pytest
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator
from oracle import Case, Stored, assert_close, declare, ints, make_model, normal
from single_node import table_tests

import opweave
from opweave.errors import InvalidInputError

POOLED = normal(2, 2, 2, 3)
OFFSETS = np.arange(24).reshape(POOLED.shape) * 7 % 59
HALVING = {"kernel_shape": [2, 2], "strides": [2, 2]}
UNEVEN = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}
CACHE = normal(2, 3, 5, 4)

CASES = [
    Case("planes", "MaxUnpool", [POOLED, OFFSETS], HALVING, opset=9),
    Case("padded", "MaxUnpool", [POOLED, OFFSETS], HALVING | {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
    Case("output_shape", "MaxUnpool", [POOLED, OFFSETS, ints(2, 2, 5, 7)], HALVING, opset=22),
    Case("repeated_index", "MaxUnpool", [normal(1, 1, 3), ints(1, 1, 3).reshape(1, 1, 3)], {"kernel_shape": [2]}),
    Case("empty_batch", "MaxUnpool", [POOLED[:0], OFFSETS[:0]], HALVING),
    Case("uneven", "Col2Im", [normal(2, 12, 12), ints(5, 5), ints(3, 2)], UNEVEN),
    Case("three_axes", "Col2Im", [normal(1, 8, 12), Stored(ints(3, 3, 3)), Stored(ints(2, 1, 2))]),
    Case("gaps", "Col2Im", [normal(2, 4, 3), ints(9), ints(2)], {"strides": [3]}),
    Case("stored_window", "Col2Im", [normal(2, 12, 12), Stored(ints(5, 5)), Stored(ints(3, 2))], UNEVEN),
    Case("odd_crop_and_pad", "CenterCropPad", [normal(7, 4, 3), ints(4, 7, 3)]),
    Case("axes", "CenterCropPad", [normal(7, 4, 3), Stored(ints(6, 2))], {"axes": [-1, 0]}),
    Case("from_empty", "CenterCropPad", [normal(0, 4), ints(3, 1)]),
    Case("plane", "AffineGrid", [normal(2, 2, 3), ints(2, 1, 3, 5)]),
    Case("aligned_volume", "AffineGrid", [normal(2, 3, 4), Stored(ints(2, 1, 2, 3, 4))], {"align_corners": 1}),
    Case("one_row", "AffineGrid", [normal(1, 2, 3), ints(1, 1, 1, 4)]),
    Case("one_aligned_row", "AffineGrid", [normal(1, 2, 3), ints(1, 1, 1, 4)], {"align_corners": 1}),
    Case("to_the_end", "TensorScatter", [CACHE, normal(2, 3, 2, 4), ints(3, 0)], opset=24),
    Case("default_start", "TensorScatter", [CACHE, normal(2, 2, 5, 4)], {"axis": 1}, opset=24),
    # Only the written axis wraps, though another is longer than it.
    Case(
        "circular",
        "TensorScatter",
        [normal(2, 5, 3), normal(2, 5, 2), ints(2, 7)],
        {"axis": -1, "mode": "circular"},
        24,
    ),
    Case("nothing", "TensorScatter", [CACHE, normal(2, 3, 0, 4), ints(5, 0)], opset=24),
]


LETTERS = np.array([[["a", "b"], ["c", ""]]], object)
SPECIFIED = [
    (
        Case("strings", "Col2Im", [LETTERS, ints(5), ints(2)], {"strides": [3]}, on_host=True),
        np.array([[["a", "c", "", "b", ""]]], object),
    ),
]
ERRORS = [(Case("overlap", "Col2Im", [LETTERS, ints(3), ints(2)], on_host=True), InvalidInputError, "2 strings fall")]

TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)


def test_crop_to_an_int32_shape(provider):
    # ONNX Runtime cannot load this, though the specification allows it.
    inputs = [declare("x", np.int64, [5]), declare("shape", np.int32, [1])]
    model = make_model([make_node("CenterCropPad", ["x", "shape"], ["y"])], inputs, ["y"])
    assert_close(opweave.load(model, providers=[provider]).run([np.arange(5), np.int32([2])])["y"], ints(1, 2))


@pytest.mark.parametrize(
    ("op", "feeds", "attributes", "message"),
    [
        ("MaxUnpool", [POOLED, OFFSETS - 1], HALVING, "an index is -1, but it must be from 0 to 95"),
        ("Col2Im", [normal(1, 2, 3), ints(5), ints(2)], {"strides": [1]}, "the input has 3 columns"),
        ("CenterCropPad", [normal(3), ints(-1)], {}, "a size is -1"),
        ("TensorScatter", [CACHE, normal(2, 3, 2, 4), ints(4, 0)], {}, "write index is 4, but it must be from 0 to 3"),
        ("TensorScatter", [CACHE, normal(2, 3, 2, 4), ints(0, -1)], {}, "write index is -1"),
    ],
)
def test_bad_input(op, feeds, attributes, message, provider):
    inputs = [declare(f"x{at}", x.dtype, [None] * x.ndim) for at, x in enumerate(feeds)]
    model = make_model([make_node(op, [each.name for each in inputs], ["y"], **attributes)], inputs, ["y"], opset=24)
    with opweave.load(model, providers=[provider]) as loaded, pytest.raises(InvalidInputError, match=message):
        loaded.run(feeds)


@pytest.mark.parametrize("is_stored", [False, True])
def test_dilated_and_padded_columns_along_one_axis(is_stored, provider):
    # ONNX Runtime gets all channels but the first wrong.
    given, sizes = {"x": normal(1, 9, 4)}, {"image": ints(5), "block": ints(3)}
    feeds, stored = (given, sizes) if is_stored else (given | sizes, {})
    node = make_node("Col2Im", ["x", "image", "block"], ["y"], dilations=[2], pads=[1, 2])
    model = make_model([node], [declare(name, x.dtype, x.shape) for name, x in feeds.items()], ["y"], stored)
    assert_close(opweave.load(model, [provider]).run(feeds)["y"], ReferenceEvaluator(model).run(None, feeds)[0])
