"""What is run when a model is loaded: the restoring of its checkpoint, and then its own initialiser."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import numpy as np

from opweave.errors import InvalidModelError, OpweaveError
from opweave.frontends.files import Files
from opweave.frontends.source import State
from opweave.frontends.state import run_once
from opweave.frontends.tensorflow.blocks import Handle
from opweave.frontends.tensorflow.checkpoint import Checkpoint
from opweave.frontends.tensorflow.library import Library
from opweave.frontends.tensorflow.lowering import Lowering
from opweave.frontends.tensorflow.messages import Message, parse_binary
from opweave.frontends.tensorflow.nodes import full_name, split_name
from opweave.frontends.tensorflow.program import Request, program_for
from opweave.ir.containers import ItemType, covering
from opweave.ir.dtypes import STRING, Array
from opweave.ir.prims.state import WriteVariable
from opweave.ir.storage import release_pages

INIT_SIGNATURES = ("__saved_model_init_op", "__saved_model_train_op")
VARIABLE_OPS = ("VarHandleOp", "VariableV2", "Variable")


def asset_paths(files: Files, meta: Message) -> dict[str, Array]:
    """What to feed to each tensor that names an asset."""
    assets = list(meta.asset_file_def)
    if not assets and "saved_model_assets" in meta.collection_def:
        assets = [
            parse_binary("AssetFileDef", each.value)
            for each in meta.collection_def["saved_model_assets"].any_list.value
        ]
    return {
        full_name(each.tensor_info.name): np.array(files.offer(f"assets/{each.filename}"), STRING) for each in assets
    }


def _collected(meta: Message, collection: str) -> list[str]:
    names = meta.collection_def[collection].node_list.value if collection in meta.collection_def else ()
    return [split_name(name)[0] for name in names]


def _initialisers(meta: Message) -> list[str]:
    if INIT_SIGNATURES[0] in meta.signature_def:
        return [split_name(each.name)[0] for each in meta.signature_def[INIT_SIGNATURES[0]].outputs.values()]
    return _collected(meta, "saved_model_main_op") or _collected(meta, "legacy_init_op")


def _restored_by_name(files: Files, library: Library, meta: Message, checkpoint: Checkpoint) -> dict[str, Array]:
    """What TensorFlow's default saver restores, for a graph that was exported without one."""
    lowering = Lowering(files, library)
    restored: dict[str, Array] = {}
    for stored in meta.collection_def["variables"].bytes_list.value if "variables" in meta.collection_def else ():
        variable = parse_binary("VariableDef", stored)
        node, part = library.nodes.get(split_name(variable.variable_name)[0]), variable.save_slice_info_def
        if node is None or node.op not in VARIABLE_OPS:
            continue  # Freezing a graph leaves its collections as they were.
        [handle] = lowering.node(node, [])
        assert isinstance(handle, Handle)
        [name], whole = handle.variables, checkpoint.tensor((part.full_name or node.name).encode())
        place = tuple(slice(start, start + size) for start, size in zip(part.var_offset[: whole.ndim], part.var_shape))
        array, declared = whole[place] if place else whole, lowering.variables[name]
        if covering(declared, found := ItemType(array.dtype, array.shape)) != declared:
            raise node.blamed(InvalidModelError(f"it is declared as {declared}, but the checkpoint has {found}."))
        WriteVariable(name).access(restored, None, array)
        release_pages(array)
    return restored


def initial_state(
    files: Files,
    library: Library,
    meta: Message,
    assets: Mapping[str, Array],
    prefix: str | None,
    *,
    is_saved_model: bool,
) -> dict[str, Array]:
    """Only a SavedModel must have its checkpoint. Without one, the variables are left uninitialised."""
    resources: dict[str, Array] = {}

    def run(inputs: Mapping[str, Array], targets: list[str], checkpoint: Checkpoint | None = None) -> None:
        request = Request(inputs, (), targets)
        run_once(files, program_for(files, library, request, State(resources), checkpoint), resources)

    saver = meta.saver_def
    has_variables = any(node.op in VARIABLE_OPS for node in library.nodes.values())
    must_exist = is_saved_model and has_variables and bool(saver.restore_op_name)
    if prefix is not None and (must_exist or files.has(f"{prefix}.index")):
        checkpoint = Checkpoint(files, prefix)
        if saver.restore_op_name:
            inputs = {**assets, full_name(saver.filename_tensor_name): np.array(prefix.encode(), STRING)}
            run(inputs, [split_name(saver.restore_op_name)[0]], checkpoint)
        else:
            resources |= _restored_by_name(files, library, meta, checkpoint)
    if targets := _initialisers(meta):
        run(assets, targets)
    elif is_saved_model and (targets := _collected(meta, "table_initializer")):
        # As tf.saved_model.load does. A session would not, so the model may not need them, and they may need feeds.
        with contextlib.suppress(OpweaveError):
            run(assets, targets)
    return resources
