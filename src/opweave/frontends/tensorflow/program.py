"""The part of a graph that one kind of run needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import opweave.frontends.tensorflow.operators  # noqa: F401  Importing registers the translations.
from opweave.errors import InvalidInputError, OpweaveError, printable, quoted
from opweave.frontends.files import Files
from opweave.frontends.source import Program, State, unsupported_operators
from opweave.frontends.tensorflow.blocks import Binding, Handle
from opweave.frontends.tensorflow.checkpoint import Checkpoint
from opweave.frontends.tensorflow.library import Library
from opweave.frontends.tensorflow.lowering import Lowering
from opweave.frontends.tensorflow.nodes import Function, producer
from opweave.frontends.tensorflow.signatures import REFUSALS
from opweave.frontends.tensorflow.variable_access import with_variables
from opweave.frontends.tensorflow.walk import walk
from opweave.ir.dtypes import Array


@dataclass(frozen=True)
class Request:
    """Tensors go by their full names."""

    inputs: Mapping[str, str | Array]  # For each, the name of the model's input that feeds it, or its value.
    outputs: Sequence[str]
    targets: Sequence[str]


def program_for(
    files: Files, library: Library, request: Request, state: State, checkpoint: Checkpoint | None = None
) -> Program:
    lowering = Lowering(files, library, checkpoint)
    given: list[Binding] = [
        each if isinstance(each, str) else lowering.constant(each) for each in request.inputs.values()
    ]
    whole = Function("", tuple(request.inputs), tuple(request.outputs), library.nodes, tuple(request.targets))
    try:
        results = walk(lowering, whole, given)
    except OpweaveError as error:
        _refuse_unsupported(lowering)
        raise files.named_in(error) from None
    _refuse_unsupported(lowering)
    outputs = []
    for tensor, binding in zip(request.outputs, results):
        if isinstance(binding, Handle) and not binding.is_reference:
            raise InvalidInputError(f"{files.name}: {quoted(tensor)} is a handle. Ask for a node that reads from it.")
        outputs.append(lowering.value(library.nodes[producer(tensor)].source, binding))
    return with_variables(
        lowering, tuple(each for each in request.inputs.values() if isinstance(each, str)), outputs, state
    )


def _refuse_unsupported(lowering: Lowering) -> None:
    if lowering.unsupported:
        found = {
            f"{printable(op)} (refused, because {REFUSALS[op]})" if op in REFUSALS else op: nodes
            for op, nodes in lowering.unsupported.items()
        }
        raise unsupported_operators(
            lowering.files, found, "`opweave ops --format tensorflow` lists the supported operators."
        )
