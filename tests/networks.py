"""Small models with the structure of real ones."""

import numpy as np
from onnx.helper import make_node
from oracle import declare, ints, make_model, normal


def residual_network():
    """A stem, a 3x3 convolution that suits Winograd, a depthwise one, a residual sum and a classifier."""
    nodes = [
        make_node("Conv", ["image", "w0", "b"], ["stem"], pads=[2] * 4, strides=[2, 2]),
        make_node("Relu", ["stem"], ["active"]),
        make_node("MaxPool", ["active"], ["pooled"], kernel_shape=[3, 3], pads=[1] * 4),
        make_node("Conv", ["pooled", "w1"], ["dense"], pads=[1] * 4),
        make_node("BatchNormalization", ["dense", "b", "b", "b", "variance"], ["normal"]),
        make_node("Conv", ["normal", "w2", "b"], ["depthwise"], pads=[1] * 4, group=48),
        make_node("Add", ["depthwise", "pooled"], ["sum"]),
        make_node("GlobalAveragePool", ["sum"], ["mean"]),
        make_node("Flatten", ["mean"], ["features"]),
        make_node("Gemm", ["features", "w3"], ["logits"], transB=1),
    ]
    constants = {"w0": normal(48, 3, 5, 5), "w1": normal(48, 48, 3, 3) / 20, "w2": normal(48, 1, 3, 3)}
    constants |= {"w3": normal(10, 48), "b": normal(48), "variance": np.exp(normal(48, seed=1))}
    return make_model(nodes, [declare("image", "f", ["batch", 3, "height", "width"])], ["logits"], constants)


def encoder_layer():
    """Embeddings, masked attention and layer norm, spelled as old exporters do."""
    heads = [
        node
        for name, perm in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]))
        for node in (
            make_node("MatMul", ["x", f"w{name}"], [f"{name}0"]),
            make_node("Reshape", [f"{name}0", "split"], [f"{name}1"]),
            make_node("Transpose", [f"{name}1"], [name], perm=perm),
        )
    ]
    nodes = [
        make_node("Gather", ["table", "ids"], ["x"], name="embedding"),
        make_node("Shape", ["ids"], ["sizes"]),
        make_node("Concat", ["sizes", "head_sizes"], ["split"], axis=0),
        *heads,
        make_node("MatMul", ["q", "k"], ["products"]),
        make_node("Div", ["products", "three"], ["scaled"]),
        make_node("Unsqueeze", ["mask", "middle"], ["bias"]),
        make_node("Add", ["scaled", "bias"], ["scores"], name="masking"),
        make_node("Softmax", ["scores"], ["weights"]),
        make_node("MatMul", ["weights", "v"], ["mixed"]),
        make_node("Transpose", ["mixed"], ["joined"], perm=[0, 2, 1, 3]),
        make_node("Shape", ["x"], ["whole"]),
        make_node("Reshape", ["joined", "whole"], ["attended"]),
        make_node("Add", ["attended", "x"], ["sum"]),
        make_node("ReduceMean", ["sum"], ["mean"], axes=[-1]),
        make_node("Sub", ["sum", "mean"], ["centred"]),
        make_node("Pow", ["centred", "two"], ["squares"]),
        make_node("ReduceMean", ["squares"], ["variance"], axes=[-1]),
        make_node("Add", ["variance", "epsilon"], ["padded"]),
        make_node("Sqrt", ["padded"], ["spread"]),
        make_node("Div", ["centred", "spread"], ["hidden"]),
    ]
    constants = {f"w{name}": normal(36, 36, seed=seed) / 6 for seed, name in enumerate("qkv")}
    constants |= {"table": normal(50, 36), "head_sizes": ints(3, 12), "middle": ints(1, 2)}
    constants |= {"two": np.float32(2), "three": np.float32(3), "epsilon": np.float32(1e-5)}
    inputs = [declare("ids", "i8", ["batch", "length"]), declare("mask", "f", ["batch", "length"])]
    return make_model(nodes, inputs, ["hidden"], constants, opset=17)


def encoder_feeds(batch, length):
    random = np.random.default_rng([batch, length])
    mask = np.where(random.random((batch, length)) < 0.2, -1e4, 0).astype(np.float32)
    mask[:, :1] = 0
    return {"ids": random.integers(50, size=(batch, length)), "mask": mask}
