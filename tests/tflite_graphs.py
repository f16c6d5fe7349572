"""Short ways to write TFLite graphs of builtin operators. Operands are indices or what `Builder.tensor` takes."""

import numpy as np
from litert import RESOURCE, T, out, stored

F32 = np.float32


def op(builder, name, *inputs, options=None, dtype=F32, shape=()):
    """The index of the only result."""
    return builder.operator(name, inputs, [dtype if isinstance(dtype, T) else out(dtype, shape=shape)], options)[0]


def i32(*values):
    return stored(np.int32(values))


def f32(value):
    return stored(F32(value))


def reshape(builder, x, *shape):
    return op(builder, "RESHAPE", x, i32(*shape))


def transpose(builder, x, *order):
    return op(builder, "TRANSPOSE", x, i32(*order))


def concat(builder, axis, *parts, dtype=F32):
    return op(builder, "CONCATENATION", *parts, options=("ConcatenationOptions", {"axis": axis}), dtype=dtype)


def split(builder, x, axis, count):
    options = "SplitOptions", {"num_splits": count}
    return builder.operator("SPLIT", [stored(np.int32(axis)), x], [out(F32)] * count, options)


def mean(builder, x, *axes):
    return op(builder, "MEAN", x, i32(*axes), options=("ReducerOptions", {"keep_dims": True}))


def matmul(builder, a, b, adj_x=False, adj_y=False):
    return op(builder, "BATCH_MATMUL", a, b, options=("BatchMatMulOptions", {"adj_x": adj_x, "adj_y": adj_y}))


def handle(builder, name):
    return op(builder, "VAR_HANDLE", options=("VarHandleOptions", {"shared_name": name}), dtype=RESOURCE)


def assign(builder, variable, value):
    builder.operator("ASSIGN_VARIABLE", [variable, value], [])


def call_once(builder, write):
    """`write` returns nothing."""
    index = builder.nested(lambda: write() or [])
    builder.operator("CALL_ONCE", [], [], ("CallOnceOptions", {"init_subgraph_index": index}))


def initialised(builder, name, value):
    """The handle of a variable that starts as this `T`."""
    call_once(builder, lambda: assign(builder, handle(builder, name), value))
    return handle(builder, name)


def if_(builder, condition, operands, kinds, results, if_true, if_false):
    """`kinds` and `results` describe the operands and the results, as `out` does."""
    first, second = (builder.nested(branch, *kinds) for branch in (if_true, if_false))
    options = "IfOptions", {"then_subgraph_index": first, "else_subgraph_index": second}
    return builder.operator("IF", [condition, *operands], results, options)


def repeat(builder, times, operands, kinds, body):
    """A WHILE that counts `times` down to 0."""
    kinds = [out(np.int32), *kinds]
    zero, one = stored(np.int32(0)), stored(np.int32(1))
    condition = builder.nested(lambda left, *_: [op(builder, "GREATER", left, zero, dtype=bool)], *kinds)
    step = builder.nested(lambda left, *rest: [op(builder, "SUB", left, one, dtype=np.int32), *body(*rest)], *kinds)
    options = "WhileOptions", {"cond_subgraph_index": condition, "body_subgraph_index": step}
    return builder.operator("WHILE", [times, *operands], kinds, options)[1:]
