"""Reading a checkpoint, which only the model's own is, and only while the model is loaded."""

from __future__ import annotations

from collections.abc import Sequence

from opweave.errors import InvalidModelError, UnsupportedError, quoted
from opweave.frontends.tensorflow.blocks import Binding
from opweave.frontends.tensorflow.lowering import Lowering
from opweave.frontends.tensorflow.nodes import Node
from opweave.frontends.tensorflow.signatures import lowers, refuse
from opweave.ir.dtypes import STRING, Array

TOUCHES_FILES = "it reads or writes a file that the graph names"

refuse("SaveV2", "Save", "SaveSlices", "MergeV2Checkpoints", because=f"{TOUCHES_FILES}; use Model.save_state")
refuse("Restore", "RestoreSlice", because="it reads a checkpoint in the format from before TensorFlow 0.12")
refuse("ReadFile", "WriteFile", "MatchingFiles", "ImmutableConst", "LoadAndRemapMatrix", because=TOUCHES_FILES)
refuse("PyFunc", "PyFuncStateless", "EagerPyFunc", because="it calls Python code of the process that built the graph")


@lowers("RestoreV2")
def restore(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    if lowering.checkpoint is None:
        raise UnsupportedError(f"{TOUCHES_FILES}. A model's own checkpoint is restored when the model is loaded.")
    node.check_input_count()
    keys, places = (_strings(lowering, each) for each in inputs[1:])
    if len(keys) != node.output_count:
        raise InvalidModelError(f"it names {len(keys)} tensors, but gives {node.output_count}.")
    return [lowering.constant(_part(lowering.checkpoint.tensor(key), place)) for key, place in zip(keys, places)]


def _strings(lowering: Lowering, binding: Binding) -> list[bytes]:
    if not isinstance(binding, str) or (array := lowering.constants.get(binding)) is None or array.dtype != STRING:
        raise UnsupportedError("the names and slices of what it restores must be constant strings.")
    return list(array.flat)


def _part(whole: Array, place: bytes) -> Array:
    """A place is the whole shape and then "start,length" or "-" for each axis, such as "10 4 0,5:-"."""
    if not place:
        return whole
    try:
        bounds = [None if each == b"-" else list(map(int, each.split(b","))) for each in place.split()[-1].split(b":")]
        return whole[tuple(slice(None) if each is None else slice(each[0], each[0] + each[1]) for each in bounds)]
    except (ValueError, IndexError):
        raise InvalidModelError(f"{quoted(place.decode(errors='replace'))} is no slice of {whole.shape}.") from None
