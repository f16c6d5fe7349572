"""Writes a random program in each format. A writer gives the file, the outputs to ask for, and its runtime's answer."""

from functools import partial

import numpy as np
from litert import Builder, run_litert, stored
from onnx import helper
from oracle import declare_like, make_model, run_onnxruntime
from tflite_graphs import concat, i32, matmul, op, reshape, transpose
from tflite_quantising import in_int8


def _evaluated(steps, feeds, constant, apply):
    values, feeds = [], iter(feeds)
    for step in steps:
        if step.operands:
            values.append(apply(step, *(values[at] for at in step.operands), **step.settings))
        else:
            values.append(next(feeds) if step.op == "feed" else constant(step.settings["data"]))
    return values[-1]


def as_jax(steps, feeds, is_open):
    """Its dims are always fixed: a trace must prove that open ones fit."""
    import jax
    import jax.numpy as jnp
    from jax import lax

    def apply(step, x, y=None, z=None, *, axis=None, weights=None, stride=None, padding=None, **more):
        match step.op:
            case "relu" | "sigmoid" | "softmax":
                return getattr(jax.nn, step.op)(x)
            case "where_less":
                return jnp.where(x < y, x, z)
            case "transpose":
                return x.transpose(more["order"])
            case "reshape":
                return x.reshape(step.shape)
            case "slice":
                return lax.slice(x, more["starts"], more["ends"], more["strides"])
            case "pad":
                return jnp.pad(x, more["pads"])
            case "concat":
                return jnp.concatenate([x, y], axis)
            case "take":
                return jnp.take(x, more["indices"], axis)
            case "cumsum" | "flip":
                return getattr(jnp, step.op)(x, axis)
            case "tile":
                return jnp.tile(x, more["counts"])
            case "sum" | "max" | "mean":
                return getattr(jnp, step.op)(x, axis, keepdims=True)
            case "max_pool":
                return lax.reduce_window(
                    x, -np.inf, lax.max, (1, *weights.shape[:2], 1), (1, stride, stride, 1), padding
                )
            case "conv" | "depthwise":
                layout = {
                    "dimension_numbers": ("NHWC", "HWIO", "NHWC"),
                    "feature_group_count": x.shape[3] // weights.shape[2],
                }
                return lax.conv_general_dilated(x, weights, (stride, stride), padding, **layout)
        return getattr(jnp, step.op)(*[x, y][: len(step.operands)])

    function = jax.jit(lambda *arguments: _evaluated(steps, arguments, jnp.asarray, apply))
    return jax.export.export(function)(*feeds).mlir_module_serialized, None, np.asarray(function(*feeds))


def as_tensorflow(steps, feeds, is_open):
    from tensorflow_cases import session_config, tf  # Without oneDNN, whose rewrites break some valid graphs.

    def apply(step, x, y=None, z=None, *, axis=None, weights=None, stride=None, padding=None, **more):
        match step.op:
            case "relu" | "softmax":
                return getattr(tf.nn, step.op)(x)
            case "where_less":
                return tf.where(x < y, x, z)
            case "transpose":
                return tf.transpose(x, more["order"])
            case "reshape":
                return tf.reshape(x, step.shape)
            case "slice":
                return tf.strided_slice(x, more["starts"], more["ends"], more["strides"])
            case "pad":
                return tf.pad(x, more["pads"])
            case "concat":
                return tf.concat([x, y], axis)
            case "take":
                return tf.gather(x, more["indices"], axis=axis)
            case "cumsum":
                return tf.cumsum(x, axis)
            case "flip":
                return tf.reverse(x, [axis])
            case "tile":
                return tf.tile(x, more["counts"])
            case "sum" | "max" | "mean":
                return getattr(tf, f"reduce_{step.op}")(x, axis, keepdims=True)
            case "max_pool":
                return tf.nn.max_pool2d(x, weights.shape[:2], stride, padding)
            case "conv":
                return tf.nn.conv2d(x, weights, stride, padding)
            case "depthwise":
                return tf.nn.depthwise_conv2d(x, weights.swapaxes(2, 3), (1, stride, stride, 1), padding)
        return getattr(tf, step.op)(*[x, y][: len(step.operands)])

    # Without Grappler, which loses a sign in -reverse(-x).
    with tf.Graph().as_default() as graph, tf.compat.v1.Session(config=session_config()) as session:
        inputs = [tf.compat.v1.placeholder(tf.float32, [None] * each.ndim if is_open else each.shape) for each in feeds]
        result = _evaluated(steps, inputs, tf.constant, apply)
        return graph.as_graph_def().SerializeToString(), [result.name], session.run(result, dict(zip(inputs, feeds)))


_TFLITE = {"negative": "NEG", "sigmoid": "LOGISTIC", "subtract": "SUB", "multiply": "MUL", "max": "REDUCE_MAX"}
_TFLITE |= {"divide": "DIV"}


def as_tflite(steps, feeds, is_open, convert=lambda file: file):
    file = Builder(is_open=is_open)

    def apply(step, x, y=None, z=None, *, axis=None, weights=None, stride=None, padding=None, **more):
        name, window = (
            _TFLITE.get(step.op, step.op.upper()),
            {"padding": padding, "stride_h": stride, "stride_w": stride},
        )
        match step.op:
            case "softmax":
                return op(file, name, x, options=("SoftmaxOptions", {"beta": 1.0}))
            case "where_less":
                return op(file, "SELECT_V2", op(file, "LESS", x, y, dtype=bool), x, z, shape=step.shape)
            case "transpose":
                return transpose(file, x, *more["order"])
            case "reshape":
                return reshape(file, x, *step.shape)
            case "slice":
                return op(
                    file,
                    "STRIDED_SLICE",
                    x,
                    *(i32(*each) for each in more.values()),
                    options=("StridedSliceOptions", {}),
                )
            case "pad":
                return op(file, name, x, i32(*more["pads"]))
            case "concat":
                return concat(file, axis, x, y)
            case "take":
                return op(file, "GATHER", x, stored(more["indices"]), options=("GatherOptions", {"axis": axis}))
            case "cumsum":
                return op(file, name, x, stored(np.int32(axis)), options=("CumsumOptions", {}))
            case "flip":
                return op(file, "REVERSE_V2", x, i32(axis))
            case "tile":
                return op(file, name, x, i32(*more["counts"]))
            case "sum" | "max" | "mean":
                return op(file, name, x, i32(axis), options=("ReducerOptions", {"keep_dims": True}))
            case "matmul":
                return matmul(file, x, y)
            case "max_pool":
                window |= {"filter_height": weights.shape[0], "filter_width": weights.shape[1]}
                return op(file, "MAX_POOL_2D", x, options=("Pool2DOptions", window))
            case "conv" | "depthwise":
                bias, is_dense = stored(np.zeros(step.shape[3], "f")), step.op == "conv"
                filters = stored(np.moveaxis(weights, 3 if is_dense else 2, 0).copy())
                options = (
                    ("Conv2DOptions", window)
                    if is_dense
                    else ("DepthwiseConv2DOptions", window | {"depth_multiplier": 1})
                )
                return op(file, "CONV_2D" if is_dense else "DEPTHWISE_CONV_2D", x, filters, bias, options=options)
        return op(file, name, *[x, y][: len(step.operands)])

    inputs = list(map(file.tensor, feeds))
    file.graph.outputs = [_evaluated(steps, inputs, lambda data: file.tensor(stored(data)), apply)]
    model = convert(file).finish()
    return model, None, run_litert(model, [feeds])[0][0]


_ONNX = {
    "negative": "Neg",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "matmul": "MatMul",
}


def as_onnx(steps, feeds, is_open):
    nodes, constants = [], {}

    def constant(data):
        constants[name := f"c{len(constants)}"] = np.asarray(data)
        return name

    def node(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def apply(step, x, y=None, z=None, *, axis=None, weights=None, stride=None, padding=None, **more):
        name = _ONNX.get(step.op, step.op.title())
        match step.op:
            case "where_less":
                return node("Where", node("Less", x, y), x, z)
            case "transpose":
                return node(name, x, perm=more["order"])
            case "reshape":
                return node(name, x, constant(step.shape))
            case "slice":
                return node(
                    name, x, *map(constant, (more["starts"], more["ends"], range(len(step.shape)), more["strides"]))
                )
            case "pad":
                return node(name, x, constant(np.ravel(more["pads"], "F")))
            case "concat":
                return node(name, x, y, axis=axis)
            case "take":
                return node("Gather", x, constant(more["indices"]), axis=axis)
            case "cumsum":
                return node("CumSum", x, constant(axis))
            case "flip":
                return node("Slice", x, *(constant([each]) for each in (-1, -(2**62), axis, -1)))
            case "tile":
                return node(name, x, constant(more["counts"]))
            case "sum" | "max" | "mean":
                return node(f"Reduce{name}", x, constant([axis]))
            case "conv" | "depthwise" | "max_pool":
                taps, space = np.array(weights.shape[:2]), steps[step.operands[0]].shape[1:3]
                total = np.maximum((np.array(step.shape[1:3]) - 1) * stride + taps - space, 0)
                window = {"kernel_shape": taps, "strides": [stride] * 2, "pads": np.r_[total // 2, total - total // 2]}
                x, groups = node("Transpose", x, perm=[0, 3, 1, 2]), 1 if step.op == "conv" else step.shape[3]
                if step.op == "max_pool":
                    return node("Transpose", node("MaxPool", x, **window), perm=[0, 2, 3, 1])
                filtered = node("Conv", x, constant(weights.transpose(3, 2, 0, 1)), group=groups, **window)
                return node("Transpose", filtered, perm=[0, 2, 3, 1])
        return node(name, *[x, y][: len(step.operands)])

    named = {f"x{at}": feed for at, feed in enumerate(feeds)}
    result = _evaluated(steps, named, constant, apply)
    inputs = [declare_like(name, feed, is_open=is_open) for name, feed in named.items()]
    model = make_model(nodes, inputs, [result], constants)
    return model, None, run_onnxruntime(model, named)[0]


FORMATS = {"onnx": as_onnx, "tflite": as_tflite, "tensorflow": as_tensorflow, "jax": as_jax}
FORMATS["tflite in int8"] = partial(as_tflite, convert=in_int8)
