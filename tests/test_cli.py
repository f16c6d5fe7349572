import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from networks import encoder_feeds, encoder_layer
from oracle import assert_close, run_onnxruntime

EXAMPLE = Path(__file__).parent.parent / "examples" / "digits"


@pytest.fixture
def command(tmp_path):
    (tmp_path / "model.onnx").write_bytes(encoder_layer())
    np.savez(tmp_path / "feeds.npz", **encoder_feeds(2, 5))
    for name, array in encoder_feeds(2, 5).items():
        np.save(tmp_path / f"{name}.npy", array)
    python = [sys.executable, "-m", "opweave"]
    return lambda line: subprocess.run([*python, *line.split()], cwd=tmp_path, capture_output=True, text=True)


@pytest.mark.parametrize("inputs", ["feeds.npz", "ids.npy mask.npy", "mask=mask.npy ids.npy"])
def test_run_writes_the_results(command, inputs, tmp_path):
    assert command(f"run model.onnx {inputs} --strict -o out.npz").stdout == "hidden: float32[2, 5, 36]\n"
    assert_close(np.load(tmp_path / "out.npz")["hidden"], run_onnxruntime(encoder_layer(), encoder_feeds(2, 5))[0])


def test_run_prints_an_inner_tensor(command):
    assert command("run model.onnx ids.npy --tensor sizes").stdout == "sizes: int64[2]\n[2 5]\n"


def test_bench_makes_up_inputs(command):
    printed = command("bench model.onnx --shape ids=1,8 --shape mask=1,8 --seconds 0").stdout
    assert re.search(r"median +[\d.]+ ms over 5 runs", printed)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run model.onnx absent.npy", "absent.npy cannot be read: No such file"),
        ("run model.onnx model.onnx", "model.onnx is not a whole .npy or .npz file"),
        ("run model.onnx feeds.npz ids.npy", "ids.npy is one file too many"),
        ("bench model.onnx", 'input "ids" has the open shape [batch, length]'),
    ],
)
def test_an_error_is_one_message_and_exit_code_1(command, line, message):
    finished = command(line)
    assert finished.returncode == 1 and message in finished.stderr and "Traceback" not in finished.stderr


def test_the_readme_example_reads_its_digit():
    printed = subprocess.check_output([sys.executable, EXAMPLE / "read_digit.py"], text=True)
    assert "This handwritten digit is a 2" in printed
