"""Seeded random ONNX graphs. As a script, it checks a range of seeds: `python tests/random_graphs.py 0 5000`.

A graph is built for two sets of inputs at once, which differ in their open dims. Each node is kept only if ONNX
Runtime accepts it for both, so every graph is valid.
"""

import random
import sys

import numpy as np
from onnx import TensorProto, helper
from oracle import assert_close, declare, make_model, run_onnxruntime

import opweave

SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 0]
MAX_ELEMENTS = 40_000
# Values stay multiples of 1/4 through these, so that results are exact and a comparison cannot flip.
EXACT_UNARY = ["Neg", "Abs", "Relu", "Floor", "Sign"]
EXACT_BINARY = ["Add", "Sub", "Max", "Min"]
CASTS = [TensorProto.FLOAT] * 3 + [TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64]


class RandomGraph:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants = [], [], {}
        self.values = {}  # By name: its array in each of the two runs.
        self.open_sizes = {name: self.random.choices(SIZES, k=2) for name in "ab"}
        self.feed([self.random.choice([*SIZES, *"aabb"]) for _ in range(self.random.randint(1, 4))])
        self.latest = self.inputs[0].name
        wanted = self.random.randint(2, 10)
        for _ in range(4 * wanted):
            if len(self.nodes) < wanted:
                self.random.choice(self.STEPS)(self, self.pick())
        ends = [self.latest, self.pick()]
        self.outputs = [f"out{at}" for at in range(len(ends))]
        for end, output in zip(ends, self.outputs):
            is_float = self.values[end][0].dtype == np.float32
            last = self.random.choice(["Tanh", "Erf", "Identity", "Identity"]) if is_float else "Identity"
            self.nodes.append(helper.make_node(last, [end], [output]))

    def model(self):
        return make_model(self.nodes, self.inputs, self.outputs, self.constants)

    def feeds(self, run):
        return {each.name: self.values[each.name][run] for each in self.inputs}

    def data(self, shape, dtype):
        return np.asarray(self.numbers.integers(-12, 13, shape) / 4).astype(dtype)

    def feed(self, shape, dtype=np.float32):
        name = f"in{len(self.inputs)}"
        self.inputs.append(declare(name, dtype, shape))
        sizes = [[self.open_sizes[size][run] if isinstance(size, str) else size for size in shape] for run in (0, 1)]
        self.values[name] = [self.data(each, dtype) for each in sizes]
        return name

    def stored(self, array):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(array, np.int64 if isinstance(array, list) else None)
        return name

    def pick(self):
        return self.latest if self.random.random() < 0.7 else self.random.choice(list(self.values))

    def add(self, op, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        node = helper.make_node(op, inputs, [name], **attributes)
        fed = {each: self.values[each] for each in inputs if each in self.values}
        declared = [declare(each, arrays[0].dtype, None) for each, arrays in fed.items()]
        model = make_model([node], declared, [name], {each: self.constants[each] for each in inputs if each not in fed})
        try:
            results = [run_onnxruntime(model, {each: arrays[run] for each, arrays in fed.items()})[0] for run in (0, 1)]
        except Exception:
            return None
        if any(result.size > MAX_ELEMENTS or np.abs(result.astype(float)).max(initial=0) > 2**14 for result in results):
            return None
        self.nodes.append(node)
        self.values[name], self.latest = results, name
        return name

    def rank(self, x):
        return self.values[x][0].ndim

    def axis(self, x):
        return self.random.randrange(max(self.rank(x), 1))

    def partner(self, x):
        """Something that probably broadcasts with `x`."""
        first, second = self.values[x]
        if self.random.random() < 0.4:
            return self.pick()
        shape = []
        for sizes in list(zip(first.shape, second.shape))[self.axis(x) * self.random.randint(0, 1) :]:
            if self.random.random() < 0.3:
                shape.append(1)
            elif sizes[0] == sizes[1]:
                shape.append(sizes[0])
            else:  # A dim of its own, which may be 1 in one of the runs.
                shape.append(f"d{len(self.open_sizes)}")
                self.open_sizes[shape[-1]] = [self.random.choice([size, size, 1]) for size in sizes]
        if all(isinstance(size, int) for size in shape) and self.random.random() < 0.5:
            return self.stored(self.data(shape, first.dtype))
        return self.feed(shape, first.dtype)

    def unary(self, x):
        self.add(self.random.choice(EXACT_UNARY), x)

    def binary(self, x):
        self.add(self.random.choice(EXACT_BINARY), *self.random.sample([x, self.partner(x)], 2))

    def choose(self, x):
        other = self.partner(x)
        if condition := self.add(self.random.choice(["Less", "Equal", "GreaterOrEqual"]), x, other):
            self.add("Where", condition, self.partner(x), x)

    def cast(self, x):
        self.add("Cast", x, to=self.random.choice(CASTS))

    def transpose(self, x):
        if self.rank(x):
            self.add("Transpose", x, perm=self.random.sample(range(self.rank(x)), self.rank(x)))

    def reshape(self, x):
        if all(array.size for array in self.values[x]):
            tail = self.random.choice([[-1], [-1, 1], [2, -1], [-1, 3], [-1, 4], [1, -1]])
            self.add("Reshape", x, self.stored([0] * self.axis(x) + tail))

    def flatten(self, x):
        self.add("Flatten", x, axis=self.axis(x))

    def unsqueeze(self, x):
        if self.rank(x) < 5:
            self.add("Unsqueeze", x, self.stored([self.axis(x)]))

    def expand(self, x):
        if self.rank(x) < 5:
            self.add("Expand", x, self.stored([self.random.choice(SIZES[:6])] + [1] * self.rank(x)))

    def slice(self, x):
        step = self.random.choice([1, 1, 2, 3, -1, -2])
        start, end = self.random.choice([0, 1, 2, -3]), self.random.choice([-1, 5, 2**62])
        bounds = (start, end) if step > 0 else (-1 - abs(start), -(2**62))
        self.add("Slice", x, *(self.stored([each]) for each in (*bounds, self.axis(x), step)))

    def pad(self, x):
        if self.rank(x):
            self.add("Pad", x, self.stored(self.random.choices([0, 0, 1, 3], k=2 * self.rank(x))))

    def concat(self, x):
        other = self.pick()
        if all(array.size for each in (x, other) for array in self.values[each]):
            self.add("Concat", x, other, axis=self.axis(x))

    def gather(self, x):
        indices = self.numbers.integers(-2, 2, self.random.choice([(), (3,), (2, 5), (9,)]))
        if 0 < self.rank(x) < 5 and all(array.size for array in self.values[x]):
            self.add("Gather", x, self.stored(indices), axis=self.axis(x))

    def reduce(self, x):
        axes = self.random.sample(range(self.rank(x)), self.random.randint(0, self.rank(x)))
        op = self.random.choice(["ReduceSum", "ReduceSum", "ReduceMax", "ReduceMin"])
        self.add(op, x, self.stored(axes), keepdims=self.random.randint(0, 1))

    def matmul(self, x):
        first, second = self.values[x]
        if self.rank(x) and first.shape[-1] == second.shape[-1] and first.size and second.size:
            weights = np.round(self.data((first.shape[-1], self.random.choice(SIZES[:-1])), first.dtype))
            self.add("MatMul", x, self.stored(weights))

    def self_product(self, x):
        if self.rank(x) > 1 and all(array.size for array in self.values[x]) and (signs := self.add("Sign", x)):
            perm = [*range(self.rank(x) - 2), self.rank(x) - 1, self.rank(x) - 2]
            self.add("MatMul", x, self.add("Transpose", signs, perm=perm))

    def window(self, x):
        first, second = self.values[x]
        if not 3 <= self.rank(x) <= 5 or first.shape[1] != second.shape[1] or not first.size or not second.size:
            return
        space, channels = self.rank(x) - 2, first.shape[1]
        settings = {"pads": [1] * 2 * space, "strides": self.random.choices([1, 2], k=space)}
        if self.random.random() < 0.3:
            self.add("MaxPool", x, kernel_shape=[3] * space, **settings)
            return
        groups = self.random.choice([1, channels])
        shape = (groups if groups > 1 else self.random.choice(SIZES[:-1]), channels // groups, *[3] * space)
        self.add(
            "Conv", x, self.stored(self.numbers.integers(-1, 2, shape).astype(first.dtype)), group=groups, **settings
        )

    STEPS = (
        *(unary, binary, binary, binary, choose, cast, transpose, transpose, reshape, flatten, unsqueeze, expand),
        *(slice, pad, concat, gather, reduce, reduce, matmul, self_product, window, window),
    )


def check(seed):
    """Both providers must agree with each other, and with ONNX Runtime."""
    graph = RandomGraph(seed)
    model = graph.model()
    native, reference = (opweave.load(model, providers=[name], strict=True) for name in ("cpu", "reference"))
    for feeds in map(graph.feeds, (0, 1)):
        answers = zip(native.run(feeds).values(), reference.run(feeds).values(), run_onnxruntime(model, feeds))
        for got, plain, expected in answers:
            assert_close(got, plain)
            assert_close(got, expected)


if __name__ == "__main__":
    failed = 0
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            check(seed)
        except Exception as error:
            failed += 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:200]}", flush=True)
    sys.exit(failed > 0)
