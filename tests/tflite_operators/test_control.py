from dataclasses import replace

import numpy as np
from litert import RESOURCE, Builder, Case, T, assert_matches_litert, integers, out, stored, table_tests
from ml_dtypes import bfloat16
from oracle import normal
from tflite_graphs import F32, assign, call_once, concat, f32, handle, i32, if_, initialised, op, repeat

import opweave
from opweave import InvalidModelError, UnsupportedError

PLAIN = [F32, np.float16, np.float64, np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, bool, np.complex64]
PLAIN += [np.uint16, np.uint64, bfloat16, np.complex128]
WORDS = np.array([b"one", b"", b"\xff two"], object)
THREE = np.array(3, np.int32)


def pair(dtype, *encoding):
    """Two different tensors of one type."""
    if dtype is object:
        return [T(WORDS), T(WORDS[::-1].copy())]
    return [
        T(integers(3, seed=seed, low=0, high=1 if dtype is bool else 99).astype(dtype), *encoding) for seed in (0, 1)
    ]


def like(x):
    return out(x.data.dtype, x.scale, x.zero_point, x.data.shape)


def choice(builder, case):
    condition, *operands = map(builder.tensor, case.inputs)
    kind = like(case.inputs[1])
    return if_(builder, condition, operands, [kind] * 2, [kind], lambda a, b: [a], lambda a, b: [b])


def swaps(builder, case):
    a, b, times = map(builder.tensor, case.inputs)
    kind = like(case.inputs[0])

    def body(a, b):
        """LiteRT goes wrong if a result is merely another of the inputs."""
        return [op(builder, "RESHAPE", each, i32(3), dtype=kind) for each in (b, a)]

    return repeat(builder, times, [a, b], [kind] * 2, body)


def delay(builder, case):
    """Gives what the run before was fed."""
    fed, first = case.inputs
    variable = initialised(builder, "previous", replace(first, stored=True))
    previous = op(builder, "READ_VARIABLE", variable, dtype=like(fed))
    assign(builder, variable, fed)
    return [previous]


def called(builder, case):
    kind = like(case.inputs[0])
    index = builder.nested(lambda a, b: [concat(builder, 0, b, a, dtype=replace(kind, shape=(6,)))], kind, kind)
    composite = {"name": "any.name", "decomposition_subgraph_index": index, "composite_attributes": [0, 0, 1]}
    options = ("CallOptions", {"subgraph": index}) if case.op == "CALL" else ("StableHLOCompositeOptions", composite)
    return builder.operator(case.op, case.inputs, [replace(kind, shape=(6,))], options)


def inlined(builder, case):
    a, b = map(builder.tensor, case.inputs)
    return [concat(builder, 0, b, a, dtype=like(case.inputs[0]))]


def at_dtype(name, a, b):
    is_text = a.data.dtype == object
    rows = [
        Case(f"{name}_true", "IF", [np.array([True]), a, b], graph=choice),
        Case(name, "WHILE", [a, b, THREE], graph=swaps),
    ]
    if not is_text:
        rows += [Case(name, each, [a, b], graph=delay, runs=2) for each in ("READ_VARIABLE", "ASSIGN_VARIABLE")]
    if a.data.dtype in (F32, np.float16, np.int8, np.uint8, np.int16, np.int32, np.int64, bool):
        rows += [
            Case(name, "STABLEHLO_COMPOSITE", [a, b], graph=called),
            Case(name, "CALL", [a, b], graph=called, equivalent=inlined),
        ]
    return [replace(row, on_host=is_text) for row in rows]


def uneven_branches(builder, case):
    condition, x = map(builder.tensor, case.inputs)
    branches = lambda x: [concat(builder, 0, x, x)], lambda x: [op(builder, "SUM", x, i32(0))]
    return if_(builder, condition, [x], [out(F32, shape=(2, 3))], [out(F32)], *branches)


def growing(builder, case):
    x, times = map(builder.tensor, case.inputs)

    def body(rows, step):
        return [concat(builder, 0, op(builder, "MUL", rows, step), rows), step]

    return repeat(builder, times, [x, stored(normal(3))], [out(F32, shape=(1, 3)), out(F32, shape=(3,))], body)


def gaining_axes(builder, case):
    x, times = map(builder.tensor, case.inputs)
    return repeat(builder, times, [x], [out(F32, shape=(3,))], lambda x: [op(builder, "EXPAND_DIMS", x, i32(0))])


def nested_loops(builder, case):
    x, times = map(builder.tensor, case.inputs)
    kinds = [out(F32, shape=(3,))]

    def outer(x):
        return repeat(builder, stored(THREE), [x], kinds, lambda x: [op(builder, "ADD", x, f32(1))])

    return repeat(builder, times, [x], kinds, outer)


def _accumulate(builder, variable, x):
    assign(builder, variable, op(builder, "ADD", op(builder, "READ_VARIABLE", variable, shape=(3,)), x))


def variable_in_loop(builder, case):
    """The handle goes round the loop."""
    x, times = map(builder.tensor, case.inputs)
    variable, kinds = initialised(builder, "total", stored(normal(3))), [out(RESOURCE), out(F32, shape=(3,))]
    after, _ = repeat(builder, times, [variable, x], kinds, lambda v, x: _accumulate(builder, v, x) or [v, x])
    return [op(builder, "READ_VARIABLE", after, shape=(3,))]


def variable_in_branch(builder, case):
    """One branch finds the variable by its name, and the other leaves it alone."""
    condition, x = map(builder.tensor, case.inputs)
    variable, kinds = initialised(builder, "total", stored(normal(3))), [out(F32, shape=(3,))]
    before = op(builder, "READ_VARIABLE", variable, shape=(3,))
    branches = lambda x: _accumulate(builder, handle(builder, "total"), x) or [x], lambda x: [x]
    if_(builder, condition, [x], kinds, kinds, *branches)
    return [before, op(builder, "READ_VARIABLE", variable, shape=(3,))]


def growing_variable(builder, case):
    variable = initialised(builder, "history", stored(normal(1)))
    longer = concat(builder, 0, op(builder, "READ_VARIABLE", variable), case.inputs[0])
    assign(builder, variable, longer)
    return [longer]


def uninitialised(builder, case):
    variable = handle(builder, "scratch")
    assign(builder, variable, case.inputs[0])
    return [op(builder, "READ_VARIABLE", variable, shape=(3,))]


def table(keys, values):
    kinds = {"table_id": 4, "key_dtype": keys.dtype, "value_dtype": values.dtype}
    return lambda builder: op(builder, "HASHTABLE", options=("HashtableOptions", kinds), dtype=RESOURCE, shape=(1,))


def lookups(name, keys, values, wanted):
    """Only the first import counts, and of equal keys the first."""
    new_handle = table(keys, values)

    def fill(builder):
        for each in (values, values[::-1]):
            builder.operator("HASHTABLE_IMPORT", [new_handle(builder), stored(keys), stored(each)], [])

    def results(builder, fed):
        found = op(builder, "HASHTABLE_FIND", new_handle(builder), fed, stored(values[1:2]), dtype=values.dtype)
        return [found, op(builder, "HASHTABLE_SIZE", new_handle(builder), dtype=np.int64)]

    def at_load(builder, case):
        call_once(builder, lambda: fill(builder))
        return results(builder, wanted)

    def in_each_run(builder, case):
        fill(builder)
        return results(builder, wanted)

    def in_branch(builder, case):
        call_once(builder, lambda: fill(builder))
        fed, condition = builder.tensor(wanted), builder.tensor(np.array([True]))
        branches = [lambda fed: results(builder, fed)] * 2
        kinds = [out(wanted.dtype, shape=wanted.shape)], [out(values.dtype), out(np.int64)]
        return if_(builder, condition, [fed], *kinds, *branches) + results(builder, fed)

    graphs = {"HASHTABLE": at_load, "HASHTABLE_SIZE": at_load, "HASHTABLE_IMPORT": in_each_run}
    rows = (graphs | {"HASHTABLE_FIND": in_branch}).items()
    return [Case(name, each, [wanted], graph=graph, runs=2, on_host=True) for each, graph in rows]


KEYS, NUMBERS = np.array([b"b", b"\xff", b"b", b"a"], object), np.int64([7, -2, 5, 7])
CASES = [
    *(row for dtype in [*PLAIN, object] for row in at_dtype(np.dtype(dtype).name, *pair(dtype))),
    *at_dtype("qint8", *pair(np.int8, 0.1, 3)),
    *at_dtype("quint8", *pair(np.uint8, 0.1, 3)),
    *at_dtype("qint16", *pair(np.int16, 0.1)),
    *(
        Case(f"uneven_{flag}", "IF", [np.array(flag), normal(2, 3)], graph=uneven_branches, on_host=True)
        for flag in (True, False)
    ),
    Case("false", "IF", [np.array([False]), *pair(F32)], graph=choice),
    Case("growing", "WHILE", [normal(1, 3), THREE], graph=growing),
    Case("never", "WHILE", [normal(1, 3), np.array(0, np.int32)], graph=growing),
    Case("gaining_axes", "WHILE", [normal(3), THREE], graph=gaining_axes, on_host=True),
    Case("nested", "WHILE", [normal(3), THREE], graph=nested_loops),
    Case("in_loop", "VAR_HANDLE", [normal(3), THREE], graph=variable_in_loop, runs=3),
    Case("in_branch", "VAR_HANDLE", [np.array([True]), normal(3)], graph=variable_in_branch, runs=2),
    Case("in_other_branch", "VAR_HANDLE", [np.array([False]), normal(3)], graph=variable_in_branch, runs=2),
    Case("uninitialised", "VAR_HANDLE", [normal(3)], graph=uninitialised),
    Case("growing", "CALL_ONCE", [normal(2)], graph=growing_variable, runs=3),
    *lookups("words_to_numbers", KEYS, NUMBERS, np.array([[b"a", b"b"], [b"c", b"\xff"]], object)),
    *lookups("numbers_to_words", NUMBERS, KEYS, np.int64([5, 7, 0])),
]


def chosen_variable(builder, case):
    branches = lambda: [handle(builder, "a")], lambda: [handle(builder, "b")]
    [variable] = if_(builder, case.inputs[0], [], [], [out(RESOURCE)], *branches)
    return [op(builder, "READ_VARIABLE", variable)]


def never_written(builder, case):
    return [op(builder, "READ_VARIABLE", handle(builder, "blank"), shape=(3,))]


def short_body(builder, case):
    return repeat(builder, stored(THREE), case.inputs, [out(F32)], lambda x: [])


ERRORS = [
    (Case("two", "IF", [np.ones(2, bool), *pair(F32)], graph=choice), InvalidModelError, "must have one element"),
    (Case("number", "IF", [normal(1), *pair(F32)], graph=choice), InvalidModelError, "must be one bool"),
    (Case("chosen", "IF", [np.array(True)], graph=chosen_variable), UnsupportedError, "depends on the run"),
    (Case("short_body", "WHILE", [normal(1)], graph=short_body), InvalidModelError, "one for each input"),
    (Case("no_handle", "READ_VARIABLE", [normal(1)]), InvalidModelError, "must come from a VAR_HANDLE"),
    (Case("blank", "READ_VARIABLE", [], graph=never_written), opweave.OpweaveError, '"blank" is read before'),
]

TestTables = table_tests(CASES, errors=ERRORS)


def test_a_table_read_in_a_loop_is_compiled_with_it():
    builder, new_handle = Builder(), table(NUMBERS, KEYS)
    call_once(
        builder, lambda: builder.operator("HASHTABLE_IMPORT", [new_handle(builder), stored(NUMBERS), stored(KEYS)], [])
    )

    def body(total):
        size = op(builder, "HASHTABLE_SIZE", new_handle(builder), dtype=np.int64)
        return [op(builder, "ADD", total, size, dtype=np.int64)]

    model = builder.finish(repeat(builder, THREE, [np.int64([1])], [out(np.int64, shape=(1,))], body))
    assert_matches_litert(model, builder.feeds)
    assert "deferred" not in str(opweave.load(model).explain())
