"""Spoils model files a few bytes at a time, and runs them. Only an answer or an `OpweaveError` may come of it.

    python tests/fuzz.py 0 100000    # mutants by number, so that any one can be run again

The files are the examples and a sample of the sweep's cases. They are kept in --seeds, because building them needs
their formats' runtimes, which the workers then do without.
"""

import argparse
import collections
import functools
import multiprocessing
import os
import pickle
import random
import resource
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from odd_feeds import KINDS, with_odd_values

import opweave
from opweave import limits, model_cache
from opweave.frontends.tensorflow import checkpoint
from opweave.providers.cpu import jit

ROOT = Path(__file__).parent.parent
DIGITS = ROOT / "examples" / "digits"
ADDRESS_SPACE, LIMITS = 4 << 30, opweave.Limits(memory_bytes=1 << 30)
RUN_SECONDS, HANG_SECONDS = 2, 30
CASES = {"tflite": 900, "jax": 500, "onnx": 150, "tensorflow": 150}  # Most for the readers that are opweave's own.
MAX_SEED_BYTES, ATTEMPTS, ODD_FEEDS = 20_000, 3, 0.25
NUMBERS = (0, 1, 2, 3, 4, 7, 8, 16, 64, 127, 128, 255, 256, 65535, 2**20, 2**30, 2**31 - 1, -1, -2, -128, -(2**31))


class Seed(NamedTuple):
    name: str
    content: bytes
    feeds: object
    outputs: list | None = None
    place: str = ""  # Of the file within the example's SavedModel.


def example_seeds():
    feeds, folder = [np.load(DIGITS / "sample.npy")], DIGITS / "digits_savedmodel"
    seeds = [Seed(path.name, path.read_bytes(), feeds) for path in sorted(DIGITS.glob("digits.*"))]
    parts = [str(path.relative_to(folder)) for path in sorted(folder.rglob("*.*"))]
    return seeds + [Seed(part, (folder / part).read_bytes(), feeds, place=part) for part in parts]


def write_seeds(path):
    from conformance import suite
    from conformance.harness import NoOracle

    examples = example_seeds()
    seeds = examples * 5 + [each for each in examples if each.name.endswith(".index")] * 100
    for name, count in CASES.items():
        for trial in random.Random(0).sample(list(suite(name).trials()), count):
            try:
                example = trial.prepare()
            except NoOracle:
                continue
            if isinstance(example.model, bytes) and len(example.model) <= MAX_SEED_BYTES:
                seeds.append(Seed(str(trial), example.model, example.runs[0][0], example.outputs))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(pickle.dumps(seeds))


def spoilt(content, choice):
    data = bytearray(content)
    for _ in range(choice.choice([1, 1, 1, 2, 3])):
        at, kind = choice.randrange(len(data)), choice.random()
        word = at - at % 4
        if kind < 0.25:
            data[at] ^= 1 << choice.randrange(8)
        elif kind < 0.5:
            data[at] = (data[at] + choice.choice([-4, -2, -1, 1, 2, 4])) % 256
        elif kind < 0.6:
            data[at] = choice.choice(NUMBERS) % 256
        elif kind < 0.9:
            data[word : word + 4] = (choice.choice(NUMBERS) % 2**32).to_bytes(4, "little")[: len(data) - word]
        elif kind < 0.98:
            other = choice.randrange(len(data)) & ~3
            data[word : word + 4] = content[other : other + 4]
        else:
            del data[at + 1 :]
    return bytes(data)


class _AnyChecksum(int):
    """Whoever spoils a file on purpose also puts its checksums right."""

    def __ne__(self, other):
        return False


def try_mutant(number, seeds):
    """Most damage is seen at once. So while the reader refuses it, the file is spoilt afresh, a few times."""
    choice = random.Random(number)
    seed = choice.choice(seeds)
    if choice.random() < ODD_FEEDS and (feeds := with_odd_values(seed.feeds, choice.choice(KINDS), choice)):
        seed = seed._replace(feeds=feeds)
    tries = (try_file(number, seed, spoilt(seed.content, choice)) for _ in range(ATTEMPTS))
    return next((outcome for outcome in tries if outcome != "refused"), "refused")


def try_file(number, seed, source):
    """Gives how far it got: "refused" by the reader, "read", or "ran"."""
    reached, read_files = ["refused"], model_cache.read_files

    def read(*arguments):
        model, reached[0] = read_files(*arguments), "read"
        return model

    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore"),
        mock.patch.object(model_cache, "read_files", read),
        mock.patch.object(checkpoint, "_checksum", lambda *_: _AnyChecksum()),
    ):
        if seed.place:
            shutil.copytree(DIGITS / "digits_savedmodel", folder, dirs_exist_ok=True)
            Path(folder, seed.place).write_bytes(source)
        try:
            model = opweave.load(folder if seed.place else source, threads=1, limits=LIMITS)
            model.run(seed.feeds, seed.outputs, timeout=RUN_SECONDS)
        except opweave.OpweaveError:
            return reached[0]
        except BaseException as error:
            error.add_note(f"mutant {number} of {seed.name}")
            raise
    return "ran"


def _serve(pipe, path):
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    jit.compile_object = functools.lru_cache(4096)(jit.compile_object)  # Most mutants keep their kernels.
    limits.UNFORESEEN = ()  # Such an error is a finding, though a user would get an OpweaveError.
    seeds = pickle.loads(path.read_bytes())
    while True:
        try:
            pipe.send(try_mutant(pipe.recv(), seeds))
        except EOFError:
            return
        except Exception as error:
            pipe.send("".join(traceback.format_exception(error, limit=-2)))


def outcomes(numbers, path):
    """A worker that crashes or hangs is replaced."""
    context, worker = multiprocessing.get_context("spawn"), None
    for number in numbers:
        if worker is None:
            pipe, theirs = context.Pipe()
            (worker := context.Process(target=_serve, args=(theirs, path), daemon=True)).start()
            theirs.close()
        pipe.send(number)
        try:
            outcome = pipe.recv() if pipe.poll(HANG_SECONDS) else None
        except (EOFError, ConnectionError):
            outcome = ""
        if not outcome:
            worker.kill()
            worker, outcome = None, f"mutant {number} {'hangs' if outcome is None else 'crashes'}"
        yield outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument("--seeds", type=Path, default=ROOT / "build" / "seeds.pickle")
    options, counts, began = parser.parse_args(), collections.Counter(), time.monotonic()
    os.environ |= {"OPWEAVE_CACHE_DIR": "", "OPENBLAS_NUM_THREADS": "1"}
    if not options.seeds.exists():
        write_seeds(options.seeds)
    for outcome in outcomes(range(options.first, options.end), options.seeds):
        counts[kind := outcome if outcome in ("refused", "read", "ran") else "failed"] += 1
        if kind == "failed":
            print(outcome, flush=True)
    print(dict(counts), f"in {time.monotonic() - began:.0f} s")
    return counts["failed"] > 0


if __name__ == "__main__":
    sys.exit(main())
