from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn
from onnx import TensorProto
from onnx.helper import make_node, np_dtype_to_tensor_dtype
from oracle import Case, Stored, declare, make_graph, make_model, normal
from scipy import stats
from single_node import run_case, table_tests

import opweave
from opweave.errors import InvalidInputError, InvalidModelError, UnsupportedError
from opweave.ir.dtypes import UINT32
from opweave.ir.graph import Graph
from opweave.ir.types import TensorType
from opweave.ops import random
from opweave.runtime.compiler import compile_graph
from opweave.runtime.placement import Placement
from opweave.runtime.plan import Call

X = normal(3, 5)
TRUE, HALF = np.array(True), np.array(0.5, np.float32)
ONE_CLASS = np.where(np.eye(5)[[3, 0, 4]], X, -np.inf).astype(np.float32)
SEEDED_MASK = np.random.RandomState(7).uniform(size=X.shape) >= 0.5
MANY = 100_001

CASES = [
    Case("one_value", "RandomUniform", [], {"shape": [2, 3], "low": 1.5, "high": 1.5}),
    Case("one_value", "RandomUniformLike", [X], {"low": -2.0, "high": -2.0}),
    Case("empty", "RandomUniformLike", [normal(0, 3)], {"dtype": TensorProto.DOUBLE}),
    Case("empty", "RandomNormalLike", [normal(3, 0)]),
    Case("one_class", "Multinomial", [ONE_CLASS], {"sample_size": 4}),
    Case("only_class", "Multinomial", [normal(2, 1)], {"dtype": TensorProto.INT64}),
    Case("not_training", "Dropout", [X, HALF, np.array(False)], outputs=2),
    Case("seed_unused", "Dropout", [X, HALF, np.array(False)], {"seed": 1}, outputs=2),
    Case("attribute", "Dropout", [X], {"ratio": 0.2}, opset=10),
]

SPECIFIED = [
    (Case("no_spread", "RandomNormal", [], {"shape": [3], "mean": 2.0, "scale": 0.0}), np.float32([2, 2, 2])),
    (Case("no_spread", "RandomNormalLike", [X], {"mean": 2.0, "scale": 0.0}), np.full_like(X, 2)),
    (Case("scalar", "RandomNormalLike", [TRUE], {"mean": 2.0, "scale": 0.0, "dtype": 11}), np.array(2.0)),
    (Case("certain", "Bernoulli", [np.float32([0, 1, 1])]), np.float32([0, 1, 1])),
    (Case("to_bool", "Bernoulli", [np.float32([1, 0])], {"dtype": TensorProto.BOOL}), np.array([True, False])),
    (Case("infinite", "Multinomial", [np.float32([[1e4, np.inf, 0]])]), np.int32([[1]])),
    (Case("no_rows", "Multinomial", [normal(0, 3)]), np.zeros((0, 1), np.int32)),
    (Case("test_flag", "Dropout", [X], {"is_test": 1}, opset=1, outputs=2), X, np.ones_like(X)),
    (Case("no_ratio", "Dropout", [X], {"ratio": 0.0}, opset=6, outputs=2), X, np.ones_like(X)),
    (Case("mask", "Dropout", [X], opset=10, outputs=2), X, np.ones(X.shape, bool)),
]

ERRORS = [
    (Case("shape", "RandomUniform", [], {"shape": [2, -1]}), InvalidModelError, "no size may be negative"),
    (Case("bounds", "RandomUniform", [], {"shape": [2], "high": np.inf}), InvalidModelError, "must be finite"),
    (Case("dtype", "RandomNormal", [], {"shape": [2], "dtype": 6}), InvalidModelError, "must be a float type"),
    (Case("integers", "RandomNormalLike", [np.int32([1])]), InvalidModelError, "without a dtype attribute"),
    (Case("rank", "Multinomial", [normal(3)]), InvalidModelError, r"\[batch, classes\]"),
    (Case("dtype", "Multinomial", [X], {"dtype": 1}), InvalidModelError, "int32 or int64"),
    (Case("impossible", "Multinomial", [np.float32([[0, 1], [-np.inf] * 2])]), InvalidInputError, "needs a class"),
    (Case("nan", "Multinomial", [np.float32([[0, np.nan]])]), InvalidInputError, "needs a class"),
    (Case("no_classes", "Multinomial", [normal(2, 0)]), InvalidInputError, "needs a class"),
    (Case("fed_ratio", "Dropout", [X, np.array(1, np.float32), TRUE]), InvalidInputError, "below 1"),
    (Case("ratio", "Dropout", [X, Stored(np.float32(-0.5)), Stored(TRUE)]), InvalidModelError, "ratio is -0.5"),
]

TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)


def words(key, counter, count, provider):
    graph = Graph()
    stream = random.Stream(*(graph.add_input(TensorType(UINT32, (size,))) for size in (2, 4)))
    graph.outputs = [random.words(stream, count)]
    plan = compile_graph(graph, Placement([provider], strict=True))
    return plan.run([np.uint32(key), np.uint32(counter)], Call({}, 1, {}))[0].tolist()


def test_philox_gives_the_published_answers(provider):
    full = 2**32 - 1
    of_zeros, of_ones = (
        [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8],
        [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD],
    )
    pi = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0]
    assert words(pi[4:], pi[:4], 4, provider) == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]
    # The counter carries through all four words.
    assert words([0, 0], [full] * 4, 7, provider)[4:] == of_zeros[:3]
    assert words([full] * 2, [full - 20, full, full, full], 84, provider)[80:] == of_ones


def draw(op, provider, *inputs, dtype=None, outputs=1, opset=22, **attributes):
    attributes |= {} if dtype is None else {"dtype": np_dtype_to_tensor_dtype(np.dtype(dtype))}
    return run_case(Case("draw", op, list(inputs), attributes, opset, outputs), provider)


def assert_distributed(x, distribution):
    """Rounding moves the cumulative distribution by up to about one step of the dtype."""
    rounding = 2**-7 if x.dtype == bfloat16 else 2**-10 if x.dtype == np.float16 else 0
    wide = x.astype(np.float64)
    assert stats.kstest(wide, distribution.cdf).statistic < 2 / np.sqrt(x.size) + rounding
    for lag in (1, 2, 4):
        assert abs(np.corrcoef(wide[lag:], wide[:-lag])[0, 1]) < 4 / np.sqrt(x.size)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
def test_distributions(dtype, provider):
    [x] = draw("RandomUniform", provider, dtype=dtype, shape=[MANY], low=-1.0, high=3.0, seed=1.0)
    assert x.dtype == dtype and x.min() >= -1 and x.max() < 3
    assert_distributed(x, stats.uniform(-1, 4))
    [x] = draw("RandomNormal", provider, dtype=dtype, shape=[MANY], mean=1.0, scale=2.0, seed=2.0)
    assert x.dtype == dtype
    assert_distributed(x, stats.norm(1, 2))


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [(np.float32, -3e38, 3e38), (np.float32, 2, 1), (np.float16, 0.1, 0.1003), (bfloat16, 0, 1)],
)
def test_uniform_numbers_stay_within_their_bounds(dtype, low, high):
    x = draw("RandomUniform", "cpu", dtype=dtype, shape=[9999], low=float(low), high=float(high))[0].astype(np.float64)
    shares = (x - np.float32(low)) / (float(np.float32(high)) - float(np.float32(low)))
    assert 0 <= shares.min() < 0.2 and 0.7 < shares.max() < 1


def test_bernoulli_follows_its_probabilities(provider):
    chances = np.float32([0, 0.01, 0.5, 0.9, 1])
    [x] = draw("Bernoulli", provider, np.tile(chances, (MANY, 1)), seed=3.0)
    assert (abs(x.mean(0, np.float64) - chances) <= 4 * np.sqrt(chances * (1 - chances) / MANY)).all()


def test_multinomial_follows_its_probabilities(provider):
    chances = np.array([[0, 0.1, 0.2, 0, 0.3, 0.4, 0], [0.5, 0, 0, 0.25, 0, 0, 0.25]])
    with np.errstate(divide="ignore"):
        [x] = draw("Multinomial", provider, np.log(chances) + 1000, sample_size=MANY, seed=4.0)
    shares = np.array([np.bincount(row, minlength=7) for row in x]) / MANY
    assert (abs(shares - chances) <= 4 * np.sqrt(chances * (1 - chances) / MANY)).all()


@pytest.mark.parametrize("dtype", [np.float16, np.float64, float8_e4m3fn])
def test_dropout_scales_what_it_keeps(dtype, provider):
    y, mask = draw("Dropout", provider, np.full(MANY, 3, dtype), np.array(0.75, dtype), TRUE, outputs=2)
    assert abs(mask.mean() - 0.25) < 0.01  # Seven deviations, because this form has no seed.
    np.testing.assert_array_equal(y, (mask * 12).astype(dtype))


def test_early_dropout_trains_by_default(provider):
    y, mask = draw("Dropout", provider, np.ones(MANY, np.float32), outputs=2, opset=6)
    assert mask.dtype == np.float32 and abs(mask.mean() - 0.5) < 0.012
    np.testing.assert_array_equal(y, 2 * mask)


def test_seeded_dropout_continues_the_stream_of_numpy_as_a_fallback():
    source, feeds = Case("seeded", "Dropout", [X, HALF, TRUE], {"seed": 7}, outputs=2).build(is_open=True)
    model, twister = opweave.load(source, ["reference"], strict=True), np.random.RandomState(7)
    for rows in (3, 200, 0, 1):
        y, mask = model.run(feeds | {"x0": normal(rows, 5)}).values()
        np.testing.assert_array_equal(mask, twister.uniform(size=(rows, 5)) >= 0.5)
        np.testing.assert_array_equal(y, normal(rows, 5) * mask * 2)
    with pytest.warns(RuntimeWarning, match="1 node cannot run on cpu"):
        np.testing.assert_array_equal(opweave.load(source).run(feeds)["y1"], SEEDED_MASK)
    with pytest.raises(UnsupportedError, match="computed by NumPy"):
        opweave.load(source, strict=True).run(feeds)


def twice_and_in_a_loop(**attributes):
    body = make_graph(
        [make_node("RandomUniformLike", ["x"], ["row"], **attributes), make_node("Identity", ["go"], ["again"])],
        [declare("i", "i8", []), declare("go", "?", [])],
        ["again", "row"],
    )
    nodes = [make_node("RandomUniformLike", ["x"], [name], **attributes) for name in "ab"]
    nodes.append(make_node("Loop", ["n", ""], ["rows"], body=body))
    return make_model(nodes, [], ["a", "b", "rows"], {"x": np.zeros(4), "n": 3})


def test_no_draw_repeats_without_a_seed(provider):
    models = [opweave.load(twice_and_in_a_loop(), [provider], strict=True) for _ in range(2)]
    numbers = np.concatenate([x.ravel() for model in models * 2 for x in model.run({}).values()])
    assert np.unique(numbers).size == numbers.size == 80


def test_a_seed_repeats_the_sequence_of_runs():
    def sequence(seed, provider):
        model = opweave.load(twice_and_in_a_loop(seed=seed), [provider], strict=True)
        return np.concatenate([model.run({}, outputs)["rows"] for outputs in (None, ["rows"], None)])

    first = sequence(0.0, "cpu")
    assert np.unique([first, sequence(0.5, "cpu")]).size == 2 * first.size
    np.testing.assert_array_equal(first, sequence(0.0, "cpu"))
    np.testing.assert_array_equal(first, sequence(0.0, "reference"))


def test_runs_at_the_same_time_get_different_numbers():
    node = make_node("RandomUniform", [], ["y"], shape=[2], seed=1.0, dtype=TensorProto.DOUBLE)
    model = opweave.load(make_model([node], [], ["y"]))
    with ThreadPoolExecutor(4) as pool:
        numbers = list(pool.map(lambda _: model.run({})["y"], range(2000)))
    assert np.unique(numbers).size == 4000
