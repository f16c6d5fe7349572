"""Reads a handwritten digit with the model that train.py made."""

from pathlib import Path

import numpy as np

import opweave

HERE = Path(__file__).parent

image = np.load(HERE / "sample.npy")
with opweave.load(HERE / "digits.onnx") as model:
    [probabilities] = model.run({"image": image})["probabilities"]

for row in image[0]:
    print("".join(" .+#"[min(int(ink) // 4, 3)] * 2 for ink in row))
print(f"This handwritten digit is a {probabilities.argmax()} ({probabilities.max():.1%} sure).")
