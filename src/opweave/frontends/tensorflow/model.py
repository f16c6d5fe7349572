"""From a GraphDef, a MetaGraph or a SavedModel to a `SourceModel`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from opweave.errors import (
    InvalidInputError,
    InvalidModelError,
    OpweaveError,
    UnsupportedError,
    listed,
    quoted,
    unknown_name,
)
from opweave.frontends.files import Files
from opweave.frontends.source import Program, SourceGraph, SourceModel, State, TensorSpec, check_signature
from opweave.frontends.tensorflow.detection import Kind
from opweave.frontends.tensorflow.initialising import INIT_SIGNATURES, VARIABLE_OPS, asset_paths, initial_state
from opweave.frontends.tensorflow.library import Library
from opweave.frontends.tensorflow.lowering import Lowering
from opweave.frontends.tensorflow.messages import Message, message_class, parse_binary, parse_text
from opweave.frontends.tensorflow.nodes import Node, full_name, producer, split_name
from opweave.frontends.tensorflow.program import Request, program_for
from opweave.frontends.tensorflow.tensors import RESOURCE, TYPE_NAMES, VARIANT, DeclaredShape, data_type, declared_shape
from opweave.ir.containers import ItemType
from opweave.ir.dtypes import Array
from opweave.ir.storage import release_pages

_DEFAULT_SIGNATURES = ("serving_default", "default")  # The second is TensorFlow Hub's.
_PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "_Arg", "_DeviceArg")
_RESULTS = ("_Retval", "_DeviceRetval")
_LAST_WITHOUT_SCALAR_SHAPES = 21  # Up to this version of GraphDef, a placeholder's shape of [] is an unknown one.


def read_tensorflow(files: Files, kind: Kind, signature: str | None) -> SourceModel:
    try:
        meta = _meta_graph(kind, (parse_text if kind.is_text else parse_binary)(kind.message, files.content))
        release_pages(np.frombuffer(files.content, np.uint8))  # The parser has copied it all.
        library = Library(files.name, meta.graph_def)
        if not library.nodes:
            raise InvalidModelError("it has no nodes, so it is not a model, or it is damaged.")
        assets = asset_paths(files, meta)
        prefix = {"SavedModel": "variables/variables", "MetaGraphDef": files.stem}.get(kind.message)
        state = initial_state(files, library, meta, assets, prefix, is_saved_model=kind.message == "SavedModel")
    except OpweaveError as error:
        raise files.named_in(error) from None
    signatures = {key: meta.signature_def[key] for key in sorted(meta.signature_def) if key not in INIT_SIGNATURES}
    if signature is not None:
        check_signature(files, signature, signatures)
    else:
        signature = next((key for key in signatures if len(signatures) == 1), None)
        signature = next((key for key in _DEFAULT_SIGNATURES if key in signatures), signature)
    return _File(files, library, signatures, assets, state).source_model(signature)


def _meta_graph(kind: Kind, message: Message) -> Message:
    if kind.message == "GraphDef":
        return _Bare(message)
    if kind.message == "MetaGraphDef":
        return message
    graphs = list(message.meta_graphs)
    serving = sorted(
        (each for each in graphs if "serve" in each.meta_info_def.tags), key=lambda each: len(each.meta_info_def.tags)
    )
    serving += [each for each in graphs if not each.meta_info_def.tags]  # A TensorFlow Hub module's, for inference.
    if not serving and len(graphs) != 1:
        tags = listed([",".join(each.meta_info_def.tags) for each in graphs])
        raise InvalidModelError(f'none of its {len(graphs)} MetaGraphs is tagged "serve". Their tags are {tags}.')
    return (serving or graphs)[0]


class _Bare:
    """A GraphDef as a MetaGraph that has nothing else. A real one would copy the weights."""

    def __init__(self, graph: Message) -> None:
        self.graph_def = graph

    def __getattr__(self, name: str) -> Message:
        return getattr(message_class("MetaGraphDef")(), name)


@dataclass(frozen=True)
class _File:
    files: Files
    library: Library
    signatures: Mapping[str, Message]
    assets: Mapping[str, Array]
    state: Mapping[str, Array]

    def source_model(self, key: str | None) -> SourceModel:
        nodes = self.library.nodes
        try:
            if key is None:
                inputs = {f"{name}:0": (f"{name}:0", None) for name, node in nodes.items() if node.op in _PLACEHOLDERS}
                outputs = {
                    name: (node.inputs[0], None) for name, node in nodes.items() if node.op in _RESULTS and node.inputs
                }
            else:
                inputs, outputs = (
                    dict(_tensors(each)) for each in (self.signatures[key].inputs, self.signatures[key].outputs)
                )
            view = _View(
                self,
                {name: tensor for name, (tensor, _) in inputs.items()},
                {name: tensor for name, (tensor, _) in outputs.items()},
            )
            specs = [
                [self.spec(name, *found, is_output=side is outputs) for name, found in side.items()]
                for side in (inputs, outputs)
            ]
        except OpweaveError as error:
            raise self.files.named_in(error) from None
        return SourceModel(
            "TensorFlow",
            self.files,
            SourceGraph((), (), (), {}),
            tuple(each for each in specs[0] if key is not None or each.name not in self.assets),
            (),
            tuple(specs[1]),
            initial_state=self.state,
            signatures={other: partial(self.source_model, other) for other in self.signatures},
            omissible=frozenset(
                name for name, (tensor, _) in inputs.items() if nodes[producer(tensor)].op not in _PLACEHOLDERS
            ),
            flushes_denormals=True,
            pruner=view,
        )

    def node_of(self, tensor: str) -> Node | None:
        name, index = split_name(tensor)
        node = self.library.nodes.get(name)
        try:
            return node if node and (node.signature is None or index < node.output_count) else None
        except OpweaveError as error:
            raise self.library.nodes[name].blamed(error) from None

    def spec(self, name: str, tensor: str, info: Message = None, *, is_output: bool = False) -> TensorSpec:
        if (node := self.node_of(tensor)) is None:
            raise InvalidModelError(f"its signature names the tensor {quoted(tensor)}, which its graph does not have.")
        index = split_name(tensor)[1]
        try:
            dtype = None if node.signature is None else data_type(node.output_type(index))
            return TensorSpec(
                name,
                None if isinstance(dtype, str) else dtype,
                self._shape(node, info, is_output=is_output),
                holds_bytes=True,
            )
        except OpweaveError as error:
            raise node.blamed(error) from None

    def _shape(self, node: Node, info: Message, *, is_output: bool) -> DeclaredShape:
        """A signature's own shapes are not binding, and old exporters got them wrong."""
        if node.op in ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault"):
            is_old = node.op == "Placeholder" and self.library.producer_version <= _LAST_WITHOUT_SCALAR_SHAPES
            return None if is_old and node["shape"] == () else node["shape"]
        return declared_shape(info.tensor_shape) if is_output and info and info.HasField("tensor_shape") else None


def _gives_data(node: Node) -> bool:
    if node.signature is None:
        return True
    is_source = node.op == "Const" or node.op in _PLACEHOLDERS
    return not is_source and any(not each.is_ref and not _is_opaque(node, 0) for each in node.signature.output_arg[:1])


def _is_opaque(node: Node, index: int) -> bool:
    """Whether an output means something only inside a run. Early operators declare their handles as strings."""
    if node.signature is None or node.op.startswith("GetSessionHandle") or index >= node.output_count:
        return False
    is_handle = index == 0 and node.signature.output_arg[0].name == "handle"
    return is_handle or TYPE_NAMES.get(node.output_type(index)) in (RESOURCE, VARIANT)


def _tensors(infos: Mapping[str, Message]) -> Iterator[tuple[str, tuple[str, Message]]]:
    """A sparse or ragged tensor is its parts, each under a name of its own."""
    for key, info in sorted(infos.items()):
        if info.HasField("coo_sparse"):
            for part in ("indices", "values", "dense_shape"):
                yield f"{key}/{part}", (full_name(getattr(info.coo_sparse, f"{part}_tensor_name")), None)
        elif info.HasField("composite_tensor"):
            yield from _tensors({f"{key}/{at}": part for at, part in enumerate(info.composite_tensor.components)})
        else:
            yield key, (full_name(info.name), info)


@dataclass(frozen=True)
class _View:
    """The graph as one signature names its tensors."""

    file: _File
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]

    def feedable(self, name: str) -> TensorSpec | None:
        tensor = full_name(name)
        key = next((key for key, each in self.inputs.items() if each == tensor), tensor)
        return self.file.spec(key, tensor) if self.file.node_of(tensor) else None

    def ends(self) -> list[str]:
        if signatures := self.file.signatures.values():
            return list(dict.fromkeys(tensor for each in signatures for _, (tensor, _) in _tensors(each.outputs)))
        nodes = self.file.library.nodes
        saving = {name for name, node in nodes.items() if node.op in ("SaveV2", "MergeV2Checkpoints", "SaveSlices")}
        read = {split_name(name)[0] for node in nodes.values() for name in (*node.inputs, *node.controls)}
        gives_data = [name for name, node in nodes.items() if name not in read and _gives_data(node)]
        return [f"{name}:0" for name in gives_data if saving.isdisjoint(nodes[name].controls)]

    def variables(self) -> Mapping[str, ItemType]:
        lowering = Lowering(self.file.files, self.file.library)
        for node in self.file.library.nodes.values():
            if node.op in VARIABLE_OPS:
                with contextlib.suppress(UnsupportedError):
                    lowering.node(node, [])
        return lowering.variables

    def program(self, fed: Sequence[str], outputs: Sequence[str], targets: Sequence[str], state: State) -> Program:
        files, nodes = self.file.files, self.file.library.nodes
        for name in outputs:
            if name not in self.outputs and self.file.node_of(name) is None:
                raise unknown_name(files.name, "output", name, self.outputs or [f"{each}:0" for each in nodes])
        for name in targets:
            if split_name(name)[0] not in nodes:
                raise unknown_name(files.name, "node", name, nodes)
        unfed = {f"{name}:0": f"{name}:0" for name, node in nodes.items() if node.op in _PLACEHOLDERS}
        given: dict[str, str | Array] = {
            **unfed,
            **self.file.assets,
            **{self.inputs.get(name, name): name for name in fed},
        }
        tensors = [self.outputs.get(name) or full_name(name) for name in outputs]
        for name, tensor in zip(outputs, tensors):
            if (node := self.file.node_of(tensor)) and _is_opaque(node, split_name(tensor)[1]):
                found = f"{quoted(name)} is a handle or a variant, such as a list, which cannot leave a run"
                raise InvalidInputError(f"{files.name}: {found}. Ask for a node that reads from it.")
        return program_for(
            files, self.file.library, Request(given, tensors, [split_name(name)[0] for name in targets]), state
        )
