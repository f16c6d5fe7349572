"""Arguments that several commands take, and the model that they describe."""

from __future__ import annotations

import enum
from pathlib import Path
from typing import Annotated, Any

import typer

from opweave.cli.terminal import progress
from opweave.errors import InvalidInputError
from opweave.model import Model, load


class Precision(enum.StrEnum):
    EXACT = "exact"
    BF16 = "bf16"


class DecimalMark(enum.StrEnum):
    POINT = "point"
    COMMA = "comma"


ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="The model's file, or a SavedModel's folder.", show_default=False)
]
InputFiles = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="INPUT",
        help="FILE or NAME=FILE: .npy, .npz, an ONNX .pb, .json, .csv or an image. Unnamed tensors go to the model's "
        "inputs in order.",
        show_default=False,
    ),
]
Threads = Annotated[int | None, typer.Option(help="Threads to use.", show_default="all cores")]
Providers = Annotated[
    list[str] | None,
    typer.Option(
        help="cpu, webgpu, cuda, onednn or reference. Repeat it for an order of preference.", show_default="cpu"
    ),
]
Strict = Annotated[bool, typer.Option("--strict", help="Fail rather than run any node on another provider.")]
Signature = Annotated[str | None, typer.Option(help="A signature of a SavedModel or a TFLite file.")]
Tensors = Annotated[
    list[str] | None, typer.Option(help="A tensor to compute instead of the model's outputs. May be repeated.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="NAME=1,128", help="Pin an input's open dims. May be repeated.", show_default=False
    ),
]
Precisions = Annotated[
    Precision, typer.Option(help="exact keeps the model's dtypes; bf16 lets matrix products round their operands.")
]
Seconds = Annotated[float, typer.Option(min=0, help="How long to keep running.")]


def _of_inputs(**settings: Any) -> Any:
    return typer.Option(rich_help_panel="Reading inputs", **settings)


Columns = Annotated[
    str | None, _of_inputs(metavar="A,B,C", help="The columns of a table that make an input, in the model's order.")
]
Decimal = Annotated[DecimalMark | None, _of_inputs(help="The decimal mark of a CSV file whose numbers leave it open.")]
Mean = Annotated[str, _of_inputs(metavar="R,G,B", help="Subtracted from an image's pixels, which run from 0 to 1.")]
Std = Annotated[str, _of_inputs(metavar="R,G,B", help="What an image's pixels are then divided by.")]
Seed = Annotated[int, _of_inputs(min=0, help="For random inputs.")]


def open_model(
    path: Path,
    providers: list[str] | None,
    threads: int | None,
    signature: str | None,
    strict: bool,
    shapes: list[str] | None,
    precision: Precision = Precision.EXACT,
) -> Model:
    with progress("Compiling"):
        return load(path, providers or ["cpu"], threads, precision.value, signature, strict, parse_shapes(shapes))


def parse_shapes(texts: list[str] | None) -> dict[str, list[int]]:
    shapes = {}
    for text in texts or ():
        name, _, listed = text.rpartition("=")
        sizes = listed.strip("[]() ").replace("x", " ").replace(",", " ").split()
        if not name or not all(size.isdecimal() for size in sizes):
            raise InvalidInputError(f"--shape is {text!r}, but it must be a name and sizes, such as input=1,3,224,224.")
        shapes[name] = list(map(int, sizes))
    return shapes
