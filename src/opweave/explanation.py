"""What `Model.explain` returns."""

from __future__ import annotations

from collections import Counter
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
        rows = [("node", "op", "provider", "reason"), *(tuple(map(printable, astuple(node))) for node in self.nodes)]
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        counts = Counter(node.provider for node in self.nodes)
        return "\n".join([*lines, ", ".join(f"{count} on {provider}" for provider, count in counts.items())])
