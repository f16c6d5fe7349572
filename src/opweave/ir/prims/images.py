"""The host primitive that decodes image files. It needs Pillow, which is optional."""

from __future__ import annotations

import importlib
import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.errors import UnsupportedError
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import UINT8, Array
from opweave.ir.primitive import Primitive, check
from opweave.ir.types import TensorType


def _pillow() -> Any:
    try:
        return importlib.import_module("PIL.Image")
    except ImportError:
        raise UnsupportedError('decoding images needs Pillow: pip install "opweave[images]".') from None


@dataclass(frozen=True)
class DecodeImage(Primitive):
    """The pixels, [height, width, channels], of a file's bytes. What cannot be decoded has no rows or columns."""

    formats: tuple[str, ...]  # By Pillow's names.
    channels: int  # 1 for grey, or 3 for RGB.
    height: Symbol
    width: Symbol

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.height, self.width

    def infer(self, file: TensorType) -> TensorType:
        check(file.dtype == UINT8 and file.rank == 1, f"the encoded image is {file}, but it must be a uint8 vector.")
        _pillow()
        return TensorType(UINT8, (self.height.dim, self.width.dim, self.channels))

    def reference(self, file: Array) -> Array:
        pillow = _pillow()
        try:
            with pillow.open(io.BytesIO(file.tobytes()), formats=self.formats) as image:
                # Pillow would clip 16-bit grey, and not scale it.
                narrow = pillow.fromarray((np.asarray(image) >> 8).astype(UINT8)) if image.mode[0] == "I" else image
                pixels = np.array(narrow.convert("L" if self.channels == 1 else "RGB"))
        except MemoryError:
            raise
        except Exception:  # Each of Pillow's decoders has its own errors for a damaged file.
            return np.empty((0, 0, self.channels), UINT8)
        return pixels.reshape(*pixels.shape[:2], self.channels)
