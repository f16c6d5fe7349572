"""Runs each kind of kernel on tensors of more than 2**31 elements, where a 32-bit index would wrap. It needs 20 GB.

    python tests/vast_tensors.py --only Conv

A feed repeats along one axis with an odd period, so an index that wraps reads other values. Where the result must
repeat too, it is compared with ONNX Runtime's for a short feed. Otherwise NumPy gives it.
"""

import argparse
import math
import multiprocessing
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper
from oracle import assert_close, declare, ints, make_model, normal, run_onnxruntime

import opweave

PERIOD = 7
STEP = 2 * PERIOD  # Of the lengths of feeds, so that a stride of 2 divides them.
CHUNK = 1 << 22  # Elements that are compared at a time.
TO_FIRST, TO_LAST = ("Transpose", {"perm": [0, 3, 1, 2]}), ("Transpose", {"perm": [0, 2, 3, 1]})
FLAT = ("Reshape", ints(-1))
X, IT = "x", "it"  # The feed, and the result of the step before.


@dataclass
class Vast:
    """A step is an operator, its operands and its attributes. Unless IT is among the operands, it comes first."""

    name: str
    dtype: str
    shape: tuple  # With None for the axis that is made long.
    steps: list
    result_axis: int = 0
    growth: int = 1  # Of the result over the feed, where that is the vast one.
    expected: Callable | None = None

    def model(self, length):
        nodes, constants, last = [], {}, X
        for at, (op, *operands) in enumerate(self.steps):
            attributes = operands.pop() if operands and isinstance(operands[-1], dict) else {}
            stored = {f"c{at}_{n}": each for n, each in enumerate(operands) if not isinstance(each, str)}
            names = [each if isinstance(each, str) else f"c{at}_{n}" for n, each in enumerate(operands)]
            names = [last if each == IT else each for each in (names if IT in names else [IT, *names])]
            results = [last := f"y{at}"] + ["places"] * (op == "TopK")
            nodes.append(helper.make_node(op, names, results, **attributes))
            constants |= stored
        shape = [length if size is None else size for size in self.shape]
        outputs = nodes[-1].output[-1:]
        return make_model(nodes, [declare(X, self.dtype, shape)], outputs, constants, 23, opset_imports=[MICROSOFT])

    def feed(self, length):
        axis, shape = self.shape.index(None), [PERIOD if size is None else size for size in self.shape]
        period = normal(*shape) if self.dtype == "float32" else small(*shape).astype(self.dtype)
        x = np.tile(period, [-(-length // PERIOD) if at == axis else 1 for at in range(len(shape))])
        if self.expected:
            x.reshape(-1)[-5] = 127  # The one largest value.
        return x


def small(*shape):
    return np.random.default_rng(shape).integers(0, 100, shape).astype(np.int8)


def in_channels_last(op, *more):
    return [TO_FIRST, (op, *more), TO_LAST]


def conv(channels, filters, side, **attributes):
    return in_channels_last("Conv", normal(filters, channels, side, side), attributes)


MICROSOFT = helper.make_opsetid("com.microsoft", 1)
SCALE, ZERO = np.float32(0.02), np.uint8(3)
TO_FLOAT, LAST_SUMS = ("Cast", {"to": TensorProto.FLOAT}), ("ReduceSum", ints(-1))
FOUR_BITS = {"domain": "com.microsoft", "K": 1024, "N": 16, "bits": 4, "block_size": 32}
QUANTISED = (SCALE, ZERO, small(16, 64, 3, 3) % 32, SCALE, np.int8(0), np.float32(4), ZERO)
IMAGES, IMAGE, ROWS, BYTES = (None, 16, 16, 64), (1, None, 256, 64), (None, 1024), (None, 1001)

CASES = [
    Vast("elementwise", "uint8", BYTES, [("Add", small(1001).view(np.uint8)), ("BitwiseXor", X)]),
    Vast("flat", "uint8", BYTES, [FLAT, ("BitwiseNot",), ("Reshape", ints(-1, 1001))]),
    Vast("transpose", "uint8", BYTES, [("Transpose",)], result_axis=1),
    Vast("transpose back", "uint8", (1001, None), [("Transpose",)]),
    Vast("float transpose", "uint8", ROWS, [TO_FLOAT, ("Transpose",)], result_axis=1),
    Vast("concat", "uint8", BYTES, [("Concat", X, {"axis": 1})], growth=2),
    Vast("pad", "uint8", BYTES, [("Pad", ints(0, 3, 0, 2), {"mode": "reflect"})]),
    Vast("slice", "uint8", BYTES, [("Slice", ints(-2), ints(3), ints(1), ints(-3))]),
    Vast("gather", "uint8", (1001, None), [("Gather", ints(1000, 0, 700, -2))], result_axis=1),
    Vast("tile", "uint8", (None, 11), [("Tile", ints(1, 91))], growth=91),
    Vast("resize", "uint8", (None, 1, 16, 16), [("Resize", "", np.float32([1, 1, 3, 3]))], growth=9),
    Vast("row sums", "float32", ROWS, [LAST_SUMS]),
    Vast("column sums", "float32", (1024, None), [("ReduceSum", ints(0))], result_axis=1),
    Vast("softmax", "uint8", ROWS, [TO_FLOAT, ("Softmax",)]),
    Vast("layer norm", "uint8", ROWS, [TO_FLOAT, ("LayerNormalization", normal(1024))]),
    Vast("running totals", "uint8", ROWS, [TO_FLOAT, ("CumSum", ints(1)), ("Gather", ints(5, -1), {"axis": 1})]),
    Vast("top k", "uint8", ROWS, [("TopK", ints(2))]),
    Vast("MatMul of many rows", "float32", ROWS, [("MatMul", normal(1024, 16))]),
    Vast("MatMul to many rows", "float32", (None, 16), [("MatMul", normal(16, 1024))], growth=64),
    Vast("MatMul of one row", "float32", (1024, None), [("MatMul", normal(1, 1024), IT)], result_axis=1),
    Vast("MatMul to many columns", "float32", (16, None), [("MatMul", normal(1024, 16), IT)], 1, growth=64),
    Vast("MatMul of batches", "float32", (None, 64, 256), [("MatMul", normal(8, 64), IT)]),
    Vast("MatMulInteger", "uint8", ROWS, [("MatMulInteger", small(1024, 16) % 32, ZERO)]),
    Vast("MatMulNBits", "float32", ROWS, [("MatMulNBits", small(16, 32, 16).view("u1"), normal(512), FOUR_BITS)]),
    Vast("Conv of many images", "float32", IMAGES, conv(64, 8, 3, strides=[2, 2], pads=[1] * 4)),
    Vast("Conv of one image", "float32", IMAGE, conv(64, 8, 3, strides=[2, 2]), result_axis=1),
    Vast("Conv to one image", "float32", (1, None, 256, 4), conv(4, 64, 3, pads=[0, 1, 0, 1]), 1, growth=16),
    Vast("Conv by Winograd", "float32", IMAGE, conv(64, 32, 3), result_axis=1),
    Vast("Conv by Winograd, widening", "float32", (None, 16, 16, 32), conv(32, 128, 3, pads=[1] * 4), growth=4),
    Vast("Conv by depth", "float32", IMAGE, conv(1, 64, 3, strides=[2, 2], group=64), result_axis=1),
    Vast(
        "Conv in a chain",
        "float32",
        (1, None, 256, 8),
        conv(8, 64, 1) + conv(1, 64, 3, group=64) + conv(64, 8, 1),
        1,
        8,
    ),
    Vast(
        "ConvTranspose", "float32", IMAGES, in_channels_last("ConvTranspose", normal(64, 16, 2, 1), {"strides": [2, 1]})
    ),
    Vast("QLinearConv", "uint8", IMAGE, in_channels_last("QLinearConv", *QUANTISED), result_axis=1),
    Vast("MaxPool", "uint8", IMAGE, in_channels_last("MaxPool", {"kernel_shape": [3, 3], "strides": [2, 2]}), 1),
    Vast("Attention", "float32", (None, 4, 32, 64), [("Attention", X, X), LAST_SUMS]),
    Vast("largest", "uint8", BYTES, [("ReduceMax", {"keepdims": 0})], expected=np.max),
    Vast(
        "total",
        "uint8",
        BYTES,
        [("Cast", {"to": 7}), ("ReduceSum", {"keepdims": 0})],
        expected=lambda x: x.sum(dtype="i8"),
    ),
    Vast("place of the largest", "uint8", BYTES, [FLAT, ("ArgMax", {"keepdims": 0})], expected=np.argmax),
    Vast("size", "uint8", BYTES, [("Size",)], expected=np.size),
    Vast(
        "far gather",
        "uint8",
        BYTES,
        [FLAT, ("Gather", ints(2**32 + 1, -5))],
        expected=lambda x: x.flat[[2**32 + 1, -5]],
    ),
    Vast(
        "far slice",
        "uint8",
        BYTES,
        [FLAT, ("Slice", ints(2**31 - 3), ints(2**62), ints(0), ints(999))],
        expected=lambda x: x.reshape(-1)[2**31 - 3 :: 999],
    ),
    Vast(
        "far scatter",
        "uint8",
        BYTES,
        [FLAT, ("ScatterND", ints(2**32 + 1)[None], np.uint8([200])), ("ArgMax", {"keepdims": 0})],
        expected=lambda _: 2**32 + 1,
    ),
]


def assert_repeats(result, short_result, axis):
    rows, period = np.moveaxis(result, axis, 0), np.moveaxis(short_result, axis, 0)[:PERIOD]
    step = min(PERIOD * max(CHUNK // period.size, 1), len(rows))
    assert_close(first := np.ascontiguousarray(rows[:step]), period[np.arange(step) % PERIOD])
    for start in range(step, len(rows), step):
        if not np.array_equal(part := rows[start : start + step], first[: len(part)]):
            assert_close(part, period[np.arange(len(part)) % PERIOD])


def check(case, is_open):
    elements = (2**32 if case.dtype == "uint8" and TO_FLOAT not in case.steps else 2**31) * 1.02 / case.growth
    length = STEP * math.ceil(elements / math.prod(filter(None, case.shape)) / STEP)
    model, x = opweave.load(case.model("n" if is_open else length), strict=True), case.feed(length)
    [result] = model.run([x]).values()
    if case.expected:
        assert_close(result, np.asarray(case.expected(x)))
    else:
        [short], [longer] = (run_onnxruntime(case.model("n"), {X: case.feed(n * STEP)}) for n in (2, 3))
        assert result.shape == tuple(a + (b - a) * (length // STEP - 2) for a, b in zip(short.shape, longer.shape))
        assert_repeats(result, short, case.result_axis)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="only the cases whose names match this pattern")
    pattern, failures = parser.parse_args().only, 0
    for case in (each for each in CASES if re.search(pattern, each.name)):
        for is_open in (True, False):
            began, child = time.monotonic(), multiprocessing.Process(target=check, args=(case, is_open))
            child.start()
            child.join()
            failures += child.exitcode != 0
            verdict = f"ended with {child.exitcode}" if child.exitcode else "right"
            print(
                f"{case.name}, {'open' if is_open else 'fixed'}: {verdict}, {time.monotonic() - began:.0f} s",
                flush=True,
            )
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
