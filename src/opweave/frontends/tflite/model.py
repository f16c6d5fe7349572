"""From a TFLite or Circle file to a `SourceModel`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import opweave.frontends.tflite.operators  # noqa: F401  Importing registers the translations.
from opweave.errors import OpweaveError
from opweave.frontends.files import Files
from opweave.frontends.source import Operation, SourceGraph, SourceModel, TensorSpec, unsupported_operators
from opweave.frontends.state import Variable, alias, evaluate, with_state
from opweave.frontends.tflite.file import ModelFile, Signature, parse_file
from opweave.frontends.tflite.graphs import Reading, SubgraphReader
from opweave.frontends.tflite.tensors import Tensor
from opweave.ir.containers import ItemType
from opweave.ir.dtypes import Array

# Custom operators that hold a whole graph, compiled for one chip.
ACCELERATORS = {
    "edgetpu-custom-op": "the Edge TPU compiler",
    "ethos-u": "Vela, for Ethos-U",
    "NeutronGraph": "the Neutron converter",
    "DISPATCH_OP": "LiteRT's ahead-of-time compiler",
}


def read_tflite(files: Files) -> SourceModel:
    try:
        return _entry_point(files, parse_file(files.content), None)
    except OpweaveError as error:
        raise files.named_in(error) from None


def _entry_point(files: Files, file: ModelFile, signature: Signature | None) -> SourceModel:
    reading = Reading(file, files.name)
    names = {} if signature is None else {at: key for key, at in signature.inputs.items()}
    reader = SubgraphReader(reading, signature.subgraph if signature else 0, names=names | _output_keys(signature))
    subgraph, operations = reader.subgraph, list(reader.operations)
    inputs = dict(zip(reader.inputs, subgraph.inputs)) if signature is None else signature.inputs
    outputs: dict[str, Tensor] = {}
    for key, at in zip(reader.outputs, subgraph.outputs) if signature is None else signature.outputs.items():
        # Each result needs a name of its own, though two may be one tensor.
        actual = dict(zip(subgraph.outputs, reader.outputs)).get(at, reader.names[at])
        name = reader.fresh(key) if key in outputs or (key != actual and key in reader.inputs) else key
        operations += [alias(files, actual, name)] if name != actual else []
        outputs[name] = subgraph.tensors[at]
    initial = _initial_state(files, reading)
    _refuse_unsupported(files, reading)
    graph, effects = _with_variables(files, reader, operations, tuple(outputs), initial)
    return SourceModel(
        file.format,
        files,
        graph,
        tuple(_spec(name, subgraph.tensors[at]) for name, at in inputs.items()),
        (),
        tuple(_spec(name, tensor) for name, tensor in outputs.items()),
        effects,
        initial,
        {key: partial(_entry_point, files, file, each) for key, each in file.signatures.items()},
    )


def _output_keys(signature: Signature | None) -> dict[int, str]:
    if signature is None:
        return {}
    taken = signature.inputs
    return {at: key for key, at in signature.outputs.items() if key not in taken and at not in taken.values()}


def _spec(name: str, tensor: Tensor) -> TensorSpec:
    return TensorSpec(name, tensor.dtype, tensor.shape, holds_bytes=True)


def _with_variables(
    files: Files,
    reader: SubgraphReader,
    operations: Sequence[Operation],
    outputs: tuple[str, ...],
    initial: Mapping[str, Array],
) -> tuple[SourceGraph, tuple[str, ...]]:
    variables, constants = [], dict(reader.constants)
    for variable, before in reader.first.items():
        if variable in initial and not _is_ever_written(reader.reading, variable):
            constants[before] = initial[variable]
        else:
            after = reader.latest.get(variable) if variable in reader.reading.written else None
            declared = _variable_type(reader.reading.declared.get(variable), initial.get(variable))
            variables.append(Variable(variable, declared, before, after))
    operations, effects = with_state(files, operations, variables)
    return SourceGraph(reader.inputs, outputs, operations, constants), effects


def _is_ever_written(reading: Reading, variable: str) -> bool:
    """After the initialisers have run. Another signature may write what this one only reads."""
    return variable in reading.written or (len(reading.file.signatures) > 1 and not variable.startswith("table "))


def _variable_type(tensor: Tensor | None, initial: Array | None) -> ItemType:
    if initial is None:
        return ItemType(None, None) if tensor is None else ItemType(tensor.dtype, tensor.shape)
    sizes = tensor.shape if tensor and tensor.shape == initial.shape else None
    return ItemType(initial.dtype, sizes or (None,) * initial.ndim)


def _initial_state(files: Files, reading: Reading) -> dict[str, Array]:
    """What the variables hold once the subgraphs that CALL_ONCE names have run."""
    state = dict(reading.blanks)
    for index in list(reading.initialisers):
        own = Reading(reading.file, files.name, reading.unsupported)
        reader = SubgraphReader(own, index)
        _refuse_unsupported(files, own)
        state = own.blanks | state
        known = {before: state[variable] for variable, before in reader.first.items() if variable in state}
        graph = SourceGraph((), tuple(reader.latest.values()), reader.operations, reader.constants | known)
        state |= zip(reader.latest, evaluate(files, graph))
    return state


def _refuse_unsupported(files: Files, reading: Reading) -> None:
    if not reading.unsupported:
        return
    names = {name for _, name in reading.unsupported}
    advice = "`opweave ops --format tflite` lists the supported operators."
    if compilers := [ACCELERATORS[name] for name in names if name in ACCELERATORS]:
        advice = f"The model was compiled for an accelerator by {compilers[0]}. Use the model from before that step."
    elif any(name.startswith("Flex") for name in names):
        advice = "Flex operators are TensorFlow's own. Convert the model with TFLITE_BUILTINS alone."
    found = {f"{domain} {name}": nodes for (domain, name), nodes in reading.unsupported.items()}
    raise unsupported_operators(files, found, advice)
