"""Readers of model files, and the translation of their operators into `ops` calls."""

from __future__ import annotations

import os

from opweave.frontends.files import Files
from opweave.frontends.source import SourceModel


def read_model(source: str | os.PathLike[str] | bytes) -> SourceModel:
    from opweave.frontends.onnx.model import read_onnx

    return read_onnx(Files(source))
