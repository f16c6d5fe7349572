"""From subgraphs to `SourceGraph`s.

State becomes ordinary values. Each variable that a subgraph touches is one more input and output of it, and each
write gives the variable a new name, so a stateful model compiles like any other.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from opweave.errors import InvalidModelError, OpweaveError, UnsupportedError, printable, quoted
from opweave.frontends.plugins import load_plugins
from opweave.frontends.source import Operation, SourceGraph
from opweave.frontends.tflite.buffers import Unstored
from opweave.frontends.tflite.file import ModelFile, Operator, Subgraph
from opweave.frontends.tflite.flex import admit_flex
from opweave.frontends.tflite.operators.stablehlo import annotated
from opweave.frontends.tflite.signatures import FORMS, NodeContext, translate_operator
from opweave.frontends.tflite.tensors import Tensor, item
from opweave.frontends.translation import Scope
from opweave.ir.dtypes import INT8, STRING, Array, dtype_name
from opweave.ir.graph import Value
from opweave.ir.origins import SourceNode
from opweave.ir.types import TensorType
from opweave.limits import beyond, check_time, current_limits

MAX_SUBGRAPH_USES = 20_000  # Each call of a subgraph is read anew, so a few nested ones could otherwise take ages.
PARTS_PER_NODE = 16  # So many tensors or operands take about as long to read as one operator.

# ONE has no kernels for the other layout, so nothing says how these would read their filters and options in it.
_CHANNELS_LAST = re.compile(r"CONV|POOL|RESIZE|_TO_(DEPTH|SPACE|BATCH)|INSTANCE_NORM|LOCAL_RESPONSE", re.IGNORECASE)

# The operators whose first input is a handle, and the parts of the resource that they read and write.
VARIABLE, TABLE = ("",), ("/keys", "/values")
RESOURCE_ACCESS = {
    "READ_VARIABLE": (VARIABLE, ()),
    "ASSIGN_VARIABLE": ((), VARIABLE),
    "HASHTABLE_FIND": (TABLE, ()),
    "HASHTABLE_SIZE": (TABLE, ()),
    "HASHTABLE_IMPORT": (TABLE, TABLE),
}


def unique_name(wanted: str, taken: Collection[str]) -> str:
    name, number = wanted, len(taken)
    while name in taken:
        name, number = f"{wanted} ({number})", number + 1
    return name


def variable_name(tensor: Tensor, at: int, subgraph: int) -> str:
    """What the model's state calls a variable tensor."""
    return f"{tensor.name} (tensor {at} of subgraph {subgraph})"


class Effort:
    """What an entry point and its initialisers have taken so far, of the things that the limits bound."""

    def __init__(self) -> None:
        self.unstored = Unstored()
        self._seen: set[int] = set()
        self._uses = self._nodes = 0

    def admit(self, index: int, subgraph: Subgraph) -> None:
        """For a subgraph that is about to be read. From the second time on, its tensors and operands count too."""
        check_time()
        self._uses += 1
        self._nodes += len(subgraph.operators)
        if index in self._seen:
            operands = sum(len(each.inputs) + len(each.outputs) for each in subgraph.operators)
            parts = len(subgraph.tensors) + len(subgraph.inputs) + len(subgraph.outputs) + operands
            self._nodes += parts // PARTS_PER_NODE
        self._seen.add(index)
        if self._uses > MAX_SUBGRAPH_USES:
            raise UnsupportedError(f"its subgraphs are called from more than {MAX_SUBGRAPH_USES} places.")
        if self._nodes > current_limits().nodes:
            raise UnsupportedError(f"with every call of a subgraph counted, its nodes number {beyond('nodes')}.")


@dataclass
class Reading:
    """What the reading of one entry point has found so far."""

    file: ModelFile
    file_name: str
    effort: Effort = field(default_factory=Effort)
    unsupported: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    refusals: list[str] = field(default_factory=list)  # What else it needs that opweave lacks.
    declared: dict[str, Tensor] = field(default_factory=dict)  # A tensor that has the type of each variable.
    blanks: dict[str, Array] = field(default_factory=dict)  # What variables hold before any write, if that is defined.
    written: set[str] = field(default_factory=set)
    initialisers: dict[int, None] = field(default_factory=dict)  # The subgraphs that CALL_ONCE names.


class SubgraphReader:
    """`handles` says which resource each input tensor stands for, and `names` renames tensors.

    `callers` are the subgraphs that this one is reached through.
    """

    def __init__(
        self,
        reading: Reading,
        index: int,
        handles: Sequence[str | None] = (),
        names: Mapping[int, str] = {},
        callers: tuple[int, ...] = (),
    ) -> None:
        if index in callers:
            raise InvalidModelError(f"subgraph {index} calls itself, directly or through others, which is not allowed.")
        if len(callers) > current_limits().nesting:
            raise UnsupportedError(f"the nesting of its subgraphs is {beyond('nesting')}.")
        self.reading, self.index, self.callers = reading, index, callers
        self.subgraph = subgraph = reading.file.subgraphs[item(reading.file.subgraphs, index, "subgraph")]
        reading.effort.admit(index, subgraph)
        self.handles = {at: handle for at, handle in zip(subgraph.inputs, handles) if handle}
        self._taken = set(names.values())
        self.names = dict(names)
        for at in (*subgraph.inputs, *subgraph.outputs, *range(len(subgraph.tensors))):
            if at not in self.names:
                self.names[at] = self.fresh(subgraph.tensors[at].name or f"tensor {at}")
        self.inputs = tuple(self.names[at] for at in subgraph.inputs)
        self._defined = set(subgraph.inputs)
        reading.refusals += filter(None, (subgraph.tensors[at].refusal for at in subgraph.inputs))
        self.constants: dict[str, Array] = {}
        self.first: dict[str, str] = {}  # By variable: the name of its value on entry.
        self.latest: dict[str, str] = {}
        self.operations = [each for operator in subgraph.operators if (each := self._operation(operator))]
        self.outputs = tuple(map(self.read, subgraph.outputs))

    def fresh(self, wanted: str) -> str:
        """Files may give several tensors one name."""
        self._taken.add(name := unique_name(wanted, self._taken))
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
        variable = variable_name(tensor, at, self.index)
        if variable not in self.reading.declared:
            self.reading.declared[variable], self.reading.blanks[variable] = tensor, self._blank(tensor)
        return variable

    def read(self, at: int | None) -> str:
        """The name of the tensor's present value."""
        if at is None:
            return ""
        if variable := self._variable_tensor(at):
            return self.value_of(variable)
        tensor = self.subgraph.tensors[at]
        if tensor.refusal:
            self.reading.refusals.append(tensor.refusal)
        elif at not in self._defined:
            if tensor.data is None and 0 not in tensor.example_shape:
                raise InvalidModelError(f"tensor {quoted(self.names[at])} is read, but is neither stored nor computed.")
            self.constants[self.names[at]] = self._blank(tensor)
        return self.names[at]

    def _blank(self, tensor: Tensor) -> Array:
        """What a tensor holds before anything is written to it. Only for int8 does LiteRT heed the zero point."""
        if tensor.data is not None:
            return tensor.data
        self.reading.effort.unstored.admit(tensor.example_shape, tensor.dtype)
        zero = tensor.encoding.zero_point if tensor.encoding and tensor.dtype == INT8 else 0
        return np.full(tensor.example_shape, b"" if tensor.dtype == STRING else zero, tensor.dtype)

    def _write(self, at: int | None) -> str:
        if at is None:
            return ""
        if variable := self._variable_tensor(at):
            self.reading.written.add(variable)
            return self._write_variable(variable)
        self.reading.refusals += filter(None, [self.subgraph.tensors[at].refusal])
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
        admit_flex(operator.name)
        if (operator.domain, operator.name) not in FORMS:
            load_plugins()
        if (operator.domain, operator.name) not in FORMS:
            self.reading.unsupported[operator.domain, operator.name].append(name)
            self._defined.update(at for at in operator.outputs if at is not None)
            return None
        if self.subgraph.is_channels_first and _CHANNELS_LAST.search(operator.name):
            layout = "its subgraph's data_format is CHANNELS_FIRST, but only CHANNELS_LAST is supported"
            raise UnsupportedError(f"{source}:\n  {layout}. Convert the model again with that layout.")
        try:
            return self._connected(operator, source)
        except OpweaveError as error:
            is_named = str(error).startswith(source.file)
            raise error if is_named else type(error)(f"{source}:\n  {error}") from None

    def _connected(self, operator: Operator, source: SourceNode) -> Operation:
        key = operator.domain, operator.name
        inputs = list(map(self.read, operator.inputs))
        reads, writes = self._resource_access(operator)
        children = [child for option in FORMS[key].subgraph_options for child in self._children(operator, option)]
        shared = list(dict.fromkeys(variable for child in children for variable in child.first))
        inputs += map(self.value_of, reads + shared)
        outputs = list(map(self._write, operator.outputs))
        for at in FORMS[key].state:
            index = operator.inputs[at] if at < len(operator.inputs) else None
            outputs.append(self._write(index) if self._variable_tensor(index) else "")
        outputs += map(self._write_variable, writes + shared)
        subgraphs = tuple(child.graph(shared) for child in children)
        self._take_handles(operator, children)

        extra: list[Tensor | None] = [None] * len(reads + shared)
        parts = self._tensors(operator.inputs) + extra, *map(self._tensors, (operator.outputs, operator.intermediates))
        context = partial(NodeContext, inputs=parts[0], outputs=parts[1], intermediates=parts[2], subgraphs=subgraphs)

        def translate(scope: Scope, values: Sequence[Value | None]) -> Sequence[Value]:
            node = context(scope, custom_options=operator.custom_options, options=operator.options)
            results = translate_operator(key, node, values)
            _check_results(results, node, len(outputs))
            return results

        operation = Operation(source, tuple(inputs), tuple(outputs), translate, subgraphs)
        return annotated(operation, operator, is_quantised=any(each and each.encoding for each in parts[0] + parts[1]))

    def _take_handles(self, operator: Operator, children: Sequence[SubgraphReader]) -> None:
        """A handle that a subgraph gives back stands for the same resource out here."""
        ways = [list(map(child.handles.get, child.subgraph.outputs)) for child in children]
        if operator.name in ("WHILE", "STABLEHLO_WHILE"):  # The body may not run at all.
            ways[0] = [None if at is None else self.handles.get(at) for at in operator.inputs]
        for at, first, *others in zip(operator.outputs, *ways) if ways else ():
            if any(other != first for other in others):
                raise UnsupportedError("which variable or table one of its results stands for depends on the run.")
            if at is not None and first:
                self.handles[at] = first

    def _children(self, operator: Operator, option: str) -> list[SubgraphReader]:
        if option not in operator.options:
            raise InvalidModelError(f"option {option} is required, but is missing.")
        arguments = operator.inputs[operator.name in ("IF", "STABLEHLO_CASE") :]
        handles = [None if at is None else self.handles.get(at) for at in arguments]
        indices = [named] if isinstance(named := operator.options[option], int) else named or ()
        return [SubgraphReader(self.reading, at, handles, callers=(*self.callers, self.index)) for at in indices]

    def _resource_access(self, operator: Operator) -> tuple[list[str], list[str]]:
        """The variables that the operator reads and writes through a handle."""
        options, reading = operator.options, self.reading
        if operator.name == "CALL_ONCE":
            index = item(reading.file.subgraphs, options.get("init_subgraph_index", 0), "subgraph")
            if index in (*self.callers, self.index):
                raise InvalidModelError(f"subgraph {index} calls itself, which is not allowed.")
            reading.initialisers[index] = None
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
