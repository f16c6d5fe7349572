"""Collects a program's steps, and moves tensors from one layout to another."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Mapping

import numpy as np

from opweave.ir.dtypes import Array
from opweave.providers.memory import allocate, allocate_lasting
from opweave.providers.onednn.descriptors import Choice, Layout, Role, Sizes, inverse, row_major
from opweave.providers.onednn.library import Refusal, create, engine
from opweave.providers.onednn.program import MAX_BYTES, Buffer, Program, Step, Tensor

# The reordered forms of each constant, which last while some program uses them.
Reordered = weakref.WeakKeyDictionary[Buffer, weakref.WeakKeyDictionary[Buffer, tuple[Layout, Layout]]]


def constant_tensor(array: Array) -> Tensor:
    """Weights are often transposed views, which need no copy."""
    array = np.atleast_1d(array)
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    stored = np.require(array.transpose(order), requirements=("C", "A"))
    buffer = Buffer(stored.nbytes, stored.reshape(-1).view(np.uint8))
    return Tensor(buffer, row_major(stored.shape).transposed(inverse(order)))


def scratch_tensor(layout: Layout) -> Tensor:
    if layout.bytes > MAX_BYTES:  # A blocked layout makes one channel into sixteen.
        raise Refusal("a tensor is too large in oneDNN's layout")
    return Tensor(Buffer(layout.bytes), layout)


def _step(choice: Choice, tensors: Mapping[int, Tensor], *, is_copy: bool = False) -> Step:
    if choice.has(Role.SCRATCHPAD):
        tensors = {**tensors, Role.SCRATCHPAD: scratch_tensor(choice.layout(Role.SCRATCHPAD, ()))}
    return Step(create("primitive", choice), tensors, is_copy)


def _reorder(source: Tensor, target: Tensor) -> Step:
    choice = Choice("reorder", source.layout, engine(), target.layout, engine())
    return _step(choice, {Role.SOURCE: source, Role.RESULT: target}, is_copy=source.layout.equals(target.layout))


class Builder:
    def __init__(self, reordered: Reordered) -> None:
        self.steps: list[Step] = []
        self._reordered = reordered

    def add(self, choice: Choice, tensors: Mapping[int, Tensor]) -> None:
        self.steps.append(_step(choice, tensors))

    def copy(self, source: Tensor, target: Tensor) -> Tensor:
        self.steps.append(_reorder(source, target))
        return target

    def laid_out(self, x: Tensor, layout: Layout) -> Tensor:
        if x.layout.equals(layout):
            return Tensor(x.buffer, layout)
        if x.buffer.constant is None:
            return self.copy(x, scratch_tensor(layout))
        forms = self._reordered.setdefault(x.buffer, weakref.WeakKeyDictionary())
        for buffer, (source, target) in forms.items():
            if source.equals(x.layout) and target.equals(layout):
                return Tensor(buffer, layout)
        result = Tensor(Buffer(layout.bytes, allocate_lasting(layout.bytes)), layout)
        once = Program([_reorder(x, result)])
        once.run((), allocate(once.scratch_size))
        forms[result.buffer] = x.layout, layout
        return result

    def in_rows(self, x: Tensor) -> Tensor:
        return self.laid_out(x, row_major(x.shape))

    def reshaped(self, x: Tensor, shape: Sizes) -> Tensor:
        if x.shape == shape:
            return x
        if not x.layout.is_blocked and not x.layout.equals(row_major(x.shape)):
            with contextlib.suppress(Refusal):  # It merges axes that do not lie together.
                return Tensor(x.buffer, x.layout.reshaped(shape))
        return Tensor(self.in_rows(x).buffer, row_major(shape))

    def repeated(self, x: Tensor, shape: Sizes) -> Tensor:
        """oneDNN has no primitive that broadcasts."""
        if x.shape == shape:
            return x
        compact, result = x.shape, scratch_tensor(row_major(shape))

        def repeat(source: Array, target: Array) -> None:
            target.reshape(shape)[...] = source.reshape(compact)

        self.steps.append(Step(repeat, {Role.SOURCE: self.in_rows(x), Role.RESULT: result}))
        return result
