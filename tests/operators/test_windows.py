import numpy as np
import pytest
from onnx import helper
from oracle import Case, Stored, assert_close, assert_matches_onnxruntime, declare, make_model, normal
from single_node import table_tests

import opweave
from opweave.errors import InvalidInputError, InvalidModelError, OutOfMemoryError

IMAGE = normal(2, 4, 7, 6)
ROW = normal(2, 3, 9)
TIES = np.round(IMAGE)
BYTES = (normal(2, 4, 5, 5) * 40 + 128).astype(np.uint8)
BYTE_WEIGHTS = (normal(6, 2, 3, 2) * 40 + 128).astype(np.uint8)


def stored(*shape):
    return Stored(normal(*shape, seed=1))


def window(*sizes, **attributes):
    return {"kernel_shape": sizes, **attributes}


def transposed(name, weights, **attributes):
    return Case(name, "ConvTranspose", [IMAGE, weights], attributes)


CASES = [
    Case("groups", "Conv", [IMAGE, stored(6, 2, 3, 2), stored(6)], {"group": 2, "pads": [1, 0, 2, 1]}),
    Case("fed_weights", "Conv", [ROW, normal(5, 3, 3), normal(5)], window(3, dilations=[2], strides=[2])),
    Case("same_lower", "Conv", [IMAGE, stored(3, 4, 2, 3)], {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    Case("window_fits_pads_only", "Conv", [normal(1, 3, 2), stored(2, 3, 4)], {"pads": [1, 1]}),
    Case("empty_batch", "Conv", [normal(0, 3, 5), stored(2, 3, 2)]),
    Case("no_zero_points", "ConvInteger", [BYTES, Stored(BYTE_WEIGHTS)], {"group": 2}),
    Case(
        "pads_are_the_zero_point",
        "ConvInteger",
        [BYTES, Stored(BYTE_WEIGHTS), np.array(120, np.uint8), Stored(np.array(131, np.uint8))],
        {"group": 2, "pads": [1, 1, 1, 1]},
    ),
    transposed("doubling", stored(4, 3, 4, 4), strides=[2, 2], pads=[1, 1, 1, 1]),
    transposed("uneven_phases", stored(4, 3, 3, 5), strides=[2, 3], pads=[1, 4, 0, 2], output_padding=[1, 2]),
    transposed("stride_beyond_window", stored(4, 3, 1, 2), strides=[2, 3]),
    transposed("groups_fed_weights", normal(4, 3, 3, 2), strides=[2, 2], group=2),
    transposed("dilated", stored(4, 3, 3, 2), strides=[1, 2], dilations=[2, 1], pads=[5, 0, 1, 0]),
    transposed("dilated_and_strided", stored(4, 3, 3, 2), strides=[2, 3], dilations=[2, 2], group=2),
    transposed("same_upper", stored(4, 3, 3, 4), strides=[2, 2], auto_pad="SAME_UPPER"),
    transposed("same_lower", stored(4, 3, 3, 4), strides=[2, 2], auto_pad="SAME_LOWER"),
    transposed("output_shape", stored(4, 3, 3, 3), strides=[2, 2], output_shape=[14, 14]),
    transposed("many_filters", stored(4, 9, 3, 4), strides=[2, 2], pads=[1, 0, 2, 1], output_padding=[1, 0]),
    transposed("few_filters_dilated_and_strided", stored(4, 3, 3, 2), strides=[2, 3], dilations=[3, 2]),
    Case("bias_3d", "ConvTranspose", [normal(1, 2, 3, 2, 4), stored(2, 3, 2, 3, 2), stored(3)], {"strides": [2, 1, 2]}),
    Case("negative_beside_pads", "MaxPool", [-np.abs(IMAGE)], window(3, 2, pads=[1, 1, 1, 0], strides=[2, 1])),
    Case("ceil", "MaxPool", [IMAGE], window(2, 3, strides=[2, 2], ceil_mode=1)),
    Case("ceil_drops_window_in_pads", "MaxPool", [ROW], window(2, strides=[2], pads=[1, 1], ceil_mode=1)),
    Case("ceil_window_beyond_input", "MaxPool", [normal(1, 2, 2)], window(3, strides=[2], ceil_mode=1)),
    Case("uint8", "MaxPool", [BYTES], window(2, 2, auto_pad="SAME_UPPER")),
    Case("first_of_ties", "MaxPool", [TIES], window(3, 2, pads=[1, 1, 1, 1], dilations=[1, 2]), outputs=2),
    Case("column_major", "MaxPool", [normal(2, 2, 3, 4, 5)], window(2, 2, 3, storage_order=1), outputs=2),
    Case("pads_left_out", "AveragePool", [IMAGE], window(3, 3, pads=[1, 0, 2, 0], strides=[2, 1])),
    Case("pads_counted", "AveragePool", [IMAGE], window(3, 2, auto_pad="SAME_LOWER", count_include_pad=1)),
    Case("overhang", "AveragePool", [ROW], window(4, pads=[1, 1], strides=[3], ceil_mode=1, count_include_pad=1)),
    Case("dilated", "AveragePool", [IMAGE], window(2, 3, dilations=[3, 2], pads=[1] * 4, strides=[2, 2], ceil_mode=1)),
    Case("float16", "AveragePool", [IMAGE.astype(np.float16)], window(2, 2)),
    Case("cubes", "LpPool", [IMAGE], window(2, 3, p=3, pads=[1, 1, 0, 0], strides=[2, 2], ceil_mode=1)),
    Case("squares", "LpPool", [ROW], window(3, dilations=[2])),
    Case("image", "GlobalAveragePool", [IMAGE]),
    Case("negative", "GlobalMaxPool", [-np.abs(ROW)]),
    Case("magnitudes", "GlobalLpPool", [IMAGE], {"p": 1}),
    Case("usual", "LRN", [IMAGE * 30], {"size": 3}),
    Case("wider_than_channels", "LRN", [IMAGE], {"size": 5, "alpha": 0.5, "beta": 0.6, "bias": 2.0}),
]


# ONNX Runtime lacks this opset.
PAIR = np.float32([[[3, 4]]])
SPECIFIED = [(Case("float_p", "LpPool", [PAIR], window(2, p=2.0), opset=1), np.float32([[[5]]]))]

ERRORS = [
    (transposed("padding", stored(4, 3, 3, 3), output_padding=[0, 1]), InvalidModelError, "less than its stride"),
    (transposed("vast_stride", stored(4, 3, 3, 3), strides=[1, 2**50]), OutOfMemoryError, 'node "y0"'),
]
TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)


def run(op, inputs, provider, *, is_open=False, **attributes):
    feeds = {f"x{at}": x for at, x in enumerate(inputs)}
    declared = [declare(name, x.dtype, [None] * x.ndim if is_open else x.shape) for name, x in feeds.items()]
    model = make_model([helper.make_node(op, feeds, ["y"], **attributes)], declared, ["y"])
    with opweave.load(model, providers=[provider]) as loaded:
        return loaded.run(feeds)["y"]


def test_even_lrn_reaches_further_forwards(provider):
    x = np.float32([1, 2, 3]).reshape(1, 3, 1) * np.ones((2, 1, 2), np.float32)
    got = run("LRN", [x], provider, size=2, alpha=2.0, beta=1.0, bias=0.0)
    assert_close(got, x / np.float32([1 + 4, 4 + 9, 9]).reshape(1, 3, 1))


def test_zero_point_for_each_filter(provider):
    inputs = [np.int8([[[3, -4]]]), np.int8([[[5]], [[-128]]]), np.array(1, np.int8), np.int8([2, 127])]
    assert_close(run("ConvInteger", inputs, provider), np.int32([[[6, -15], [-510, 1275]]]))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Conv", [normal(2, 3), normal(2, 3)], {}, "needs batch, channel and spatial axes"),
        ("Conv", [ROW, normal(2, 3)], {}, "must have 3 axes"),
        ("Conv", [ROW, normal(2, 3, 2)], window(3), "kernel_shape is .3., but it must equal"),
        ("Conv", [ROW, normal(2, 3, 10)], {}, "must fit in the padded input"),
        ("Conv", [ROW, normal(2, 3, 2), normal(3)], {}, "one element for each of the 2 filters"),
        ("Conv", [ROW, normal(2, 3, 2)], {"strides": [0], "auto_pad": "SAME_UPPER"}, "must be at least 1"),
        ("ConvTranspose", [ROW, normal(2, 3, 2)], {}, "has 3 channels, but the weights need 2"),
        ("ConvTranspose", [ROW, normal(3, 3, 2)], {"pads": [6, 6]}, "none may be negative"),
        ("MaxPool", [ROW], window(2, pads=[1]), "must have 2 entries"),
        ("AveragePool", [ROW], window(12), "must fit in the padded input"),
        ("LpPool", [ROW], window(2, p=0), "must be positive"),
    ],
)
def test_invalid_window(op, inputs, attributes, message, provider):
    with pytest.raises(InvalidModelError, match=message):
        run(op, inputs, provider, **attributes)


def test_fed_input_smaller_than_the_window(provider):
    with pytest.raises(InvalidInputError, match=r"spans \[10\].*\[9\]"):
        run("Conv", [ROW, normal(2, 3, 10)], provider, is_open=True)


@pytest.mark.parametrize(
    ("shape", "group"), [((4, 3, 3, 5), 1), ((4, 9, 3, 5), 1), ((4, 1, 3, 2), 4), ((4, 2, 1, 4), 2)]
)
def test_nan_and_infinity_reach_only_their_own_windows_of_a_conv_transpose(shape, group, provider):
    x = IMAGE.copy()
    x[0, 1, 2, 3], x[1, 2, 4, 1] = np.nan, np.inf
    node = helper.make_node("ConvTranspose", ["x", "w"], ["y"], strides=[2, 3], pads=[1, 0, 0, 1], group=group)
    model = make_model([node], [declare("x", "f", ["n", 4, "h", "w"])], ["y"], {"w": normal(*shape)})
    assert_matches_onnxruntime(model, {"x": x}, provider=provider)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("filters", [1, 9])
def test_same_padding_extends_the_end_of_a_conv_transpose_with_a_short_window(auto_pad, filters, provider):
    # The size is the specification's. ONNX Runtime gives these numbers, without the last two.
    got = run("ConvTranspose", [PAIR, np.ones((1, filters, 1), "f")], provider, strides=[3], auto_pad=auto_pad)
    assert_close(got, np.float32([[[3, 0, 0, 4, 0, 0]] * filters]))


@pytest.mark.parametrize("filters", [1, 9])
@pytest.mark.parametrize("group", [1, 2])
def test_conv_transpose_of_an_empty_row_has_the_specified_size(filters, group, provider):
    inputs, attributes = [normal(1, 2, 0), normal(2, filters, 9)], {"strides": [2], "dilations": [2], "group": group}
    assert_close(run("ConvTranspose", inputs, provider, **attributes), np.zeros((1, filters * group, 15), "f"))


def test_conv_transpose_stores_no_vast_gap_that_its_pads_cut_off():
    node = helper.make_node("ConvTranspose", ["x", "w"], ["y"], strides=[3], dilations=[2**28], pads=[2**28, 0])
    model = make_model([node], [declare("x", "f", ROW.shape)], ["y"], {"w": normal(3, 2, 2)})
    assert_matches_onnxruntime(model, {"x": ROW}, limits=opweave.Limits(memory_bytes=1 << 20))
