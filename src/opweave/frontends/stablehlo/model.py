"""From a JAX artifact or bare StableHLO bytecode to a `SourceModel`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opweave.errors import InvalidModelError, OpweaveError, UnsupportedError
from opweave.frontends.files import Files
from opweave.frontends.source import Operation, SourceGraph, SourceModel, TensorSpec, unsupported_operators
from opweave.frontends.stablehlo.artifact import Artifact, read_artifact
from opweave.frontends.stablehlo.attributes import TOKEN
from opweave.frontends.stablehlo.bytecode import MAGIC, parse_module
from opweave.frontends.stablehlo.functions import Function, Module
from opweave.ir.containers import ItemType
from opweave.ir.dtypes import Array
from opweave.ir.origins import SourceNode


def read_stablehlo(files: Files) -> SourceModel:
    try:
        artifact = None if bytes(files.content[:4]) == MAGIC else read_artifact(files.content)
        module, platforms = (artifact.module, artifact.platforms) if artifact else (files.content, ())
        return _source_model(files, main_function(files, module, platforms), artifact)
    except OpweaveError as error:
        raise files.named_in(error) from None


def main_function(files: Files, bytecode: memoryview, platforms: Sequence[str]) -> Function:
    module = Module(files.name, *parse_module(bytecode))
    main = module.function("main")
    # With several platforms, they may all lie in the others' branches, which are never translated.
    if module.unsupported and len(platforms) < 2:
        raise unsupported_operators(files, module.unsupported, "Export the function for one CPU, and without these.")
    return main


def settled_inputs(main: Function, platforms: Sequence[str]) -> dict[str, Array]:
    """A module first takes the index of a platform, if it has several, and then its tokens."""
    parameters = list(zip(main.graph.inputs, main.inputs))
    settled: dict[str, Array] = {name: np.empty(0, bool) for name, declared in parameters if declared is TOKEN}
    if len(platforms) > 1 and parameters:
        chosen = next((at for at, platform in enumerate(platforms) if platform.lower() == "cpu"), 0)
        settled[parameters[0][0]] = np.array(chosen).astype(parameters[0][1].dtype or int)
    return settled


def _spec(name: str, declared: ItemType, labels: Sequence[str] = ()) -> TensorSpec:
    if declared.dtype is None:
        raise UnsupportedError("its main function takes or gives a tuple, but only tensors can be passed.")
    labels = [*labels, *[""] * len(declared.shape or ())]
    sizes = (
        size if size is not None else label if label.isidentifier() else None
        for size, label in zip(declared.shape or (), labels)
    )
    return TensorSpec(name, declared.dtype, None if declared.shape is None else tuple(sizes))


def _source_model(files: Files, main: Function, artifact: Artifact | None) -> SourceModel:
    constants = settled_inputs(main, artifact.platforms if artifact else ())
    parameters = [each for each in zip(main.graph.inputs, main.inputs) if each[0] not in constants]
    places, sizes = (artifact.kept, artifact.sizes) if artifact else (range(len(parameters)), [()] * len(parameters))
    if len(places) != len(parameters) or max(places, default=-1) >= len(sizes):
        raise InvalidModelError(f"it lists {len(places)} inputs, but its main function takes {len(parameters)}.")
    # An input that the function does not use may be anything.
    inputs = [TensorSpec(f"arg{at}", None, None) for at in range(len(sizes))]
    for at, (_, declared) in zip(places, parameters):
        inputs[at] = _spec(f"arg{at}", declared, sizes[at])
    renamed = [_renaming(files, inputs[at].name, name) for at, (name, _) in zip(places, parameters)]
    given = [(name, declared) for name, declared in zip(main.graph.outputs, main.results) if declared is not TOKEN]
    outputs = tuple(_spec(f"result{at}", declared) for at, (_, declared) in enumerate(given))
    graph = SourceGraph(
        tuple(each.name for each in inputs), main.graph.outputs, [*renamed, *main.graph.operations], constants
    )
    aliases = {spec.name: name for spec, (name, _) in zip(outputs, given)}
    checks = main.graph.outputs[main.count :]
    return SourceModel(
        "JAX", files, graph, tuple(inputs), (), outputs, aliases=aliases, checks=checks, flushes_denormals=True
    )


def _renaming(files: Files, name: str, inner: str) -> Operation:
    source = SourceNode(files.name, name, "input", "an input")
    return Operation(source, (name,), (inner,), lambda scope, values: [scope[name]], is_implicit=True)
