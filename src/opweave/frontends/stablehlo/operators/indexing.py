"""Gather and scatter: a box of the operand for each index vector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opweave import ops
from opweave.frontends.stablehlo.bodies import REPLACE, simple_function
from opweave.frontends.stablehlo.operators.shapes import as_index
from opweave.frontends.stablehlo.signatures import Body, Ints, NodeContext, hlo_op
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.ir.dtypes import FLOATS, INT64, TINY_FLOATS
from opweave.ir.graph import Graph, Value, graph_of
from opweave.ir.prims.reduction import identity
from opweave.ops import control


@dataclass(frozen=True)
class _Boxes:
    """Their elements lie as [*one for each index vector, *the box's axes that are not dropped]."""

    places: list[Value]  # For each of the operand's leading axes. The others are taken whole.
    fits: Value  # Whether a box lay within the operand before it was moved there.
    shape: Shape

    @classmethod
    def of(
        cls,
        x: Value,
        indices: Value,
        sizes: Shape,
        dropped: Ints,
        index_map: Ints,
        vector_axis: int,
        batching: dict[int, int],
    ) -> _Boxes:
        """`batching` maps axes of the operand to the axes of the indices that walk them."""
        graph = graph_of(x, indices)
        vectors = (
            ops.unsqueeze(indices, [-1]) if vector_axis == indices.rank else ops.move_axis(indices, vector_axis, -1)
        )
        outer, kept = (
            vectors.shape[:-1],
            [axis for axis in range(x.rank) if axis not in dropped and axis not in batching],
        )
        partial = [axis for axis in range(x.rank) if axis not in kept or sizes[axis] != x.shape[axis]]
        count = max(partial, default=0) + 1 if x.rank else 0
        rank = len(outer) + sum(axis < count for axis in kept)
        places, fits = [], graph.constant(True)
        for axis, size in enumerate(sizes):
            graph.require(dims.at_most(size, x.shape[axis]), "a box of shape {} does not fit in {}.", sizes, x.shape)
            start = graph.constant(0, INT64)
            if axis in batching:
                along = batching[axis] - (batching[axis] > vector_axis)
                start = ops.along_axis(ops.iota(graph, outer[along]), along, rank)
            elif axis in index_map:
                wanted = as_index(ops.squeeze(ops.narrow(vectors, -1, index_map.index(axis), 1), [-1]))
                start = ops.clip(wanted, 0, x.shape[axis] - size)
                fits, start = fits & ops.equal(start, wanted), ops.reshape(start, (*outer, *[1] * (rank - len(outer))))
            if axis < count:
                steps = (
                    ops.along_axis(ops.iota(graph, size), len(outer) + kept.index(axis), rank) if axis in kept else 0
                )
                places.append(start + steps)
        shape = (*outer, *(sizes[axis] for axis in kept))
        fits = ops.reshape(ops.broadcast_to(fits, outer), (*outer, *[1] * len(kept)))
        return cls([ops.broadcast_to(each, shape[:rank]) for each in places], fits, shape)


def _boxes_last(rank: int, box_axes: Ints) -> list[int]:
    return [*(axis for axis in range(rank) if axis not in box_axes), *box_axes]


@hlo_op("gather", 2, unused="indices_are_sorted")
@hlo_op("gather", 1, unused="indices_are_sorted", lacks="operand_batching_dims start_indices_batching_dims")
@hlo_op("dynamic_gather", 2, unused="indices_are_sorted", lacks="slice_sizes")
@hlo_op(
    "dynamic_gather",
    1,
    unused="indices_are_sorted",
    lacks="slice_sizes operand_batching_dims start_indices_batching_dims",
)
def gather(
    x: Value,
    indices: Value,
    given_sizes: Value | None = None,
    *,
    collapsed_slice_dims: Ints,
    index_vector_dim: int,
    offset_dims: Ints,
    start_index_map: Ints,
    slice_sizes: Ints = (),
    operand_batching_dims: Ints = (),
    start_indices_batching_dims: Ints = (),
) -> Value:
    """A box that sticks out is moved until it fits."""
    sizes = slice_sizes if given_sizes is None else ops.to_sizes(given_sizes)
    batching = dict(zip(operand_batching_dims, start_indices_batching_dims))
    boxes = _Boxes.of(x, indices, sizes, collapsed_slice_dims, start_index_map, index_vector_dim, batching)
    taken = ops.gather(x, boxes.places) if x.rank else ops.broadcast_to(x, boxes.shape)
    return ops.transpose(taken, sorted(range(taken.rank), key=_boxes_last(taken.rank, offset_dims).__getitem__))


@hlo_op("scatter", 2, unused="indices_are_sorted unique_indices")
@hlo_op(
    "scatter", 1, unused="indices_are_sorted unique_indices", lacks="input_batching_dims scatter_indices_batching_dims"
)
def scatter(
    *operands: Value,
    index_vector_dim: int,
    inserted_window_dims: Ints,
    scatter_dims_to_operand_dims: Ints,
    update_window_dims: Ints,
    input_batching_dims: Ints = (),
    scatter_indices_batching_dims: Ints = (),
    node: NodeContext,
) -> Sequence[Value]:
    """As in XLA, a box that sticks out is skipped as a whole."""
    count = len(operands) // 2
    tensors, indices, given = node.promoted(operands[:count]), operands[count], node.promoted(operands[count + 1 :])
    x, updates = tensors[0], [ops.transpose(each, _boxes_last(each.rank, update_window_dims)) for each in given]
    if x.size == 0 or updates[0].size == 0:
        return tensors
    lengths = iter(given[0].shape[axis] for axis in update_window_dims)
    sizes = tuple(
        1 if axis in inserted_window_dims + input_batching_dims else next(lengths, 1) for axis in range(x.rank)
    )
    batching = dict(zip(input_batching_dims, scatter_indices_batching_dims))
    tensors, sizes = (tensors, sizes) if x.rank else ([ops.unsqueeze(each, [0]) for each in tensors], (1,))
    boxes = _Boxes.of(
        tensors[0],
        indices,
        sizes,
        inserted_window_dims if x.rank else (0,),
        scatter_dims_to_operand_dims,
        index_vector_dim,
        batching,
    )
    results = scattered(tensors, boxes.places, updates, boxes.fits, node.bodies[0], len(update_window_dims))
    return [ops.reshape(each, x.shape) for each in results]


def scattered(
    tensors: Sequence[Value],
    places: Sequence[Value],
    updates: Sequence[Value],
    applies: Value,
    body: Body,
    box_rank: int,
) -> Sequence[Value]:
    """The last `box_rank` axes of the updates are those of one box, in which no two elements share a place."""
    x, outer = tensors[0], updates[0].shape[: updates[0].rank - box_rank]
    function, count = simple_function(body, x.dtype), dims.product(outer)
    if count == 1:
        return _one_box(tensors, places, updates, applies, body)
    if function == REPLACE or (function and x.dtype in TINY_FLOATS):  # Those may lack a neutral element.
        # What is skipped goes to a spare row.
        spare = ops.where(ops.reshape(applies, applies.shape[: places[0].rank]), places[0], x.shape[0])
        combine = None if function == REPLACE else function
        extended = ops.scatter(ops.extend(x, 0, 1), [spare, *places[1:]], updates[0], combine=combine)
        return [ops.narrow(extended, 0, 0, x.shape[0])]
    if function is not None:
        neutral = -0.0 if function == "add" and x.dtype in FLOATS else identity(function, x.dtype)
        return [
            ops.scatter(x, places, ops.where(applies, updates[0], x.graph.constant(neutral, x.dtype)), combine=function)
        ]

    def step(graph: Graph, carried: Sequence[Value], items: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        return _one_box(carried, items[1 : 1 + len(places)], items[1 + len(places) :], items[0], body), []

    return control.scan(
        tensors, [ops.reshape(each, (count, *each.shape[len(outer) :])) for each in (applies, *places, *updates)], step
    )


def _one_box(
    tensors: Sequence[Value], places: Sequence[Value], updates: Sequence[Value], applies: Value, body: Body
) -> list[Value]:
    old = [ops.gather(each, places) for each in tensors]
    parts = zip(tensors, old, body(*old, *updates))
    return [
        ops.scatter(x, places, ops.broadcast_to(ops.where(applies, new, kept), kept.shape)) for x, kept, new in parts
    ]
