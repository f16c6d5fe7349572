from functools import partial

import numpy as np
from onnx import TensorProto
from oracle import Case, Stored, ints, normal
from single_node import table_tests

from opweave.errors import InvalidInputError, InvalidModelError

host = partial(Case, on_host=True)


def texts(*values):
    return np.array(values, object)


GRID = texts(["a", "", "ccc"], ["dé", "e", ""])
NUMBERS = np.array([0.1, 1, -0.0, 1e10, 123456789.123, 1e-7, np.nan, np.inf, -np.inf])
SENTENCES = texts("The cat, the hat; a bat", "", "naïve  café ab abc", " x ")
WORDS = texts("The", "İßΣΣ ǅŉᾳ", "the", "Élan")


def cast(name, x, to):
    return host(name, "Cast", [x], {"to": to})


def split(name, x, **attributes):
    return host(name, "StringSplit", [x], attributes, outputs=2)


def normalizer(name, x, action, locale="C.utf8", **attributes):
    return host(name, "StringNormalizer", [x], {"case_change_action": action, "locale": locale, **attributes})


def tokenizer(name, x=SENTENCES, **attributes):
    attributes = {"mark": 0, "mincharnum": 1, "pad_value": "#", **attributes}
    return host(name, "Tokenizer", [x], attributes, domain="com.microsoft")


def murmur(name, x, **attributes):
    return Case(name, "MurmurHash3", [x], attributes, domain="com.microsoft", on_host=x.dtype == object)


TOKENS = ints(1, 1, 3, 2, 1, 3, 9, 2, 2, 3, 1, 1, 1, 2, 3, 3).reshape(2, 8)
POOL = [1, 2, 3, 1, 3, 2, 1, 1, 1, 1, 3, 2, 1, 1, 3]


def vectorizer(name, x=TOKENS, **changes):
    attributes = {
        "mode": "TF",
        "min_gram_length": 1,
        "max_gram_length": 3,
        "max_skip_count": 0,
        "ngram_counts": [0, 3, 9],
        "ngram_indexes": [8, 0, 1, 3, 2, 5, 4, 7],
        **({"pool_strings": list(map(str, POOL))} if x.dtype == object else {"pool_int64s": POOL}),
    }
    return Case(name, "TfIdfVectorizer", [x], attributes | changes, on_host=x.dtype == object)


MOVEMENTS = [
    host("strings", "Gather", [GRID, ints(2, -3)], {"axis": 1}),
    host("one_string", "Gather", [GRID[0], np.array(2)]),
    host("strings", "GatherElements", [GRID, ints(1, 0, 1)[None]]),
    host("strings", "GatherND", [GRID, ints(1, 0)]),
    host("strings", "Concat", [GRID, GRID[:1]], {"axis": 0}),
    host("strings", "Where", [np.array([True, False, True]), GRID, np.array("z", object)]),
    host("strings", "Equal", [GRID, GRID[0]]),
    host("strings", "OneHot", [ints(0, 2), Stored(np.array(3)), texts("off", "on")]),
    host("strings", "ScatterElements", [GRID, ints(1, 0)[None], texts(["x", "y"])]),
    host("strings", "ScatterND", [GRID, ints(1, 2)[None], texts("x")]),
    host("strings", "Compress", [GRID, np.array([True, False, True])], {"axis": 1}),
    host("strings", "Tile", [GRID, ints(2, 2)]),
    host("strings", "Expand", [GRID[:1], ints(2, 1, 1)]),
    host("strings", "ReverseSequence", [GRID, ints(2, 1, 2)]),
    host("strings", "Slice", [GRID, ints(-1), ints(-9), ints(1), ints(-1)]),
    host("strings", "Split", [GRID], {"axis": 1, "num_outputs": 2}, outputs=2),
    host("strings", "Transpose", [GRID]),
    host("strings", "Reshape", [GRID[:1, :1], ints()]),
    host("strings", "Shape", [GRID]),
    host("strings", "Identity", [GRID]),
]

WEIGHTS = np.abs(normal(8)).tolist()
CASES = [
    *MOVEMENTS,
    cast("from_float", NUMBERS.astype(np.float32), TensorProto.STRING),
    cast("from_double", NUMBERS, TensorProto.STRING),
    cast("from_half", np.float16([0.1, 65504]), TensorProto.STRING),
    cast("from_integer", np.array(-(2**63)), TensorProto.STRING),
    cast("from_unsigned", np.uint64([2**64 - 1]), TensorProto.STRING),
    cast("from_bool", np.array([True, False]), TensorProto.STRING),
    cast("to_float", texts(" 12abc", "-.5e-3", "1e", "+INF", "-infinity", "NaN", "0x1.8p1", "0x"), TensorProto.DOUBLE),
    cast("to_integer", texts("9007199254740993", "-1.9", "+007", "0"), TensorProto.INT64),
    cast("to_byte", texts("-1", "300"), TensorProto.UINT8),
    cast("to_bool", texts("0", "2", "0.5"), TensorProto.BOOL),
    host("to_half", "CastLike", [texts("0.1", "1e6"), np.float16([0])]),
    host("broadcasts", "StringConcat", [GRID[:, :1], GRID[0]]),
    host("scalars", "StringConcat", [np.array("a", object), np.array("b", object)]),
    split("spaces", SENTENCES.reshape(2, 2)),
    split("limit", texts(" a b  c  "), maxsplit=1),
    split("delimiter", texts("a--b----", "", "--"), delimiter="--"),
    split("empty", texts(), delimiter=","),
    normalizer("lower", WORDS, "LOWER", stopwords=["THE"]),
    normalizer("upper", WORDS, "UPPER", stopwords=["the"], is_case_sensitive=1),
    normalizer("ascii", WORDS, "UPPER", "C"),
    normalizer("none_left", WORDS[:1], "NONE", stopwords=["the"]),
    host("digits", "RegexFullMatch", [texts(["12", "1a"], ["", "12\n"])], {"pattern": r"\d+$"}),
    tokenizer("words", tokenexp=r"\b\w\w+\b"),
    tokenizer("longest", SENTENCES.reshape(2, 2), tokenexp="a|ab|[a-c]+?t", mark=1),
    tokenizer("short_matches", tokenexp="[a-z]*", mincharnum=3),
    tokenizer("separators", separators=[" ", "[,;]|, t"], mincharnum=2, mark=1),
    tokenizer("characters", separators=[""], mark=1),
    tokenizer("dot", texts("a\nb"), tokenexp="."),
    tokenizer("nothing", tokenexp="q", mark=1),
    murmur("strings", texts("", "a", "abcd", "abcdé", "longer than two words"), seed=7),
    murmur("empty_strings", texts("", "")),
    murmur("signed", np.int32([[0, -1, 3]]), positive=0, seed=-1),
    murmur("long", ints(0, -1, 2**40)),
    murmur("float", normal(3)),
    murmur("double", normal(3, dtype=np.float64)),
    vectorizer("counts"),
    vectorizer("strings", TOKENS.astype(str).astype(object), max_skip_count=1),
    vectorizer("skips", TOKENS.astype(np.int32), max_skip_count=20, min_gram_length=2),
    vectorizer("vector", TOKENS[0], max_gram_length=2, mode="TFIDF", weights=WEIGHTS),
    vectorizer("presence", mode="IDF", weights=WEIGHTS),
    vectorizer("only_pairs", ngram_counts=[0, 0], pool_int64s=[1, 3], ngram_indexes=[1], max_gram_length=2),
    vectorizer("no_tokens", TOKENS[:, :0], max_skip_count=2),
]

SPECIFIED = [
    (host("strings", "Pad", [GRID[0], ints(1, 0)]), texts("", "a", "", "ccc")),
    (host("string_fill", "Pad", [GRID[0], ints(-1, 1), np.array("z", object)]), texts("", "ccc", "z")),
    (host("string_edge", "Pad", [GRID[0], ints(1, 0)], {"mode": "edge"}), texts("a", "a", "", "ccc")),
    (host("strings", "Trilu", [GRID]), texts(["a", "", "ccc"], ["", "e", ""])),
    (host("strings", "NonZero", [GRID]), ints(0, 0, 1, 1, 0, 2, 0, 1).reshape(2, 4)),
    (split("white_space", texts("a\tb\n c")), texts(["a", "b", "c"]), ints(3)),
    (normalizer("row", WORDS[None, ::2], "UPPER", stopwords=["the"], is_case_sensitive=1), texts(["THE"])),
    (normalizer("turkish", texts("Iİ"), "LOWER", "tr_TR"), texts("\N{LATIN SMALL LETTER DOTLESS I}i")),
]

ERRORS = [
    (cast("float", texts("1", "one"), TensorProto.FLOAT), InvalidInputError, '"one" is not a number'),
    (cast("integer", texts(""), TensorProto.INT32), InvalidInputError, '"" is not an integer'),
    (cast("range", texts("9" * 5000), TensorProto.INT64), InvalidInputError, "int64 cannot hold"),
    (cast("complex", texts("1"), TensorProto.COMPLEX64), InvalidModelError, "not defined for complex64"),
    (host("numbers", "StringConcat", [ints(1), ints(2)]), InvalidModelError, "strings are needed"),
    (normalizer("rows", GRID, "LOWER"), InvalidModelError, r"\[C\] or \[1, C\]"),
    (tokenizer("no_pattern"), InvalidModelError, "neither separators nor tokenexp"),
    (tokenizer("pattern", tokenexp="(a"), InvalidModelError, "not valid RE2 syntax"),
    (vectorizer("pool", ngram_counts=[0, 4, 9]), InvalidModelError, "2-grams from 4 to 9"),
    (vectorizer("indexes", ngram_indexes=[0]), InvalidModelError, "8 n-grams, with 1 ngram_indexes"),
]

TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
