"""A model as every frontend hands it over: named values and operations that know how to translate themselves."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from opweave.errors import InvalidInputError, InvalidModelError, UnsupportedError, printable, quoted, unknown_name
from opweave.frontends.files import Files
from opweave.frontends.plugins import FAILURES
from opweave.ir.containers import ContainerType, ItemType, MapType, OptionalType, SequenceType
from opweave.ir.dtypes import Array, DType
from opweave.ir.origins import SourceNode

if TYPE_CHECKING:
    from opweave.frontends.translation import Scope
    from opweave.ir.graph import Value


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of a model. A size is an int, the name of an open dim, or None; so is an unknown shape.

    For a value that is not a plain tensor, `containers` lists "optional", "sequence" and "map" from the outside in,
    `dtype` and `shape` describe the innermost items, and `key_dtype` is that of a map's keys.
    """

    name: str
    dtype: DType | None
    shape: tuple[int | str | None, ...] | None
    containers: tuple[str, ...] = field(default=(), kw_only=True)
    key_dtype: DType | None = field(default=None, kw_only=True)
    holds_bytes: bool = field(default=False, kw_only=True, compare=False)  # Its strings are not decoded.

    def __repr__(self) -> str:
        shown = list(vars(self).items())[: 5 if self.containers else 3]
        return f"TensorSpec({', '.join(f'{name}={item!r}' for name, item in shown)})"


def container_type(spec: TensorSpec) -> ContainerType:
    """The items of a sequence may have any shape, whatever the file says."""
    sizes = tuple(size if isinstance(size, int) else None for size in spec.shape or ())
    content: Any = ItemType(spec.dtype, None if spec.shape is None or "sequence" in spec.containers else sizes)
    for container in reversed(spec.containers):
        if container == "map":
            assert spec.key_dtype is not None and spec.dtype is not None
            content = MapType(spec.key_dtype, spec.dtype)
        else:
            content = SequenceType(content) if container == "sequence" else OptionalType(content)
    return content


@dataclass(frozen=True, eq=False)
class Operation:
    source: SourceNode
    inputs: tuple[str, ...]  # An empty name is an input or output that was left out.
    outputs: tuple[str, ...]
    translate: Callable[[Scope, Sequence[Value | None]], Sequence[Value]]
    subgraphs: tuple[SourceGraph, ...] = ()
    is_implicit: bool = False  # It is no node of the file.

    def reads(self) -> list[str]:
        """The inputs, and the outer names that the subgraphs use."""
        return [name for name in self.inputs if name] + [name for graph in self.subgraphs for name in graph.outer]


@dataclass(eq=False)
class SourceGraph:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    operations: Sequence[Operation]
    constants: Mapping[str, Array]
    declared: Mapping[str, TensorSpec] = field(default_factory=dict)  # What the file says of inputs and outputs.
    taps: Sequence[Operation] = ()  # A debugger's. They come after whatever is needed.
    producers: dict[str, Operation] = field(init=False)
    outer: tuple[str, ...] = field(init=False)  # Names that it reads and does not define.

    def __post_init__(self) -> None:
        self.producers, self._given = {}, frozenset(self.inputs)
        for operation in self.operations:
            for name in filter(None, operation.outputs):
                if self.defines(name):
                    raise InvalidModelError(f"{operation.source}:\n  {quoted(name)} is already defined in its graph.")
                self.producers[name] = operation
        read = [name for operation in self.operations for name in operation.reads()] + list(self.outputs)
        self.outer = tuple(dict.fromkeys(name for name in read if not self.defines(name)))

    def defines(self, name: str) -> bool:
        return name in self.producers or name in self.constants or name in self._given

    def needed_for(self, names: Iterable[str]) -> list[Operation]:
        """The operations that these values depend on, each after its inputs and otherwise in the file's order."""
        wanted = set(self._postorder([self.producers[name] for name in names if name in self.producers]))
        return [*self._postorder([operation for operation in self.operations if operation in wanted]), *self.taps]

    def _postorder(self, roots: Sequence[Operation]) -> Iterator[Operation]:
        finished: dict[Operation, bool] = {}
        stack = [(root, False) for root in reversed(roots)]
        while stack:
            operation, is_ready = stack.pop()
            if is_ready:
                finished[operation] = True
                yield operation
            elif operation not in finished:
                finished[operation] = False
                stack.append((operation, True))
                stack.extend((self.producers[name], False) for name in operation.reads() if name in self.producers)
            elif not finished[operation]:
                raise InvalidModelError(f"{operation.source}:\n  it depends on its own result.")

    def walk(self) -> Iterator[SourceNode]:
        for operation in self.operations:
            if not operation.is_implicit:
                yield operation.source
            for subgraph in operation.subgraphs:
                yield from subgraph.walk()


class State(NamedTuple):
    """What a model holds between runs."""

    resources: Mapping[str, Array]
    changing: Collection[str] = ()  # Resources that must not be compiled in as constants.


@dataclass(frozen=True)
class Program:
    """What one kind of run computes."""

    graph: SourceGraph
    outputs: tuple[str, ...]
    effects: tuple[str, ...]  # Names that are computed for what their operations do.
    changes_state: bool
    frozen: Mapping[str, Array] = field(
        default_factory=dict
    )  # It is right only while these resources stay as they are.
    written: tuple[str, ...] = ()
    present: frozenset[str] = frozenset()  # Other resources that it takes to have a value.


class Pruner(Protocol):
    """For a format in which what is fed and asked for decides which nodes run, and so which effects there are."""

    def feedable(self, name: str) -> TensorSpec | None:
        """Any tensor that may be fed, under the name that the model knows it by."""

    def ends(self) -> list[str]:
        """The outputs of all signatures or, if there are none, the tensors that no node reads."""

    def variables(self) -> Mapping[str, ItemType]:
        """The types that the file declares."""

    def program(self, fed: Sequence[str], outputs: Sequence[str], targets: Sequence[str], state: State) -> Program: ...


@dataclass(frozen=True)
class SourceModel:
    format: str
    files: Files
    graph: SourceGraph
    inputs: tuple[TensorSpec, ...]
    defaulted: tuple[TensorSpec, ...]  # Inputs that have a stored value, which a feed may replace.
    outputs: tuple[TensorSpec, ...]  # As the file declares them, which may be wrong.
    effects: tuple[str, ...] = ()  # Names that every run computes, whichever outputs are asked for.
    initial_state: Mapping[str, Array] = field(default_factory=dict)
    signatures: Mapping[str, Callable[[], SourceModel]] = field(default_factory=dict)  # Other ways into the same file.
    # From the name of an output to the graph's name for it. So an output may be called as an input is.
    aliases: Mapping[str, str] = field(default_factory=dict)
    omissible: frozenset[str] = frozenset()  # Inputs that the graph computes if they are not fed.
    checks: tuple[str, ...] = ()  # As `effects`, but they change nothing.
    flushes_denormals: bool = False  # As its own runtime does.
    pruner: Pruner | None = None  # With one, `graph` is empty.

    def program(self, fed: Sequence[str], outputs: Sequence[str], targets: Sequence[str], state: State) -> Program:
        if self.pruner is not None:
            return self.pruner.program(fed, outputs, targets, state)
        if targets:
            raise InvalidInputError(f"targets is {list(targets)!r}, but {self.format} models take none.")
        for name in outputs:
            if not self.graph.defines(self.aliases.get(name, name)):
                raise unknown_name(self.files.name, "output", name, [spec.name for spec in self.outputs])
        return Program(
            self.graph,
            tuple(self.aliases.get(name, name) for name in outputs),
            self.effects + self.checks,
            bool(self.effects),
        )

    def with_signature(self, signature: str | None) -> SourceModel:
        if signature is None:
            return self
        check_signature(self.files, signature, self.signatures)
        return self.signatures[signature]()


def check_signature(files: Files, signature: object, known: Collection[str]) -> None:
    if not known:
        raise InvalidInputError(f"signature is {signature!r}, but {files.name} has none. Leave it out.")
    if not isinstance(signature, str) or signature not in known:
        raise unknown_name(files.name, "signature", signature, known)


def unsupported_operators(files: Files, nodes_by_operator: Mapping[str, list[str]], advice: str) -> UnsupportedError:
    lines = [f"{files.name} uses operators that opweave does not support:"]
    for operator, nodes in sorted(nodes_by_operator.items()):
        more = f" and {len(nodes) - 3} more" if len(nodes) > 3 else ""
        lines.append(f"  {printable(operator)}, in node {', '.join(map(quoted, nodes[:3]))}{more}")
    return UnsupportedError("\n".join([*lines, *(f"  {line}" for line in (*FAILURES, advice))]))
