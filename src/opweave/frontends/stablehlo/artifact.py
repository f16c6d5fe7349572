"""What `jax.export` serialises: a FlatBuffer around the module, which says how to call it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opweave.errors import InvalidModelError
from opweave.frontends.flatbuffer import Allowance, Table
from opweave.frontends.stablehlo.cursor import item

_VERSION, _NAME, _INPUTS, _PLATFORMS, _MODULE, _KEPT, _DISTINCT_TYPES, _INPUT_TYPES = 0, 1, 3, 9, 13, 15, 19, 22
_NEWEST_LIKELY_VERSION = 100


@dataclass(frozen=True)
class Artifact:
    module: memoryview
    platforms: Sequence[str]
    sizes: Sequence[Sequence[str]]  # Of each input, as JAX writes them: "3", "batch" or "2*n".
    kept: Sequence[int]  # The inputs that the module takes.


def is_artifact(content: memoryview) -> bool:
    """It has no mark, but its root table comes first, and so survives truncation."""
    try:
        root = Table(content)
        has_fields = all(map(root.has, (_MODULE, _PLATFORMS, _KEPT))) and content[1:4] == bytes(3)
        return has_fields and 0 < root.scalar(_VERSION, "uint16") < _NEWEST_LIKELY_VERSION
    except InvalidModelError:
        return False


def read_artifact(content: memoryview) -> Artifact:
    root = Table(content, what="the exported function", allowance=Allowance(len(content)))
    root.require_whole_string(_NAME)  # It ends the file.
    distinct = root.tables(_DISTINCT_TYPES, "type")
    inputs = [item(distinct, at, "type") for at in root.vector(_INPUT_TYPES, "uint32").tolist()]
    sizes = [each.strings(1) for each in inputs or root.tables(_INPUTS, "input")]
    return Artifact(root.bytes(_MODULE), root.strings(_PLATFORMS), sizes, root.vector(_KEPT, "uint16").tolist())
