"""Masked loads whose lanes are then shuffled, which LLVM may turn into loads of whole vectors."""

import itertools
import multiprocessing

import guard_pages
import pytest
from onnx.helper import make_node
from oracle import assert_matches_onnxruntime, declare, ints, make_model, normal


def side_by_side(feeds, nodes_for, constants=None):
    nodes = [node for name, x in feeds.items() for node in nodes_for(name, x)]
    inputs = [declare(name, x.dtype, x.shape) for name, x in feeds.items()]
    return make_model(nodes, inputs, [f"{name}_result" for name in feeds], constants), feeds


def maxima_of_columns(dtype):
    def nodes_for(name, x):
        parts = [f"{name}_{at}" for at in range(x.shape[1])]
        columns = [make_node("Gather", [name, f"at{at}"], [part], axis=1) for at, part in enumerate(parts)]
        return [*columns, make_node("Max", parts, [f"{name}_result"])]

    shapes = itertools.product(range(1, 18), (2, 3, 4))
    feeds = {f"x{at}": (normal(*shape) * 50).astype(dtype) for at, shape in enumerate(shapes)}
    return side_by_side(feeds, nodes_for, {f"at{at}": ints(at)[0] for at in range(4)})


def transposes(dtype):
    shapes = itertools.product((2, 3, 4, 9, 13), (2, 4, 5, 9, 11, 13, 14))
    feeds = {f"x{at}": (normal(*shape) * 50).astype(dtype) for at, shape in enumerate(shapes)}
    return side_by_side(feeds, lambda name, _: [make_node("Transpose", [name], [f"{name}_result"])])


def run_guarded(build, dtype):
    guard_pages.install()
    assert_matches_onnxruntime(*build(dtype))


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64", "int64"])
@pytest.mark.parametrize("build", [maxima_of_columns, transposes])
def test_the_end_of_a_short_tensor_is_not_passed(build, dtype):
    child = multiprocessing.get_context("fork").Process(target=run_guarded, args=(build, dtype))
    child.start()
    child.join()
    assert child.exitcode == 0
