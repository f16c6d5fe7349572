"""Small whole TFLite models, as `Builder`s that a test may change before it writes them."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from litert import Builder, T, integers, out, stored
from oracle import normal
from tflite_graphs import F32, assign, handle, initialised, op


def sign(builder, key, inputs, outputs):
    """Give the latest subgraph a signature."""
    inputs, outputs = ([schema.TensorMapT(*entry) for entry in side.items()] for side in (inputs, outputs))
    signature = schema.SignatureDefT(inputs, outputs, key, builder.model.subgraphs.index(builder.graph))
    builder.model.signatureDefs = [*(builder.model.signatureDefs or ()), signature]


def dense():
    builder = Builder()
    inputs, options = [normal(2, 4), stored(normal(3, 4)), stored(normal(3))], ("FullyConnectedOptions", {})
    builder.graph.outputs = builder.operator("FULLY_CONNECTED", inputs, [out(F32, shape=(2, 3))], options)
    return builder


def convolution():
    """With a scale for each channel."""
    builder, scales = Builder(), F32([0.01, 0.02])
    weights, bias = stored(integers(1, 2, 2, 2, low=-127), scales, axis=3), stored(np.int32([70, -90]), scales / 8)
    options = "DepthwiseConv2DOptions", {"stride_h": 1, "stride_w": 1, "depth_multiplier": 1}
    inputs = [T(integers(1, 3, 3, 2), 0.125, 4), weights, bias]
    builder.graph.outputs = builder.operator("DEPTHWISE_CONV_2D", inputs, [out(np.int8, 0.5)], options)
    return builder


def counter():
    """The signature "add" adds to a variable that starts as [1, 2], and "scaled" multiplies its input by it."""
    builder, start = Builder(), stored(F32([1, 2]))
    step, total = builder.tensor(np.ones(2, F32), "step"), initialised(builder, "total", start)
    [old] = builder.operator("READ_VARIABLE", [total], [builder.tensor(out(F32, shape=(2,)), "old")])
    assign(builder, total, new := op(builder, "ADD", old, step, shape=(2,)))
    builder.graph.outputs = [old, new]
    sign(builder, "add", {"x": step}, {"x": new, "before": old})

    builder.subgraph()
    builder.operator("CALL_ONCE", [], [], ("CallOnceOptions", {"init_subgraph_index": 1}))
    x = builder.tensor(np.ones(2, F32))
    value = op(builder, "READ_VARIABLE", handle(builder, "total"), shape=(2,))
    builder.graph.outputs = [op(builder, "MUL", x, value, shape=(2,))]
    sign(builder, "scaled", {"x": x}, {"product": builder.graph.outputs[0]})
    return builder


def sparse_dense(block=None, index_type="Int32Vector", weights=None):
    """A product whose weights are stored as compressed rows, of elements or of blocks."""
    weights = F32([[1, 0, 0, 0], [0, 0, 0, 0], [0, 2, 3, 4], [0, 0, 0, 5]]) if weights is None else weights
    height, width = block or (1, 1)
    blocks = weights.reshape(4 // height, height, 4 // width, width).transpose(0, 2, 1, 3)
    kept = blocks.any((2, 3))
    kind, vector = getattr(schema.SparseIndexVector, index_type), getattr(schema, f"{index_type}T")
    segments, indices = vector([0, *np.cumsum(kept.sum(1)).tolist()]), vector(np.nonzero(kept)[1].tolist())
    compressed = schema.DimensionMetadataT(schema.DimensionType.SPARSE_CSR, 0, kind, segments, kind, indices)
    blocked = {axis: size for axis, size in enumerate(block or ()) if size > 1}
    outer, *inner = (schema.DimensionMetadataT(denseSize=size) for size in (len(kept), *blocked.values()))

    builder = Builder()
    x, values = builder.tensor(normal(2, 4)), builder.tensor(stored(blocks[kept]))
    tensor, order = builder.graph.tensors[values], list(range(2 + len(blocked)))
    tensor.shape, tensor.sparsity = (
        [4, 4],
        schema.SparsityParametersT(order, list(blocked), [outer, compressed, *inner]),
    )
    builder.graph.outputs = [op(builder, "FULLY_CONNECTED", x, op(builder, "DENSIFY", values, shape=(4, 4)), None)]
    return builder
