"""Host primitives whose work a type does not tell stay within the limits, and end."""

import gzip
import warnings
import zlib

import numpy as np
import pytest
import scipy.linalg

from opweave import InvalidInputError, Limits, OutOfMemoryError, TimedOutError
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import STRING, UINT8
from opweave.ir.graph import run_reference
from opweave.ir.prims import byte_strings, containers, encodings, strings, tokens
from opweave.ir.prims.beams import BeamSearch
from opweave.ir.prims.contraction import Conv
from opweave.ir.prims.indexing import Scatter
from opweave.ir.prims.linalg import AnalyticFunction, Determinant
from opweave.ir.prims.number_texts import Printf
from opweave.ir.prims.skip_grams import SkipGrams
from opweave.ir.types import UnknownType
from opweave.limits import enforcing

SIZE = Symbol("size")


def texts(items):
    return np.array(items, STRING)


SHARED, SHARED_TEXT = texts([b"a" * 2000] * 1000), texts(["a" * 2000] * 1000)  # 10 kB that stand for 2 MB.
COMMA, ONE_ROW = texts(b","), np.array([0, 1000])
GROWING = [
    (strings.JoinStrings(), SHARED_TEXT[:1], texts([""] * 1000)),
    (strings.ChangeCase(True, "ascii"), SHARED_TEXT),
    (strings.SplitCharacters(SIZE), texts(["a" * 1000, *[""] * 1000])),
    (Scatter(0, "add"), SHARED_TEXT[:1], SHARED_TEXT, np.zeros(1000, int)),
    (byte_strings.ToBase64(True), SHARED),
    (byte_strings.ReplaceMatches(True), SHARED[:1], texts(b"a"), SHARED[0, ...]),
    (byte_strings.Substring(False), SHARED, np.ones(1000, int), np.full(1000, -1)),
    (byte_strings.UnpackBytes(SIZE, UINT8, True), texts([b""]), np.array(1 << 21)),
    (byte_strings.Inflate(True), texts(gzip.compress(bytes(1 << 21)))),
    (byte_strings.Inflate(False), texts([zlib.compress(bytes(1 << 18))] * 8)),
    (encodings.DecodeText(SIZE, "utf-8"), SHARED),
    (Printf(b"", 2000, -1, b"d"), np.arange(1000)),
    (tokens.SplitAtString(SIZE, -1), SHARED, COMMA),
    (tokens.JoinRows(), SHARED[None], COMMA),
    (tokens.JoinRagged(), texts([[b""]] * 1000), ONE_ROW, SHARED[0, ...]),
    (tokens.JoinNeighbours(SIZE, (2000,), b" ", (b"<", b">"), -1, False), texts([b"a"]), np.array([0, 1])),
    (SkipGrams(SIZE, 10, 10, 20), texts(b"a " * 20)),
    (BeamSearch(1 << 30, 1, False), np.zeros((1, 4, 12), "f"), np.array([4])),
    (containers.JoinItems(UnknownType(), (), 0, False), [np.zeros(1000)] * 1000),
    (containers.SplitEvenly(0, None), np.zeros((100_000, 0))),
    (containers.RowsAsMaps(), np.arange(2), np.zeros((20_000, 2), "f")),
]


@pytest.mark.parametrize("row", GROWING, ids=lambda row: row[0].name)
def test_memory_is_checked_first(row):
    with enforcing("file", Limits(memory_bytes=1 << 20)), pytest.raises(OutOfMemoryError, match="memory_bytes"):
        run_reference(row[0], row[1:])


def test_a_timeout_ends_a_beam_search():
    with pytest.raises(TimedOutError), enforcing("file", Limits(), timeout=0.01):
        run_reference(BeamSearch(100, 1, False), [np.zeros((1, 100_000, 12), "f"), np.array([100_000])])


@pytest.mark.parametrize(
    ("primitive", "item"), [(strings.FormatNumbers("%g", "", ""), 0.5), (byte_strings.Recase(True, True), b"a")]
)
def test_a_timeout_ends_a_step_for_each_string(primitive, item):
    items = np.full(1_000_000, item, STRING if item == b"a" else float)
    with pytest.raises(TimedOutError), enforcing("file", Limits(), timeout=0.01):
        run_reference(primitive, [items])


@pytest.mark.parametrize("module", [gzip, zlib])
def test_a_string_of_many_pieces_inflates_unless_it_is_cut_short(module):
    op, whole = byte_strings.Inflate(module is gzip), np.random.default_rng(0).bytes(5000) + bytes(3 << 20)
    packed = module.compress(whole)
    assert run_reference(op, [texts(packed)])[0].item() == whole
    with pytest.raises(InvalidInputError, match="damaged"):
        run_reference(op, [texts(packed[:-1])])


def test_a_convolution_does_not_store_its_padding():
    far, x = 1 << 40, np.float32([[[1], [2]]])
    assert run_reference(Conv((far,), (1,), (far,), (0,), (1,), 1), [x, x[:, 1:]])[0].tolist() == [[[0], [2]]]


def test_a_huge_batch_of_nothing_costs_nothing():
    assert run_reference(AnalyticFunction("expm"), [np.zeros((1 << 50, 0, 0))])[0].shape == (1 << 50, 0, 0)
    assert run_reference(Determinant(), [np.zeros((2, 0, 0))])[0].tolist() == [1, 1]
    assert run_reference(tokens.JoinRagged(), [np.empty((0, 1 << 50), STRING), np.array([0]), COMMA])[0].size == 0


def test_the_logarithm_of_a_matrix_ends_at_the_extremes():
    usual = np.array([[[1, 1e6, 0], [0, 2, 1], [0, 0, 3]], [[2, 1, 0], [0, 2, 1], [0, 0, 2]], np.eye(3) * 1j - 4])
    extreme = [np.eye(3) * 1e308, np.full((3, 3), -1e308), np.zeros((3, 3))]
    with warnings.catch_warnings(action="ignore"):
        expected = [*map(scipy.linalg.logm, usual), np.eye(3) * np.log(1e308)]
    [found] = run_reference(AnalyticFunction("logm"), [np.concatenate([usual, extreme])])
    np.testing.assert_allclose(found[:4], expected, rtol=1e-12, atol=1e-13)
    assert np.isnan(found[4:]).all()
