"""Graphs of primitives, and the building of them.

Building folds as it goes: constants are computed, small integer tensors made from shapes stay symbolic, equal nodes
are shared and run-time requirements become `Check` nodes. A finished graph is never changed; a pass builds a new one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from opweave.errors import InvalidModelError, OutOfMemoryError
from opweave.ir.containers import HostObject
from opweave.ir.dims import Dim, Shape, Symbol, SymDim, bounds, is_modest, largest_coefficient, terms_of
from opweave.ir.dtypes import BITS, INT32, INT64, STRING, Array, DType, extremes
from opweave.ir.operators import Arithmetic
from opweave.ir.origins import Origins
from opweave.ir.primitive import Primitive, Requirement, mentioned_symbols
from opweave.ir.prims.containers import SplitEvenly
from opweave.ir.prims.leaves import Check, Constant, FromDims
from opweave.ir.prims.objects import Record
from opweave.ir.types import TensorType, Type
from opweave.limits import check_time, excess

MAX_SYMBOLIC_SIZE = 64  # Elements. Shapes, pads and slice bounds are shorter than this.
MAX_FOLDING_GROWTH = 1 << 16  # Elements by which a folded constant may outgrow its operands.
MAX_RANK = 32
MAX_SIZE_COEFFICIENTS = {INT32: 1 << 24, INT64: 1 << 32}  # Above what flattening a real tensor gives.


class Value(Arithmetic):
    __slots__ = ("graph", "producer", "type")

    def __init__(self, graph: Graph, value_type: Type, producer: Node | None = None) -> None:
        self.graph, self.type, self.producer = graph, value_type, producer

    @property
    def tensor(self) -> TensorType:
        if not isinstance(self.type, TensorType):
            raise InvalidModelError(f"a tensor is needed here, but the value is of type {self.type}.")
        return self.type

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def rank(self) -> int:
        return len(self.tensor.shape)

    @property
    def size(self) -> Dim:
        return self.tensor.size

    @property
    def op(self) -> Primitive | None:
        return self.producer.op if self.producer else None

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.producer.inputs if self.producer else ()

    @property
    def constant(self) -> Array | None:
        op = self.op
        return op.array if isinstance(op, Constant) else None

    @property
    def symbolic(self) -> Array | None:
        """The elements as an object array of dims, if they are few, integral and follow from shapes alone."""
        op = self.op
        if isinstance(op, FromDims):
            return np.array(op.dims, object).reshape(op.shape)
        if isinstance(op, Constant) and op.array.size <= MAX_SYMBOLIC_SIZE and op.array.dtype in BITS:
            return np.array([int(item) for item in op.array.flat], object).reshape(op.array.shape)
        return None

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'input'}: {self.type}>"


class Node:
    def __init__(self, graph: Graph, op: Primitive, inputs: tuple[Value, ...], types: Iterable[Type]) -> None:
        self.op, self.inputs, self.origins = op, inputs, graph.origins
        self.outputs = tuple(Value(graph, output_type, self) for output_type in types)

    @property
    def output(self) -> Value:
        [only] = self.outputs
        return only

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """Every symbol that the node or its subgraphs mention."""
        # Every pass asks this of every node, so shapes skip the general walk.
        types = [value.type for value in self.inputs + self.outputs if isinstance(value.type, TensorType)]
        in_shapes = {size.symbols for each in types for size in each.shape if isinstance(size, SymDim)}
        in_subgraphs = [node.symbols for graph in self.op.subgraphs for node in graph.nodes]
        return frozenset(mentioned_symbols(self.op)).union(*in_shapes, *in_subgraphs)


class Graph:
    """Nodes in the order they run.

    A subgraph is closed: each outer value that it uses becomes one more input, listed in `captures`. Symbols are
    shared with the graphs around it.
    """

    def __init__(self, parent: Graph | None = None) -> None:
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.outputs: list[Value] = []
        self.captures: dict[Value, Value] = {}  # From the parent's value to the input that stands for it.
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.origins: Origins = parent.origins if parent else ()  # Given to the nodes made from now on.
        self.facts: dict[SymDim, int] = parent.facts if parent else {}  # What a run has told a deferred translation.
        self.totals: Counter[str] = parent.totals if parent else Counter()  # Of what the limits bound.
        self._shared: dict[Any, Node] = {}

    def add_input(self, input_type: Type) -> Value:
        self.inputs.append(Value(self, input_type))
        return self.inputs[-1]

    def adopt(self, value: Value) -> Value:
        """A value of this graph or of one around it, as a value of this graph."""
        if value.graph is self:
            return value
        if isinstance(value.op, Constant | FromDims):
            return self.emit(value.op)[0]
        if isinstance(value.op, SplitEvenly | Record):  # Made again here, where it can then be seen through.
            return self.emit(value.op, *value.operands)[0]
        assert self.parent is not None, f"{value} belongs to an unrelated graph"
        outer = self.parent.adopt(value)
        if outer not in self.captures:
            self.captures[outer] = self.add_input(outer.type)
        return self.captures[outer]

    def constant(self, data: Any, dtype: DType | None = None) -> Value:
        return self.emit(Constant(np.asarray(data, dtype)))[0]

    def from_dims(self, dims: Any, dtype: DType = INT64) -> Value:
        """A tensor holding one dim, or a sequence or an object array of them."""
        table = np.array(dims, object)
        items = tuple(item if isinstance(item, SymDim) else int(item) for item in table.flat)
        op = FromDims(items, table.shape, dtype)
        return self.emit(op)[0] if any(isinstance(item, SymDim) for item in items) else self.constant(op.reference())

    def require(self, condition: Dim, message: str, *shown: Any) -> None:
        """Fail now if the condition is known to be zero, or else in any run where it is."""
        requirement = Requirement(condition, message, shown)
        if condition == 0:
            raise InvalidModelError(requirement.explain())
        if isinstance(condition, SymDim):
            self.emit(Check(requirement))

    def emit(self, op: Primitive, *inputs: Value) -> tuple[Value, ...]:
        check_time()  # One operator of a model can make any number of nodes.
        inputs = tuple(map(self.adopt, inputs))
        key = self._sharing_key(op, inputs)
        if (node := self._shared.get(key)) is not None:
            return node.outputs
        types = _result_types(op, inputs)
        for requirement in op.requirements(*(value.type for value in inputs)):
            self.require(requirement.condition, requirement.message, *requirement.shown)
        if (folded := self._fold(op, inputs, types)) is not None:
            return folded
        node = Node(self, op, inputs, types)
        self.nodes.append(node)
        if key is not None:
            self._shared[key] = node
        return node.outputs

    def append(self, node: Node, inputs: tuple[Value, ...]) -> tuple[Value, ...]:
        """Copy a node of another graph as it is, with no folding and no new checks."""
        self.origins = node.origins
        self.nodes.append(Node(self, node.op, inputs, (value.type for value in node.outputs)))
        return self.nodes[-1].outputs

    def walk(self) -> Iterator[Node]:
        """Every node, those of subgraphs too."""
        for node in self.nodes:
            yield node
            for subgraph in node.op.subgraphs:
                yield from subgraph.walk()

    @staticmethod
    def _sharing_key(op: Primitive, inputs: tuple[Value, ...]) -> Any:
        if isinstance(op, Constant):
            small = op.array.size <= MAX_SYMBOLIC_SIZE and op.array.dtype != STRING
            return (op.array.dtype, op.array.shape, op.array.tobytes()) if small else id(op.array)
        if isinstance(op, Check):
            return op.requirement.condition
        return None if op.has_effect else (op, inputs)

    def _count_folded(self, op: Primitive, types: tuple[Any, ...]) -> None:
        """Each step may double a constant, and the graph holds them all."""
        for result in () if op.is_view else types:
            if cause := excess(size := result.size * result.dtype.itemsize, lambda: self.totals["bytes"]):
                raise OutOfMemoryError(cause)
            self.totals["bytes"] += size

    def _fold(self, op: Primitive, inputs: tuple[Value, ...], types: tuple[Any, ...]) -> tuple[Value, ...] | None:
        if op.has_effect or not hasattr(op, "reference") or isinstance(op, Constant | FromDims):
            return None
        if not all(isinstance(value.op, Constant | FromDims) for value in inputs) or any(mentioned_symbols(op)):
            return None
        if not all(isinstance(result, TensorType) and result.is_static for result in types):
            return None
        size = sum(result.size for result in types)
        arrays = [array for value in inputs if (array := value.constant) is not None]
        if len(arrays) == len(inputs):
            if size > sum(array.size for array in arrays) + MAX_FOLDING_GROWTH:
                return None
            self._count_folded(op, types)
            return tuple(self.constant(array) for array in run_reference(op, arrays))
        tables = [value.symbolic for value in inputs]
        if op.symbolic is None or size > MAX_SYMBOLIC_SIZE or any(table is None for table in tables):
            return None
        operands = (dim for value in inputs if isinstance(value.op, FromDims) for dim in value.op.dims)
        if (dtype := types[0].dtype) not in BITS or not all(map(is_modest, operands)):
            return None
        table = op.symbolic(*tables)
        return None if table is None or _may_wrap(table, dtype) else (self.from_dims(table, dtype),)


def _result_types(op: Primitive, inputs: tuple[Value, ...]) -> tuple[Type, ...]:
    try:
        inferred = op.infer(*(value.type for value in inputs))
    except AttributeError:
        for value in inputs:
            _ = value.tensor  # Most rules take their operands to be tensors. This names one that is not.
        raise
    types = inferred if isinstance(inferred, tuple) else (inferred,)
    for shape in (each.shape for each in types if isinstance(each, TensorType)):
        limit_rank(len(shape))
        if any(isinstance(size, int) and size >= 2**63 for size in shape):
            raise OutOfMemoryError("an axis of the result would have 2**63 elements or more.")
    return types


def limit_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise InvalidModelError(f"a tensor would have {rank:,} axes, but may have at most {MAX_RANK} axes.")


def _may_wrap(table: Array, dtype: DType) -> bool:
    """Arithmetic on dims never wraps. Their bounds are loose, so they are taken to fit unless scaled as for a hash."""
    (least, most), trusted = extremes(dtype), MAX_SIZE_COEFFICIENTS.get(dtype, 0)
    suspects = (dim for dim in np.ravel(table) if largest_coefficient(terms_of(dim)) > trusted)
    return any(low < least or high > most for low, high in map(bounds, suspects))


def run_reference(op: Primitive, arrays: Iterable[Array]) -> tuple[Any, ...]:
    """The results of a primitive without symbolic attributes, as arrays or containers."""
    with np.errstate(all="ignore"):
        results = op.reference(*arrays)
    results = results if isinstance(results, tuple) else (results,)
    return tuple(map(_as_value, results))


def _as_value(result: Any) -> Any:
    if isinstance(result, list | dict | HostObject | None):
        return result
    # NumPy hands back scalars for rank 0, and strings bare.
    return np.asarray(result, STRING if isinstance(result, str | bytes) else None)


def graph_of(*values: Value) -> Graph:
    """The innermost graph among the values, which is where an operation on them belongs."""
    return max((value.graph for value in values), key=lambda graph: graph.depth)


def apply(op: Primitive, *inputs: Value) -> Value:
    [result] = graph_of(*inputs).emit(op, *inputs)
    return result
