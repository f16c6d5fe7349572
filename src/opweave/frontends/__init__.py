"""Readers of model files, and the translation of their operators into `ops` calls."""

from __future__ import annotations

from opweave.errors import InvalidModelError
from opweave.frontends.files import Files
from opweave.frontends.source import SourceModel


def read_files(files: Files, signature: str | None) -> SourceModel:
    """A FlatBuffer says what it is in its second word."""
    from opweave.frontends.stablehlo.artifact import is_artifact
    from opweave.frontends.stablehlo.bytecode import MAGIC
    from opweave.frontends.tensorflow.detection import kind_of_file

    if bytes(files.content[4:8]) in (b"TFL3", b"CIR0"):
        from opweave.frontends.tflite.model import read_tflite

        return read_tflite(files, signature)
    if bytes(files.content[:4]) == MAGIC or is_artifact(files.content):
        from opweave.frontends.stablehlo.model import read_stablehlo

        return read_stablehlo(files).with_signature(signature)
    if bytes(files.content[:4]) in (b"PK\x03\x04", b"\x89HDF"):
        advice = "Unpack it if it holds a model. If it is from Keras, save it with model.export(folder)"
        raise InvalidModelError(f"{files.name} is a zip or HDF5 file, which has no graph to run. {advice}.")
    if kind := kind_of_file(files.content):
        from opweave.frontends.tensorflow.model import read_tensorflow

        return read_tensorflow(files, kind, signature)
    from opweave.frontends.onnx.model import read_onnx

    return read_onnx(files).with_signature(signature)
