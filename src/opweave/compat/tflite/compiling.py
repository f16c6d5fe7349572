"""Compiles a subgraph for the sizes that its inputs are given, which need not be those of the file."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from opweave.entries import Entries
from opweave.errors import InvalidInputError, InvalidModelError
from opweave.frontends.files import Files
from opweave.frontends.tflite.file import ModelFile
from opweave.frontends.tflite.model import read_subgraph
from opweave.ir.dims import evaluate, symbols_of
from opweave.ir.types import TensorType
from opweave.model import Model
from opweave.model_access import entries_of
from opweave.model_cache import ModelCache
from opweave.model_state import ModelState
from opweave.runtime.placement import Placement

Shape = tuple[int, ...]
Pattern = Sequence[int | str | None]  # A shape that may have open sizes.


@dataclass(frozen=True)
class Setting:
    """What the subgraphs of an interpreter share."""

    files: Files
    file: ModelFile
    placement: Placement
    threads: int
    state: ModelState


def _covering(pattern: Pattern | None, shape: Shape) -> tuple[int | None, ...]:
    if pattern is None or len(pattern) != len(shape):
        return shape
    return tuple(size if size == other else None for size, other in zip(shape, pattern))


class Compiler:
    """Sizes are fixed, which gives the best kernels, until runs show that they vary. From then on they are open."""

    def __init__(self, setting: Setting, index: int, outputs: Sequence[int], settable: Collection[str]) -> None:
        self._setting = setting
        self._source = read_subgraph(setting.files, setting.file, index, outputs, settable)
        self._cache = ModelCache(setting.files, f"subgraph {index}, tensors {list(outputs)}", setting.placement)
        setting.state.add_initial(self._source.initial_state)

    def model_for(self, shapes: Sequence[Shape], at_hand: Model | None, last_run: Model | None) -> Model:
        for model in filter(None, (at_hand, last_run)):
            if all(_covering(spec.shape, shape) == spec.shape for spec, shape in zip(model.inputs, shapes)):
                return model
        earlier = [spec.shape for spec in last_run.inputs] if last_run else shapes
        return self._compiled(list(map(_covering, earlier, shapes)))

    def model_for_placeholders(self, shapes: Sequence[Shape]) -> Model:
        """A file has a size of 1 in each open place, which need not suit its operators."""
        try:
            return self._compiled(shapes)
        except (InvalidModelError, InvalidInputError):
            return self._compiled([spec.shape for spec in self._source.inputs])

    def _compiled(self, patterns: Sequence[Pattern | None]) -> Model:
        setting = self._setting
        shapes = [None if pattern is None else tuple(pattern) for pattern in patterns]
        inputs = [replace(spec, shape=shape) for spec, shape in zip(self._source.inputs, shapes)]
        entries = Entries(self._source, inputs, setting.placement, setting.state, self._cache)
        return Model(entries, None, setting.threads, None)


def output_shapes(model: Model, shapes: Sequence[Shape]) -> Iterator[Shape | None]:
    """For inputs of these shapes. None where only a run can tell."""
    entries = entries_of(model)
    named = tuple((spec.name, shape) for spec, shape in zip(model.inputs, shapes))
    bindings = entries.route(entries.declared, (), named, entries.state.resources).bindings
    for each in entries.output_types:
        if isinstance(each, TensorType) and all(symbols_of(dim) <= bindings.keys() for dim in each.shape):
            try:
                yield tuple(max(evaluate(dim, bindings), 0) for dim in each.shape)
            except ZeroDivisionError:  # The run will say what is wrong with the sizes.
                yield None
        else:
            yield None
