from dataclasses import replace

import numpy as np
from litert import Case, T, out, stored, table_tests
from litert_samples import BYTES, QUANTISED, fused, result, sample

from opweave import InvalidModelError

KINDS = {
    "MEAN": f"float32 int32 int64 {QUANTISED}",
    "SUM": f"float32 int32 int64 bool {QUANTISED}",
    "REDUCE_PROD": "float32 int8 uint8 int16 int32 int64 bool qint8 qint16",
    "REDUCE_MAX": f"float32 int8 uint8 int16 int32 int64 bool {QUANTISED}",
    "REDUCE_MIN": f"float32 int8 uint8 int16 int32 int64 bool {QUANTISED}",
    "REDUCE_ANY": "bool",
    "REDUCE_ALL": "bool",
}
STEPS = {"MEAN": 0.029, "SUM": 0.11, "REDUCE_PROD": 0.9}


def reducer(keep_dims=False):
    return "ReducerOptions", {"keep_dims": keep_dims}


def reduction(op, kind):
    outputs = result(kind, STEPS[op]) if op in STEPS else None
    return Case(kind, op, [sample(kind, 2, 3, 19), stored(np.int32([1]))], reducer(kind in BYTES), outputs)


def position(op, kind, dtype=np.int32):
    options = f"Arg{op[4:].title()}Options", {"output_type": dtype}
    return Case(kind, op, [sample(kind, 5, 40), stored(np.int32([-1]))], options, [out(dtype)])


def pool(op, kind, name="", padding="SAME", window=(3, 2), activation="NONE"):
    sizes = {"filter_height": window[0], "filter_width": window[1], "stride_h": 2, "stride_w": 1}
    return Case(
        kind + name, op, [sample(kind, 2, 7, 6, 5)], fused("Pool2DOptions", activation, padding=padding, **sizes)
    )


def softmax(kind, name="", outputs=None, beta=1.0, step=0.11):
    outputs = outputs or result(kind, 2**-7 if kind == "qint16" else 2**-8, -128)
    return Case(kind + name, "SOFTMAX", [sample(kind, 30, 11, step=step)], ("SoftmaxOptions", {"beta": beta}), outputs)


def local_response(radius):
    options = "LocalResponseNormalizationOptions", {"radius": radius, "bias": 1.5, "alpha": 0.1, "beta": 0.6}
    return Case(f"radius_{radius}", "LOCAL_RESPONSE_NORMALIZATION", [sample("float32", 1, 2, 3, 7)], options)


CASES = [
    *(reduction(op, kind) for op, kinds in KINDS.items() for kind in kinds.split()),
    Case(
        "space", "MEAN", [sample("qint8", 2, 7, 7, 19), stored(np.int32([2, 1, -2]))], reducer(), result("qint8", 0.01)
    ),
    Case("fed_axes", "SUM", [sample("float32", 2, 3, 4), np.int32([0, -1])], reducer(True)),
    Case("no_axes", "MEAN", [sample("float32", 2, 3), np.int32([])], reducer()),
    Case("empty", "SUM", [sample("float32", 2, 0), stored(np.int32(1))], reducer()),
    *(
        Case("empty", op, [sample("float32", 2, 0), stored(np.int32(1))], reducer())
        for op in ("REDUCE_MAX", "REDUCE_MIN")
    ),
    Case("large", "MEAN", [np.int32([[2**31 - 1, 2**31 - 3], [-3, 0]]), stored(np.int32(1))], reducer()),
    *(
        position(op, kind, np.int64 if kind == "float32" else np.int32)
        for op in ("ARG_MAX", "ARG_MIN")
        for kind in f"float32 int8 uint8 int32 bool {BYTES}".split()
    ),
    *(
        Case(kind, "CUMSUM", [sample(kind, 4, 3), stored(np.int32(-2))], ("CumsumOptions", options))
        for kind, options in [
            ("float32", {}),
            ("int32", {"exclusive": True}),
            ("int64", {"exclusive": True, "reverse": True}),
        ]
    ),
    *(
        pool(op, kind)
        for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D")
        for kind in f"float32 int8 uint8 int16 {QUANTISED}".split()
    ),
    *(
        pool(op, kind, "_valid", "VALID", (4, 6), "RELU_N1_TO_1")
        for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D")
        for kind in ("float32", "qint8")
    ),
    pool("AVERAGE_POOL_2D", "qint16", "_large", window=(20, 20)),
    pool("MAX_POOL_2D", "float32", "_tanh_ignored", activation="TANH"),
    pool("L2_POOL_2D", "float32", activation="RELU6"),
    *(softmax(kind) for kind in f"float32 float16 {QUANTISED}".split()),
    *(softmax(kind, "_beta", beta=0.3) for kind in ("float32", "qint8", "qint16")),
    softmax("qint8", "_coarse", step=20),
    *(softmax(kind, "_to_int16", [out(np.int16, 2**-16, -(2**15))]) for kind in BYTES.split()),
    Case("float32", "LOG_SOFTMAX", [sample("float32", 3, 11)]),
    *(
        Case(kind, "LOG_SOFTMAX", [sample(kind, 30, 11, step=0.13)], None, result(kind, 1 / 16, 127))
        for kind in BYTES.split()
    ),
    *(
        Case(kind, "L2_NORMALIZATION", [sample(kind, 60, 3)], fused("L2NormOptions"), result(kind, 2**-7, 0))
        for kind in f"float32 {BYTES}".split()
    ),
    Case("tiny", "L2_NORMALIZATION", [np.float32([[0, 0], [3e-8, 4e-8]])], fused("L2NormOptions")),
    local_response(9),
]
SPECIFIED = [
    # LiteRT's reference kernel, unlike its default one, drops the last channel of each window.
    (
        Case(
            "both_neighbours",
            "LOCAL_RESPONSE_NORMALIZATION",
            [np.float32([[[[1, 2, 3, 4]]]])],
            ("LocalResponseNormalizationOptions", {"radius": 1, "bias": 0, "alpha": 1, "beta": 1}),
        ),
        np.float32([[[[1 / 5, 2 / 14, 3 / 29, 4 / 25]]]]),
    ),
    # LiteRT aborts once the weights of a row add up to 512.
    (
        Case("flat", "SOFTMAX", [T(np.zeros(9000, np.int8), 0.1)], softmax("qint8").options, softmax("qint8").outputs),
        np.full(9000, -128, np.int8),
    ),
    # Converters give this scale to logits that are masked with the least float. LiteRT's shift overflows.
    (
        replace(
            softmax("qint16", "_masked"),
            inputs=[T(np.int16([0, 0, -32767]), 7e33)],
            steps=1,
            why="the table of weights ends at exp(-10)",
        ),
        np.int16([16384, 16384, 0]),
    ),
    (
        Case("other_scale", "SOFTMAX", [T(np.int8([4, 4]), 0.1)], softmax("qint8").options, [out(np.int8, 0.01)]),
        np.int8([50, 50]),
    ),
]
ERRORS = [
    (Case("axis", "SUM", [sample("float32", 2), stored(np.int32([1]))], reducer()), InvalidModelError, "axis is 1"),
    (Case("axes", "CUMSUM", [sample("int32", 2, 2), stored(np.int32([0, 1]))]), InvalidModelError, "one number"),
    (position("ARG_MAX", "float32", np.int8), InvalidModelError, "int32 or int64"),
    (pool("MAX_POOL_2D", "float32", window=(0, 1)), InvalidModelError, "at least 1"),
    (local_response(-1), InvalidModelError, "radius is -1"),
]
TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
