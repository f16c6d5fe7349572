"""Decoding image files."""

from __future__ import annotations

from opweave import ops
from opweave.frontends.onnx.signatures import one_of, onnx_op
from opweave.ir.graph import Value
from opweave.ops import images

FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")


@onnx_op("ImageDecoder", since=20)
def image_decoder(encoded_stream: Value, *, pixel_format: str = "RGB") -> Value:
    one_of("pixel_format", pixel_format, ("RGB", "BGR", "Grayscale"))
    pixels = images.decode(encoded_stream, FORMATS, 1 if pixel_format == "Grayscale" else 3)
    return ops.flip(pixels, 2) if pixel_format == "BGR" else pixels
