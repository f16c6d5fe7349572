"""Image files."""

from __future__ import annotations

from collections.abc import Sequence

from opweave.ir.dims import Symbol
from opweave.ir.graph import Value, apply
from opweave.ir.prims.images import DecodeImage


def decode(file: Value, formats: Sequence[str], channels: int) -> Value:
    """Grey or RGB pixels, [height, width, channels], or none if the bytes are not an image in one of the formats."""
    return apply(DecodeImage(tuple(formats), channels, Symbol("height"), Symbol("width")), file)
