"""3x3 convolutions by Winograd's method, which needs up to four times fewer multiplications.

Patches of the input are transformed, multiplied by transformed weights at each position of the patch, and
transformed back. All three steps run on one block of patches at a time, in a thread's scratch memory. The
transforms spread a NaN or an infinity over a whole patch, so a patch that has one is done again without them.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from opweave.ir import dims, expr
from opweave.ir.dims import Variable
from opweave.ir.dtypes import FLOAT32, Array
from opweave.ir.expr import Apply, Expr, Literal, Load
from opweave.ir.graph import Node, Value
from opweave.ir.prims.contraction import Conv
from opweave.loops.fusion import Access
from opweave.loops.nest import Nest, typical
from opweave.providers.cpu.codegen.emitter import Emitter
from opweave.providers.cpu.codegen.units import each_block
from opweave.providers.cpu.kernels import tiles
from opweave.providers.cpu.kernels.epilogue import Epilogue
from opweave.providers.cpu.kernels.registration import ONLY_FLOAT32, cpu_kernel
from opweave.providers.cpu.kernels.support import Scratch, even_share, product_operations, zero_row
from opweave.providers.cpu.kernels.winograd_forms import FORMS, Form, direct_patch, input_transform, output_transform
from opweave.providers.cpu.lowering import Lowering
from opweave.providers.cpu.target import current_target
from opweave.providers.lowering.tape import Buffer
from opweave.providers.scalars.registers import F32, I1, PTR, Reg

CHANNEL_MULTIPLE = 16
MIN_CHANNELS = 16
GROUP_COLUMNS = 64  # Filters that are finished together.
OPEN_SIDE = 7  # The least that an open height or width is taken to be, however deep in a network.
TRAINING_BATCH = 16  # What an open batch is taken to be if the weights change from run to run.
BYTES_PER_CYCLE = 5  # At which weights stream from memory.


def _best_form(node: Node) -> Form | None:
    """The form that takes the fewest cycles, if any beats the direct product."""
    costs = _cycles(node.output.shape, node.inputs[1])
    return min(costs, key=costs.__getitem__)


def winograd_gain(op: Conv, x: Value, weights: Value) -> float:
    """How many times as fast as the direct product it would be."""
    shape = op.infer(x.tensor, weights.tensor).shape
    if _unsuited_shapes(op, weights) or 0 in shape:
        return 1
    costs = _cycles(shape, weights)
    return costs[None] / min(costs.values())


def _cycles(shape: dims.Shape, weights: Value) -> dict[Form | None, float]:
    images, height, width, filters = shape
    height, width = (size if isinstance(size, int) else max(typical(size), OPEN_SIDE) for size in (height, width))
    filters, channels = map(typical, (filters, weights.shape[-2]))
    is_constant, target = weights.constant is not None, current_target()
    lanes = target.lanes
    images = images if isinstance(images, int) else 1 if is_constant else TRAINING_BATCH

    def cycles(patches: int, positions: int, is_transformed: bool) -> float:
        multiplying = patches * positions * channels * (-(-filters // lanes) * lanes) / (target.multipliers * lanes)
        streaming = positions * channels * filters * 4 / BYTES_PER_CYCLE
        transforming = patches * positions * (channels + filters) * 5 / lanes * is_transformed
        transforming += positions * channels * filters * 9 / lanes * (is_transformed and not is_constant)
        return max(multiplying, streaming) + min(multiplying, streaming) / 4 + transforming

    costs: dict[Form | None, float] = {None: cycles(images * height * width, 9, False)}
    for form in FORMS:
        costs[form] = cycles(images * -(-height // form.outputs) * -(-width // form.outputs), form.side**2, True)
    return costs


def _unsuited_shapes(op: Conv, weights: Value) -> str | None:
    *window, channels, filters = weights.shape
    if window != [3, 3] or {*op.strides, *op.dilations, *op.input_dilations} != {1}:
        return "it is not a plain 3x3 convolution"
    if not (isinstance(channels, int) and isinstance(filters, int)):
        return "its channels are open"
    if op.groups > 1 or channels % CHANNEL_MULTIPLE or min(channels, filters) < MIN_CHANNELS:
        return "it has too few channels"
    return None


def _unsuited(node: Node) -> str | None:
    assert isinstance(node.op, Conv)
    if reason := _unsuited_shapes(node.op, node.inputs[1]):
        return reason
    return None if node.output.size != 0 and _best_form(node) else "the direct product is faster"


@cpu_kernel(Conv, [Access.OFTEN, Access.STORED], takes_epilogue=True, dtypes=ONLY_FLOAT32, constraint=_unsuited)
def winograd(lowering: Lowering, node: Node) -> None:
    """A unit of work is one group of filters for one block of patches."""
    op, (x, weights), form = node.op, node.inputs, _best_form(node)
    assert isinstance(op, Conv) and form is not None
    (images, height, width, _), (channels, filters) = node.output.shape, map(typical, weights.shape[-2:])
    grid = (images, dims.ceil_div(height, form.outputs), dims.ceil_div(width, form.outputs))
    patches, positions = dims.product(grid), form.side**2
    tile = tiles.choose_tile(lowering.target, patches, filters)
    panels = dims.evaluate(tile.panels(filters), {})
    group_panels = max(count for count in range(1, GROUP_COLUMNS // tile.columns + 1) if panels % count == 0)
    groups, group_columns = panels // group_panels, group_panels * tile.columns
    block_patches = _patches_per_block(
        patches, tile.rows, lowering.target.second_level_bytes // 2 // (positions * channels * 4)
    )
    packed = _packed(lowering, weights, form, (groups, positions, group_panels, channels, tile.columns))

    image, row, column, filter_ = map(Variable, node.output.shape)
    source_row, source_column = dims.Symbol("row", -dims.MAX_MAGNITUDE), dims.Symbol("column", -dims.MAX_MAGNITUDE)
    source = lowering.rows(x)((image.dim, source_row.dim, source_column.dim, 0))
    margins, zeros = expr.margins((source_row.dim, source_column.dim), x.shape[1:3]), zero_row(lowering, channels)
    epilogue = Epilogue(lowering, node, (image.dim, row.dim, column.dim, filter_.dim), filter_)

    emitter = Emitter(lowering.module)
    f, size, scratch = emitter.f, emitter.size, Scratch(emitter)
    # One more cache line for each position keeps them out of each other's cache sets.
    input_stride, sum_stride = block_patches * channels + 16, block_patches * group_columns + 16
    inputs, sums = scratch.take(positions * input_stride * 4), scratch.take(positions * sum_stride * 4)
    table, pixels = scratch.take(block_patches * 8), f.stack(PTR, positions)
    finished = f.stack(F32, form.outputs**2 * group_columns)

    def corner(patch: Reg) -> tuple[Reg, Reg, Reg]:
        line = patch // size(grid[2])
        return line // size(grid[1]), line % size(grid[1]) * form.outputs, patch % size(grid[2]) * form.outputs

    def point_at_pixels(at: Reg) -> None:
        this_image, top, left = corner(first_patch + at)
        top, left = top - size(op.before[0]), left - size(op.before[1])
        with f.loop(0, form.side) as down, f.loop(0, form.side) as across:  # noqa: SIM117
            with emitter.scope({image: this_image, source_row: top + down, source_column: left + across}):
                inside = emitter.pointer(source.buffer).at(emitter.index(source.offset))
                pointer = f.select(emitter.within(margins), inside, emitter.pointer(zeros))
                f.store(pointer, pixels.at(down * form.side + across, PTR))

    def transform_input(at: Reg) -> None:
        point_at_pixels(at)
        f.store(target := inputs.at(at * channels), table.at(at, PTR))
        f.call(input_transform(lowering.module, form), None, pixels, target, *f.unify(input_stride, channels))

    def transform_output(at: Reg, group: Reg) -> None:
        arguments = sums.at(at * group_columns), finished, *f.unify(sum_stride, group_columns)
        with f.when(f.call(output_transform(lowering.module, form), I1, *arguments)):
            point_at_pixels(at)
            own_panels = emitter.pointer(packed).at(group * (positions * channels * group_columns))
            sizes = f.unify(channels, group_columns, tile.columns)
            f.call(direct_patch(lowering.module, form), None, pixels, own_panels, finished, *sizes)
        this_image, top, left = corner(first_patch + at)
        with (
            f.loop(0, f.minimum(size(height) - top, form.outputs)) as down,
            f.loop(0, f.minimum(size(width) - left, form.outputs)) as across,
            emitter.scope({image: this_image, row: top + down, column: left + across}),
        ):
            pixel = finished.at((down * form.outputs + across) * group_columns)
            epilogue.store(emitter, pixel, group * group_columns, group_columns)

    with each_block(emitter, groups) as (block, first_group, last_group):
        first_patch = block * block_patches
        count = f.minimum(size(patches) - first_patch, block_patches)
        with scratch.unless_prepared(block), f.loop(0, count) as at:
            transform_input(at)
        passes = (count + (tile.rows - 1)) // tile.rows
        ahead, panel_size = tiles.lookahead(f, tile, passes, channels), channels * tile.columns
        with f.loop(first_group, last_group) as group:
            with f.loop(0, positions) as position, f.loop(0, group_panels) as part, f.loop(0, passes) as number:
                panel = emitter.pointer(packed).at(((group * positions + position) * group_panels + part) * panel_size)
                top = number * tile.rows
                result = sums.at(position * sum_stride + top * group_columns + part * tile.columns)
                operands = tiles.Operands(
                    table.at(top, PTR),
                    1,
                    channels,
                    position * input_stride,
                    panel,
                    result,
                    group_columns,
                    ahead.upcoming(panel, number),
                    ahead.step,
                )
                tiles.multiply(f, tile, f.minimum(count - top, tile.rows), patches, operands)
            with f.loop(0, count) as at:
                transform_output(at, group)

    cost = block_patches * positions * channels * group_columns // (2 * tile.lanes)
    lowering.launch(
        emitter,
        "winograd",
        dims.ceil_div(patches, block_patches) * groups,
        cost,
        scratch.size,
        operations=product_operations(node),
    )


def _patches_per_block(patches: dims.Dim, tile_rows: int, in_cache: int) -> int:
    """Few enough to stay in cache, but enough to be worth reading all the weights for."""
    most = max(in_cache, 32) // tile_rows
    if not isinstance(patches, int):
        return most * tile_rows
    return even_share(math.ceil(patches / tile_rows), most) * tile_rows


def _packed(lowering: Lowering, weights: Value, form: Form, shape: tuple[int, ...]) -> Buffer:
    """The transformed weights, as [groups, positions, panels of a group, channels, panel width]."""
    _, _, group_panels, channels, width = shape
    if (array := weights.constant) is not None:
        return lowering.weights(array, (form, width, group_panels), shape, lambda out: _pack_weights(out, array, form))
    source, filters = lowering.stored(weights), weights.shape[-1]
    table = lowering.constant(form.for_weights)
    variables, index = expr.loop_over(shape)
    group, position, panel, channel, lane = index
    column = (group * group_panels + panel) * width + lane

    def term(tap: int) -> Expr:
        weight = Load(FLOAT32, source, (tap * channels + channel) * filters + column)
        return Apply(FLOAT32, "multiply", (Load(FLOAT32, table, position * 9 + tap), weight))

    total = functools.reduce(lambda a, b: Apply(FLOAT32, "add", (a, b)), map(term, range(9)))
    buffer = lowering.allocate(4 * math.prod(shape))
    padded = expr.guard((filters - 1 - column,), total, Literal(FLOAT32, 0))
    lowering.nest(Nest(variables, buffer, dims.flat_index(index, shape), padded))
    return buffer


def _pack_weights(packed: Array, weights: Array, form: Form) -> None:
    groups, positions, group_panels, channels, width = packed.shape
    taps = np.zeros((groups * group_panels, 9, channels, width), np.float32)
    tiles.pack_panels(taps, weights.reshape(9, channels, -1))
    for panel, values in enumerate(taps):
        # Many small products: for a large one BLAS starts threads, which take seconds if the cores are busy.
        target = packed[panel // group_panels, :, panel % group_panels].reshape(positions, -1, 8 * width)
        np.matmul(form.for_weights, values.reshape(9, -1, 8 * width).swapaxes(0, 1), out=target.swapaxes(0, 1))
