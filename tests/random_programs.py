"""Random programs, each written in one of the formats and run beside that format's runtime. A failure is shrunk.

    python tests/random_programs.py 0 20000    # by seed, which picks the format, the threads and the vector width

`random_graphs.py` makes ONNX graphs with open and empty dims and more dtypes, which not every format allows.
"""

import argparse
import itertools
import math
import os
import random
import sys
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np
from program_formats import FORMATS

import opweave
from opweave.providers.cpu.target import FORCING_VARIABLE, host_targets

SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 33]
MAX_ELEMENTS, TOLERANCE = 30_000, 1e-4


class Step(NamedTuple):
    op: str
    operands: tuple  # Places of earlier steps.
    settings: dict
    shape: tuple


class _Generator:
    """Values are multiples of 1/4 until a step rounds. Only those that still are meet a step that jumps."""

    def __init__(self, seed):
        self.random, self.numbers, self.steps, self.exact = random.Random(seed), np.random.default_rng(seed), [], []
        shapes = (self.random.choices(SIZES, k=self.random.choice([1, 2, 3, 4, 4])) for _ in itertools.count())
        self.leaf("feed", next(shape for shape in shapes if math.prod(shape) <= MAX_ELEMENTS))
        for _ in range(self.random.randint(2, 12)):
            x = len(self.steps) - 1 if self.random.random() < 0.75 else self.random.randrange(len(self.steps))
            if self.steps[x].op != "constant":
                self.random.choice(self.MOVES)(self, x, self.steps[x].shape)
        self.add("negative", [max(at for at, step in enumerate(self.steps) if step.operands or not at)])

    def data(self, shape):
        return (self.numbers.integers(-12, 13, shape) / 4).astype(np.float32)

    def leaf(self, op, shape):
        return self.add(op, [], shape, data=self.data(shape))

    def add(self, op, operands, shape=None, *, rounds=False, **settings):
        if None in operands:
            return None
        shape = tuple(self.steps[operands[0]].shape if shape is None else shape)
        if operands and not 0 < math.prod(shape) <= MAX_ELEMENTS:
            return None
        self.steps.append(Step(op, tuple(operands), settings, shape))
        self.exact.append(not rounds and all(self.exact[each] for each in operands))
        return len(self.steps) - 1

    def like(self, shape):
        earlier = [at for at, step in enumerate(self.steps) if step.shape == shape]
        if self.random.random() < 0.5:
            return self.random.choice(earlier)
        smaller = [self.random.choice([size, size, 1]) for size in shape[self.random.randrange(len(shape)) :]]
        return self.leaf(self.random.choice(["feed", "constant"]), smaller)

    def unary(self, x, shape):
        op = self.random.choice(["negative", "abs", "relu", "tanh", "sigmoid", "softmax", *["floor"] * self.exact[x]])
        if op != "softmax" or self.exact[x]:
            self.add(op, [x], rounds=op in ("tanh", "sigmoid", "softmax"))

    def constant(self, data):
        return self.add("constant", [], data.shape, data=data.astype(np.float32))

    def batch_norm(self, x, shape):
        """What rewrites fold into a convolution."""
        for op in self.random.choice([["add", "multiply", "add"], ["multiply", "add"], ["multiply"]]):
            x = self.add(op, [x, self.leaf("constant", shape[-1:])], rounds=True)

    def layer_norm(self, x, shape):
        """Spelled out, as rewrites must recognise it."""
        axis = self.random.choice([len(shape) - 1, self.random.randrange(len(shape))])
        mean = partial(self.add, "mean", shape=(*shape[:axis], 1, *shape[axis + 1 :]), rounds=True, axis=axis)
        x = self.add("subtract", [x, mean([x])]) if self.exact[x] else x
        variance = mean([self.add("multiply", [x, x])])
        self.add("divide", [x, self.add("sqrt", [self.add("add", [variance, self.constant(np.full(1, 0.5))])])])

    def attention(self, x, shape):
        if len(shape) < 2 or math.prod(shape[:-1]) * max(SIZES) > MAX_ELEMENTS:
            return
        keys, depth = self.random.choices(SIZES, k=2)
        x = self.add("tanh", [x], rounds=True)
        scores = self.add("matmul", [x, self.leaf("feed", (*shape[:-2], shape[-1], keys))], (*shape[:-1], keys))
        scores = self.add("multiply", [scores, self.constant(np.full(1, 1 / shape[-1]))])
        if self.random.random() < 0.5:
            scores = self.add("add", [scores, self.leaf("feed", (shape[-2], keys)[self.random.randrange(2) :])])
        values = self.leaf("feed", (*shape[:-2], keys, depth))
        self.add("matmul", [self.add("softmax", [scores]), values], (*shape[:-1], depth))

    def binary(self, x, shape):
        op, y = self.random.choice(["add", "subtract", "multiply", "maximum", "minimum"]), self.like(shape)
        self.add(op, self.random.sample([x, y], 2), shape, rounds=op == "multiply")

    def choose(self, x, shape):
        if self.exact[x] and self.exact[y := self.like(shape)]:
            self.add("where_less", [x, y, self.like(shape)])

    def transpose(self, x, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        self.add("transpose", [x], [shape[axis] for axis in order], order=order)

    def reshape(self, x, shape):
        rest, sizes = math.prod(shape), []
        for _ in range(self.random.randrange(4)):
            sizes.append(self.random.choice([n for n in range(1, min(rest, 70) + 1) if rest % n == 0]))
            rest //= sizes[-1]
        self.add("reshape", [x], self.random.sample([*sizes, rest], len(sizes) + 1))

    def slice(self, x, shape):
        starts = [self.random.choice([0, self.random.randrange(size)]) for size in shape]
        strides = self.random.choices([1, 1, 1, 2, 3], k=len(shape))
        sizes = [len(range(*each)) for each in zip(starts, shape, strides)]
        self.add("slice", [x], sizes, starts=starts, ends=list(shape), strides=strides)

    def pad(self, x, shape):
        pads = [self.random.choices([0, 0, 1, 2], k=2) for _ in shape]
        self.add("pad", [x], [size + sum(pair) for size, pair in zip(shape, pads)], pads=pads)

    def along_an_axis(self, x, shape):
        axis, count = self.random.randrange(len(shape)), self.random.choice(SIZES)

        def with_size(size):
            return (*shape[:axis], size, *shape[axis + 1 :])

        match op := self.random.choice(["concat", "take", "tile", "flip", "cumsum", "sum", "max", "mean"]):
            case "concat":
                parts = [x, self.leaf("feed", with_size(count))]
                self.add(op, self.random.sample(parts, 2), with_size(shape[axis] + count), axis=axis)
            case "take":
                indices = self.numbers.integers(0, shape[axis], count, np.int32)
                self.add(op, [x], with_size(count), axis=axis, indices=indices)
            case "tile":
                self.add(op, [x], with_size(shape[axis] * 2), counts=[1 + (at == axis) for at in range(len(shape))])
            case "flip":
                self.add(op, [x], axis=axis)
            case _:
                self.add(op, [x], shape if op == "cumsum" else with_size(1), rounds=True, axis=axis)

    def matmul(self, x, shape):
        if len(shape) > 1:
            right = [*shape[:-2] * self.random.randrange(2), shape[-1], columns := self.random.choice(SIZES)]
            y = self.leaf(self.random.choice(["feed", "constant"]), right)
            self.steps[y].settings["data"][...] /= 2 ** shape[-1].bit_length()
            self.exact[y] = False
            self.add("matmul", [x, y], (*shape[:-1], columns))

    def window(self, x, shape):
        if len(shape) != 4:
            return
        op, window = (
            self.random.choice(["conv", "conv", "depthwise", "max_pool"]),
            self.random.choices([1, 2, 3, 3, 5], k=2),
        )
        stride, padding = self.random.choice([1, 1, 2]), self.random.choice(["SAME", "VALID"])
        space = [-(-(size - (taps - 1) * (padding == "VALID")) // stride) for size, taps in zip(shape[1:3], window)]
        filters, depth = (self.random.choice(SIZES), shape[3]) if op == "conv" else (shape[3], 1)
        weights = self.data((*window, depth, filters)) / np.float32(math.prod(window) * depth)
        if min(space) > 0:
            settings = {"weights": weights, "stride": stride, "padding": padding}
            self.add(op, [x], (shape[0], *space, filters), rounds=op != "max_pool", **settings)

    MOVES = (
        *(unary, binary, binary, choose, transpose, reshape, slice, pad, along_an_axis, along_an_axis),
        *(matmul, window, window, window, window, batch_norm, layer_norm, attention),
    )


def pruned(steps):
    """Only what the last step needs."""
    needed = {len(steps) - 1}
    for at in reversed(range(len(steps))):
        needed.update(steps[at].operands if at in needed else ())
    places = {old: new for new, old in enumerate(sorted(needed))}
    return [steps[at]._replace(operands=tuple(map(places.get, steps[at].operands))) for at in places]


def program(seed):
    return pruned(_Generator(seed).steps)


def shrunk(steps, fails):
    """Ends it earlier, or feeds a value instead of computing it, for as long as it still fails."""
    computed = [at for at, step in enumerate(steps) if step.operands]
    endings = (steps[: at + 1] for at in computed[:-1])
    has_root = any(step.op == "sqrt" for step in steps)

    def feed(at):
        data = _Generator(at).data(steps[at].shape)
        return Step("feed", (), {"data": np.abs(data) + 0.25 if has_root else data}, data.shape)

    fed = ([*steps[:at], feed(at), *steps[at + 1 :]] for at in reversed(computed[:-1]))
    candidates = (pruned(each) for group in (endings, fed) for each in group)
    smaller = next((each for each in candidates if any(step.op == "feed" for step in each) and fails(each)), None)
    return steps if smaller is None else shrunk(smaller, fails)


def fault(steps, source_format, is_open, providers, threads):
    """What differs, if anything does."""
    feeds = [step.settings["data"] for step in steps if step.op == "feed"]
    model, outputs, expected = FORMATS[source_format](steps, feeds, is_open)
    for provider in providers:
        try:
            with opweave.load(model, [provider], threads, strict=provider != "onednn") as loaded:  # It has few kernels.
                [got] = loaded.run(feeds, outputs).values()
        except Exception as error:
            return f"{provider}: {type(error).__name__}: {error}"
        allowed = TOLERANCE * max(np.abs(expected := expected.astype(float)).max(), 1)
        if got.shape != expected.shape or not np.abs(got - expected).max() <= allowed:
            return f"{provider}: {got.ravel()[:4]} of shape {got.shape} is not {expected.ravel()[:4]}, {expected.shape}"
    return None


def check(seed, providers=("cpu", "reference")):
    choice, source_format = random.Random(-seed), list(FORMATS)[seed % len(FORMATS)]
    settings = source_format, choice.random() < 0.3, providers, choice.choice([1, 2, 3])
    target = choice.choice(list(host_targets()))
    with mock.patch.dict(os.environ, {FORCING_VARIABLE: target}):
        if fault(steps := program(seed), *settings):
            steps = shrunk(steps, lambda each: fault(each, *settings))
            lines = [f"  {at}: {step.op}{step.operands} -> {step.shape}" for at, step in enumerate(steps)]
            raise AssertionError(
                "\n".join([f"seed {seed}, {source_format}, {target}, {fault(steps, *settings)}", *lines])
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument("--provider", action="append", help="may be repeated; the default is cpu and reference")
    options, failures = parser.parse_args(), 0
    os.environ["OPWEAVE_CACHE_DIR"] = ""
    for seed in range(options.first, options.end):
        try:
            check(seed, options.provider or ("cpu", "reference"))
        except AssertionError as error:
            failures += 1
            print(error, flush=True)
        if seed % 1000 == 999:
            print(f"{failures} differ up to seed {seed}.", flush=True)
    print(f"{failures} of {options.end - options.first} differ.")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
