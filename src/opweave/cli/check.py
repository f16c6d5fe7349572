"""`opweave check`."""

from __future__ import annotations

import warnings
from dataclasses import asdict
from typing import Annotated, Any

import typer

from opweave.cli.options import AsJson, ModelPath, Shapes, Signature, Strict, Tensors, open_model
from opweave.cli.terminal import print_json, progress
from opweave.errors import OpweaveError, printable
from opweave.explanation import aligned
from opweave.ir.prims.control import DEFERRED
from opweave.model_access import compile_for

MAX_LISTED = 20


def check(
    path: ModelPath,
    provider: Annotated[
        list[str] | None, typer.Option(help="A provider, in order of preference. May be repeated.", show_default="cpu")
    ] = None,
    strict: Strict = False,
    shape: Shapes = None,
    as_json: AsJson = False,
    signature: Signature = None,
    tensor: Tensors = None,
) -> None:
    """Say, without running it, whether a model will run and what falls back. Exits with 1 if it will not run."""
    providers = provider or ["cpu"]
    report: dict[str, Any] = {"runs": True, "error": None, "nodes": 0, "fallbacks": [], "deferred": []}
    try:
        with warnings.catch_warnings(action="ignore"):
            model = open_model(path, providers, None, signature, strict, shape)
            with progress("Compiling"):
                compile_for(model, tensor)
            nodes = model.explain().nodes
        report["nodes"] = len(nodes)
        report["fallbacks"] = [asdict(node) for node in nodes if node.provider not in providers]
        report["deferred"] = [asdict(node) for node in nodes if node.reason.startswith(DEFERRED)]
    except OpweaveError as error:
        report |= {"runs": False, "error": f"{type(error).__name__}: {error}"}
    if as_json:
        print_json(report)
    else:
        print(_in_words(printable(path.name), providers, report))
    raise typer.Exit(0 if report["runs"] else 1)


def _in_words(file: str, providers: list[str], report: dict[str, Any]) -> str:
    if not report["runs"]:
        return f"{file} will not run.\n{report['error']}"
    settled = report["nodes"] - len(report["fallbacks"]) - len(report["deferred"])
    lines = [f"{file} will run: {settled} of {report['nodes']} nodes are compiled for {' or '.join(providers)}."]
    for key, title in (
        ("fallbacks", "These fall back"),
        ("deferred", "These are checked only when a run reaches them"),
    ):
        if nodes := report[key]:
            lines += [f"{title}:", aligned([("", *node.values()) for node in nodes[:MAX_LISTED]])]
            lines += [f"  and {len(nodes) - MAX_LISTED} more, which --json lists"] * (len(nodes) > MAX_LISTED)
    return "\n".join(lines)
