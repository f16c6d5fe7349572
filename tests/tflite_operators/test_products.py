import numpy as np
from litert import Case, T, integers, out, stored, table_tests
from ml_dtypes import int4
from oracle import normal

from opweave import InvalidModelError


def window(table, padding="SAME", stride=1, dilation=1, activation="NONE", **more):
    strides = {"stride_h": stride, "stride_w": stride, "dilation_h_factor": dilation, "dilation_w_factor": 1}
    return table, {"padding": padding, **strides, "fused_activation_function": activation, **more}


def scales(count):
    return np.linspace(0.002, 0.01, count, dtype=np.float32)


def quantised(op, options, x_shape, weights_shape, axis):
    """A product at each integer type."""
    filters, depth = weights_shape[axis], np.prod(weights_shape) / weights_shape[axis]
    weights = integers(*weights_shape, low=-127)

    def case(name, dtype, zero_point, weights, bias_dtype):
        x = T(integers(*x_shape, dtype=dtype), 0.05, zero_point)
        bias = stored(integers(filters, dtype=bias_dtype, low=-3000, high=3000), np.float32(0.05) * weights.scale)
        step = 0.05 * np.max(weights.scale) * np.sqrt(depth) * weights.data.astype(float).std() / 1.5
        return Case(name, op, [x, weights, bias], options, [out(dtype, step, zero_point // 2)])

    return [
        case("int8_per_channel", np.int8, -9, stored(weights, scales(filters), axis=axis), np.int32),
        case("int8_per_tensor", np.int8, 127, stored(weights, 0.004), np.int32),
        case("uint8", np.uint8, 140, stored(integers(*weights_shape, dtype=np.uint8), 0.004, 119), np.int32),
        case("int16", np.int16, 0, stored(weights, scales(filters), axis=axis), np.int64),
        case("int16_short_bias", np.int16, 0, stored(weights, scales(filters), axis=axis), np.int32),
        case(
            "int4_weights",
            np.int8,
            3,
            stored(integers(*weights_shape, dtype=int4), scales(filters), axis=axis),
            np.int32,
        ),
    ]


CONV, DEPTHWISE, DENSE = "Conv2DOptions", "DepthwiseConv2DOptions", "FullyConnectedOptions"
CASES = [
    Case(
        "same", "CONV_2D", [normal(2, 6, 7, 3), stored(normal(5, 3, 2, 3)), stored(normal(5))], window(CONV, stride=2)
    ),
    Case("fed", "CONV_2D", [normal(1, 7, 7, 3), normal(5, 3, 3, 3), normal(5)], window(CONV, "VALID", 1, 2, "RELU6")),
    *quantised("CONV_2D", window(CONV, stride=2), (2, 9, 8, 5), (19, 3, 3, 5), 0),
    Case(
        "multiplier",
        "DEPTHWISE_CONV_2D",
        [normal(1, 6, 7, 6), stored(normal(1, 3, 3, 6)), stored(normal(6))],
        window(DEPTHWISE, activation="RELU_N1_TO_1", depth_multiplier=1),
    ),
    *quantised(
        "DEPTHWISE_CONV_2D", window(DEPTHWISE, activation="RELU", depth_multiplier=1), (1, 9, 11, 20), (1, 3, 3, 20), 3
    ),
    Case("flattens", "FULLY_CONNECTED", [normal(2, 3, 4), stored(normal(5, 6)), None], (DENSE, {})),
    Case("keeps_axes", "FULLY_CONNECTED", [normal(2, 3, 4), normal(5, 4), normal(5)], (DENSE, {"keep_num_dims": True})),
    *quantised("FULLY_CONNECTED", (DENSE, {}), (40, 37), (50, 37), 0),
]
ERRORS = [
    (
        Case("channels", "CONV_2D", [normal(1, 4, 4, 3), stored(normal(2, 1, 1, 4))], window(CONV)),
        InvalidModelError,
        "3 channels, but the weights need 4",
    ),
]
TestTables = table_tests(cases=CASES, errors=ERRORS)
