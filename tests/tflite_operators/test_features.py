import numpy as np
from litert import Case, out, table_tests
from litert_samples import i32, spanning
from oracle import normal

from opweave import InvalidInputError, InvalidModelError, UnsupportedError

SPECTRUM = [out(np.complex64)]


def grams(name, text, size, skip=0, include_all=False):
    options = "SkipGramOptions", {"ngram_size": size, "max_skip_size": skip, "include_all_ngrams": include_all}
    return Case(name, "SKIP_GRAM", [np.array([text], object)], options, on_host=True)


def projection(kind, width, projection_type=2, *weights):
    inputs = [normal(3, 5), spanning(kind, 4, width), *weights]
    return Case(
        f"{kind}_{width}",
        "LSH_PROJECTION",
        inputs,
        ("LSHProjectionOptions", {"type": projection_type}),
        [out(np.int32)],
    )


CASES = [
    Case("cut_and_padded", "RFFT2D", [normal(2, 5, 3), i32(4, 8)], None, SPECTRUM, on_host=True),
    Case("rows", "RFFT2D", [normal(3, 1, 16), np.int32([1, 16])], None, SPECTRUM, on_host=True),
    grams("pairs", b"one two \t three\nfour ", 2),
    grams("all_with_gaps", b"a b c d e \xff", 3, 1, True),
    grams("leading_space", b" a b c", 1),
    grams("too_short", b"a b", 3, 0, True),
    # The hash takes another path for each of these lengths.
    projection("int8", 3),
    projection("int32", 2, 1),
    projection("float32", 5, 2, normal(4)),
    projection("int64", 6, 1),
    projection("int16", 70),
]
ERRORS = [
    (Case("empty", "RFFT2D", [normal(2, 2), np.int32([0, 2])], None, SPECTRUM), InvalidInputError, "at least 1"),
    (grams("no_words", b"a", 0), InvalidModelError, "ngram_size is 0"),
    (projection("int32", 1, 0), InvalidModelError, "type is 0"),
    (projection("string", 1), UnsupportedError, "cannot be hashed"),
]
TestTables = table_tests(CASES, errors=ERRORS)
