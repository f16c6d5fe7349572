from dataclasses import replace

import numpy as np
from litert import Case, T, integers, out, stored, table_tests
from litert_samples import BYTES, QUANTISED, dtype_of, result, sample

from opweave import InvalidModelError

FLOATS = "float32 float16 bfloat16"
KINDS = {
    "ABS": "float32 int16 int32 qint8 qint16",
    "NEG": f"{FLOATS} int8 int16 int32 int64 qint8 qint16",
    "SIGN": "float32 float64 int32",
    "SQUARE": "float32",
    "SQRT": "float32 qint8 qint16",
    "RSQRT": "float32 qint8 qint16",
    "EXP": "float32 qint8 qint16",
    "LOG": "float32 qint8 qint16",
    "SIN": "float32 float16",
    "COS": "float32 float16",
    "FLOOR": FLOATS,
    "CEIL": "float32",
    "ROUND": FLOATS,
    "RELU": f"float32 {QUANTISED}",
    "RELU6": f"float32 {QUANTISED}",
    "RELU_N1_TO_1": f"float32 {BYTES}",
    "RELU_0_TO_1": f"float32 {BYTES}",
    "LEAKY_RELU": f"float32 {QUANTISED}",
    "ELU": "float32 qint8",
    "GELU": f"float32 float16 {QUANTISED}",
    "HARD_SWISH": f"float32 {BYTES}",
    "LOGISTIC": f"{FLOATS} {QUANTISED}",
    "TANH": f"{FLOATS} {QUANTISED}",
}
OPTIONS = {"LEAKY_RELU": ("LeakyReluOptions", {"alpha": 0.3}), "GELU": ("GeluOptions", {})}


def unary(op, kind, name="", step=0.057):
    x = sample(kind, 3, 333, step=step, positive="SQRT" in op or (op, kind) == ("LOG", "float32"))
    if op == "LOGISTIC" and kind in BYTES:
        return Case(kind, op, [x], None, result(kind, 2**-8, -128))
    outputs = result(kind, 2**-7, 0) if op in ("LOGISTIC", "TANH") else result(kind, 0.041)
    return Case(kind + name, op, [x], OPTIONS.get(op), outputs)


def prelu(kind):
    alpha = sample("qint8" if kind == "qint16" else kind, 1, 9, seed=1, step=0.006)
    return Case(kind, "PRELU", [sample(kind, 2, 7, 9), replace(alpha, stored=True)], None, result(kind))


def through_floats(builder, case):
    reals = builder.operator("DEQUANTIZE", case.inputs, result("float32"))
    return builder.operator("QUANTIZE", builder.operator(case.op, reals, result("float32")), case.outputs)


def fake_quant(name, low, high, bits):
    return Case(
        name, "FAKE_QUANT", [sample("float32", 99)], ("FakeQuantOptions", {"min": low, "max": high, "num_bits": bits})
    )


CASES = [
    *(unary(op, kind) for op, kinds in KINDS.items() for kind in kinds.split()),
    *(unary(op, "qint16", "_saturating", 0.125) for op in ("LOGISTIC", "TANH")),
    *(unary("HARD_SWISH", "qint8", f"_{step}", step) for step in (0.004, 0.4)),
    *(
        replace(unary("GELU", kind, "_approximate"), options=("GeluOptions", {"approximate": True}))
        for kind in ("float32", "qint8")
    ),
    Case("amid_int16", "HARD_SWISH", [sample("qint16", 20000)], None, result("qint16", 0.036), graph=through_floats),
    *(prelu(kind) for kind in f"float32 {QUANTISED}".split()),
    Case("halves", "ROUND", [np.float32([-1.5, -0.5, 0.5, 1.5, 2.5])]),
    Case("special", "SIGN", [np.float32([0, np.nan, -np.inf])]),
    fake_quant("nudged", -3.1, 4.3, 8),
    fake_quant("above_zero", 0.7, 5.0, 3),
]

CAST_KINDS = f"{FLOATS} float64 int8 uint8 int16 uint16 int32 uint32 int64 bool complex64".split()
CHANNELS = {"scale": [0.02, 0.05, 0.11], "zero_point": [3, 0, 9]}
OUTLIERS = np.float32([-3e9, -70000, -200.7, -0.7, 200.7, 70000, 3e9, np.inf, -np.inf, np.nan])
CASES += [
    *(Case(kind, "QUANTIZE", [sample("float32", 99)], None, result(kind, 0.03)) for kind in QUANTISED.split()),
    Case("float16", "QUANTIZE", [sample("float16", 99)], None, result("qint8", 0.03)),
    Case("halves", "QUANTIZE", [np.float32([-0.75, -0.25, 0.25, 0.75, 1e5])], None, [out(np.int8, 0.5, 1)]),
    Case(
        "per_channel", "QUANTIZE", [sample("float32", 4, 3)], None, [T(dtype=np.int8, shape=(4, 3), axis=1, **CHANNELS)]
    ),
    *(
        Case(f"{source}_to_{target}", "QUANTIZE", [sample(source, 99)], None, result(target))
        for source, target in [("qint8", "quint8"), ("quint8", "qint8"), ("qint16", "qint8"), ("qint16", "qint16")]
    ),
    Case("same_steps", "QUANTIZE", [sample("quint8", 99)], None, result("qint8", 0.047, -11)),
    Case("to_int32", "QUANTIZE", [sample("qint16", 99)], None, [out(np.int32, 1e-6)]),
    Case("int32", "QUANTIZE", [T(integers(99, dtype=np.int32), 1e-9)], None, result("qint16")),
    *(Case(kind, "DEQUANTIZE", [sample(kind, 99)], None, result("float32")) for kind in f"float16 {QUANTISED}".split()),
    Case("per_channel", "DEQUANTIZE", [T(integers(3, 4), **CHANNELS)], None, result("float32")),
    *(
        Case(f"{source}_to_{target}", "CAST", [sample(source, 19, positive=target[0] == "u")], None, result(target))
        for source, target in zip(CAST_KINDS, CAST_KINDS[5:] + CAST_KINDS[:5])
    ),
    *(
        Case(f"outliers_to_{kind}", "CAST", [OUTLIERS], None, result(kind))
        for kind in ("uint8", "int16", "int32", "uint32", "int64")
    ),
    Case("imaginary_to_bool", "CAST", [np.complex64([1j, 1, 0])], None, result("bool")),
    *(
        Case("q" * bool(scale) + kind, "DENSIFY", [T(np.eye(3, 4, dtype=kind), scale, stored=True, sparse_run=2)])
        for kind, scale in [("float32", None), ("float16", None), ("int8", None), ("int8", 0.5)]
    ),
    *(Case(f"{kind}_as_stored", "CAST", [sample(kind, 9)], None, result("float32")) for kind in QUANTISED.split()),
    *(
        Case(f"{source}_to_{target}", "BITCAST", [sample(source, 3, size)], None, result(target))
        for source, size, target in [
            ("float32", 2, "int32"),
            ("float16", 2, "uint32"),
            ("bfloat16", 2, "int16"),
            ("qint16", 2, "int32"),
            ("float64", 2, "int16"),
            ("complex64", 2, "float32"),
            ("bool", 2, "uint8"),
            ("int8", 4, "int32"),
            ("uint8", 8, "uint64"),
            ("int16", 2, "uint8"),
            ("uint16", 2, "int16"),
            ("int32", 2, "int64"),
            ("uint32", 2, "int8"),
            ("int64", 2, "uint16"),
            ("uint64", 2, "int64"),
        ]
    ),
    *(
        Case(kind, op, [sample(kind, 2, 9)], None, [out(np.finfo(dtype_of(kind)).dtype)])
        for op in ("REAL", "IMAG", "COMPLEX_ABS")
        for kind in ("complex64", "complex128")
    ),
    Case(
        "extremes", "COMPLEX_ABS", [np.complex64([0, 3e30 + 4e30j, complex(np.nan, np.inf)])], None, result("float32")
    ),
]
SPECIFIED = [
    (
        Case(
            "narrow_range",
            "FAKE_QUANT",
            [np.float32([-9, -0.4, 1.6, 9])],
            ("FakeQuantOptions", {"min": -3, "max": 3, "num_bits": 3, "narrow_range": True}),
        ),
        np.float32([-3, 0, 2, 3]),
    ),
    (Case("through_reals", "FLOOR", [T(np.int8([-3, 3]), 0.5)]), np.int8([-4, 2])),
]
ERRORS = [
    (Case("no_scale", "QUANTIZE", [np.float32([1])], None, [out(np.int8)]), InvalidModelError, "has no scale"),
    (Case("no_scale", "DEQUANTIZE", [np.int8([1])], None, result("float32")), InvalidModelError, "integers need one"),
    (fake_quant("empty_range", 1, 1, 8), InvalidModelError, "range from 1.0 to 1.0"),
    (Case("last_axis", "BITCAST", [np.int8([1, 2, 3])], None, result("int32")), InvalidModelError, "the input"),
    (Case("larger_alpha", "PRELU", [np.ones(1, "f"), stored(np.ones(3, "f"))]), InvalidModelError, "times alpha"),
    (Case("real", "IMAG", [np.float32([1])]), InvalidModelError, "float32"),
]
TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
