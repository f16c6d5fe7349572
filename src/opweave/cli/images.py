"""An image file as the tensor that a model's input describes. It needs the `images` extra."""

from __future__ import annotations

import io

import numpy as np

from opweave.cli.terminal import note
from opweave.errors import InvalidInputError, OutOfMemoryError, UnsupportedError, quoted
from opweave.feeds import declared_shape
from opweave.frontends.source import TensorSpec
from opweave.ir.dtypes import FLOAT32, FLOATS, INT8, STRING, Array
from opweave.limits import excess

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".avif")
_MODES = {3: "RGB", 1: "L", 4: "RGBA"}
_BYTES_OF_WORK = 24  # For each number: it is scaled in float64, which takes three arrays.


def read_image(file: str, content: bytes, spec: TensorSpec, mean: str, std: str) -> Array:
    if spec.dtype == STRING:  # The model decodes it.
        return np.array([content], STRING).reshape([1] * len(spec.shape or ()))
    axes = _axes(file, spec)
    sizes = {axis: size for axis, size in zip(axes, spec.shape or ()) if isinstance(size, int)}
    channels = sizes.get("C", 3 if "C" in axes else 1)
    pixels = _pixels(file, content, channels, sizes.get("W"), sizes.get("H"))
    dtype = FLOAT32 if spec.dtype is None else spec.dtype
    if dtype in FLOATS:
        divisors = _per_channel("--std", std, channels)
        if not divisors.all():
            raise InvalidInputError(f"--std is {std!r}, but pixels cannot be divided by 0.")
        pixels = (pixels / 255 - _per_channel("--mean", mean, channels)) / divisors
    elif (mean, std) != ("0", "1"):
        raise InvalidInputError(f"--mean and --std are for floats, but input {quoted(spec.name)} is {dtype.name}.")
    else:
        pixels = np.rint(pixels) - 128 * (dtype == INT8)
    absent = [at for at, axis in enumerate("NHWC") if axis not in axes]
    present = [axis for axis in "NHWC" if axis in axes]
    return (
        pixels[None].squeeze(tuple(absent)).transpose([present.index(axis) for axis in axes]).astype(dtype, order="C")
    )


def _axes(file: str, spec: TensorSpec) -> str:
    """The channels are the axis of size 3, 1 or 4. TensorFlow's formats put them last if the shape does not tell."""
    if spec.shape is None:
        return "NHWC" if spec.holds_bytes else "NCHW"
    layouts = {4: ["NHWC", "NCHW"], 3: ["HWC", "CHW", "NHW"], 2: ["HW"]}.get(len(spec.shape), [])
    layouts = layouts if spec.holds_bytes else sorted(layouts, key=lambda axes: axes.endswith("C"))
    for channels in _MODES:
        for axes in layouts:
            if "C" in axes and spec.shape[axes.index("C")] == channels:
                return axes
    for axes in sorted(layouts, key=lambda axes: "C" in axes):
        is_flat = axes == "HW" and (
            spec.shape[0] == 1 or isinstance(spec.shape[0], int) != isinstance(spec.shape[1], int)
        )
        if not is_flat and ("C" not in axes or not isinstance(spec.shape[axes.index("C")], int)):
            return axes
    found = f"input {quoted(spec.name)} has the shape {declared_shape(spec)}"
    raise InvalidInputError(f"{file} is an image, but {found}, which is not a height, a width and 1, 3 or 4 channels.")


def _pixels(file: str, content: bytes, channels: int, width: int | None, height: int | None) -> Array:
    """Upright, as [height, width, channels] from 0 to 255."""
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        raise UnsupportedError(f'reading {file} needs Pillow. Install opweave with its "images" extra.') from None
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
        if image.mode.startswith("I"):  # Converting would clip 16-bit greys, not scale them.
            image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
        if channels < 4 and image.has_transparency_data:  # What is hidden may be any colour.
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert(_MODES[channels])
    except Exception as error:  # Each of Pillow's decoders has errors of its own.
        cause = "its format is not known" if isinstance(error, UnidentifiedImageError) else error
        raise InvalidInputError(f"{file} is not a readable image: {cause}.") from None
    size = width or image.width, height or image.height
    if too_much := excess(size[0] * size[1] * channels * _BYTES_OF_WORK):
        raise OutOfMemoryError(f"to read {file} at {size[0]}x{size[1]}, {too_much}")
    if size != image.size:
        note(f"{file} is resized from {image.width}x{image.height} to {size[0]}x{size[1]}.")
        image = image.resize(size, Image.Resampling.BILINEAR)
    return np.asarray(image, float).reshape(image.height, image.width, channels)


def _per_channel(flag: str, text: str, channels: int) -> Array:
    try:
        return np.broadcast_to(np.array(text.strip("[]() ").replace(",", " ").split(), float), channels)
    except ValueError:
        wanted = f"one number, or one for each of the {channels} channels"
        raise InvalidInputError(f"{flag} is {text!r}, but it must be {wanted}.") from None
