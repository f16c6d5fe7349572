"""Turns a float graph into one of int8, as a converter does."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from litert import Builder, T, out, stored

NAMES = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
KEEP_SCALE = {
    "TRANSPOSE",
    "RESHAPE",
    "STRIDED_SLICE",
    "PAD",
    "GATHER",
    "REVERSE_V2",
    "TILE",
    "MAX_POOL_2D",
    "REDUCE_MAX",
}
SHARE_SCALE = {"CONCATENATION", "MAXIMUM", "MINIMUM"}
FIXED_SCALE = {"TANH": (1 / 128, 0), "LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128)}
STAY_FLOAT = {"NEG", "FLOOR", "CUMSUM", "LESS", "SELECT_V2", "SQRT", "DIV"}
FILTER_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3}


def _every_tensor(file):
    options = {"experimental_op_resolver_type": OpResolverType.BUILTIN_REF, "experimental_preserve_all_tensors": True}
    (interpreter := Interpreter(model_content=file.finish(), **options)).allocate_tensors()
    for index, feed in zip(file.graph.inputs, file.feeds):
        interpreter.set_tensor(index, feed)
    interpreter.invoke()
    return [interpreter.get_tensor(index) for index in range(len(file.graph.tensors))]


def _covering(x):
    low, high = min(x.min(), -0.01), max(x.max(), 0.01)
    return float(scale := (high - low) / 255), round(-128 - low / scale)


def _filters(weights, axis, input_scale):
    """With a scale for each, and a bias."""
    peaks = np.abs(np.moveaxis(weights, axis, 0)).reshape(weights.shape[axis], -1).max(1)
    scales = np.maximum(peaks, 1e-3) / np.float32(127)
    steps = np.round(weights / np.expand_dims(scales, [at for at in range(4) if at != axis])).astype(np.int8)
    bias = np.arange(len(scales), dtype=np.int32) * 37 % 500 - 250
    return stored(steps, scales, axis=axis), stored(bias, scales * np.float32(input_scale))


def in_int8(file):
    """From a `Builder` whose outputs are set, to another. Its feeds are floats still."""
    values, new = _every_tensor(file), Builder(is_open=file.is_open)
    forms = {(old, None): new.tensor(feed) for old, feed in zip(file.graph.inputs, file.feeds)}  # By their scales.
    made_as = {old: _covering(x) if x.dtype == np.float32 else None for old, x in enumerate(values)}

    def form(old, scale):
        if (old, scale) not in forms:
            if file.graph.tensors[old].buffer:
                steps = scale and np.clip(np.round(values[old] / scale[0]) + scale[1], -128, 127).astype(np.int8)
                return stored(steps, *scale) if scale else stored(values[old])
            source = next(index for (each, _), index in forms.items() if each == old)
            name, result = ("QUANTIZE", out(np.int8, *scale)) if scale else ("DEQUANTIZE", out(np.float32))
            [forms[old, scale]] = new.operator(name, [source], [result])
        return forms[old, scale]

    named = [(NAMES[file.model.operatorCodes[each.opcodeIndex].builtinCode], each) for each in file.graph.operators]
    # Rounded to 0, they would lead to an infinity, which LiteRT quantises by an undefined cast.
    radicands = {operator.inputs[0] for name, operator in named if name == "SQRT"}
    for name, operator in named:
        [result] = operator.outputs
        scales = [made_as[each] for each in operator.inputs]
        scale = scales[0] if name in KEEP_SCALE else FIXED_SCALE.get(name, made_as[result])
        is_flat = name == "SOFTMAX" and values[result].max(-1).min() < 1 / 400  # LiteRT aborts from about 1 / 512.
        if name in STAY_FLOAT or result in radicands or is_flat:
            scales, scale = [None] * len(scales), None
        inputs = list(map(form, operator.inputs, [scale] * len(scales) if name in SHARE_SCALE else scales))
        if name in FILTER_AXES:
            inputs[1:] = _filters(values[operator.inputs[1]], FILTER_AXES[name], scales[0][0])
        kind = out(np.int8, *scale) if scale else T(dtype=values[result].dtype, shape=values[result].shape)
        [forms[result, scale]], made_as[result] = new.operator(name, inputs, [kind]), scale or made_as[result]
        copy = new.graph.operators[-1]
        copy.builtinOptionsType, copy.builtinOptions = operator.builtinOptionsType, operator.builtinOptions
    new.graph.outputs = [form(old, made_as[old]) for old in file.graph.outputs]
    return new
