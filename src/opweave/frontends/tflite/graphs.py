"""From subgraphs to `SourceGraph`s.

State becomes ordinary values. Each variable that a subgraph touches is one more input and output of it, and each
write gives the variable a new name, so a stateful model compiles like any other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from opweave.errors import InvalidModelError, OpweaveError, printable, quoted
from opweave.frontends.source import Operation, SourceGraph
from opweave.frontends.tflite.file import ModelFile, Operator
from opweave.frontends.tflite.signatures import FORMS, NodeContext, translate_operator
from opweave.frontends.tflite.tensors import Tensor, item
from opweave.frontends.translation import Scope
from opweave.ir.dtypes import STRING, Array, dtype_name
from opweave.ir.graph import SourceNode, Value
from opweave.ir.types import TensorType

MAX_NESTING = 32
MAX_SUBGRAPH_USES = 100_000  # Each call of a subgraph is read anew, so a few nested ones could otherwise take ages.

# The operators whose first input is a handle, and the parts of the resource that they read and write.
VARIABLE, TABLE = ("",), ("/keys", "/values")
RESOURCE_ACCESS = {
    "READ_VARIABLE": (VARIABLE, ()),
    "ASSIGN_VARIABLE": ((), VARIABLE),
    "HASHTABLE_FIND": (TABLE, ()),
    "HASHTABLE_SIZE": (TABLE, ()),
    "HASHTABLE_IMPORT": (TABLE, TABLE),
}


@dataclass
class Reading:
    """What the reading of one entry point has found so far."""

    file: ModelFile
    file_name: str
    unsupported: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    declared: dict[str, Tensor] = field(default_factory=dict)  # A tensor that has the type of each variable.
    blanks: dict[str, Array] = field(default_factory=dict)  # What variables hold before any write, if that is defined.
    written: set[str] = field(default_factory=set)
    initialisers: dict[int, None] = field(default_factory=dict)  # The subgraphs that CALL_ONCE names.
    uses: int = 0


class SubgraphReader:
    """`handles` says which resource each input tensor stands for, and `names` renames tensors."""

    def __init__(
        self,
        reading: Reading,
        index: int,
        handles: Sequence[str | None] = (),
        names: Mapping[int, str] = {},
        depth: int = 0,
    ) -> None:
        reading.uses += 1
        if depth > MAX_NESTING or reading.uses > MAX_SUBGRAPH_USES:
            raise InvalidModelError(f"its subgraphs call themselves, or are nested more than {MAX_NESTING} deep.")
        self.reading, self.index, self.depth = reading, index, depth
        self.subgraph = subgraph = reading.file.subgraphs[item(reading.file.subgraphs, index, "subgraph")]
        self.handles = {at: handle for at, handle in zip(subgraph.inputs, handles) if handle}
        self._taken = set(names.values())
        self.names = dict(names)
        for at in (*subgraph.inputs, *subgraph.outputs, *range(len(subgraph.tensors))):
            if at not in self.names:
                self.names[at] = self.fresh(subgraph.tensors[at].name or f"tensor {at}")
        self.inputs = tuple(self.names[at] for at in subgraph.inputs)
        self._defined = set(subgraph.inputs)
        self.constants: dict[str, Array] = {}
        self.first: dict[str, str] = {}  # By variable: the name of its value on entry.
        self.latest: dict[str, str] = {}
        self.operations = [each for operator in subgraph.operators if (each := self._operation(operator))]
        self.outputs = tuple(map(self._read, subgraph.outputs))

    def fresh(self, wanted: str) -> str:
        """Files may give several tensors one name."""
        name = wanted if wanted not in self._taken else f"{wanted} ({len(self._taken)})"
        self._taken.add(name)
        return name

    def graph(self, variables: Sequence[str]) -> SourceGraph:
        """With these variables as further inputs and outputs."""
        finals = tuple(map(self.value_of, variables))
        inputs = (*self.inputs, *(self.first[each] for each in variables))
        return SourceGraph(inputs, self.outputs + finals, self.operations, self.constants)

    def value_of(self, variable: str) -> str:
        if variable not in self.first:
            self.first[variable] = self.fresh(f"{variable} before")
        return self.latest.get(variable, self.first[variable])

    def _write_variable(self, variable: str) -> str:
        self.value_of(variable)
        self.latest[variable] = self.fresh(f"{variable} after")
        return self.latest[variable]

    def _variable_tensor(self, at: int | None) -> str | None:
        if at is None or not (tensor := self.subgraph.tensors[at]).is_variable or at in self.subgraph.inputs:
            return None
        variable = f"{tensor.name} (tensor {at} of subgraph {self.index})"
        self.reading.declared[variable] = tensor
        zero = tensor.encoding.zero_point if tensor.encoding and tensor.dtype.name == "int8" else 0
        self.reading.blanks[variable] = np.full(tensor.example_shape, zero, tensor.dtype)
        return variable

    def _read(self, at: int | None) -> str:
        if at is None:
            return ""
        if variable := self._variable_tensor(at):
            return self.value_of(variable)
        tensor = self.subgraph.tensors[at]
        if at not in self._defined and tensor.data is not None:
            self.constants[self.names[at]] = tensor.data
        elif at not in self._defined and 0 in tensor.example_shape:
            self.constants[self.names[at]] = np.empty(tensor.example_shape, tensor.dtype)
        elif at not in self._defined:
            raise InvalidModelError(f"tensor {quoted(self.names[at])} is read, but has no data and is not computed.")
        return self.names[at]

    def _write(self, at: int | None) -> str:
        if at is None:
            return ""
        if variable := self._variable_tensor(at):
            self.reading.written.add(variable)
            return self._write_variable(variable)
        if at in self._defined or self.names[at] in self.constants:
            self.names[at] = self.fresh(self.names[at])
        self._defined.add(at)
        return self.names[at]

    def _tensors(self, indices: Iterable[int | None]) -> list[Tensor | None]:
        return [None if at is None else self.subgraph.tensors[at] for at in indices]

    def _operation(self, operator: Operator) -> Operation | None:
        name = next((self.names[at] for at in operator.outputs if at is not None), operator.name)
        dialect = printable(f"{self.reading.file.format} {'custom ' * (operator.domain == 'custom')}{operator.name}")
        source = SourceNode(self.reading.file_name, name, operator.name, dialect)
        if (operator.domain, operator.name) not in FORMS:
            self.reading.unsupported[operator.domain, operator.name].append(name)
            self._defined.update(at for at in operator.outputs if at is not None)
            return None
        try:
            return self._connected(operator, source)
        except OpweaveError as error:
            is_named = str(error).startswith(source.file)
            raise error if is_named else type(error)(f"{source}:\n  {error}") from None

    def _connected(self, operator: Operator, source: SourceNode) -> Operation:
        key = operator.domain, operator.name
        inputs = list(map(self._read, operator.inputs))
        reads, writes = self._resource_access(operator)
        children = [self._child(operator, option) for option in FORMS[key].subgraph_options]
        shared = list(dict.fromkeys(variable for child in children for variable in child.first))
        inputs += map(self.value_of, reads + shared)
        outputs = list(map(self._write, operator.outputs))
        for at in FORMS[key].state:
            index = operator.inputs[at] if at < len(operator.inputs) else None
            outputs.append(self._write(index) if self._variable_tensor(index) else "")
        outputs += map(self._write_variable, writes + shared)
        subgraphs = tuple(child.graph(shared) for child in children)
        if children:  # A handle that a subgraph gives back stands for the same resource out here.
            returned = zip(operator.outputs, map(children[-1].handles.get, children[-1].subgraph.outputs))
            self.handles |= {at: handle for at, handle in returned if at is not None and handle}

        extra: list[Tensor | None] = [None] * len(reads + shared)
        parts = self._tensors(operator.inputs) + extra, *map(self._tensors, (operator.outputs, operator.intermediates))
        context = partial(NodeContext, inputs=parts[0], outputs=parts[1], intermediates=parts[2], subgraphs=subgraphs)

        def translate(scope: Scope, values: Sequence[Value | None]) -> Sequence[Value]:
            node = context(scope, custom_options=operator.custom_options)
            results = translate_operator(key, node, values, operator.options)
            _check_results(results, node, len(outputs))
            return results

        return Operation(source, tuple(inputs), tuple(outputs), translate, subgraphs)

    def _child(self, operator: Operator, option: str) -> SubgraphReader:
        if option not in operator.options:
            raise InvalidModelError(f"option {option} is required, but is missing.")
        arguments = operator.inputs[operator.name == "IF" :]
        handles = [None if at is None else self.handles.get(at) for at in arguments]
        return SubgraphReader(self.reading, operator.options[option], handles, depth=self.depth + 1)

    def _resource_access(self, operator: Operator) -> tuple[list[str], list[str]]:
        """The variables that the operator reads and writes through a handle."""
        options, reading = operator.options, self.reading
        if operator.name == "CALL_ONCE":
            reading.initialisers[options.get("init_subgraph_index", 0)] = None
        elif operator.name == "VAR_HANDLE":
            resource = "/".join(filter(None, (options.get("container"), options.get("shared_name")))) or "variable"
            self.handles |= {at: resource for at in operator.outputs if at is not None}
        elif operator.name == "HASHTABLE":
            self.handles |= {at: f"table {options.get('table_id', 0)}" for at in operator.outputs if at is not None}
            for part, dtype in zip(TABLE, (options.get("key_dtype", STRING), options.get("value_dtype", STRING))):
                reading.blanks[f"table {options.get('table_id', 0)}{part}"] = np.empty(0, dtype)
        if operator.name not in RESOURCE_ACCESS:
            return [], []
        if not operator.inputs or operator.inputs[0] not in self.handles:
            raise InvalidModelError("its first input must come from a VAR_HANDLE or a HASHTABLE.")
        handle = self.handles[operator.inputs[0]]
        reads, writes = ([handle + part for part in parts] for parts in RESOURCE_ACCESS[operator.name])
        reading.written.update(writes)
        examples = list(filter(None, self._tensors(operator.inputs[1:] if writes else operator.outputs)))
        for variable, tensor in zip(writes or reads if operator.name != "HASHTABLE_FIND" else (), examples):
            if operator.name == "READ_VARIABLE" or (writes and variable not in reading.declared):
                reading.declared[variable] = tensor
        return reads, writes


def _check_results(results: Sequence[Value], node: NodeContext, count: int) -> None:
    if len(results) < count:
        raise InvalidModelError(f"it has {len(node.outputs)} outputs, but gives {count - len(results)} fewer.")
    for result, tensor in zip(results, node.outputs):
        if tensor and isinstance(result.type, TensorType) and result.dtype != tensor.dtype:
            declared = dtype_name(tensor.dtype)
            raise InvalidModelError(f"it gives {result.type}, but its output {quoted(tensor.name)} is {declared}.")
