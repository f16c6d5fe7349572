"""What a long-lived server needs: flat memory, quiet when idle, fair beside others, and whole files after a kill."""

import argparse
import multiprocessing
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from runners import model_file

import opweave

DIGITS = Path(__file__).parent.parent / "examples" / "digits"
PROCESSES = multiprocessing.get_context("spawn")


def megabytes():
    """Without collecting garbage first, as a server does not either."""
    return psutil.Process().memory_info().rss / 1e6


def many_calls(calls=100_000, threads=8):
    model, images = opweave.load(DIGITS / "digits.onnx"), np.random.default_rng(0).uniform(0, 16, (3000, 8, 8))
    images = images.astype(np.float32)
    [expected] = model.run([images]).values()

    def call(number):
        count = 1 + number * 7919 % (3000 if number % 50 == 0 else 100)
        return np.allclose(model.run([images[-count:]])["probabilities"], expected[-count:], atol=1e-6)

    sizes = []
    with ThreadPoolExecutor(threads) as pool:
        for first in range(0, calls, 10_000):
            assert all(pool.map(call, range(first, first + 10_000)))
            sizes.append(megabytes())
    print(f"{calls:,} right calls from {threads} threads: {sizes[1]:.0f} MB after a fifth, {sizes[-1]:.0f} at the end.")


def loads_and_drops(path, feeds, how):
    sizes = []
    for _ in range(200):
        opweave.load(path).run(feeds)
        sizes.append(megabytes())
    print(f"Loads {how}: {sizes[9]:.0f} MB after 10, {sizes[-1]:.0f} after 200.")


def idling(path, feeds):
    (model := opweave.load(path)).run(feeds)
    began = time.process_time()
    time.sleep(3)
    print(f"An idle model takes {(time.process_time() - began) / 3:.2%} of a core.")
    model.close()


def _count_runs(path, feeds, barrier, counts):
    (model := opweave.load(path)).run(feeds)
    barrier.wait()
    end, count = time.monotonic() + 3, 0
    while time.monotonic() < end:
        model.run(feeds)
        count += 1
    counts.put(count)


def throughput(processes, path, feeds):
    barrier, counts = PROCESSES.Barrier(processes), PROCESSES.Queue()
    for _ in range(processes):
        PROCESSES.Process(target=_count_runs, args=(path, feeds, barrier, counts)).start()
    return sum(counts.get() for _ in range(processes))


def crowding(path, feeds):
    cores = len(os.sched_getaffinity(0))
    ratios = [throughput(2 * cores, path, feeds) / throughput(cores, path, feeds) for _ in range(3)]
    print(f"{2 * cores} processes keep {np.median(ratios):.0%} of the throughput of {cores}.")


def _keep_writing(folder, is_writing):
    from opweave.runtime import disk_cache
    from opweave.state_file import write_state

    for number in range(10**6):
        array = np.full(2_000_000, number, np.int32)
        write_state(Path(folder, "state"), {"array": array})
        disk_cache.keep("key", array)
        is_writing.set()


def kills(count=20):
    from opweave.runtime import disk_cache
    from opweave.state_file import read_state

    for _ in range(count):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["OPWEAVE_CACHE_DIR"] = folder
            (writer := PROCESSES.Process(target=_keep_writing, args=(folder, began := PROCESSES.Event()))).start()
            began.wait()
            time.sleep(random.uniform(0, 0.05))
            writer.kill()
            writer.join()
            for array in (read_state(Path(folder, "state"))["array"], disk_cache.fetch("key")):
                assert array.size == 2_000_000 and np.ptp(array) == 0
    print(f"{count} kills while writing left the state and the cache whole.")


def memory(path, feeds):
    many_calls()
    loads_and_drops(path, feeds, "from the cache")
    os.environ["OPWEAVE_CACHE_DIR"] = ""
    loads_and_drops(DIGITS / "digits.onnx", [np.load(DIGITS / "sample.npy")], "that compile")


def main():
    parts = {"crowding": crowding, "idling": idling, "memory": memory, "kills": lambda *_: kills()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with an ONNX model and inputs0.npz")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["OPWEAVE_CACHE_DIR"] = cache
            parts[name](model_file(options.folder), dict(np.load(options.folder / "inputs0.npz")))


if __name__ == "__main__":
    main()
