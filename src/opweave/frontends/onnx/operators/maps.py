"""The operators of ai.onnx.ml that take or give maps."""

from __future__ import annotations

from onnx import TensorProto

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.domains import ML
from opweave.frontends.onnx.operators.casts import cast
from opweave.frontends.onnx.signatures import Ints, Strings, one_of, onnx_op
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT32, INT64, STRING
from opweave.ir.graph import Graph, Value
from opweave.ops import containers

CAST_TARGETS = {"TO_FLOAT": TensorProto.FLOAT, "TO_INT64": TensorProto.INT64, "TO_STRING": TensorProto.STRING}


def _keys(graph: Graph, integers: Ints, strings: Strings) -> Value:
    if bool(integers) == bool(strings):
        raise InvalidModelError("it must list either integer keys or string keys.")
    return graph.constant(integers or strings, INT64 if integers else STRING)


@onnx_op("ZipMap", since=1, domain=ML)
def zip_map(x: Value, *, classlabels_int64s: Ints = (), classlabels_strings: Strings = ()) -> Value:
    if x.rank not in (1, 2) or x.dtype != FLOAT32:
        raise InvalidModelError(f"the input is {x.type}, but it must be a float32 vector or matrix.")
    rows = x if x.rank == 2 else ops.unsqueeze(x, [0])
    return containers.rows_as_maps(_keys(x.graph, classlabels_int64s, classlabels_strings), rows)


@onnx_op("DictVectorizer", since=1, domain=ML)
def dict_vectorizer(mapping: Value, *, int64_vocabulary: Ints = (), string_vocabulary: Strings = ()) -> Value:
    return ops.unsqueeze(containers.values_at(mapping, _keys(mapping.graph, int64_vocabulary, string_vocabulary)), [0])


@onnx_op("CastMap", since=1, domain=ML)
def cast_map(mapping: Value, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> Value:
    keys = containers.sorted_keys(mapping)
    values = cast(containers.values_at(mapping, keys), to=CAST_TARGETS[one_of("cast_to", cast_to, list(CAST_TARGETS))])
    if one_of("map_form", map_form, ("DENSE", "SPARSE")) == "SPARSE":
        if max_map < 1:
            raise InvalidModelError(f"max_map is {max_map}, but it must be at least 1.")
        least = ops.to_dim(ops.reduce_min(keys))
        mapping.graph.require(dims.at_most(0, least), "a key is {}, but none may be negative.", least)
        # Keys from max_map on all land in one more place, which is cut off.
        zero = mapping.graph.constant("0.f" if values.dtype == STRING else 0, values.dtype)
        blank = ops.broadcast_to(zero, [max_map + 1])
        values = ops.narrow(ops.scatter(blank, [ops.minimum(keys, max_map)], values), 0, 0, max_map)
    return ops.unsqueeze(values, [0])
