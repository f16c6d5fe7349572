"""Reference and resource variables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError, UnsupportedError, quoted
from opweave.frontends.tensorflow.blocks import Binding, Handle, first_name
from opweave.frontends.tensorflow.lowering import EFFECTS, Lowering, flag_of
from opweave.frontends.tensorflow.nodes import Node
from opweave.frontends.tensorflow.resources import Variable
from opweave.frontends.tensorflow.signatures import lowers, tf_op
from opweave.frontends.tensorflow.tensors import DataType, DeclaredShape
from opweave.frontends.translation import Scope
from opweave.ir import dims
from opweave.ir.containers import ItemType
from opweave.ir.dtypes import BOOL, INT64, STRING, DType
from opweave.ir.graph import Value
from opweave.ops import checks

ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # The shared name of what is not shared.


def resource_name(lowering: Lowering, node: Node, shared_name: bytes, container: bytes = b"") -> str:
    name = shared_name.decode(errors="replace")
    name = lowering.path_of(node) if name in ("", ANONYMOUS) else name
    return name if container in (b"", b"localhost") else f"{container.decode(errors='replace')}/{name}"


def declared(lowering: Lowering, name: str, dtype: DataType, shape: DeclaredShape, *, is_reference: bool) -> Handle:
    if isinstance(dtype, str):
        raise UnsupportedError(f"it is a variable of type {dtype}, but variables must hold tensors.")
    lowering.declare(name, ItemType(dtype, shape))
    return Handle((name,), is_reference)


@lowers("VarHandleOp", "VariableV2", "Variable")
def variable(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    name = resource_name(lowering, node, node["shared_name"], node["container"])
    shape = None if node.op == "Variable" and node["shape"] == () else node["shape"]  # It cannot tell the two apart.
    return [declared(lowering, name, node["dtype"], shape, is_reference=node.op != "VarHandleOp")]


@lowers("_VarHandlesOp")
def variables(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    lists = [node[name] for name in ("shared_names", "containers", "dtypes", "shapes")]
    if any(len(each) != node["N"] for each in lists):
        raise InvalidModelError(f"N is {node['N']}, but its lists have {[len(each) for each in lists]} items.")
    handles = []
    for at, (shared_name, container, dtype, shape) in enumerate(zip(*lists)):
        name = resource_name(lowering, node, shared_name, container)
        name += f":{at}" * (shared_name.decode(errors="replace") in ("", ANONYMOUS))
        handles.append(declared(lowering, name, dtype, shape, is_reference=False))
    return handles


@lowers("TemporaryVariable")
def temporary(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    """It is never declared, so it does not outlive the run. It starts as zeros."""
    if isinstance(dtype := node["dtype"], str):
        raise UnsupportedError(f"it is a variable of type {dtype}, but variables must hold tensors.")
    name, shape = lowering.new_name(node.name), [size or 0 for size in node["shape"] or ()]
    blank = b"" if dtype == STRING else 0

    def zeros(scope: Scope) -> list[Value]:
        return [ops.broadcast_to(scope.graph.constant(blank, dtype), shape)]

    # What it held before is never read, but a branch or a loop around this node hands it on.
    lowering.constants[first_name(name)] = np.full([0] * len(shape), blank, dtype)
    lowering.constants[first_name(flag_of(name))] = np.array(True)
    [lowering.block.latest[name]] = lowering.add(node.source, [], [name], zeros)
    return [Handle((name,), is_reference=True)]


@lowers("DestroyTemporaryVariable")
def destroy_temporary(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    node.check_input_count()
    if isinstance(inputs[0], Handle) and inputs[0].variables[0] in lowering.variables:
        raise InvalidModelError(f"it is given {quoted(inputs[0].variables[0])}, which is not a temporary variable.")
    return [lowering.value(node.source, inputs[0])]


@lowers("DestroyResourceOp")
def destroy(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    def must_exist(scope: Scope, is_initialised: Value, token: Value) -> list[Value]:
        checks.require_when_reached(is_initialised, "its resource does not exist, and ignore_lookup_error is false.")
        return [token]

    block = lowering.block
    for handle in inputs:
        for name in handle.variables if isinstance(handle, Handle) else ():
            if not node["ignore_lookup_error"]:
                reads = [block[flag_of(name)], block[EFFECTS]]
                [block.latest[EFFECTS]] = lowering.add(node.source, reads, [EFFECTS], must_exist)
            block.latest[flag_of(name)] = lowering.constant(False)
    return []


@lowers("MutexV2", "MutexLock", "ConsumeMutexLock")
def mutex(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    """Nodes run one at a time, and so do runs that change the state."""
    return [lowering.constant(True, node.name) for _ in node.outputs]


@tf_op("ReadVariableOp")
def read(resource: Variable, *, dtype: DataType) -> Value:
    if resource.held.dtype != dtype:
        raise InvalidModelError(f"the variable holds {resource.held.type}, but it is read as {dtype}.")
    return resource.read()


@tf_op("_ReadVariablesOp")
def read_each(resources: list[Variable], *, dtypes: tuple[DataType, ...]) -> list[Value]:
    if len(resources) != len(dtypes):
        raise InvalidModelError(f"it reads {len(resources)} variables, but has {len(dtypes)} dtypes.")
    return [read(resource, dtype=dtype) for resource, dtype in zip(resources, dtypes)]


@tf_op("VarIsInitializedOp", "IsVariableInitialized")
def is_initialised(resource: Variable) -> Value:
    return resource.is_initialised


@tf_op("VariableShape")
def variable_shape(resource: Variable, *, out_type: DType) -> Value:
    return ops.sizes_as(resource.held.graph, resource.read().shape, out_type)


@tf_op("AssignVariableOp", updates=True)
def assign(resource: Variable, value: Value, *, validate_shape: bool) -> None:
    """The first value may have any shape."""
    if validate_shape and value.shape != (shape := resource.held.shape):
        fits = dims.product(map(dims.equal, value.shape, shape)) * (value.rank == len(shape))
        holds = ~resource.is_initialised | value.graph.from_dims(fits, BOOL)
        checks.require_when_reached(holds, "the shape of the value is {}, but it must be {}.", value.shape, shape)
    resource.write(value)


@tf_op("Assign", updates=True)
def assign_to_reference(reference: Variable, value: Value, *, validate_shape: bool) -> None:
    """Before its first value, a reference has the shape that it was declared with."""
    reference.write(ops.require_shape(value, reference.held.shape, "the value") if validate_shape else value)


@tf_op("AssignAddVariableOp", "AssignAdd", updates=True)
def assign_add(resource: Variable, value: Value) -> None:
    resource.write(resource.read() + ops.require_shape(value, resource.held.shape, "the value"))


@tf_op("AssignSubVariableOp", "AssignSub", updates=True)
def assign_subtract(resource: Variable, value: Value) -> None:
    resource.write(resource.read() - ops.require_shape(value, resource.held.shape, "the value"))


@tf_op("CountUpTo", "ResourceCountUpTo", updates=True)
def count_up_to(counter: Variable, *, limit: int) -> Value:
    before = ops.require_shape(counter.read(), (), "the counter")
    checks.require_when_reached(ops.cast(before, INT64) < limit, f"the counter has reached its limit of {limit}.")
    counter.write(before + 1)
    return before
