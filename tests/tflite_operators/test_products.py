from dataclasses import replace

import numpy as np
from litert import Case, T, integers, out, stored, table_tests
from ml_dtypes import int2, int4
from oracle import normal

from opweave import InvalidModelError, OpweaveError

CONV, DEPTHWISE, DENSE = "Conv2DOptions", "DepthwiseConv2DOptions", "FullyConnectedOptions"
FLOAT = [out(np.float32)]


def window(table, padding="SAME", stride=1, dilation=1, activation="NONE", **more):
    strides = {"stride_h": stride, "stride_w": stride, "dilation_h_factor": dilation, "dilation_w_factor": 1}
    return table, {"padding": padding, **strides, "fused_activation_function": activation, **more}


def volume(padding, stride, dilation, activation="NONE"):
    return window("Conv3DOptions", padding, stride, dilation, activation, stride_d=1, dilation_d_factor=2)


def scales(count):
    return np.linspace(0.002, 0.01, count, dtype=np.float32)


def bytes_of(shape, axis=None, dtype=np.int8):
    """Symmetric weights, with one scale or one for each place on `axis`."""
    data = integers(*shape, dtype=dtype, low=-127 if dtype == np.int8 else None)
    return stored(data, 0.004) if axis is None else stored(data, scales(shape[axis]), axis=axis)


def quantised(op, options, x_shape, weights_shape, axis, but=()):
    """A product at each integer type."""
    filters, depth = weights_shape[axis], np.prod(weights_shape) / weights_shape[axis]

    def case(name, dtype, zero_point, weights, bias_dtype):
        x = T(integers(*x_shape, dtype=dtype), 0.05, zero_point)
        bias = stored(integers(filters, dtype=bias_dtype, low=-3000, high=3000), np.float32(0.05) * weights.scale)
        step = 0.05 * np.max(weights.scale) * np.sqrt(depth) * weights.data.astype(float).std() / 1.5
        return Case(name, op, [x, weights, bias], options, [out(dtype, step, zero_point // 2)])

    cases = [
        case("int8_per_channel", np.int8, -9, bytes_of(weights_shape, axis), np.int32),
        case("int8_per_tensor", np.int8, 127, bytes_of(weights_shape), np.int32),
        case("uint8", np.uint8, 140, stored(integers(*weights_shape, dtype=np.uint8), 0.004, 119), np.int32),
        case("int16", np.int16, 0, bytes_of(weights_shape, axis), np.int64),
        case("int16_short_bias", np.int16, 0, bytes_of(weights_shape, axis), np.int32),
        case("int4_weights", np.int8, 3, bytes_of(weights_shape, axis, int4), np.int32),
        case("int2_weights", np.int8, 3, bytes_of(weights_shape, axis, int2), np.int32),
    ]
    return [each for each in cases if each.name not in but]


def as_uint8(weights):
    return replace(weights, data=weights.data.view(np.uint8))


def sparse(weights, run):
    rows, depth = weights.data.shape
    return replace(weights, data=weights.data * (normal(rows, depth // run) > -0.3).repeat(run, 1), sparse_run=run)


def dense(name, inputs, outputs=None, **options):
    return Case(name, "FULLY_CONNECTED", inputs, (DENSE, options), outputs)


def transposed(name, shape, x, weights, bias=None, outputs=FLOAT, padding="SAME", stride=2, activation="NONE"):
    options = {"padding": padding, "stride_h": stride, "stride_w": 2, "fused_activation_function": activation}
    shape = shape if isinstance(shape, np.ndarray) else stored(np.int32(shape))
    return Case(name, "TRANSPOSE_CONV", [shape, weights, x, bias], ("TransposeConvOptions", options), outputs)


def matmul(name, x, y, result=None, **options):
    return Case(name, "BATCH_MATMUL", [x, y], ("BatchMatMulOptions", options), result and [result])


IMAGES, BIAS, ROWS = normal(2, 5, 4, 4) + 0.5, stored(normal(6)), normal(3, 32) + 0.5
WITH_ZEROS = ROWS * np.float32([[1], [0], [100]])
UINT8_ROWS, INT_BIAS = (
    T(integers(4, 32, dtype=np.uint8), 1 / 128, 128),
    stored(integers(8).astype(np.int32), 0.004 / 128),
)
UINT8_WEIGHTS = stored(integers(8, 32, dtype=np.uint8), 0.004, 128)

CONVOLUTIONS = [
    Case(
        "same", "CONV_2D", [normal(2, 6, 7, 3), stored(normal(5, 3, 2, 3)), stored(normal(5))], window(CONV, stride=2)
    ),
    Case("fed", "CONV_2D", [normal(1, 7, 7, 3), normal(5, 3, 3, 3), normal(5)], window(CONV, "VALID", 1, 2, "RELU6")),
    Case("groups", "CONV_2D", [IMAGES, stored(normal(6, 2, 2, 2)), BIAS], window(CONV, activation="TANH")),
    *quantised("CONV_2D", window(CONV, stride=2), (2, 9, 8, 5), (19, 3, 3, 5), 0, but=["int2_weights"]),
    *(
        Case(f"dynamic_range_{name}", "CONV_2D", [IMAGES, weights, BIAS], window(CONV, activation="RELU"))
        for name, weights in {
            "per_tensor": bytes_of((6, 3, 2, 4)),
            "per_channel": bytes_of((6, 3, 2, 4), 0),
            "groups": bytes_of((6, 3, 2, 2), 0),
            "int4": bytes_of((6, 3, 2, 4), 0, int4),
            "uint8": as_uint8(bytes_of((6, 3, 2, 4))),
        }.items()
    ),
    Case(
        "multiplier",
        "DEPTHWISE_CONV_2D",
        [normal(1, 6, 7, 3), stored(normal(1, 3, 3, 6)), BIAS],
        window(DEPTHWISE, dilation=2, activation="RELU_N1_TO_1", depth_multiplier=2),
    ),
    *quantised(
        "DEPTHWISE_CONV_2D",
        window(DEPTHWISE, activation="RELU", depth_multiplier=1),
        (1, 9, 11, 20),
        (1, 3, 3, 20),
        3,
        but=["int16_short_bias", "int2_weights"],
    ),
    Case("dynamic_range", "DEPTHWISE_CONV_2D", [IMAGES, bytes_of((1, 3, 3, 4), 3)], window(DEPTHWISE)),
    Case("same", "CONV_3D", [normal(2, 4, 5, 3, 2), stored(normal(2, 3, 2, 2, 6)), BIAS], volume("SAME", 2, 1, "RELU")),
    Case("valid", "CONV_3D", [normal(1, 4, 5, 3, 2), normal(2, 2, 2, 2, 3)], volume("VALID", 1, 2)),
]
TRANSPOSED = [
    transposed("same", [2, 9, 8, 6], IMAGES, stored(normal(6, 3, 3, 4)), BIAS, activation="RELU"),
    transposed("valid_with_rest", [2, 16, 10, 6], IMAGES, stored(normal(6, 2, 3, 4)), padding="VALID", stride=3),
    transposed("fed_shape", np.int32([2, 10, 7, 6]), IMAGES, normal(6, 4, 3, 4)),
    transposed("dynamic_range", [2, 10, 8, 6], IMAGES, bytes_of((6, 3, 3, 4), 0), BIAS),
    *(
        transposed(case.name, [1, 8, 9, 6], *case.inputs, case.outputs)
        for case in quantised("", None, (1, 4, 5, 3), (6, 3, 3, 3), 0, but=["int4_weights", "int2_weights"])
    ),
    *(
        Case(
            name, "CONV_3D_TRANSPOSE", [stored(np.int32(shape)), weights, normal(1, 2, 3, 2, 2), *bias], options, FLOAT
        )
        for name, shape, weights, bias, options in [
            ("same", [1, 2, 5, 4, 6], stored(normal(2, 3, 2, 6, 2)), [BIAS], volume("SAME", 2, 1, "RELU6")),
            ("valid", [1, 4, 8, 4, 3], stored(normal(2, 2, 2, 3, 2)), [], volume("VALID", 2, 2)),
        ]
    ),
]
MATRICES = [
    dense("flattens", [normal(2, 3, 4), stored(normal(5, 6)), None]),
    dense("keeps_axes", [normal(2, 3, 4), normal(5, 4), normal(5)], keep_num_dims=True),
    *quantised("FULLY_CONNECTED", (DENSE, {}), (40, 37), (50, 37), 0),
    dense("uint8_to_int16", [UINT8_ROWS, UINT8_WEIGHTS, INT_BIAS], [out(np.int16, 2**-12)]),
    dense(
        "shuffled",
        [UINT8_ROWS, UINT8_WEIGHTS, INT_BIAS],
        [out(np.int16, 2**-12), out(np.uint8, 1 / 128, 128, shape=(4, 32))],
        weights_format=1,
    ),
    dense(
        "int16_weights",
        [T(integers(3, 32, dtype=np.int16), 0.001), bytes_of((6, 32), 0, np.int16)],
        [out(np.int16, 1.0)],
    ),
    dense("sparse", [ROWS, sparse(stored(normal(6, 32)), 4), BIAS]),
    dense("sparse_int8", [T(integers(9, 32), 0.05, 4), sparse(bytes_of((6, 32), 0), 16)], [out(np.int8, 0.1, -3)]),
    dense("dynamic_range", [WITH_ZEROS, bytes_of((6, 32)), BIAS], fused_activation_function="TANH"),
    dense("dynamic_range_asymmetric", [WITH_ZEROS, bytes_of((6, 16), 0), BIAS], asymmetric_quantize_inputs=True),
    dense("dynamic_range_uint8", [ROWS, as_uint8(bytes_of((6, 32)))], fused_activation_function="SIGN_BIT"),
    dense("dynamic_range_int4", [ROWS, bytes_of((6, 32), 0, int4)]),
    dense("dynamic_range_int2", [ROWS, bytes_of((6, 32), 0, int2)]),
    dense("dynamic_range_sparse", [ROWS, sparse(bytes_of((6, 32)), 16), BIAS]),
    matmul("broadcast", normal(2, 1, 3, 4), normal(3, 4, 5)),
    matmul("adjoints", normal(2, 4, 3), normal(5, 4), adj_x=True, adj_y=True),
    matmul("int8", T(integers(2, 5, 9), 0.05, 7), T(integers(2, 9, 6), 0.02, -4), out(np.int8, 0.3, 5)),
    matmul("int8_to_int32", T(integers(2, 5, 9), 0.05), T(integers(9, 6), 0.02), out(np.int32)),
    *(
        matmul(name, T(integers(2, 5, 9, dtype=np.int16), 0.001), T(y, 0.02), out(np.int16, step), adj_y=True)
        for name, y, step in [("int16", integers(6, 9, dtype=np.int16), 1.3), ("int16_by_int8", integers(6, 9), 0.007)]
    ),
    matmul("dynamic_range", normal(2, 9, 3), bytes_of((2, 9, 6)), adj_x=True),
    matmul("dynamic_range_asymmetric", normal(2, 3, 9), bytes_of((9, 6), 1), asymmetric_quantize_inputs=True),
]

# LiteRT's reference kernels lack blocks. These rows span 255 steps exactly, so rounding them to int8 loses nothing.
STEPS = np.float32([[-55, 200, 3, 17, -20, 90, 0, 1], [0, 127.5, 2.5, 3, 100, 7, 64, 0.5]])
BLOCKS = T(integers(3, 8, dtype=int4), np.float16([[0.5, 2], [1, 0.25], [3, 1]]), stored=True, block_size=4)
UNEVEN = stored(integers(3, 8, dtype=np.uint8), 0.5, 120)
SPECIFIED = [
    (dense("blocks", [STEPS, BLOCKS]), STEPS @ (BLOCKS.data.astype(np.float32) * BLOCKS.scale.repeat(4, 1)).T),
    (dense("weights_with_zero_point", [STEPS, UNEVEN]), STEPS @ (UNEVEN.data.astype(np.float32) / 2 - 60).T),
]
ERRORS = [
    (
        Case("channels", "CONV_2D", [normal(1, 4, 4, 3), stored(normal(2, 1, 1, 4))], window(CONV)),
        InvalidModelError,
        "3 channels, but the weights need 4",
    ),
    (
        dense("bias_scale", [UINT8_ROWS, UINT8_WEIGHTS, replace(INT_BIAS, scale=0.5)]),
        InvalidModelError,
        "the scale of the bias is 0.5",
    ),
    (dense("no_scale", [ROWS, stored(integers(6, 32))]), InvalidModelError, "integers need a scale"),
    (dense("format", [ROWS, stored(normal(6, 32))], weights_format=2), InvalidModelError, "weights_format is 2"),
    (transposed("size", [2, 12, 8, 6], IMAGES, normal(6, 3, 3, 4)), InvalidModelError, "does not give the input's"),
    (transposed("filters", np.int32([2, 9, 8, 5]), IMAGES, normal(6, 3, 3, 4)), OpweaveError, "end with the 6 filters"),
    (matmul("vector", normal(4), normal(4, 2)), InvalidModelError, "each needs at least 2 axes"),
]
TestTables = table_tests(cases=[*CONVOLUTIONS, *TRANSPOSED, *MATRICES], specified=SPECIFIED, errors=ERRORS)


def test_circle_may_interleave_the_rows_of_float_weights(provider):
    x, weights = normal(3, 5), normal(32, 5)
    interleaved = stored(weights.reshape(2, 16, 5).swapaxes(1, 2).reshape(32, 5))
    case = Case("interleaved", "FULLY_CONNECTED", [x, interleaved], ("FullyConnectedOptions", {"weights_format": 127}))
    case.check(provider, [[x @ weights.T]])
