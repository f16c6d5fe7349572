"""Finds the tensor arrays of TensorFlow 1 that can be lists, so that their loops stay compiled.

An array is mutable, and its flow is a dummy that orders nodes. But if each node's flow has come through every write
that precedes the node, then the flow may as well be the array's contents.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from opweave.frontends.tensorflow.nodes import Node, producer
from opweave.limits import check_time

AS_LIST = "\0list "  # Before the name of an operator whose flow is a list.
_WRITERS = ("TensorArrayWriteV3", "TensorArrayScatterV3")
_READERS = ("TensorArrayReadV3", "TensorArrayGatherV3", "TensorArrayConcatV3", "TensorArraySizeV3")
_PASSERS = ("Identity", "Enter", "Exit", "Merge", "Switch", "NextIteration")


def with_lists(nodes: Mapping[str, Node], visible: Collection[str]) -> Mapping[str, Node]:
    """The tensors that are `visible` are fed or asked for."""
    if not (arrays := [node for node in nodes.values() if node.op == "TensorArrayV3"]):
        return nodes
    edges, changed = _Edges(nodes), dict(nodes)
    for array in arrays:
        for node in edges.users_of_list(array, visible):
            settings = {"dynamic_size": array["dynamic_size"]}
            changed[node.name] = replace(node, op=AS_LIST + node.op, decoded=settings)
    return changed


def _reached(start: Iterable[str], following: Callable[[str], Iterable[str]]) -> set[str]:
    found = set(waiting := list(start))
    while waiting:
        check_time()
        new = set(following(waiting.pop())) - found
        found |= new
        waiting += new
    return found


class _Edges:
    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.nodes = nodes
        self.readers: dict[str, list[Node]] = defaultdict(list)  # By tensor.
        self.followers: dict[str, list[str]] = defaultdict(list)  # By node, within one iteration.
        for node in nodes.values():
            for tensor in node.inputs:
                self.readers[tensor].append(node)
            for name in (*map(producer, node.inputs), *node.controls) if node.op != "NextIteration" else ():
                self.followers[name].append(node.name)

    def _copies(self, tensor: str, ops: Collection[str]) -> set[str]:
        """The tensor, and what becomes of it through these operators."""

        def following(tensor: str) -> list[str]:
            passers = [node for node in self.readers[tensor] if node.op in ops]
            return [f"{node.name}:{at}" for node in passers for at in range(1 + (node.op == "Switch"))]

        return _reached([tensor], following)

    def users_of_list(self, array: Node, visible: Collection[str]) -> list[Node]:
        """The array's node and those that use it, or none if it has to stay an array."""
        handles = self._copies(f"{array.name}:0", _PASSERS)
        flows = self._copies(f"{array.name}:1", _PASSERS + _WRITERS)
        touching = {node: None for tensor in sorted(handles | flows) for node in self.readers[tensor]}
        users = [node for node in touching if node.op not in _PASSERS]
        is_private = (handles | flows).isdisjoint(visible) and all(_keeps_to(node, handles, flows) for node in touching)
        writers = [node for node in users if node.op in _WRITERS]
        if not is_private or not writers or not all(self._is_followed(each, users) for each in writers):
            return []
        enters = [node for node in touching if node.op == "Enter" and node.inputs[0] in flows]
        fixed = [node for node in enters if node["is_constant"]]
        carrying = {node["frame_name"] for node in enters if not node["is_constant"]}
        unchanging = set().union(*(self._copies(f"{node.name}:0", _PASSERS) for node in fixed))
        if any(node["frame_name"] in carrying for node in fixed) or any(x.inputs[-1] in unchanging for x in writers):
            return []
        return [array, *users]

    def _is_followed(self, writer: Node, users: Collection[Node]) -> bool:
        """Whether the flow from a write goes into or around a loop, and to every user that waits for the write."""
        within_iteration = [op for op in _PASSERS + _WRITERS if op != "NextIteration"]
        flows = self._copies(f"{writer.name}:0", within_iteration)
        if not any(node.op in ("Enter", "NextIteration") for tensor in flows for node in self.readers[tensor]):
            return False
        unaware = {node.name for node in users if node is not writer and node.inputs[-1] not in flows}
        return not unaware or unaware.isdisjoint(_reached([writer.name], self.followers.__getitem__))


def _keeps_to(node: Node, handles: set[str], flows: set[str]) -> bool:
    """Whether the node takes the handle and the flow only as such, and no others."""
    kinds = ["handle" if each in handles else "flow" if each in flows else "" for each in node.inputs]
    if node.op in _PASSERS:
        return not any(kinds[1:]) if node.op == "Switch" else len(set(kinds)) == 1
    return node.op in _WRITERS + _READERS and (kinds[0], kinds[-1]) == ("handle", "flow") and not any(kinds[1:-1])
