"""The frames of image files, as [frames, height, width, channels]. All but BMP need Pillow, which is optional."""

from __future__ import annotations

import importlib
import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from opweave.errors import InvalidInputError, OpweaveError, UnsupportedError
from opweave.ir import jpeg
from opweave.ir.budget import reserve
from opweave.ir.dtypes import INT32, UINT8, UINT16, Array

FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP")
SRGB_GAMMA = 0.45455
MOST_ELEMENTS = 2**31  # A small file can ask for any number of frames.


def pillow() -> Any:
    try:
        return importlib.import_module("PIL.Image")
    except ImportError:
        raise UnsupportedError('this image format needs Pillow: pip install "opweave[images]".') from None


def format_of(file: bytes) -> str:
    starts = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n", b"GIF8", b"BM", b"RIFF" + file[4:8] + b"WEBP"
    for name, start in zip(FORMATS, starts):
        if file.startswith(start):
            return name
    raise InvalidInputError(f"the file starts with {file[:8]!r}, but it must be one of {', '.join(FORMATS)}.")


@contextmanager
def opened(file: bytes, name: str) -> Iterator[Any]:
    try:
        with pillow().open(io.BytesIO(file), formats=[name]) as image:
            yield image
    except (MemoryError, OpweaveError):
        raise
    except Exception:  # Each of Pillow's decoders has its own errors for a damaged file.
        raise InvalidInputError(f"the {name} file is damaged, cut short or too large.") from None


def read(file: bytes, channels: int, *, deep: bool, shrink: int, fast: bool, smooth: bool) -> Array:
    """With 0 `channels`, as many as the file has. Only a `deep` PNG is uint16. The other settings are JPEG's."""
    name = format_of(file)
    if channels not in {"JPEG": (0, 1, 3), "PNG": (0, 1, 3, 4), "GIF": (0, 3)}.get(name, (0, 3, 4)):
        raise InvalidInputError(f"channels is {channels}, but a {name} file cannot be decoded to that many.")
    if name == "BMP":
        return _with_channels(_bmp(file), channels)[None]
    with opened(file, name) as image:
        frames = image.n_frames if name in ("GIF", "WEBP") else 1
        if (elements := frames * image.width * image.height * 4) > MOST_ELEMENTS:
            raise InvalidInputError(f"the file has {frames} frames of {image.size}, which is too much to hold.")
        reserve(elements // shrink**2 if name == "JPEG" else elements)  # Pillow takes 4 bytes a pixel.
        if name == "JPEG":
            pixels = jpeg.decode(pillow(), image, file, channels, shrink, fast=fast, smooth=smooth)
            return _with_channels(pixels, channels)[None]
        if name == "PNG":
            return _png(image, file, channels, deep)[None]
        return np.stack(list(_gif(image) if name == "GIF" else _webp(image, channels)))


def _with_channels(pixels: Array, channels: int) -> Array:
    """From grey or RGB, each perhaps with alpha. Colours stay colours."""
    count = pixels.shape[2]
    if channels in (0, count):
        return pixels
    colour = pixels[..., : 1 if count < 3 else 3]
    result = np.full((*pixels.shape[:2], channels), np.iinfo(pixels.dtype).max, pixels.dtype)
    result[..., :3] = colour
    if channels == 4 and count == 2:
        result[..., 3] = pixels[..., 1]
    return result


def _grey(colours: Array, gamma: float) -> Array:
    """With libpng's weights and roundings. Where the file states a gamma, it mixes light and not stored numbers."""
    top, weights = np.iinfo(colours.dtype).max, np.array([9797, 19234, 3737])
    if abs(gamma - 1) <= 0.05 or gamma <= 0:
        grey = colours @ weights + 2**14 * (colours.dtype == UINT16) >> 15
    else:
        to_light, back = (
            np.rint((np.arange(top + 1) / top) ** power * top).astype(INT32) for power in (1 / gamma, gamma)
        )
        is_grey = (colours == colours[..., :1]).all(2)
        grey = np.where(is_grey, colours[..., 0], back[to_light[colours] @ weights + 2**14 >> 15])
    return np.asarray(grey, colours.dtype)[..., None]


def _deep_png(file: bytes, colour_type: int) -> Array:
    """Pillow keeps one byte of each colour, so it is asked for each in turn."""

    def unpacked(layout: str) -> Array:
        with opened(file, "PNG") as image:
            tile = image.tile[0]
            image.tile = [tile._replace(args=layout) if hasattr(tile, "_replace") else (*tile[:3], layout)]
            return np.asarray(image)

    if colour_type == 0:
        return unpacked("I;16B").astype(UINT16)[..., None]
    if colour_type == 4:
        return unpacked("RGBA").view(">u2").astype(UINT16)
    mode = "RGB" if colour_type == 2 else "RGBA"
    return unpacked(f"{mode};16B").astype(UINT16) << 8 | unpacked(f"{mode};16L")


def _png(image: Any, file: bytes, channels: int, deep: bool) -> Array:
    bits, colour_type, key = file[24], file[25], image.info.get("transparency")
    if bits == 16:
        pixels = _deep_png(file, colour_type)
    else:
        mode = {"P": "RGB" if key is None else "RGBA", "1": "L"}.get(image.mode, image.mode)
        pixels = np.atleast_3d(np.asarray(image.convert(mode)))
    if channels == 4 and key is not None and colour_type in (0, 2):
        is_opaque = (pixels != np.array(key, INT32) * (255 // (2**bits - 1) if bits in (2, 4) else 1)).any(2)
        pixels = np.dstack([pixels, is_opaque.astype(pixels.dtype) * np.iinfo(pixels.dtype).max])
    elif channels == 4 and key is None and bits < 8:  # TensorFlow's opaque is the file's greatest number, not 255.
        pixels = np.dstack([pixels, np.full(pixels.shape[:2], 2**bits - 1, UINT8)])
    elif channels == 1 and pixels.shape[2] >= 3:
        pixels = _grey(pixels[..., :3], SRGB_GAMMA if "srgb" in image.info else image.info.get("gamma", 1))
    pixels = _with_channels(pixels, channels)
    if deep == (bits == 16):
        return pixels
    return pixels.astype(UINT16) * 257 if deep else (pixels >> 8).astype(UINT8)


def _gif(image: Any) -> Iterator[Array]:
    """Each frame is drawn over the one before, and the first over black. What a frame says of disposal is ignored."""
    canvas = np.zeros((image.height, image.width, 3), UINT8)
    for at in range(image.n_frames):
        image.seek(at)
        left, top, right, bottom = image.dispose_extent
        patch = np.asarray(image.convert("RGBA"))[top:bottom, left:right]
        image.dispose, canvas = None, canvas.copy()
        np.copyto(canvas[top:bottom, left:right], patch[..., :3], where=patch[..., 3:] > 0)
        yield canvas


def _webp(image: Any, channels: int) -> Iterator[Array]:
    mode = "RGBA" if image.n_frames > 1 or image.mode == "RGBA" else "RGB"
    if channels not in (0, len(mode)):
        raise InvalidInputError(f"channels is {channels}, but the WebP file has {len(mode)}.")
    for at in range(image.n_frames):
        image.seek(at)
        yield np.asarray(image.convert(mode))


def _bmp(file: bytes) -> Array:
    """Uncompressed. Single bytes are grey levels, whatever the palette says, and a fourth byte is alpha."""
    start, width, height, bits = struct.unpack_from("<10xi4xii2xH", file.ljust(30, b"\0"))
    count, rows = bits // 8, abs(height)
    stride = (count * width + 3) // 4 * 4
    if bits not in (8, 24, 32) or min(width, rows) < 1 or start < 0 or start + rows * stride > len(file):
        found = f"the BMP file has {width} by {rows} pixels of {bits} bits in {len(file)} bytes"
        raise InvalidInputError(f"{found}, but it must be whole and uncompressed, with 8, 24 or 32 bits.")
    lines = np.frombuffer(file, UINT8, rows * stride, start).reshape(rows, stride)[:: 1 if height < 0 else -1]
    return lines[:, : count * width].reshape(rows, width, count)[..., [2, 1, 0, 3][:count] if count > 1 else [0]]
