import numpy as np
from onnx import numpy_helper
from oracle import Case, ints
from single_node import table_tests

from opweave.errors import InvalidInputError, InvalidModelError

WORDS = np.array([["b", "x"], ["", "a"]], object)
FLOATS = np.float32([1.5, np.nan, -0.0, np.inf, -7, 2])


def ml(name, op, x, version=1, **attributes):
    on_host = x.dtype == object or any(key.endswith("strings") for key in attributes)
    return Case(name, op, [x], attributes, domain="ai.onnx.ml", domain_version=version, on_host=on_host)


def encoder(name, x, version, **attributes):
    return ml(name, "LabelEncoder", x, version, **attributes)


def tensor(dtype, *values):
    return numpy_helper.from_array(np.array(values, dtype))


CATEGORIES = {"cats_strings": ["a", "b", "a"], "cats_int64s": [5, 3, 4]}
SQUARES = {"keys_int64s": [n * n for n in range(11, 0, -1)], "values_int64s": list(range(11))}
CASES = [
    ml("to_integers", "CategoryMapper", WORDS, **CATEGORIES, default_int64=9),
    ml("to_strings", "CategoryMapper", ints(3, 4, 0), **CATEGORIES),
    encoder("to_places", WORDS, 1, classes_strings=["a", "b"]),
    encoder("from_places", ints(1, -1, 2), 1, classes_strings=["a", "b"], default_string="?"),
    encoder("search", np.arange(-1, 124), 2, **SQUARES),
    encoder("empty", ints(), 2, **SQUARES),
    encoder("first_key", ints(1, 2), 2, keys_int64s=[1, 1], values_floats=[3.0, 4.0]),
    encoder("strings", WORDS, 2, keys_strings=["a", ""], values_strings=["A", "none"]),
    encoder("nan", FLOATS, 4, keys_floats=[2.0, np.nan, 0.0, np.inf], values_int64s=[1, 2, 3, 4]),
    encoder("no_nan", FLOATS, 4, keys_floats=[2.0], values_floats=[1.0], default_float=8.0),
    encoder(
        "tensors",
        ints(7, 1),
        4,
        keys_tensor=tensor(np.int64, 1),
        values_tensor=tensor(np.float64, 0.1),
        default_tensor=tensor(np.float64, 2),
    ),
    ml("integers", "OneHotEncoder", ints(4, 0, 2, 9).reshape(2, 2), cats_int64s=[2, 4, 0]),
    ml("truncates", "OneHotEncoder", np.float32([1.7, -0.5]), cats_int64s=[1, 0, 1], zeros=0),
    ml("strings", "OneHotEncoder", WORDS, cats_strings=["a", "b", ""]),
]

SPECIFIED = [
    (encoder("last_key", ints(1, 2), 4, keys_int64s=[1, 1], values_int64s=[3, 4]), ints(4, -1)),
    (encoder("nan_before_4", FLOATS[:2], 2, keys_floats=[np.nan], values_int64s=[3]), ints(-1, 3)),
    (
        encoder("short", np.int16([1, 2]), 4, keys_tensor=tensor(np.int16, 2), values_tensor=tensor(np.int32, 6)),
        np.int32([-1, 6]),
    ),
]

ERRORS = [
    (encoder("lengths", ints(1), 2, keys_int64s=[1, 2], values_int64s=[3]), InvalidModelError, "2 keys and 1 values"),
    (encoder("dtype", FLOATS, 2, **SQUARES), InvalidModelError, "must be int64, as the keys are"),
    (encoder("no_values", ints(1), 4, keys_int64s=[1]), InvalidModelError, "0 values_"),
    (ml("unknown", "OneHotEncoder", ints(1, 2), cats_int64s=[1], zeros=0), InvalidInputError, "in no category"),
]

TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
