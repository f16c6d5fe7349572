"""The tensors of one subgraph, by index, and the runs that fill them."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from opweave.compat.errors import InputRuntimeError, InputValueError, ModelRuntimeError, UnsupportedRuntimeError
from opweave.compat.tflite.compiling import Compiler, Setting, Shape, output_shapes
from opweave.errors import InvalidInputError, InvalidModelError, OpweaveError, OutOfMemoryError, quoted
from opweave.feeds import as_array
from opweave.frontends.source import TensorSpec
from opweave.frontends.tflite.details import Details, shown_type
from opweave.frontends.tflite.graphs import variable_name
from opweave.ir.dtypes import STRING, Array
from opweave.limits import DEFAULT_LIMITS, enforcing, excess
from opweave.model import Model


class _MemoryRuntimeError(OutOfMemoryError, RuntimeError): ...


def _as_runtime_error(error: OpweaveError) -> OpweaveError:
    classes = {
        InvalidInputError: InputRuntimeError,
        InvalidModelError: ModelRuntimeError,
        OutOfMemoryError: _MemoryRuntimeError,
    }
    found = (theirs for ours, theirs in classes.items() if isinstance(error, ours))
    return next(found, UnsupportedRuntimeError)(str(error))


class Subgraph:
    def __init__(self, setting: Setting, index: int, *, keeps_all: bool) -> None:
        self._setting, self._index, self._file = setting, index, setting.files.name
        self.graph = graph = setting.file.subgraphs[index]
        self._details = Details(setting.files.content, setting.file, index)
        self._inputs = list(dict.fromkeys(graph.inputs))
        self._variables = {
            at: variable_name(tensor, at, index)
            for at, tensor in enumerate(graph.tensors)
            if tensor.is_variable and at not in graph.inputs
        }
        signatures = [each for each in setting.file.signatures.values() if each.subgraph == index]
        wanted = [*graph.outputs, *(at for each in signatures for at in each.outputs.values())]
        if keeps_all:
            made = (at for each in graph.operators for at in each.outputs if at is not None)
            wanted += [at for at in made if not graph.tensors[at].is_resource]
        self._results = [at for at in dict.fromkeys(wanted) if at not in graph.inputs and at not in self._variables]
        self._shapes = [tensor.example_shape for tensor in graph.tensors]  # Of those without a value.
        self._values: dict[int, Array] = {}  # Inputs keep their memory, and each run replaces the results.
        self._feeds: list[Array] | None = None  # None until the tensors are allocated for the present shapes.
        self._compiler: Compiler | None = None
        self._model: Model | None = None
        self._last_run: Model | None = None

    def _checked(self, index: Any) -> int:
        if not 0 <= (at := operator.index(index)) < len(self._shapes):
            raise InputValueError(
                f"{self._file} has no tensor {at}. Its indices are from 0 to {len(self._shapes) - 1}."
            )
        return at

    def _title(self, at: int) -> str:
        return f"{self._file}: tensor {at}, {quoted(self.graph.tensors[at].name)},"

    def _shape(self, at: int) -> Shape:
        return self._values[at].shape if at in self._values else self._shapes[at]

    def details(self, index: int) -> dict[str, Any]:
        at = self._checked(index)
        if refusal := self.graph.tensors[at].refusal:
            raise InputValueError(f"{self._file}: {refusal}")
        return self._details.of(at, self._shape(at))

    def resize(self, index: int, shape: Shape, *, strict: bool) -> None:
        """Programs also resize outputs, whose shapes `allocate` then works out anew."""
        at = self._checked(index)
        if at not in self._inputs and (self.graph.tensors[at].data is not None or at in self._variables):
            raise InputRuntimeError(f"{self._title(at)} is a constant or a variable, which cannot be resized.")
        if min(shape, default=0) < 0:
            raise InputRuntimeError(f"{self._title(at)} cannot have shape {list(shape)}: no size may be negative.")
        if strict:
            allowed = self._details.shape_signature(at, self._shape(at))
            if len(allowed) != len(shape) or any(fixed not in (-1, size) for fixed, size in zip(allowed, shape)):
                limit = f"with strict=True, only the sizes that are -1 in {list(allowed)} may change"
                raise InputRuntimeError(f"{self._title(at)} cannot have shape {list(shape)}: {limit}.")
        if shape != self._shape(at):
            self._values.pop(at, None)
            self._shapes[at], self._feeds = shape, None

    def allocate(self) -> None:
        if self._feeds is not None:
            return
        shapes = list(map(self._shape, self._inputs))
        try:
            with enforcing(self._file, DEFAULT_LIMITS, is_load=True):
                self._model = self._model_for(shapes)
                inferred = list(output_shapes(self._model, shapes))
        except OpweaveError as error:
            raise _as_runtime_error(error) from None
        for at, shape in zip(self._results, inferred):
            self._shapes[at] = self._shape(at) if shape is None else shape
            self._values.pop(at, None)
        self._values |= {at: self._blank(at) for at in self._inputs if at not in self._values}
        self._feeds = [self._values[at] for at in self._inputs]
        self.reset_variables()

    def _model_for(self, shapes: list[Shape]) -> Model:
        if self._compiler is None:
            self._compiler = Compiler(self._setting, self._index, self._results, set(self._variables.values()))
        if self._model is None and shapes == [self.graph.tensors[at].example_shape for at in self._inputs]:
            return self._compiler.model_for_placeholders(shapes)
        return self._compiler.model_for(shapes, self._model, self._last_run)

    def _blank(self, at: int) -> Array:
        dtype, shape = self.graph.tensors[at].dtype, self._shapes[at]
        try:
            if too_much := excess(math.prod(shape) * dtype.itemsize):
                raise MemoryError(too_much)
            return np.full(shape, b"", STRING) if dtype == STRING else np.zeros(shape, dtype)
        except (MemoryError, ValueError) as error:
            raise _MemoryRuntimeError(f"{self._title(at)} cannot be allocated as {list(shape)}: {error}") from None

    def reset_variables(self) -> None:
        """As in LiteRT, resource variables keep their values."""
        state = self._setting.state
        if blanks := {name: state.initial[name] for name in self._variables.values() if name in state.initial}:
            with state.lock:
                state.resources = state.resources | blanks

    def invoke(self) -> None:
        if self._feeds is None or (model := self._model) is None:
            raise InputRuntimeError(f"{self._file} is not ready. Call allocate_tensors(), also after a resize.")
        try:
            self._values.update(zip(self._results, model.run(self._feeds).values()))
        except OpweaveError as error:
            raise _as_runtime_error(error) from None
        self._last_run = model

    def memory(self, index: int) -> Array:
        """Not a copy: what is written to an input or a variable is what the next run reads."""
        if (held := self._values.get(index)) is not None:
            return held
        at, state = self._checked(index), self._setting.state
        if self._feeds is not None and (name := self._variables.get(at, "")) in state.resources:
            with state.lock:  # The array there may be the initial one, which must stay as it is.
                state.resources = state.resources | {name: (held := np.array(state.resources[name]))}
            return held
        if (stored := self.graph.tensors[at].data) is not None and at not in self._inputs:
            (view := stored.view()).flags.writeable = False
            return view
        if self._feeds is None:
            raise InputValueError(f"{self._title(at)} has no memory yet. Call allocate_tensors() first.")
        if at not in self._results:
            advice = "To read it, make the Interpreter with experimental_preserve_all_tensors=True."
            raise InputValueError(f"{self._title(at)} is neither an input nor an output. {advice}")
        return self._values.setdefault(at, self._blank(at))

    def get(self, index: int) -> Array:
        held = self.memory(index)
        # Only the types of less than a byte, among ml_dtypes' own, are shown as others.
        return held.astype(shown_type(self.graph.tensors[index])) if held.dtype.isbuiltin == 2 else held.copy()

    def set(self, index: int, value: Any) -> None:
        if index not in self._inputs and (at := self._checked(index)) not in self._variables:
            raise InputValueError(f"{self._title(at)} is neither an input nor a variable, so it cannot be set.")
        held = self.memory(index)
        if type(value) is not np.ndarray or value.dtype is not held.dtype or held.dtype is STRING:
            value = self._converted(index, value)
        if value.shape != held.shape:
            advice = "To change that, call resize_tensor_input() and allocate_tensors()."
            found = f"has shape {list(held.shape)}, but the value has {list(value.shape)}"
            raise InputValueError(f"{self._title(index)} {found}. {advice}")
        held[...] = value

    def _converted(self, at: int, value: Any) -> Array:
        tensor = self.graph.tensors[at]
        wanted = STRING if tensor.dtype == STRING else np.dtype(shown_type(tensor))
        try:
            return as_array(self._file, TensorSpec(tensor.name, wanted, None, holds_bytes=True), value)
        except InvalidInputError as error:
            raise InputValueError(str(error)) from None
