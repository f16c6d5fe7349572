"""What a kernel of this provider is: it offers ways to run a node with one of oneDNN's primitives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from opweave.ir.dtypes import FLOAT32
from opweave.ir.graph import Node
from opweave.ir.primitive import Primitive
from opweave.ir.prims.elementwise import Cast
from opweave.ir.prims.leaves import Check, FromDims
from opweave.providers.onednn.descriptors import Choice, Layout, PostOp, Sizes
from opweave.providers.onednn.program import Tensor
from opweave.providers.registry import kernel

T = TypeVar("T")
MAX_RANK = 6


@dataclass
class Launch:
    """One way to run a node. Its tensors have their axes in oneDNN's `order`: axis i is the node's axis order[i]."""

    choose: Callable[[Layout, Layout | None, Sequence[PostOp]], Choice]  # From the result, a bias and post-ops.
    operands: dict[int, Tensor]
    result: Layout
    order: Sizes
    channel_axis: int | None = None  # Along which a post-op's operand may vary, if it may be more than a number.
    bias_rank: int = 0  # If it takes one.
    post_ops: Sequence[PostOp] = ()


def onednn_kernel(
    *primitives: type[Primitive], constraint: Callable[[Node], str | None] = lambda node: None
) -> Callable[[T], T]:
    """Register `function(builder, op, shape, *operands)`, which gives a `Tensor` or launches, the best first."""

    def declines(node: Node) -> str | None:
        if node.output.rank > MAX_RANK or node.inputs[0].rank > MAX_RANK:
            return f"it has no {node.op.name} of more than {MAX_RANK} axes"
        return constraint(node)

    return kernel("onednn", *primitives, dtypes=frozenset({FLOAT32}), constraint=declines)


def _casts_data(node: Node) -> str | None:
    return None if isinstance(node.inputs[0].op, FromDims) and node.output.dtype == FLOAT32 else "no Cast kernel"


# These follow from sizes alone, so they are settled while a program is built.
kernel("onednn", Check)(None)
kernel("onednn", Cast, constraint=_casts_data)(None)


def channels_first(rank: int) -> Sizes:
    return (0, rank - 1, *range(1, rank - 1)) if rank > 1 else (0,)


def in_order(shape: Sizes, order: Sizes) -> Sizes:
    return tuple(shape[axis] for axis in order)
