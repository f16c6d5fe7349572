"""The operators of ai.onnx.ml that look labels and categories up."""

from __future__ import annotations

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.domains import ML
from opweave.frontends.onnx.operators.ml_conventions import check_features
from opweave.frontends.onnx.signatures import Floats, Ints, Strings, onnx_op
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT32, FLOAT64, INT16, INT32, INT64, STRING, Array, dtype_name
from opweave.ir.graph import Value
from opweave.ops import tables

UNUSED = "_Unused"
LABEL_DTYPES = (STRING, INT16, INT32, INT64, FLOAT32, FLOAT64)


def _one_list(prefix: str, floats: Floats, integers: Ints, strings: Strings, tensor: Array | None = None) -> Array:
    listed = [np.array(*each) for each in ((floats, FLOAT32), (integers, INT64), (strings, STRING)) if each[0]]
    listed += [] if tensor is None else [tensor.reshape(-1)]
    if len(listed) != 1:
        raise InvalidModelError(f"it has {len(listed)} {prefix}_* attributes, but it must have exactly one.")
    if listed[0].dtype not in LABEL_DTYPES:
        allowed = ", ".join(map(dtype_name, LABEL_DTYPES))
        raise InvalidModelError(f"{prefix}_tensor holds {listed[0].dtype}, but it must hold one of {allowed}.")
    return listed[0]


def _look_up(x: Value, keys: Array, values: Array, default: Array) -> Value:
    if keys.size != values.size:
        raise InvalidModelError(f"it has {keys.size} keys and {values.size} values, but each key needs one value.")
    return tables.look_up(x, keys, values, default)


def _default(values: Array, number: float, integer: int, text: str) -> Array:
    chosen = text if values.dtype == STRING else number if values.dtype.kind == "f" else integer
    return np.array(chosen, STRING if values.dtype == STRING else None).astype(values.dtype)


@onnx_op("CategoryMapper", since=1, domain=ML)
def category_mapper(
    x: Value,
    *,
    cats_int64s: Ints = (),
    cats_strings: Strings = (),
    default_int64: int = -1,
    default_string: str = UNUSED,
) -> Value:
    integers, strings = np.array(cats_int64s, INT64), np.array(cats_strings, STRING)
    if x.dtype == STRING:
        return _look_up(x, strings, integers, np.array(default_int64, INT64))
    return _look_up(x, integers, strings, np.array(default_string, STRING))


@onnx_op("LabelEncoder", since=1, through=1, domain=ML)
def label_encoder_by_place(
    x: Value, *, classes_strings: Strings = (), default_int64: int = -1, default_string: str = UNUSED
) -> Value:
    return category_mapper(
        x,
        cats_int64s=tuple(range(len(classes_strings))),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


@onnx_op("LabelEncoder", since=2, through=3, domain=ML)
def label_encoder_of_lists(
    x: Value,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = UNUSED,
    keys_floats: Floats = (),
    keys_int64s: Ints = (),
    keys_strings: Strings = (),
    values_floats: Floats = (),
    values_int64s: Ints = (),
    values_strings: Strings = (),
) -> Value:
    keys = _one_list("keys", keys_floats, keys_int64s, keys_strings)
    values = _one_list("values", values_floats, values_int64s, values_strings)
    # Of equal keys ONNX Runtime takes the first. Only opset 4 says that the last counts.
    return _look_up(x, keys[::-1], values[::-1], _default(values, default_float, default_int64, default_string))


@onnx_op("LabelEncoder", since=4, domain=ML)
def label_encoder(
    x: Value,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = UNUSED,
    default_tensor: Array | None = None,
    keys_floats: Floats = (),
    keys_int64s: Ints = (),
    keys_strings: Strings = (),
    keys_tensor: Array | None = None,
    values_floats: Floats = (),
    values_int64s: Ints = (),
    values_strings: Strings = (),
    values_tensor: Array | None = None,
) -> Value:
    keys = _one_list("keys", keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = _one_list("values", values_floats, values_int64s, values_strings, values_tensor)
    if default_tensor is None:
        default_tensor = _default(values, default_float, default_int64, default_string)
    if (default_tensor.size, default_tensor.dtype) != (1, values.dtype):
        raise InvalidModelError(
            f"default_tensor has {default_tensor.size} elements of {dtype_name(default_tensor.dtype)}, "
            f"but it must have one of {dtype_name(values.dtype)}, like the values."
        )
    return _look_up(x, keys, values, default_tensor)


@onnx_op("OneHotEncoder", since=1, domain=ML)
def one_hot_encoder(x: Value, *, cats_int64s: Ints = (), cats_strings: Strings = (), zeros: int = 1) -> Value:
    categories = _one_list("cats", (), cats_int64s, cats_strings)
    if x.dtype != STRING:
        check_features(x)
        x = ops.cast(x, INT64)
    places = tables.find(x, categories)
    if not zeros:
        unknown = ops.to_dim(ops.reduce_sum(ops.cast(places < 0, INT64)))
        message = "{} of the input's elements are in no category, but with zeros=0 each must be in one."
        x.graph.require(dims.equal(unknown, 0), message, unknown)
    return ops.cast(ops.equal(ops.unsqueeze(places, [-1]), ops.iota(x.graph, categories.size)), FLOAT32)
