"""What convolutions and pools share. ONNX puts channels before space; these transposes cancel between layers."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.signatures import Ints, one_of
from opweave.ir.dims import Dim, Shape
from opweave.ir.graph import Value
from opweave.ops import windows
from opweave.ops.windows import Sliding

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
WINDOW_TOO_LARGE = "the window spans {}, but it must fit in the padded input, whose spatial sizes are {}."


def spatial_shape(x: Value) -> Shape:
    if x.rank < 3:
        raise InvalidModelError(f"the input is {x.type}, but it needs batch, channel and spatial axes.")
    return x.shape[2:]


def channels_last(x: Value) -> Value:
    return ops.move_axis(x, 1, len(spatial_shape(x)) + 1)


def channels_first(x: Value) -> Value:
    return ops.move_axis(x, -1, 1)


def checked_list(name: str, values: Ints, count: int, least: int) -> Ints:
    """An attribute with `count` entries, each of which is `least` by default."""
    if values and len(values) != count:
        raise InvalidModelError(f"{name} is {list(values)}, but for this input it must have {count} entries.")
    if any(value < least for value in values):
        raise InvalidModelError(f"{name} is {list(values)}, but each entry must be at least {least}.")
    return values or (least,) * count


def halves(totals: Sequence[Dim], auto_pad: str) -> tuple[Shape, Shape]:
    less, more = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def explicit_sliding(rank: int, auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> Sliding:
    is_explicit = one_of("auto_pad", auto_pad or "NOTSET", AUTO_PADS) == "NOTSET"
    pads = checked_list("pads", pads if is_explicit else (), 2 * rank, 0)
    strides, dilations = checked_list("strides", strides, rank, 1), checked_list("dilations", dilations, rank, 1)
    return Sliding(strides, dilations, pads[:rank], pads[rank:])


def sliding(space: Shape, window: Shape, auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> Sliding:
    moving = explicit_sliding(len(space), auto_pad, pads, strides, dilations)
    if not auto_pad.startswith("SAME"):
        return moving
    totals = windows.same_padding(space, window, moving.strides, moving.dilations)
    return Sliding(moving.strides, moving.dilations, *halves(totals, auto_pad))


def padded_sizes(space: Shape, moving: Sliding) -> Shape:
    return tuple(before + size + after for before, size, after in zip(moving.before, space, moving.after))
