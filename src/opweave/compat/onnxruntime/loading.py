"""Loads an ONNX file as a session's options ask."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from opweave.compat.onnxruntime.errors import (
    Fail,
    InvalidArgument,
    InvalidProtobuf,
    MissingSupport,
    NoSuchFile,
    translated,
)
from opweave.compat.onnxruntime.options import PROCESS, WARNING, SessionOptions
from opweave.errors import InvalidModelError, OpweaveError, quoted
from opweave.frontends.files import Files
from opweave.frontends.onnx.tensors import onnx_dtype, read_tensor
from opweave.frontends.onnx.wire import parse_model
from opweave.ir.dtypes import Array
from opweave.ir.types import TensorType
from opweave.model import Model, load
from opweave.model_access import flush_denormals
from opweave.providers.registry import MAX_THREADS

_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


def load_onnx(source: str | bytes, options: SessionOptions, providers: Sequence[str]) -> tuple[Model, ModelProto]:
    """With the model comes its file, less the weights."""
    files, outline = _read(source)
    is_strict = options._entries.get("session.disable_cpu_ep_fallback") == "1"
    severity = options.log_severity_level if options.log_severity_level >= 0 else PROCESS.severity
    if is_strict:
        providers = [name for name in providers if name != "cpu"] or providers
    elif severity > WARNING:
        providers = [*providers, "cpu", "reference"]  # What is asked for is no fallback, and so gets no warning.
    threads = options.intra_op_num_threads if options.use_per_session_threads else PROCESS.threads
    needs_seeds = PROCESS.seed is not None and any(_unseeded(outline))
    content = _edited(files, options._initializers) if options._initializers or needs_seeds else source
    try:
        model = load(
            content,
            list(dict.fromkeys(providers)),
            min(threads, MAX_THREADS) if threads > 0 else None,
            strict=is_strict,
            shapes=_pinned_shapes(outline.graph, options),
        )
    except OpweaveError as error:
        raise translated(error) from None
    if options._entries.get("session.set_denormal_as_zero") == "1":
        flush_denormals(model)
    if options.enable_profiling:
        warnings.warn("enable_profiling writes no trace in opweave. Use `opweave profile` instead.", stacklevel=4)
    if options.optimized_model_filepath:
        _save_copy(files, options)
    return model, outline


def _read(source: str | bytes) -> tuple[Files, ModelProto]:
    try:
        files = Files(source)
    except InvalidModelError as error:
        raise (InvalidProtobuf if os.path.exists(source) else NoSuchFile)(str(error)) from None
    if bytes(files.content[4:8]) == b"ORTM":
        raise MissingSupport(f"{files.name} is in ONNX Runtime's own format. Use the .onnx file that it was made from.")
    try:
        return files, parse_model(files.content)[0]
    except InvalidModelError as error:
        advice = "InferenceSession reads only ONNX; opweave.load reads the other formats."
        raise InvalidProtobuf(f"{files.named_in(error)} {advice}") from None


def _pinned_shapes(graph: GraphProto, options: SessionOptions) -> dict[str, list[int | None]]:
    by_name, by_denotation = options._sizes_by_name, options._sizes_by_denotation
    stored = {tensor.name for tensor in graph.initializer}
    shapes = {
        each.name: [
            by_name.get(dim.dim_param, by_denotation.get(dim.denotation.lower()))
            for dim in each.type.tensor_type.shape.dim
        ]
        for each in graph.input
        if each.name not in stored
    }
    return {name: sizes for name, sizes in shapes.items() if any(size is not None for size in sizes)}


def _nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g.node)


def _unseeded(model: ModelProto) -> Iterator[NodeProto]:
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    random = (node for body in bodies for node in _nodes(body) if node.op_type in _RANDOM)
    return (node for node in random if all(each.name != "seed" for each in node.attribute))


def _edited(files: Files, initializers: Mapping[str, Array]) -> bytes:
    """The model as one piece, with these initialisers and with seeds that follow from the process's."""
    model = ModelProto.FromString(bytes(files.content))
    for tensor in model.graph.initializer:
        try:
            stored, given = TensorType(onnx_dtype(tensor.data_type), tuple(tensor.dims)), initializers.get(tensor.name)
            if given is None and tensor.data_location == TensorProto.EXTERNAL:
                given = read_tensor(tensor, files)
        except OpweaveError as error:
            raise translated(files.named_in(error)) from None
        if given is not None:
            if (found := TensorType(given.dtype, given.shape)) != stored:
                raise InvalidArgument(f"{files.name}: initializer {quoted(tensor.name)} is {stored}, not {found}.")
            tensor.CopyFrom(numpy_helper.from_array(given, tensor.name))
    if PROCESS.seed is not None:
        for at, node in enumerate(_unseeded(model)):
            # The attribute is a float32, which holds whole numbers of 24 bits.
            node.attribute.append(helper.make_attribute("seed", float(hash((PROCESS.seed, at)) % 2**24)))
    if sum(tensor.ByteSize() for tensor in model.graph.initializer) >= 2**31 - 2**24:
        raise MissingSupport(f"{files.name} is over 2 GiB, so add_initializer and set_seed cannot be applied to it.")
    return model.SerializeToString()


def _save_copy(files: Files, options: SessionOptions) -> None:
    """Programs load this file later, in place of the original."""
    path = Path(options.optimized_model_filepath)
    if path.suffix == ".ort" or options._entries.get("session.save_model_format") == "ORT":
        raise MissingSupport(f"optimized_model_filepath is {str(path)!r}, but opweave cannot write the ORT format.")
    content = _edited(files, options._initializers)
    try:
        # The path may be that of the model itself, whose weights are mapped.
        (partial := path.with_name(f"{path.name}.{os.getpid()}")).write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise Fail(f"optimized_model_filepath {str(path)!r} cannot be written: {error.strerror}.") from None
    warnings.warn(f"{path} is the same graph as the original, since opweave optimises as it compiles.", stacklevel=5)
