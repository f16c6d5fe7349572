"""What the tiled kernels share: their scratch memory, their rows of zeros and their sizes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import FLOAT32
from opweave.ir.expr import Literal, loop_over
from opweave.ir.graph import Node, Value
from opweave.ir.prims.contraction import Conv
from opweave.loops.nest import Nest
from opweave.providers.cpu.codegen.emitter import Emitter
from opweave.providers.cpu.lowering import Lowering
from opweave.providers.lowering.tape import Buffer
from opweave.providers.memory import ALIGNMENT
from opweave.providers.scalars.registers import I8, I64, Reg

_ZERO = np.zeros(1, FLOAT32)


class Scratch:
    """Lays out a thread's scratch memory."""

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self.size: Dim = ALIGNMENT

    def take(self, size: Dim) -> Reg:
        """`size` is in bytes."""
        start, self.size = self.size, self.size + dims.ceil_div(size, ALIGNMENT) * ALIGNMENT
        return self._emitter.scratch.at(self._emitter.size(start), I8)

    @contextmanager
    def unless_prepared(self, block: Reg) -> Iterator[None]:
        """A thread's next task often continues the block that its last one prepared."""
        f, header = self._emitter.f, self._emitter.scratch
        with f.when(f.load(I64, header).differs(block)):
            f.store(block, header)
            yield


def zero_row(lowering: Lowering, length: Dim) -> Buffer:
    if isinstance(length, int):
        return lowering.weights(_ZERO, length, (length,), lambda out: None)
    buffer, (variables, (at,)) = lowering.allocate(length * 4), loop_over((length,))
    lowering.nest(Nest(variables, buffer, at, Literal(FLOAT32, 0)))
    return buffer


def unless_empty(count: Dim, tensor: Value) -> Dim:
    """A tensor without elements may still have 2**60 rows, and visiting them would never end."""
    return count * dims.less(0, tensor.size)


def even_share(total: int, most: int) -> int:
    """The size of the parts when `total` is cut as evenly as it can be into the fewest parts of at most `most`."""
    return math.ceil(total / math.ceil(total / most)) if total else 1


def product_operations(node: Node) -> Dim:
    """Two for each multiply-add of a matrix product or a convolution."""
    is_conv = isinstance(node.op, Conv)
    return 2 * node.output.size * (dims.product(node.inputs[1].shape[:-1]) if is_conv else node.inputs[0].shape[-1])
