"""Depthwise convolution: vectors run across the channels, and neighbouring pixels share what they load."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from opweave.ir import dims
from opweave.ir.dims import Dim, Symbol, Variable
from opweave.ir.dtypes import FLOAT32, INT8, INT16, UINT8, Array
from opweave.ir.graph import Node, Value
from opweave.ir.prims.contraction import Conv
from opweave.loops.fusion import Access
from opweave.providers.cpu.codegen.emitter import Emitter
from opweave.providers.cpu.kernels.dots import Dot
from opweave.providers.cpu.kernels.epilogue import Epilogue
from opweave.providers.cpu.kernels.registration import ONLY_FLOAT32, cpu_kernel
from opweave.providers.cpu.kernels.support import Scratch, even_share, product_operations, unless_empty, zero_row
from opweave.providers.cpu.lowering import Lowering
from opweave.providers.cpu.narrow_products import NarrowConv
from opweave.providers.lowering.tape import Buffer
from opweave.providers.scalars.numbers import memory_type
from opweave.providers.scalars.registers import PTR, Number, Reg, Type

MAX_WINDOW = 64  # Taps along a row are unrolled.
MAX_STACKED_POINTERS = 256  # A larger table is in scratch memory, because nothing probes the stack.
MAX_PIXELS = 8


def _unsuited(node: Node) -> str | None:
    op, weights = node.op, node.inputs[1]
    assert isinstance(op, Conv)
    if weights.rank != 4 or not weights.tensor.is_static or weights.shape[-2:] != (1, op.groups) or op.groups == 1:
        return "it is not a depthwise convolution in two dimensions"
    if weights.size == 0 or dims.evaluate(weights.shape[1], {}) > MAX_WINDOW or op.input_dilations != (1, 1):
        return "its window is unusual"
    return None


@cpu_kernel(NarrowConv, [Access.OFTEN, Access.STORED], takes_epilogue=True, constraint=_unsuited)
@cpu_kernel(Conv, [Access.OFTEN, Access.STORED], takes_epilogue=True, dtypes=ONLY_FLOAT32, constraint=_unsuited)
def depthwise(lowering: Lowering, node: Node) -> None:
    """A unit of work is one row of the output, which is made a few pixels at a time."""
    op, (x, weights) = node.op, node.inputs
    assert isinstance(op, Conv)
    images, height, width, channels = node.output.shape
    window_height, window_width = (dims.evaluate(size, {}) for size in weights.shape[:2])
    stride, dilation = op.strides[1], op.dilations[1]
    pixels = _pixels_at_once(width, max(lowering.target.registers - window_width - 2, 4))
    # Each column of the input that the pixels meet, from the first one's first tap.
    columns = sorted({pixel * stride + tap * dilation for pixel in range(pixels) for tap in range(window_width)})

    image, row, column, channel = map(Variable, node.output.shape)
    source_row, source_column = Symbol("row", -dims.MAX_MAGNITUDE), Symbol("column", -dims.MAX_MAGNITUDE)
    source = lowering.rows(x)((image.dim, source_row.dim, source_column.dim, 0))
    is_in_bytes, zeros = weights.dtype == INT8, zero_row(lowering, channels)
    filters = _rows_in_words(lowering, weights) if is_in_bytes else lowering.stored(weights)
    epilogue = Epilogue(lowering, node, (image.dim, row.dim, column.dim, channel.dim), channel)
    if node.output.size == 0:
        return

    emitter = Emitter(lowering.module)
    f, size = emitter.f, emitter.size
    element = memory_type(x.dtype)
    dot = Dot() if x.dtype == FLOAT32 else Dot(UINT8, INT8) if is_in_bytes else Dot(INT16, INT16)
    vector = Type(dot.word.element, emitter.width_for(channels, 1))
    # A line of the table is whole vectors of pointers.
    places = [*columns, *[columns[-1]] * (-len(columns) % 4)]
    pointers, scratch = window_height * len(places), Scratch(emitter)
    is_on_stack = pointers <= MAX_STACKED_POINTERS
    table = f.stack(PTR, pointers) if is_on_stack else scratch.take(8 * pointers)

    def point_at_inputs() -> None:
        top, left = this_row * op.strides[0] - size(op.before[0]), first * stride - size(op.before[1])
        across, step = f.integers(places, "i64"), dims.stride_along(source.offset, source_column)
        assert step is not None
        is_across, offsets = f.compare("ult", across + left, size(x.shape[2])), across * size(step)
        with f.loop(0, window_height) as down:
            with emitter.scope({source_row: (line := top + down * op.dilations[0]), source_column: left}):
                inside = emitter.pointer(source.buffer).at(emitter.index(source.offset), element).at(offsets, element)
            is_inside = is_across & f.compare("ult", line, size(x.shape[1]))
            f.store(f.select(is_inside, inside, emitter.pointer(zeros)), table.at(down * len(places), PTR))

    def words(rows: Sequence[Number], at: int, offset: Reg) -> Reg:
        """A word has a byte of each row, or one number and zeros."""
        starts = [f.load(PTR, table.at(down * len(places) + at, PTR)).at(offset, element) for down in rows]
        parts = [f.load(vector.of(element.element), start, emitter.mask) for start in starts]
        return _as_words(parts) if len(parts) > 1 else parts[0].convert("zext", vector.element)

    def convolve() -> None:
        offset = emitter.index(channel.dim, first_lane=True)
        sums = [f.variable(0, vector) for _ in range(pixels)]

        def add_rows(group: Number, rows: Sequence[Number]) -> None:
            line = emitter.pointer(filters).at(group * (window_width * size(channels)) + offset)

            @functools.cache  # A tap is loaded when first needed, so that a wide window does not fill the registers.
            def weight(tap: int) -> Reg:
                return f.load(vector, line.at(tap * size(channels)), emitter.mask)

            for at, across in enumerate(columns):
                item = words(rows, at, offset)
                for pixel, total in enumerate(sums):
                    tap, between = divmod(across - pixel * stride, dilation)
                    if not between and 0 <= tap < window_width:
                        total.set(dot.add(total.get(), item, weight(tap)))

        if is_in_bytes:
            for top in range(0, window_height, 4):
                add_rows(top // 4, range(window_height)[top : top + 4])
        else:
            with f.loop(0, window_height) as down:
                add_rows(down, [down])
        epilogue.store_vectors(
            emitter, [total.get() for total in sums], column, first, size(width) if width % pixels != 0 else None
        )

    with f.loop(emitter.begin, emitter.end) as unit:
        this_row = unit % size(height)
        with emitter.scope({image: unit // size(height), row: this_row}), f.loop(0, size(width), pixels) as first:
            point_at_inputs()
            emitter.vector_loop(channel, 0, size(channels), vector.lanes, convolve)

    cost = width * channels * (window_height * window_width + 2 * epilogue.cost) // (2 * vector.lanes)
    units, scratch_bytes = unless_empty(images * height, node.output), 0 if is_on_stack else scratch.size
    lowering.launch(emitter, "depthwise", units, cost, scratch_bytes, operations=product_operations(node))
    if filters is not source.buffer:  # They are read whole.
        lowering.note_bands(epilogue.bands(lowering, node, width, 1))


def _rows_in_words(lowering: Lowering, weights: Value) -> Buffer:
    """As [groups of four rows, taps, channels, rows of a group]."""
    array = weights.constant
    assert array is not None

    def pack(packed: Array) -> None:
        for row, taps in enumerate(array):
            packed[row // 4, ..., row % 4] = taps[:, 0]

    return lowering.weights(array, "rows in words", (-(-len(array) // 4), array.shape[1], array.shape[3], 4), pack)


def _as_words(rows: Sequence[Reg]) -> Reg:
    """From two to four vectors of bytes. The bytes that are left over meet weights of zero."""
    f, lanes = rows[0].function, rows[0].type.lanes
    if lanes < 4:
        return functools.reduce(operator.or_, (row.convert("zext", "i32") << 8 * at for at, row in enumerate(rows)))
    picks = [min(row, len(rows) - 1) * lanes + lane for lane in range(lanes) for row in range(4)]
    return f.picked(rows, picks).reinterpret("i32")


def _pixels_at_once(width: Dim, registers: int) -> int:
    most = min(registers, MAX_PIXELS)
    return even_share(width, most) if isinstance(width, int) else most
