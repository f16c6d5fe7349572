"""Operators on text: joining, splitting, matching, hashing and counting n-grams."""

from __future__ import annotations

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.domains import MICROSOFT
from opweave.frontends.onnx.inputs import check_rank
from opweave.frontends.onnx.signatures import Floats, Ints, Strings, one_of, onnx_op
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, STRING, UINT32, UINT64, Array
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ir.prims.strings import Alphabet, check_strings
from opweave.ops import checks, hashing, ngrams, ordering, strings, tables

START_OF_TEXT, END_OF_TEXT = "\x02", "\x03"
HASHABLE = frozenset({INT32, INT64, UINT32, UINT64, FLOAT32, FLOAT64, STRING})


@onnx_op("StringConcat", since=20)
def string_concat(x: Value, y: Value) -> Value:
    return strings.join(x, y)


@onnx_op("StringSplit", since=20)
def string_split(x: Value, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Value, Value]:
    return strings.split(x, delimiter or None, maxsplit)


@onnx_op("RegexFullMatch", since=20)
def regex_full_match(x: Value, *, pattern: str) -> Value:
    return strings.full_match(x, pattern)


def _alphabet(locale: str) -> Alphabet:
    """The locale need not be installed: these are the only ways in which locales differ on case."""
    if locale in ("C", "POSIX"):
        return "ascii"
    return "turkic" if locale[:3].rstrip("_-.") in ("tr", "az") else "unicode"


@onnx_op("StringNormalizer", since=10)
def string_normalizer(
    x: Value, *, case_change_action: str = "NONE", is_case_sensitive: int = 0, locale: str = "", stopwords: Strings = ()
) -> Value:
    one_of("case_change_action", case_change_action, ("NONE", "LOWER", "UPPER"))
    check_strings(x.tensor)
    check_rank(x, "the input", 1, 2)
    graph, alphabet = x.graph, _alphabet(locale)
    if x.rank == 2:
        graph.require(dims.equal(x.shape[0], 1), "the input has shape {}, but it must be [C] or [1, C].", x.shape)
    if stopwords:
        words, stops = ops.reshape(x, (x.shape[-1],)), graph.constant(stopwords, STRING)
        seen, stops = (each if is_case_sensitive else strings.lower(each, alphabet) for each in (words, stops))
        kept = ordering.compress(words, tables.find(seen, ops.static(stops)) < 0, 0)
        # Where no word is left, there is one empty string.
        kept = ops.narrow(ops.pad(kept, [0], [1]), 0, 0, dims.maximum(kept.size, 1))
        x = kept if x.rank == 1 else ops.unsqueeze(kept, [0])
    if case_change_action == "NONE":
        return x
    return (strings.lower if case_change_action == "LOWER" else strings.upper)(x, alphabet)


@onnx_op("Tokenizer", since=1, domain=MICROSOFT)
def tokenizer(
    x: Value, *, mark: int, mincharnum: int, pad_value: str, separators: Strings = (), tokenexp: str = ""
) -> Value:
    check_strings(x.tensor)
    check_rank(x, "the input", 1, 2)
    if not separators and not tokenexp:
        raise InvalidModelError("it has neither separators nor tokenexp, but it needs one of them.")
    by_character = separators == ("",) if separators else tokenexp == "."
    if mincharnum < 1 or (by_character and mincharnum > 1):
        allowed = "1 when each character is a token" if by_character else "at least 1"
        raise InvalidModelError(f"mincharnum is {mincharnum}, but it must be {allowed}.")
    if by_character:
        tokens, counts = strings.characters(x)
    elif separators:
        tokens, counts = strings.split_at_patterns(x, separators, mincharnum)
    else:
        tokens, counts = strings.find_matches(x, tokenexp, mincharnum)
    graph, ends = x.graph, ops.unsqueeze(counts, [-1])
    if mark:
        # Without any token there are no marks either.
        margin = (*(0,) * x.rank, dims.minimum(tokens.shape[-1], 1))
        tokens = ops.pad(tokens, margin, margin, START_OF_TEXT)
        is_end = ops.equal(ops.positions_along(tokens, -1), ends + 1)
        tokens, ends = ops.where(is_end, graph.constant(END_OF_TEXT, STRING), tokens), ends + 2
    return ops.where(ops.positions_along(tokens, -1) < ends, tokens, graph.constant(pad_value, STRING))


@onnx_op("MurmurHash3", since=1, domain=MICROSOFT)
def murmur_hash3(x: Value, *, positive: int = 1, seed: int = 0) -> Value:
    common_dtype("MurmurHash3", x.tensor, allowed=HASHABLE)
    return ops.bitcast(hashing.murmur3(x, seed), UINT32 if positive == 1 else INT32)


def _ngrams_by_length(pool: Array, starts: Ints) -> list[Array]:
    """The pool's 1-grams, 2-grams and so on, each as [count, n]."""
    groups = []
    for n, (start, end) in enumerate(zip(starts, (*starts[1:], pool.size)), 1):
        if not 0 <= start <= end <= pool.size or (end - start) % n:
            raise InvalidModelError(
                f"ngram_counts puts the {n}-grams from {start} to {end}, but they must lie in order within the "
                f"pool of {pool.size} items, and have {n} items each."
            )
        groups.append(pool[start:end].reshape(-1, n))
    return groups


@onnx_op("TfIdfVectorizer", since=9)
def tf_idf_vectorizer(
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints = (),
    pool_strings: Strings = (),
    weights: Floats = (),
) -> Value:
    one_of("mode", mode, ("TF", "IDF", "TFIDF"))
    check_rank(x, "the input", 1, 2)
    if not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
        raise InvalidModelError(
            f"n-grams have {min_gram_length} to {max_gram_length} items and skip up to {max_skip_count}, "
            "but the lengths must be in order and at least 1, and the skip at least 0."
        )
    if bool(pool_int64s) == bool(pool_strings):
        raise InvalidModelError("it must have either pool_int64s or pool_strings, and not both.")
    pool = np.array(pool_strings, STRING) if pool_strings else np.array(pool_int64s, INT64)
    vocabulary, numbered = np.unique(pool, return_inverse=True)
    groups = _ngrams_by_length(numbered.astype(INT64), ngram_counts)
    count = sum(map(len, groups))
    if not count or len(ngram_indexes) < count or len(weights) not in (0, len(ngram_indexes)):
        raise InvalidModelError(
            f"the pool has {count} n-grams, with {len(ngram_indexes)} ngram_indexes and {len(weights)} weights, "
            "but there must be at least one n-gram, and each needs an index, and a weight if any has one."
        )
    if not 0 <= min(ngram_indexes) <= max(ngram_indexes) < dims.MAX_OPEN_DIM:
        raise InvalidModelError(
            f"ngram_indexes are from {min(ngram_indexes)} to {max(ngram_indexes)}, "
            f"but they must be from 0 to {dims.MAX_OPEN_DIM - 1}."
        )
    graph, width = x.graph, max(ngram_indexes) + 1
    rows = x if x.rank == 2 else ops.unsqueeze(x, [0])
    tokens = tables.find(checks.as_indices(rows, "the input") if pool_int64s else rows, vocabulary)
    gains = np.array(weights if weights and mode != "TF" else [1] * count, FLOAT32)
    totals, first = ops.broadcast_to(graph.constant(0, FLOAT32), (rows.shape[0], width + 1)), 0
    for n, group in enumerate(groups, 1):
        own, first = slice(first, first + len(group)), first + len(group)
        if len(group) and min_gram_length <= n <= max_gram_length:
            found = ngrams.find_ngrams(tokens, group, max_skip_count)
            # What is not found has the place -1, and goes to a spare last column.
            columns = ops.gather(graph.constant([*ngram_indexes[own], width], INT64), [found])
            gained = ops.gather(graph.constant([*gains[own], 0], FLOAT32), [found])
            places = [ops.positions_along(found, 0), columns]
            totals = ops.scatter(totals, places, gained, combine=None if mode == "IDF" else "add")
    return ops.reshape(ops.narrow(totals, 1, 0, width), (*x.shape[:-1], width))
