"""Times a new process up to its first answer, beside the format's own runtime."""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from runners import model_file

ROUNDS = 5
START = "import sys, numpy; path, feeds = sys.argv[1], dict(numpy.load(sys.argv[2]))\n"
END = "\nprint(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"
OPWEAVE = "import opweave; opweave.load(path).run(list(feeds.values()) if '0' in feeds else feeds)"
PEERS = {
    ".onnx": "import onnxruntime; onnxruntime.InferenceSession(path).run(None, feeds)",
    ".tflite": """
from ai_edge_litert.interpreter import Interpreter
(model := Interpreter(path, num_threads=len(__import__('os').sched_getaffinity(0)))).allocate_tensors()
model.set_tensor(model.get_input_details()[0]['index'], feeds['0'])
model.invoke()""",
}


def first_answer(program, folder, cache):
    """The seconds from starting Python to its exit, and its peak in megabytes."""
    environment = os.environ | {"OPWEAVE_CACHE_DIR": cache, "ORT_DISABLE_TELEMETRY": "1", "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", START + program + END, model_file(folder), folder / "inputs0.npz"]
    began = time.perf_counter()
    kilobytes = subprocess.run(command, env=environment, check=True, capture_output=True).stdout
    return time.perf_counter() - began, int(kilobytes) * 1.024e-3


def row(folder):
    colds, warms, peers = [], [], []
    for number in range(ROUNDS):
        if number % 3 == 0:
            cache = tempfile.TemporaryDirectory()
            colds.append(first_answer(OPWEAVE, folder, cache.name))
        warms.append(first_answer(OPWEAVE, folder, cache.name))
        peers.append(first_answer(PEERS[model_file(folder).suffix], folder, ""))
    cache.cleanup()
    cold, warm, peer = (np.median(each, 0) for each in (colds, warms, peers))
    ratio = statistics.median(ours[0] / theirs[0] for ours, theirs in zip(warms, peers))
    times, sizes = (f"{each[0]:.2f}" for each in (cold, warm, peer)), (f"{each[1]:.0f}" for each in (cold, warm, peer))
    return [folder.name, f"{model_file(folder).stat().st_size / 1e6:.0f}", *times, f"{ratio:.2f}", " / ".join(sizes)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="each with an ONNX or TFLite file, and inputs0.npz")
    options = parser.parse_args()
    columns = [
        "model",
        "MB",
        "cold, s",
        "warm, s",
        "its runtime, s",
        "warm over that",
        "peak MB: cold / warm / its runtime",
    ]
    for cells in itertools.chain([columns, ["---"] * len(columns)], map(row, options.folders)):
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
