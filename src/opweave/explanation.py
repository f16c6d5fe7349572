"""What `Model.explain` returns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from opweave.errors import printable


@dataclass(frozen=True)
class NodeExplanation:
    name: str
    op: str
    provider: str
    reason: str  # Empty for a node that runs on the first provider with nothing to remark.


@dataclass(frozen=True, repr=False)
class Explanation:
    nodes: tuple[NodeExplanation, ...]

    def __repr__(self) -> str:
        table = aligned([("node", "op", "provider", "reason"), *map(astuple, self.nodes)])
        counts = Counter(node.provider for node in self.nodes)
        return "\n".join([table, ", ".join(f"{count} on {provider}" for provider, count in counts.items())])


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table for a terminal."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
