from dataclasses import replace

import numpy as np
import pytest
from litert import Case, T, integers, out, stored, table_tests
from oracle import normal
from tflite_graphs import F32, concat, f32, i32, matmul, mean, op, reshape, split, transpose

import opweave
from opweave import InvalidInputError, InvalidModelError

pytestmark = pytest.mark.filterwarnings("ignore:.*BCQ weights:RuntimeWarning")
EPSILON = 0.01


def _over_root_mean_square(builder, x, axes):
    squares = mean(builder, op(builder, "SQUARE", x), *axes)
    return op(builder, "MUL", x, op(builder, "RSQRT", op(builder, "ADD", squares, f32(EPSILON))))


def _real(builder, x):
    return op(builder, "DEQUANTIZE", x) if isinstance(x, T) and x.scale else builder.tensor(x)


def _as_declared(builder, real, case):
    return [op(builder, "QUANTIZE", real, dtype=case.outputs[0]) if case.outputs else real]


def instance_norm(name, x, gamma, beta, activation="NONE", outputs=None):
    def equivalent(builder, case):
        axes, along = ((1, 2), (-1,)) if np.ndim(getattr(x, "data", x)) == 4 else ((2,), (-1, 1))
        real = _real(builder, x)
        standard = _over_root_mean_square(builder, op(builder, "SUB", real, mean(builder, real, *axes)), axes)
        scaled = op(builder, "MUL", standard, reshape(builder, gamma, *along))
        options = "AddOptions", {"fused_activation_function": activation}
        return _as_declared(builder, op(builder, "ADD", scaled, reshape(builder, beta, *along), options=options), case)

    options = "InstanceNormOptions", {"epsilon": EPSILON, "fused_activation_function": activation}
    return Case(name, "INSTANCE_NORM", [x, gamma, beta], options, outputs, equivalent=equivalent)


def rms_norm(name, x, gamma, *beta, outputs=None):
    def equivalent(builder, case):
        scaled = op(builder, "MUL", _over_root_mean_square(builder, _real(builder, x), [-1]), gamma)
        return _as_declared(builder, op(builder, "ADD", scaled, *beta) if beta else scaled, case)

    options = "RmsNormOptions", {"epsilon": EPSILON}
    return Case(name, "RMS_NORM", [x, gamma, *beta], options, outputs, equivalent=equivalent)


def _rotated(builder, x, sin, cos, features, mode=0):
    """Each feature's partner is fetched by an index."""
    places = np.arange(features)
    partners = places ^ 1 if mode else np.roll(places, features // 2)
    turned = op(builder, "GATHER", x, i32(*partners), options=("GatherOptions", {"axis": -1}))
    turned = op(builder, "MUL", turned, f32(np.sign(places - partners)))
    return op(builder, "ADD", op(builder, "MUL", x, cos), op(builder, "MUL", turned, sin))


def rope(name, mode, *table):
    def equivalent(builder, case):
        return [_rotated(builder, *map(builder.tensor, case.inputs), 6, mode)]

    inputs = [normal(2, 2, 3, 6), normal(*table), normal(*table, seed=1)]
    return Case(name, "ROPE", inputs, ("RoPEOptions", {"mode": mode}), equivalent=equivalent)


def gru(name, batch, *, has_bias, return_sequences):
    def equivalent(builder, case):
        x, weights, bias, recurrence, recurrent_bias, state = map(builder.tensor, case.inputs)
        steps = []
        for row in split(builder, x, 0, 3):
            new = split(builder, op(builder, "FULLY_CONNECTED", row, weights, bias), 1, 3)
            old = split(builder, op(builder, "FULLY_CONNECTED", state, recurrence, recurrent_bias), 1, 3)
            update, reset = (op(builder, "LOGISTIC", op(builder, "ADD", new[at], old[at])) for at in (0, 1))
            proposed = op(builder, "TANH", op(builder, "ADD", new[2], op(builder, "MUL", reset, old[2])))
            state = op(builder, "ADD", proposed, op(builder, "MUL", update, op(builder, "SUB", state, proposed)))
            steps.append(reshape(builder, state, 1, batch, 4))
        return [concat(builder, 0, *steps) if return_sequences else steps[-1]]

    biases = [stored(normal(12, seed=seed)) if has_bias else None for seed in (0, 1)]
    inputs = [normal(3, batch, 2), stored(normal(12, 2)), biases[0], stored(normal(12, 4)), biases[1]]
    options = "GRUOptions", {"return_sequences": return_sequences}
    return Case(name, "GRU", [*inputs, stored(normal(batch, 4))], options, equivalent=equivalent)


def attention(name, shared, position=2):
    """One token, with two heads of four features and a cache of five places."""

    def equivalent(builder, case):
        x, *weights, to_output, cos, sin, mask, keys, values, _ = map(builder.tensor, case.inputs)
        queries, new_keys, new_values = (
            reshape(builder, op(builder, "FULLY_CONNECTED", x, each, None), 1, 1, -1, 4) for each in weights
        )
        queries, new_keys = (_rotated(builder, each, sin, cos, 4) for each in (queries, new_keys))
        keys, values = (
            op(builder, "DYNAMIC_UPDATE_SLICE", *pair, i32(0, position, 0, 0))
            for pair in [(keys, new_keys), (values, new_values)]
        )
        queries, keys, values = (transpose(builder, each, 0, 2, 1, 3) for each in (queries, keys, values))
        scores = op(builder, "ADD", op(builder, "MUL", matmul(builder, queries, keys, adj_y=True), f32(0.5)), mask)
        mixed = matmul(builder, op(builder, "SOFTMAX", scores, options=("SoftmaxOptions", {"beta": 1.0})), values)
        return [reshape(builder, op(builder, "FULLY_CONNECTED", mixed, to_output, None), 1, 1, 8)]

    weights = [stored(normal(rows, 8, seed=at) / 3) for at, rows in enumerate([8, 4 * shared, 4 * shared, 8])]
    tables, caches = ([normal(*shape, seed=seed) for seed in (0, 1)] for shape in [(1, 1, 4), (1, 5, shared, 4)])
    mask = F32([[[[0, 0, 0, -np.inf, -np.inf]]]])
    inputs = [normal(1, 1, 8), *weights, *tables, mask, *caches, np.int64([position])]
    return Case(name, "ATTENTION", inputs, ("AttentionOptions", {}), equivalent=equivalent)


# Two rows of three planes, then three rows of one, with 40 of the 64 columns in use.
CLUSTERS, SCALES, CODES = stored(np.int32([[3, 2], [1, 3]])), stored(normal(9)), stored(integers(9, 2, dtype=np.int32))
SIGNS = np.unpackbits(CODES.data.view(np.uint8), axis=1, bitorder="little")[:, :40] * F32(2) - 1
WEIGHTS = stored(np.add.reduceat(SIGNS * SCALES.data[:, None], [0, 3, 6, 7, 8]))


def bcq_dense(name, bias, activation, clusters=CLUSTERS):
    def equivalent(builder, case):
        options = "FullyConnectedOptions", {"fused_activation_function": activation}
        rows = op(builder, "FULLY_CONNECTED", transpose(builder, case.inputs[0], 1, 0), WEIGHTS, bias, options=options)
        return [transpose(builder, rows, 1, 0)]

    options = "BCQFullyConnectedOptions", {"weights_hidden_size": 40, "fused_activation_function": activation}
    inputs = [normal(40, 3), SCALES, CODES, bias, clusters]
    return Case(name, "BCQ_FULLY_CONNECTED", inputs, options, equivalent=equivalent)


def bcq_gather(name, indices, axis):
    def equivalent(builder, case):
        return [op(builder, "GATHER", WEIGHTS, indices, options=("GatherOptions", {"axis": axis}))]

    options = "BCQGatherOptions", {"input_hidden_size": 40, "axis": axis}
    return Case(name, "BCQ_GATHER", [SCALES, CODES, indices, CLUSTERS], options, equivalent=equivalent)


GAMMA, BETA = stored(normal(3)), stored(normal(3, seed=1))
QUANTISED = [(np.uint8, 0.03, 120), (np.int8, 0.03, -5), (np.int16, 0.004, 0)]
CASES = [
    instance_norm("image", normal(2, 4, 5, 3), GAMMA, BETA, "RELU"),
    instance_norm("one_for_all", normal(1, 4, 5, 3), normal(1), stored(normal(1, 1, 1, 3))),
    instance_norm("sequence", normal(2, 3, 7), GAMMA, BETA),
    rms_norm("plain", normal(2, 4, 3), GAMMA),
    rms_norm("early", normal(1, 2, 4, 3), stored(normal(1)), BETA),
    *(
        make(np.dtype(dtype).name, T(integers(1, 3, 4, 3, dtype=dtype), *rest), *more, outputs=[out(dtype, *rest)])
        for make, more in [(instance_norm, (GAMMA, BETA)), (rms_norm, (GAMMA,))]
        for dtype, *rest in QUANTISED
    ),
    rope("halves", 0, 1, 1, 1, 6),
    rope("halves_by_position", 0, 3, 6),
    rope("neighbours", 1, 1, 1, 3, 6),
    gru("last", 1, has_bias=False, return_sequences=False),
    gru("sequences", 2, has_bias=True, return_sequences=True),
    attention("heads", 2),
    attention("shared_heads", 1),
    bcq_dense("bias", stored(normal(5)), "RELU"),
    bcq_dense("plain", None, "NONE"),
    bcq_gather("rows", np.int32([[4, 0], [1, 1]]), 0),
    bcq_gather("columns", np.int64([39, 3]), 1),
]

ERRORS = [
    (instance_norm("rank", normal(2, 3), GAMMA, BETA), InvalidModelError, "must have 3 or 4 axes"),
    (rms_norm("gamma", normal(2, 4), GAMMA), InvalidModelError, "gamma has 3 elements, but it must have 1 or 4"),
    (rope("mode", 2, 6), InvalidModelError, "mode is 2"),
    (attention("position", 2, 5), InvalidInputError, "the cache position is 5"),
    (bcq_gather("index", np.int32([5]), 0), InvalidInputError, "an index is 5"),
    (bcq_dense("clusters", None, "NONE", stored(np.int32([[2, 5]]))), InvalidModelError, "the binary codes"),
]

TestTables = table_tests(CASES, errors=ERRORS)


def test_bcq_warns_that_its_layout_is_assumed():
    with pytest.warns(RuntimeWarning, match="BCQ weights is not published"):
        opweave.load(bcq_dense("", None, "NONE").build()[0], ["reference"])


def test_attention_keeps_caches_that_are_variables():
    """With all but the first place masked, the second token sees only the first one's value."""
    case = attention("", 2)
    x, *weights, cos, sin, _, keys, values, _ = case.inputs
    fed = [x, *weights, cos, sin, F32([[[[0]]]]), T(keys, variable=True), T(values, variable=True), np.int64([0])]
    model, [feeds] = replace(case, inputs=fed).build()
    loaded = opweave.load(model)
    [first] = loaded.run(feeds).values()
    [second] = loaded.run([-x, *feeds[1:-1], np.int64([1])]).values()
    assert first.any()
    np.testing.assert_array_equal(first, second)
