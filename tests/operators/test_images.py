import io
import sys

import numpy as np
from oracle import Case
from PIL import Image
from single_node import assert_fails, table_tests

from opweave.errors import InvalidModelError, UnsupportedError

PIXELS = np.arange(0, 240, 10, dtype=np.uint8).reshape(2, 4, 3)
GREY = PIXELS[..., :1]
NOTHING = np.zeros((0, 0, 3), np.uint8)


def encoded(pixels, kind, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return np.frombuffer(file.getvalue(), np.uint8)


def decoder(name, file, **attributes):
    return Case(name, "ImageDecoder", [file], attributes, on_host=True)


PNG = encoded(PIXELS, "PNG")
SPECIFIED = [
    *((decoder(kind, encoded(PIXELS, kind)), PIXELS) for kind in ("BMP", "JPEG2000", "PNG", "PPM", "TIFF")),
    (decoder("WEBP", encoded(PIXELS, "WEBP", lossless=True)), PIXELS),
    (decoder("JPEG", encoded(np.full_like(PIXELS, 128), "JPEG")), np.full_like(PIXELS, 128)),
    (decoder("bgr", PNG, pixel_format="BGR"), PIXELS[..., ::-1]),
    (decoder("to_grey", encoded(GREY.repeat(3, 2), "PNG"), pixel_format="Grayscale"), GREY),
    (decoder("from_deep_grey", encoded(GREY[..., 0] * np.uint16(257), "PNG")), GREY.repeat(3, 2)),
    (decoder("truncated", PNG[:50], pixel_format="BGR"), NOTHING),
    (decoder("other_format", encoded(PIXELS, "GIF")), NOTHING),
]

ERRORS = [
    (decoder("format", PNG, pixel_format="CMYK"), InvalidModelError, "RGB, BGR, Grayscale"),
    (decoder("matrix", PNG[None]), InvalidModelError, "uint8 vector"),
]

TestTables = table_tests(specified=SPECIFIED, errors=ERRORS)


def test_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert_fails(decoder("png", PNG), "reference", UnsupportedError, r"opweave\[images\]")
