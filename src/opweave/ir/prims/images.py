"""The host primitives that decode image files. They need Pillow, which is optional."""

from __future__ import annotations

import io
from dataclasses import dataclass

import numpy as np

from opweave.errors import OutOfMemoryError
from opweave.ir import image_files
from opweave.ir.budget import reserve
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import INT32, STRING, UINT8, UINT16, Array
from opweave.ir.primitive import Primitive, check
from opweave.ir.types import TensorType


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
        image_files.pillow()
        return TensorType(UINT8, (self.height.dim, self.width.dim, self.channels))

    def reference(self, file: Array) -> Array:
        pillow = image_files.pillow()
        try:
            with pillow.open(io.BytesIO(file.tobytes()), formats=self.formats) as image:
                reserve(image.height * image.width * 4)  # Pillow pads a pixel to four bytes.
                # Pillow would clip 16-bit grey, and not scale it.
                narrow = pillow.fromarray((np.asarray(image) >> 8).astype(UINT8)) if image.mode[0] == "I" else image
                pixels = np.array(narrow.convert("L" if self.channels == 1 else "RGB"))
        except (MemoryError, OutOfMemoryError):
            raise
        except Exception:  # Each of Pillow's decoders has its own errors for a damaged file.
            return np.empty((0, 0, self.channels), UINT8)
        return pixels.reshape(*pixels.shape[:2], self.channels)


def _check_file(file: TensorType) -> None:
    check(file == TensorType(STRING, ()), f"the encoded image is {file}, but it must be one string.")
    image_files.pillow()


@dataclass(frozen=True)
class DecodeFrames(Primitive):
    """The pixels of a file, [frames, height, width, channels], and its format's place in `image_files.FORMATS`.

    What cannot be decoded is an error. The settings are those of `image_files.read`.
    """

    sizes: tuple[Symbol, ...]  # The last is left out where `channels` is not 0.
    channels: int
    deep: bool  # The pixels are uint16, though only those of a PNG go beyond 255.
    shrink: int
    fast: bool
    smooth: bool

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.sizes

    def infer(self, file: TensorType) -> tuple[TensorType, TensorType]:
        _check_file(file)
        shape = tuple(size.dim for size in self.sizes) + ((self.channels,) if self.channels else ())
        return TensorType(UINT16 if self.deep else UINT8, shape), TensorType(INT32, ())

    def reference(self, contents: Array) -> tuple[Array, Array]:
        file = contents.item()
        pixels = image_files.read(
            file, self.channels, deep=self.deep, shrink=self.shrink, fast=self.fast, smooth=self.smooth
        )
        place = image_files.FORMATS.index(image_files.format_of(file))
        return np.array(pixels, UINT16 if self.deep else UINT8, order="C"), np.array(place, INT32)


@dataclass(frozen=True)
class JpegShape(Primitive):
    """The height, the width and the number of components, from the header."""

    def infer(self, file: TensorType) -> TensorType:
        _check_file(file)
        return TensorType(INT32, (3,))

    def reference(self, contents: Array) -> Array:
        with image_files.opened(contents.item(), "JPEG") as image:
            return np.array([image.height, image.width, image.layers], INT32)
