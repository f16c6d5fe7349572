"""The number of channels in a block of the com.microsoft.nchwc operators.

It is that of the processor on which ONNX Runtime saved the file, 8 or 16, and the file does not record it. It is
found from the shapes if they allow only one size, else from the weights of a whole network, else it is this
processor's, as ONNX Runtime assumes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from onnx import NodeProto, helper

from opweave.frontends.onnx.domains import NCHWC
from opweave.ir.dtypes import Array

MIN_FILTERS = 1024  # Fewer are no trained network, and may follow a pattern that misleads.
MIN_DEVIATIONS = 6  # How far from chance the weights must point to one size.


def note_block_size(nodes: Sequence[NodeProto], constants: Mapping[str, Array]) -> None:
    """Give the graph's nodes of this domain an attribute `block_size`, unless they have one."""
    blocked = [node for node in nodes if node.domain == NCHWC and _attribute(node, "block_size") is None]
    if not blocked:
        return
    convs = [node for node in blocked if node.op_type == "Conv" and len(node.input) > 1 and node.input[1] in constants]
    weighted = [(node, weights) for node in convs if (weights := constants[node.input[1]]).ndim == 4]
    size = (
        _from_shapes(nodes, weighted, constants) or _from_weights([each for _, each in weighted]) or host_block_size()
    )
    for node in blocked:
        node.attribute.append(helper.make_attribute("block_size", size))


def host_block_size() -> int:
    from opweave.providers.cpu.target import host_targets  # It loads LLVM, which few files need at this point.

    return 16 if host_targets().keys() & {"avx512", "neon"} else 8


def _attribute(node: NodeProto, name: str) -> int | None:
    return next((each.i for each in node.attribute if each.name == name), None)


def _from_shapes(
    nodes: Sequence[NodeProto], convs: Sequence[tuple[NodeProto, Array]], constants: Mapping[str, Array]
) -> int | None:
    makers = {name: node.op_type for node in nodes if node.domain == NCHWC for name in node.output}
    filter_counts = {name: len(weights) for node, weights in convs for name in node.output}
    allowed = set()
    for node, weights in convs:
        filters, channels = weights.shape[:2]
        is_grouped = (_attribute(node, "group") or 1) > 1
        # Fewer channels than a block are read as they are, and more are padded to whole blocks.
        is_blocked = channels > 16 or (channels > 1 and is_grouped) or (channels > 1 and node.input[0] in makers)
        if filters % 16 or (is_blocked and channels % 16):
            return 8
        if 8 < channels < 16:
            allowed.add(16)
    for node in nodes:
        source = node.input[0] if node.input else ""
        if node.op_type == "ReorderOutput" and filter_counts.get(source, 0) - (_attribute(node, "channels") or 0) >= 8:
            allowed.add(16)
        # To broadcast between blocked tensors, the optimiser splits the block off as a fifth axis.
        if node.op_type == "Reshape" and source in makers and len(node.input) == 2:
            shape = constants.get(node.input[1])
            allowed |= {8, 16} & set(shape[4:].tolist() if shape is not None and shape.shape == (5,) else ())
    return min(allowed, default=None)


def _from_weights(tensors: Sequence[Array]) -> int | None:
    """Filters differ in magnitude. Of 16, the second 8 follow the first in blocks of 8, and are woven in with 16."""
    votes: list[Array] = []
    for weights in tensors:
        taps = math.prod(weights.shape[1:])
        if weights.dtype != np.float32 or len(weights) % 16 or taps % 2 or not weights.size:
            continue
        # [16 filters, first or second half of them, even or odd run of 8, place in the run]
        with np.errstate(all="ignore"):
            levels = np.log(np.abs(weights).reshape(-1, 2, taps // 2, 2, 8).mean(2) + 1e-30)
            levels -= levels.mean(-1, keepdims=True)
            between_runs, between_halves = (np.abs(np.diff(levels.sum(axis), axis=1)) for axis in (1, 2))
            votes.append(np.nan_to_num(np.sign(between_runs - between_halves)).ravel())
    count, lead = sum(each.size for each in votes), sum(float(each.sum()) for each in votes)
    if 2 * count < MIN_FILTERS or abs(lead) < MIN_DEVIATIONS * math.sqrt(count):
        return None
    return 16 if lead > 0 else 8
