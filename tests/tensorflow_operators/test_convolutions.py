import itertools
from dataclasses import replace

import numpy as np
from tensorflow_cases import Case, data, index, raw_op, table_tests, tf
from tensorflow_windows import IN_HALVES, channels_first, count_windows, steps

import opweave
from opweave import InvalidInputError, OpweaveError

FLOATS = ["float32", "float64", "float16", "bfloat16"]
DEPTHWISE = "DepthwiseConv2dNative"


def by_definition(x, weights, strides, dilations, pads, is_depthwise):
    """A sum over the taps, of operators that TensorFlow can differentiate."""
    x, window = tf.pad(x, [(0, 0), *pads, (0, 0)]), weights.shape[:-2]
    counts = count_windows(x.shape[1:-1], window, strides, "VALID", dilations)
    groups = x.shape[-1] if is_depthwise else x.shape[-1] // weights.shape[-2]
    total = 0
    for tap in itertools.product(*map(range, window)):
        axes = zip(tap, dilations, counts, strides)
        met = x[(slice(None), *(slice(at * step, at * step + count * by, by) for at, step, count, by in axes))]
        matrices = tf.reshape(weights[tap], [x.shape[-1] // groups, groups, -1])
        total += tf.einsum("pgc,cgf->pgf", tf.reshape(met, [-1, groups, matrices.shape[0]]), matrices)
    return tf.reshape(total, [x.shape[0], *counts, -1])


def layer(name, shape, filter_shape, strides, padding, dilations=None, pads=None, op=None, is_defined=False):
    """A convolution and its two gradients. With `is_defined`, TensorFlow's CPU lacks a kernel for one of them."""
    op, space, window = op or f"Conv{len(strides)}D", shape[1:-1], filter_shape[:-2]
    filters = filter_shape[-1] * (filter_shape[-2] if op == DEPTHWISE else 1)
    result = (shape[0], *count_windows(space, window, strides, padding, dilations, pads), filters)
    x, weights, gradient = data(*shape), data(*filter_shape, seed=1), data(*result, seed=2)
    dilations = dilations or [1] * len(strides)
    attributes = {"strides": steps(*strides), "padding": padding, "dilations": steps(*dilations)}
    attributes |= {"explicit_paddings": [0, 0, *itertools.chain(*pads), 0, 0]} if pads else {}
    version = "V2" * (op == "Conv3D")
    cases = [
        Case(name, op, [x, weights], attributes, **IN_HALVES),
        Case(name, f"{op}BackpropInput{version}", [index(shape), weights, gradient], attributes, **IN_HALVES),
        Case(name, f"{op}BackpropFilter{version}", [x, index(filter_shape), gradient], attributes, **IN_HALVES),
    ]
    if not is_defined:
        return cases
    if padding == "SAME":
        axes = zip(result[1:-1], strides, window, dilations, space)
        totals = [max((count - 1) * by + (taps - 1) * step + 1 - size, 0) for count, by, taps, step, size in axes]
        pads = [(total // 2, total - total // 2) for total in totals]

    def expected(which, *inputs):
        dtype = inputs[which % 2].dtype
        operands = [tf.zeros(sizes, tf.float64) for sizes in (shape, filter_shape)]
        operands = [old if at + 1 == which else tf.cast(inputs[at], tf.float64) for at, old in enumerate(operands)]
        y = by_definition(*operands, strides, dilations, pads or [(0, 0)] * len(space), op == DEPTHWISE)
        return tf.cast(tf.gradients(y, operands[which - 1], tf.cast(inputs[2], tf.float64))[0] if which else y, dtype)

    return [
        replace(case, equivalent=lambda *inputs, at=at: expected(at, *inputs), tolerance=None, why="")
        for at, case in enumerate(cases)
    ]


def without_terms(cases):
    """Here TensorFlow leaves the gradient of the filter unwritten. A sum of nothing is 0."""
    return [*cases[:2], replace(cases[2], equivalent=lambda x, sizes, gradient: tf.zeros(sizes, x.dtype))]


def first(cases):
    forward, by_input, by_filter = cases
    return [
        channels_first(forward),
        channels_first(by_input, images=[2], vectors=[0]),
        channels_first(by_filter, images=[0, 2], results=[]),
    ]


def from_tensors(cases, names, **options):
    """The gradients that take a tensor for its shape."""
    forward, by_input, by_filter = cases
    inputs = [*forward.inputs, by_input.inputs[2]]

    def expected(at, *tensors):
        given = [tf.shape(each) if place == at else each for place, each in enumerate(tensors)]
        return raw_op(cases[at + 1].op, *given, **forward.attributes)

    return [
        replace(case, op=name, inputs=inputs, equivalent=lambda *tensors, at=at: expected(at, *tensors), **options)
        for at, (case, name) in enumerate(zip((by_input, by_filter), names))
    ]


PADS = [(1, 2), (3, 0)]
SAME = layer("same", (2, 5, 6, 3), (3, 3, 3, 4), (1, 1), "SAME")
STRIDED = layer("strided", (2, 7, 6, 9), (3, 3, 9, 5), (2, 2), "SAME")
VALID = layer("valid", (9, 8, 7, 2), (3, 2, 2, 3), (3, 1), "VALID")
EXPLICIT = layer("explicit", (2, 4, 5, 2), (2, 3, 2, 3), (1, 2), "EXPLICIT", pads=PADS)
EMPTY = layer("empty", (0, 4, 4, 2), (3, 3, 2, 3), (2, 2), "SAME")
VOLUME = layer("same", (2, 4, 3, 5, 2), (2, 3, 3, 2, 3), (2, 1, 2), "SAME")
VALID_VOLUME = layer("valid", (1, 4, 4, 3, 2), (3, 2, 1, 2, 2), (1, 2, 1), "VALID")
EMPTY_VOLUME = layer("empty", (0, 2, 2, 2, 2), (1, 2, 2, 2, 2), (1, 1, 1), "VALID")
CHANNELWISE = layer("same", (2, 5, 6, 3), (3, 3, 3, 1), (2, 2), "SAME", op=DEPTHWISE)
V2 = "Conv2DBackpropInputV2", "Conv2DBackpropFilterV2"
WITH_TENSORS = [case for cases in (STRIDED, VALID, EXPLICIT, EMPTY) for case in from_tensors(cases, V2, dtypes=FLOATS)]
ONE = {"strides": steps(1, 1), "padding": "VALID"}

CASES = [
    *SAME,
    *STRIDED,
    *VALID,
    *EXPLICIT,
    *EMPTY,
    *first(EXPLICIT),
    *layer("pointwise", (2, 3, 4, 5), (1, 1, 5, 3), (1, 1), "SAME"),
    *layer("pointwise_strided", (2, 5, 4, 3), (1, 1, 3, 2), (2, 2), "VALID"),
    *layer("whole_strides", (1, 7, 8, 2), (4, 2, 2, 3), (2, 2), "SAME"),
    *layer("long_strides", (1, 11, 13, 2), (6, 3, 2, 2), (5, 4), "VALID"),
    *without_terms(layer("no_windows", (2, 2, 5, 2), (3, 3, 2, 2), (1, 2), "VALID"))[1:],
    *layer("dilated", (2, 9, 10, 2), (3, 3, 2, 3), (2, 3), "SAME", (2, 2), is_defined=True),
    *layer("grouped", (2, 5, 5, 6), (2, 3, 2, 12), (2, 1), "EXPLICIT", pads=PADS, is_defined=True),
    Case("grouped_kernel", "Conv2D", [data(2, 4, 4, 6), data(2, 2, 3, 4)], ONE, **IN_HALVES),
    Case("no_filters", "Conv2D", [data(1, 3, 3, 2), data(2, 2, 2, 0)], ONE),
    replace(STRIDED[1], name="spatial_sizes", inputs=[index([7, 6]), *STRIDED[1].inputs[1:]]),
    *WITH_TENSORS,
    channels_first(WITH_TENSORS[0], images=[0, 2]),
    channels_first(WITH_TENSORS[1], images=[0, 2], results=[]),
    *VOLUME,
    *VALID_VOLUME,
    *EMPTY_VOLUME,
    *first(VOLUME),
    *layer("dilated", (1, 5, 4, 4, 2), (2, 2, 2, 2, 2), (1, 1, 2), "VALID", (3, 2, 1), is_defined=True),
    *(
        replace(case, equivalent=None)
        for cases in (VOLUME, VALID_VOLUME, EMPTY_VOLUME)
        for case in from_tensors(cases, ("Conv3DBackpropInput", "Conv3DBackpropFilter"), producer=0)
    ),
    *CHANNELWISE,
    *first(CHANNELWISE),
    *layer("multiplier", (2, 4, 5, 3), (2, 3, 3, 2), (1, 1), "VALID", op=DEPTHWISE),
    *layer("explicit", (1, 4, 4, 1), (3, 2, 1, 3), (2, 2), "EXPLICIT", pads=PADS, op=DEPTHWISE),
    *layer("dilated", (2, 6, 7, 3), (2, 3, 3, 2), (1, 2), "SAME", (2, 2), op=DEPTHWISE, is_defined=True),
    *without_terms(layer("empty", (0, 3, 3, 2), (2, 2, 2, 1), (1, 1), "SAME", op=DEPTHWISE)),
    Case("no_channels", DEPTHWISE, [data(1, 3, 3, 0), data(2, 2, 0, 2)], ONE),
    *(
        replace(cases[0], op="Conv", name=f"{cases[0].name}_{cases[0].op}")
        for cases in (STRIDED, EXPLICIT, VOLUME, EMPTY)
    ),
    channels_first(replace(VALID[0], op="Conv"), data_format="CHANNELS_FIRST"),
    Case("two_batch_axes", "Conv", [data(2, 3, 4, 4, 2), data(2, 2, 2, 3)], ONE | {"batch_dims": 2}, **IN_HALVES),
    Case("no_batch_axis", "Conv", [data(4, 4, 2), data(2, 2, 2, 3)], ONE | {"batch_dims": 0}, **IN_HALVES),
]

IMAGE, FILTER = data(1, 4, 4, 4), data(2, 2, 4, 2)
ERRORS = [
    (Case("channels", "Conv2D", [IMAGE, data(2, 2, 3, 2)], ONE), OpweaveError, "positive multiple"),
    (Case("window", "Conv2D", [IMAGE, data(7, 2, 4, 2)], ONE), InvalidInputError, "too large"),
    (Case("empty_window", "Conv2D", [IMAGE, data(0, 2, 4, 2)], ONE), InvalidInputError, "may not be empty"),
    (Case("stride", "Conv2D", [IMAGE, FILTER], ONE | {"strides": [2, 1, 1, 1]}), OpweaveError, "1 for the batch"),
    (Case("channels", DEPTHWISE, [IMAGE, data(2, 2, 3, 2)], ONE), OpweaveError, "must be equal"),
    (Case("shape", "Conv2DBackpropInput", [index([1, 4, 4, 4]), FILTER, IMAGE], ONE), InvalidInputError, "gradient"),
    (Case("size", "Conv2DBackpropInput", [np.int32([1, -4, 4, 4]), FILTER, IMAGE], ONE), InvalidInputError, "negative"),
    (Case("shape", "Conv2DBackpropFilter", [IMAGE, index([2, 2, 4, 2]), IMAGE], ONE), InvalidInputError, "gradient"),
]

TestTables = table_tests(CASES, errors=ERRORS)


def test_same_padding_of_a_volume_is_never_negative(provider):
    # As in Conv2D, and in TensorFlow with oneDNN. Its plain kernel for volumes gives [2, 5].
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (1, 6, 1, 1, 1), "x")
        name = tf.nn.conv3d(x, tf.ones((1,) * 5), (1, 3, 1, 1, 1), "SAME").name
    model = opweave.load(graph.as_graph_def().SerializeToString(), [provider])
    assert model.run({"x": np.arange(1, 7, dtype="f").reshape(x.shape)}, [name])[name].ravel().tolist() == [1, 4]
