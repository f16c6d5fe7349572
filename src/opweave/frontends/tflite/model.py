"""From a TFLite or Circle file to a `SourceModel`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import opweave.frontends.tflite.operators  # noqa: F401  Importing registers the translations.
from opweave.errors import InvalidModelError, OpweaveError, UnsupportedError
from opweave.frontends.files import Files
from opweave.frontends.source import SourceGraph, SourceModel, TensorSpec, check_signature, unsupported_operators
from opweave.frontends.state import Variable, evaluate, with_state
from opweave.frontends.tflite.file import ModelFile, Signature, Subgraph, parse_file
from opweave.frontends.tflite.graphs import TABLE, Reading, SubgraphReader, unique_name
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


@contextmanager
def _naming(files: Files) -> Iterator[None]:
    try:
        yield
    except OpweaveError as error:
        raise files.named_in(error) from None


def read_tflite(files: Files, signature: str | None) -> SourceModel:
    with _naming(files):
        file = parse_file(files.content)
    if signature is not None:
        check_signature(files, signature, file.signatures)
    return _entry_point(files, file, signature)


def _entry_point(files: Files, file: ModelFile, key: str | None) -> SourceModel:
    """That of a signature, or else the first subgraph under its tensors' names."""
    with _naming(files):
        return _source_model(files, file, None if key is None else file.signatures[key])


def read_subgraph(
    files: Files, file: ModelFile, index: int, outputs: Sequence[int], settable: Collection[str]
) -> SourceModel:
    """For a caller that knows tensors by their indices, and may write to the `settable` variables between runs."""
    subgraph = file.subgraphs[index]
    signature = Signature(index, _named(subgraph, list(dict.fromkeys(subgraph.inputs))), _named(subgraph, outputs))
    with _naming(files):
        return _source_model(files, file, signature, settable)


def _source_model(
    files: Files, file: ModelFile, signature: Signature | None, settable: Collection[str] = ()
) -> SourceModel:
    reading = Reading(file, files.name)
    if signature is None:
        reader = SubgraphReader(reading, 0)
        inputs = dict(zip(reader.inputs, reader.subgraph.inputs))
        outputs = _named(reader.subgraph, reader.subgraph.outputs)
    else:
        inputs, outputs = dict(signature.inputs), dict(signature.outputs)
        if "" in inputs or sorted(inputs.values()) != sorted(set(file.subgraphs[signature.subgraph].inputs)):
            raise InvalidModelError(f"a signature must name each input of its subgraph, {signature.subgraph}, once.")
        reader = SubgraphReader(reading, signature.subgraph, names={at: key for key, at in inputs.items()})
    aliases = {name: reader.read(at) for name, at in outputs.items()}
    _refuse_unsupported(files, reading)
    initial = _initial_state(files, reading)
    graph, effects = _with_variables(files, reader, tuple(aliases.values()), initial, settable)
    return SourceModel(
        file.format,
        files,
        graph,
        tuple(_spec(name, reader.subgraph.tensors[at]) for name, at in inputs.items()),
        (),
        tuple(_spec(name, reader.subgraph.tensors[at]) for name, at in outputs.items()),
        effects,
        initial,
        {key: partial(_entry_point, files, file, key) for key in file.signatures},
        aliases,
    )


def _named(subgraph: Subgraph, tensors: Sequence[int]) -> dict[str, int]:
    """Each needs a name of its own, though two may be one tensor."""
    named: dict[str, int] = {}
    for at in tensors:
        named[unique_name(subgraph.tensors[at].name or f"tensor {at}", named)] = at
    return named


def _spec(name: str, tensor: Tensor) -> TensorSpec:
    return TensorSpec(name, tensor.dtype, tensor.shape, holds_bytes=True)


def _with_variables(
    files: Files,
    reader: SubgraphReader,
    outputs: tuple[str, ...],
    initial: Mapping[str, Array],
    settable: Collection[str],
) -> tuple[SourceGraph, tuple[str, ...]]:
    variables, constants = [], dict(reader.constants)
    others_write = _others_may_write(reader)
    for variable, before in reader.first.items():
        may_change = variable in reader.reading.written or variable in settable or others_write(variable)
        if variable in initial and not may_change:
            constants[before] = initial[variable]
        else:
            after = reader.latest.get(variable) if variable in reader.reading.written else None
            declared = _variable_type(reader.reading.declared.get(variable), initial.get(variable))
            variables.append(Variable(variable, declared, before, after))
    operations, effects = with_state(files, reader.operations, variables)
    return SourceGraph(reader.inputs, outputs, operations, constants), effects


def _others_may_write(reader: SubgraphReader) -> Callable[[str], bool]:
    """Whether another way into the file may change a variable, once the initialisers have run."""
    file = reader.reading.file
    if {0, *(signature.subgraph for signature in file.signatures.values())} == {reader.index}:
        return lambda variable: False
    once = {each.options.get("init_subgraph_index") for graph in file.subgraphs for each in graph.operators}
    later = {each.name for at, graph in enumerate(file.subgraphs) if at not in once for each in graph.operators}
    return lambda variable: ("HASHTABLE_IMPORT" if variable.endswith(TABLE) else "ASSIGN_VARIABLE") in later


def _variable_type(tensor: Tensor | None, initial: Array | None) -> ItemType:
    if initial is None:
        return ItemType(None, None) if tensor is None else ItemType(tensor.dtype, tensor.shape)
    sizes = tensor.shape if tensor and tensor.shape == initial.shape else None
    return ItemType(initial.dtype, sizes or (None,) * initial.ndim)


def _initial_state(files: Files, reading: Reading) -> dict[str, Array]:
    """What the variables hold once the subgraphs that CALL_ONCE names have run."""
    state = dict(reading.blanks)
    for index in reading.initialisers:
        own = Reading(reading.file, files.name, reading.effort)
        reader = SubgraphReader(own, index)
        if reader.inputs:
            raise InvalidModelError(f"subgraph {index} has inputs, but one that CALL_ONCE runs may have none.")
        _refuse_unsupported(files, own)
        state = own.blanks | state
        known = {before: state[variable] for variable, before in reader.first.items() if variable in state}
        graph = SourceGraph((), tuple(reader.latest.values()), reader.operations, reader.constants | known)
        state |= zip(reader.latest, evaluate(files, graph))
    return state


def _refuse_unsupported(files: Files, reading: Reading) -> None:
    if reading.refusals and not reading.unsupported:
        raise UnsupportedError(reading.refusals[0])
    if not reading.unsupported:
        return
    names = {name for _, name in reading.unsupported}
    advice = "`opweave ops --format tflite` lists the supported operators."
    if compilers := [ACCELERATORS[name] for name in names if name in ACCELERATORS]:
        advice = f"The model was compiled for an accelerator by {compilers[0]}. Use the model from before that step."
    elif any(name.startswith("Flex") for name in names):
        advice = (
            "Flex operators that keep state are not supported. Load the SavedModel, or convert it with TFLITE_BUILTINS."
        )
    found = {f"{domain} {name}": nodes for (domain, name), nodes in reading.unsupported.items()}
    raise unsupported_operators(files, found, advice)
