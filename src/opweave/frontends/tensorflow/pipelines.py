"""Datasets and iterators, as a run has them. A dataset is a recipe for a Python iterator over tuples of arrays."""

from __future__ import annotations

import itertools
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from opweave.errors import InvalidInputError
from opweave.frontends.tensorflow.tensors import require_room
from opweave.ir.budget import VIEW_BYTES
from opweave.ir.containers import HostObject, ObjectType, kind_of
from opweave.ir.dtypes import INT64, UINT32, UINT64, Array
from opweave.ir.objects import boxed, expect, unboxed
from opweave.ir.prims.philox import Philox
from opweave.ir.types import format_shape
from opweave.limits import SECONDS_BETWEEN_CHECKS, check_time, memory_excess

DATASET, ITERATOR = ObjectType("dataset"), ObjectType("iterator")
END = "the iterator has reached the end of its dataset."
_BROKEN = "the iterator cannot go on after the error or interruption that it has met. Initialise it again."
_WHOLE = -2  # As the size of a buffer, that of the dataset.
Element = tuple[Any, ...]
Elements = Iterator[Element]
Function = Callable[[Sequence[Any], dict[str, Any]], Element]  # From arguments and the model's resources.


@dataclass(eq=False)
class Cursor(HostObject):
    """An iterator. The functions of its dataset see the resources of the run that is advancing it."""

    elements: Elements | None = None
    is_advancing: bool = False
    resources: dict[str, Any] = field(default_factory=dict)
    # What is kept from one pass over a dataset to the next. A function may make a dataset for each element.
    epochs: WeakKeyDictionary[Dataset, dict[object, Any]] = field(default_factory=WeakKeyDictionary)

    @property
    def type(self) -> ObjectType:
        return ITERATOR

    def start(self, dataset: Any) -> None:
        self.epochs.clear()
        self.elements = self.over(dataset)

    def over(self, dataset: Any) -> Elements:
        dataset = _dataset(dataset)
        return _Pass(dataset.recipe(self, *dataset.operands))

    def kept_for(self, dataset: Any) -> dict[object, Any]:
        return self.epochs.setdefault(_dataset(dataset), {})

    def call(self, function: Function, element: Sequence[Any]) -> Element:
        return function(element, self.resources)

    def advance(self, resources: dict[str, Any]) -> Element | None:
        if self.elements is None:
            raise InvalidInputError("the iterator is not initialised. Run its initialiser as a target.")
        if self.is_advancing:
            raise InvalidInputError("a function of the iterator's dataset reads the iterator itself.")
        self.resources, self.is_advancing = resources, True
        try:
            return next(self.elements, None)
        finally:
            self.is_advancing = False


@dataclass(frozen=True, eq=False)
class Dataset(HostObject):
    recipe: Callable[..., Elements]
    operands: tuple[Any, ...]

    @property
    def type(self) -> ObjectType:
        return DATASET


@dataclass
class _Pass(Iterator[Element]):
    """Every element of every dataset goes through one, so this is where a timeout is noticed."""

    elements: Elements
    has_failed: bool = False

    def __next__(self) -> Element:
        check_time()
        try:
            element = next(self.elements, None)
        except BaseException:
            self.has_failed = not isinstance(self.elements, map | filter)  # The others may stop for good.
            raise
        if element is None:
            raise InvalidInputError(_BROKEN) if self.has_failed else StopIteration
        self.has_failed = False
        return element


def _dataset(item: Any) -> Dataset:
    return expect(item, Dataset, "a dataset")


def _within_limits(elements: Elements) -> Elements:
    """For elements that are all kept."""
    total = 0

    def counted_in(element: Element) -> Element:
        nonlocal total
        size = sum(VIEW_BYTES + getattr(each, "nbytes", 0) for each in element)
        if cause := memory_excess(total := total + size):
            raise MemoryError(cause)
        return element

    return map(counted_in, elements)


def _number(x: Any, name: str, least: int | None = None) -> int:
    if not isinstance(x, np.ndarray) or x.dtype.kind not in "biu":
        raise InvalidInputError(f"{name} is of type {kind_of(x)}, but it must be an integer or a bool.")
    if x.shape != () or (least is not None and x < least):
        found = x.item() if x.shape == () else f"of shape {format_shape(x.shape)}"
        raise InvalidInputError(f"{name} is {found}, but it must be a scalar{f' of at least {least}' * bool(least)}.")
    return int(x)


def single(cursor: Cursor, *components: Any) -> Elements:
    return iter([components])


def slices(cursor: Cursor, *components: Array) -> Elements:
    components = tuple(map(boxed, components))
    if len({each.shape[:1] for each in components}) != 1 or not components[0].ndim:
        shapes = ", ".join(format_shape(each.shape) for each in components)
        raise InvalidInputError(f"a dataset slices tensors of shapes {shapes}, but they must share a first axis.")
    return (tuple(unboxed(each[at, ...]) for each in components) for at in range(len(components[0])))


def counted(cursor: Cursor, start: Array, stop: Array, step: Array, dtype: Any) -> Elements:
    if not _number(step, "step"):
        raise InvalidInputError("a dataset's range has a step of 0.")
    numbers = range(_number(start, "start"), _number(stop, "stop"), int(step))
    return ((np.array(number, INT64).astype(dtype),) for number in numbers)


def mapped(cursor: Cursor, source: Dataset, function: Function) -> Elements:
    # Unlike a generator, a map goes on after an element has failed.
    return map(lambda element: cursor.call(function, element), cursor.over(source))  # noqa: C417


def only_result(results: Element) -> Any:
    if len(results) != 1:
        raise InvalidInputError(f"a dataset's function gives {len(results)} results, but it must give one.")
    return results[0]


def _holds(cursor: Cursor, predicate: Function, element: Element) -> int:
    return _number(only_result(cursor.call(predicate, element)), "a predicate")


def filtered(cursor: Cursor, source: Dataset, function: Function) -> Elements:
    return filter(partial(_holds, cursor, function), cursor.over(source))


def flat_mapped(cursor: Cursor, source: Dataset, function: Function) -> Elements:
    return itertools.chain.from_iterable(cursor.over(only_result(made)) for made in mapped(cursor, source, function))


def taken_while(cursor: Cursor, source: Dataset, function: Function) -> Elements:
    return itertools.takewhile(partial(_holds, cursor, function), cursor.over(source))


def scanned(cursor: Cursor, source: Dataset, function: Function, *state: Any) -> Elements:
    for element in cursor.over(source):
        results = cursor.call(function, (*state, *element))
        state = results[: len(state)]
        yield results[len(state) :]


def generated(cursor: Cursor, begin: Function, step: Function, finish: Function) -> Elements:
    """It ends when its function meets the end of another iterator."""
    state = cursor.call(begin, ())
    while True:
        try:
            yield cursor.call(step, state)
        except InvalidInputError as error:
            if not str(error).endswith(END):
                raise
            cursor.call(finish, state)
            return


def sleeping(cursor: Cursor, source: Dataset, microseconds: Array) -> Elements:
    for element in cursor.over(source):
        end = time.monotonic() + _number(microseconds, "the time to sleep") / 1e6
        while (left := end - time.monotonic()) > 0:
            check_time()
            time.sleep(min(left, SECONDS_BETWEEN_CHECKS))
        yield element


def taken(cursor: Cursor, source: Dataset, count: Array) -> Elements:
    return itertools.islice(cursor.over(source), None if _number(count, "count") < 0 else int(count))


def skipped(cursor: Cursor, source: Dataset, count: Array) -> Elements:
    return iter(()) if _number(count, "count") < 0 else itertools.islice(cursor.over(source), int(count), None)


def repeated(cursor: Cursor, source: Dataset, count: Array) -> Elements:
    for _ in itertools.count() if _number(count, "count") < 0 else range(int(count)):
        if (first := next(elements := cursor.over(source), None)) is None:
            return
        yield from itertools.chain([first], elements)


def zipped(cursor: Cursor, *sources: Dataset) -> Elements:
    return (tuple(itertools.chain(*parts)) for parts in zip(*map(cursor.over, sources)))


def joined(cursor: Cursor, *sources: Dataset) -> Elements:
    return itertools.chain.from_iterable(map(cursor.over, sources))


def cached(cursor: Cursor, source: Dataset, file: Array) -> Elements:
    if file.shape != () or file.item():
        raise InvalidInputError("a dataset is cached in a file that the graph names, which is refused.")
    if "cache" not in (kept := cursor.kept_for(source)):
        kept["cache"] = itertools.tee(_within_limits(cursor.over(source)), 1)[0]
    return kept["cache"].__copy__()


def unbatched(cursor: Cursor, source: Dataset) -> Elements:
    return itertools.chain.from_iterable(slices(cursor, *element) for element in cursor.over(source))


def _groups(cursor: Cursor, source: Dataset, size: Array, drops_rest: Array | None) -> Iterator[list[Element]]:
    elements, count = cursor.over(source), _number(size, "the batch size", 1)
    least = count if drops_rest is not None and _number(drops_rest, "drop_remainder") else 1
    while len(group := list(itertools.islice(_within_limits(elements), count))) >= least:
        yield group


def _stacked(items: Sequence[Any]) -> Array:
    arrays = list(map(boxed, items))
    if odd := [each.shape for each in arrays if each.shape != arrays[0].shape]:
        shapes = f"{format_shape(arrays[0].shape)} and {format_shape(odd[0])}"
        raise InvalidInputError(f"a batch has elements of shapes {shapes}, but they must have one shape.")
    return np.stack(arrays)


def batched(cursor: Cursor, source: Dataset, size: Array, drops_rest: Array | None = None) -> Elements:
    return (tuple(map(_stacked, zip(*group))) for group in _groups(cursor, source, size, drops_rest))


def padded(cursor: Cursor, source: Dataset, size: Array, *settings: Array) -> Elements:
    """The settings are each component's shape, each one's padding, and perhaps whether to drop a short batch."""
    count = len(settings) // 2
    for group in _groups(cursor, source, size, settings[-1] if len(settings) % 2 else None):
        yield tuple(map(_padded, zip(*group), settings[:count], settings[count:]))


def _padded(items: Sequence[Array], shape: Array, fill: Array) -> Array:
    items, fill = list(map(boxed, items)), boxed(fill)
    if shape.ndim != 1 or fill.ndim or any(item.dtype != fill.dtype for item in items):
        raise InvalidInputError("each component needs a vector of sizes, and a scalar of its own dtype to pad with.")
    if any(item.ndim != shape.size or ((shape >= 0) & (item.shape > shape)).any() for item in items):
        raise InvalidInputError(f"an element does not fit the shape {shape.tolist()} that it is to be padded to.")
    sizes = [size if size >= 0 else max(item.shape[axis] for item in items) for axis, size in enumerate(shape.flat)]
    require_room(len(items) * math.prod(int(size) for size in sizes if size) * fill.itemsize)
    batch = np.empty((len(items), *sizes), fill.dtype)
    batch[...] = fill
    for at, item in enumerate(items):
        batch[at, ...][tuple(map(slice, item.shape))] = item
    return batch


def _words(seed: int, other: int) -> Iterator[int]:
    key, counter = np.array([seed % 2**64], UINT64), np.array([0, other % 2**64], UINT64)
    for start in itertools.count(0, 256):
        offsets = np.arange(start, start + 256, dtype=UINT64)
        yield from Philox().reference(key.view(UINT32), counter.view(UINT32), offsets).ravel().tolist()


def shuffled(cursor: Cursor, source: Dataset, size: Array, seed: Array, other: Array, is_anew: bool) -> Elements:
    """In TensorFlow's own order, if there are seeds."""
    seeds = [_number(seed, "seed"), _number(other, "seed2")]
    kept = cursor.kept_for(source)
    if (key := (*seeds, is_anew)) not in kept:  # One dataset may be shuffled in several ways.
        seeds = seeds if any(seeds) else np.frombuffer(os.urandom(16), UINT64).tolist()
        kept[key] = _words(*seeds) if is_anew else itertools.cycle(seeds)
    words, elements = _words(next(kept[key]), next(kept[key])), cursor.over(source)
    count = None if _number(size, "the buffer's size") == _WHOLE else _number(size, "the buffer's size", 1)
    waiting = list(itertools.islice(_within_limits(elements), count))
    start = 0
    while start < len(waiting):
        at = start + next(words) % (len(waiting) - start)
        yield waiting[at]
        waiting[at], start = waiting[start], start + 1
        if 2 * start > len(waiting):
            waiting, start = waiting[start:], 0
        waiting += itertools.islice(elements, 1)
