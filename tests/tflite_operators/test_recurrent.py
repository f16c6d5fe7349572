from dataclasses import replace

import numpy as np
from litert import Case, T, integers, out, stored, table_tests
from oracle import normal

from opweave import InvalidModelError

BATCH, STEPS, FEATURES, CELLS = 2, 3, 5, 4
ROWS, BY_BATCH, BY_TIME = normal(BATCH, FEATURES), normal(BATCH, STEPS, FEATURES), normal(STEPS, BATCH, FEATURES)
FLOAT = out(np.float32)
TABLES = {
    "LSTM": "LSTMOptions",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTMOptions",
    "BIDIRECTIONAL_SEQUENCE_LSTM": "BidirectionalSequenceLSTMOptions",
    "RNN": "RNNOptions",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNNOptions",
    "BIDIRECTIONAL_SEQUENCE_RNN": "BidirectionalSequenceRNNOptions",
    "SVDF": "SVDFOptions",
}
LSTM, SEQUENCE_LSTM, TWO_WAY_LSTM, RNN, SEQUENCE_RNN, TWO_WAY_RNN, SVDF = TABLES


def case(name, op, inputs, outputs=(FLOAT,), intermediates=(), activation="TANH", **options):
    options = TABLES[op], {"fused_activation_function": activation, **options}
    return Case(name, op, inputs, options, list(outputs), list(intermediates), runs=3)


def state(size, dtype=np.float32, scale=None, zero_point=0):
    return T(np.zeros((BATCH, size), dtype), scale, zero_point, variable=True)


def weights(dtype, *shape, seed=0):
    """Of about the same real size at each dtype. uint8 stands for int8, as in old files."""
    if dtype == np.float32:
        return stored(normal(*shape, seed=seed) / 2)
    most = 127 if np.dtype(dtype).itemsize == 1 else 32767
    data = integers(*shape, dtype=np.int16, seed=seed, low=-most, high=most).astype(dtype)
    return stored(data, (0.7 + seed % 5 / 10) / most)


def bias(size, seed=0, scale=None):
    real = normal(size, seed=seed) / 2
    return stored(real) if scale is None else stored((real / scale).astype(np.int32), scale)


def gates(make, *, coupled=False):
    return [None if coupled and not at else make(at) for at in range(4)]


def lstm_weights(dtype, *, coupled=False, peepholes=None, projected=0, seed=0, diagonal=False):
    """The 17 inputs of one direction. `peepholes` is their dtype."""
    recurrent_shape = (CELLS,) if diagonal else (CELLS, projected or CELLS)
    peeps = gates(lambda at: peepholes and weights(peepholes, CELLS, seed=seed + at), coupled=coupled)
    return [
        *gates(lambda at: weights(dtype, CELLS, FEATURES, seed=seed + at), coupled=coupled),
        *gates(lambda at: weights(dtype, *recurrent_shape, seed=seed + at + 7), coupled=coupled),
        *peeps[:2],
        peeps[3],
        *gates(lambda at: bias(CELLS, seed + at), coupled=coupled),
        *([weights(dtype, projected, CELLS, seed=seed), bias(projected)] if projected else [None, None]),
    ]


def lstm(x, dtype=np.float32, *, normalised=False, **parts):
    norms = gates(lambda at: stored(1 + normal(CELLS, seed=at) / 4), coupled=parts.get("coupled")) if normalised else []
    return [x, *lstm_weights(dtype, **parts), state(parts.get("projected") or CELLS), state(CELLS), *norms]


def integer_lstm(name, op, shape, *, normalised=False, coupled=False, projected=0, peepholes=None, seed=0, **options):
    x, result = T(integers(*shape, seed=seed), 0.012, -7), out(np.int8, 0.009, 5)
    inputs = lstm_weights(np.int8, coupled=coupled, projected=projected, peepholes=peepholes, seed=seed)
    norms = gates(lambda at: weights(np.int16, CELLS, seed=seed + at + 3) if normalised else None, coupled=coupled)
    inputs[11:15] = gates(
        lambda at: bias(CELLS, at, norms[at].scale / 1024 if normalised else x.scale * inputs[at].scale),
        coupled=coupled,
    )
    hidden = out(np.int8, 0.006, -9) if projected else result
    inputs[16] = bias(projected, 0, hidden.scale * inputs[15].scale) if projected else None
    states = [state(projected or CELLS, np.int8, result.scale, result.zero_point), state(CELLS, np.int16, 2.0**-11)]
    intermediates = [*(out(np.int16, 0.0002 + 0.00003 * at) for at in range(4)), hidden]
    return case(name, op, [x, *inputs, *states, *norms], [result], intermediates, **options)


def in_floats(builder, original):
    """The same LSTM on the real numbers that its integers stand for."""

    def real(item):
        steps = item.data.astype(np.float32) - item.zero_point
        return replace(item, data=steps * np.float32(item.scale), scale=None)

    inputs = [item and real(item) for item in original.inputs[1:]]
    [x] = builder.operator("DEQUANTIZE", original.inputs[:1], [FLOAT])
    return builder.operator(
        "QUANTIZE", builder.operator(original.op, [x, *inputs], [FLOAT], original.options), original.outputs
    )


def int16_lstm(op, shape):
    narrow, result = integer_lstm("int16", op, shape), out(np.int16, 2**-15)
    inputs = [T(integers(*shape, dtype=np.int16), 0.012 / 256), *narrow.inputs[1:]]
    inputs[12:16] = [stored(each.data.astype(np.int64) * 256, each.scale / 256) for each in inputs[12:16]]
    inputs[18] = state(CELLS, np.int16, result.scale)
    wide = replace(narrow, inputs=inputs, outputs=[result], intermediates=[result] * 5, equivalent=in_floats)
    return replace(wide, steps=32, why="LiteRT lacks this form, and a step of the cell state is 16 of the output's")


def byte_gate_lstm(seed=0, **options):
    parts = {"coupled": True, "normalised": True, "projected": 3, "seed": seed}
    original = integer_lstm("int8_gates", LSTM, ROWS.shape, **parts, **options)
    inputs = list(original.inputs)
    inputs[17], inputs[19] = bias(3, 0, 2**-15 * inputs[16].scale), state(CELLS, np.int16, 2**-15)
    intermediates = [
        each
        for at in range(4)
        for each in (out(np.int16, 0.001), out(np.int8, 0.02 + at / 300, at - 9), out(np.int8, 0.011, 4 * at))
    ]
    return replace(original, inputs=inputs, intermediates=intermediates)


def two_way_lstm(x, dtype, other=None, *, is_auxiliary=False, **parts):
    states = [state(parts.get("projected") or CELLS), state(CELLS)] * 2
    auxiliary = [weights(dtype, CELLS, FEATURES, seed=20 + at) if is_auxiliary else None for at in range(8)]
    return [x, *lstm_weights(dtype, **parts), *lstm_weights(dtype, seed=10, **parts), *states, other, *auxiliary]


def rnn(dtype, seed=0):
    matrices = weights(dtype, CELLS, FEATURES, seed=seed), weights(dtype, CELLS, CELLS, seed=seed + 1)
    return [*matrices, bias(CELLS, seed), state(CELLS)]


def two_way_rnn(x, dtype, other=None, *, is_auxiliary=False):
    auxiliary = [weights(dtype, CELLS, FEATURES, seed=at) if is_auxiliary else None for at in (7, 8)]
    return [x, *rnn(dtype), *rnn(dtype, 2), other, *auxiliary]


def svdf(dtype):
    return [ROWS, weights(dtype, 6, FEATURES), weights(dtype, 6, 2), bias(3), state(12)]


def integer_svdf(seed=0):
    filters = weights(np.int8, 6, FEATURES, seed=seed), weights(np.int16, 6, 2, seed=seed)
    inputs = [T(integers(BATCH, FEATURES, seed=seed), 0.01, 3), *filters, bias(3, 0, 1e-8), state(12, np.int16, 4e-4)]
    return case("int8", SVDF, inputs, [out(np.int8, 0.02, -4)], activation="RELU", rank=2)


def basic_uint8(seed=0):
    fraction, matrix = (
        (1 / 128, 128),
        stored(integers(4 * CELLS, FEATURES + CELLS, dtype=np.uint8, seed=seed), 0.01, 120),
    )
    x = T(integers(BATCH, FEATURES, dtype=np.uint8, seed=seed), *fraction)
    inputs = [
        x,
        state(CELLS, np.uint8, *fraction),
        matrix,
        bias(4 * CELLS, 0, 0.01 / 128),
        state(CELLS, np.int16, 2**-11),
    ]
    outputs = [out(np.uint8, *fraction), out(np.int16, 2**-11), out(np.uint8, *fraction), out(np.int16, 2**-12)]
    return case("basic_uint8", LSTM, inputs, outputs, kernel_type=1)


F32, CLIPS, ASYMMETRIC = np.float32, {"cell_clip": 0.8, "proj_clip": 0.6}, {"asymmetric_quantize_inputs": True}
BASIC = [ROWS, state(CELLS), weights(F32, 4 * CELLS, FEATURES + CELLS), bias(4 * CELLS), state(CELLS)]
CASES = [
    case("everything", LSTM, lstm(ROWS, peepholes=F32, projected=3, normalised=True), **CLIPS),
    case("dynamic_range", LSTM, lstm(ROWS, np.int8, coupled=True, peepholes=np.int8)),
    case("basic", LSTM, BASIC, [FLOAT] * 4, kernel_type=1),
    basic_uint8(),
    byte_gate_lstm(**CLIPS),
    integer_lstm("int8", LSTM, ROWS.shape, normalised=True, projected=3, peepholes=np.int16, **CLIPS),
    int16_lstm(SEQUENCE_LSTM, BY_BATCH.shape),
    case("plain", SEQUENCE_LSTM, lstm(BY_BATCH)),
    case("coupled", SEQUENCE_LSTM, lstm(BY_TIME, coupled=True, peepholes=F32), activation="RELU", time_major=True),
    case("diagonal", SEQUENCE_LSTM, lstm(BY_BATCH, diagonal=True), diagonal_recurrent_tensors=True),
    case("dynamic_range", SEQUENCE_LSTM, lstm(BY_BATCH, np.int8, projected=3, normalised=True), **ASYMMETRIC),
    case("dynamic_range_uint8", SEQUENCE_LSTM, lstm(BY_BATCH, np.uint8, peepholes=np.uint8)),
    integer_lstm("int8", SEQUENCE_LSTM, BY_BATCH.shape, cell_clip=10.0),
    integer_lstm("int8_coupled", SEQUENCE_LSTM, BY_TIME.shape, coupled=True, peepholes=np.int16, time_major=True),
    case(
        "apart",
        TWO_WAY_LSTM,
        two_way_lstm(BY_BATCH, F32, -BY_BATCH, projected=3),
        [FLOAT] * 2,
        time_major=False,
        **CLIPS,
    ),
    case(
        "dynamic_range",
        TWO_WAY_LSTM,
        two_way_lstm(BY_TIME, np.int8, BY_TIME**2, is_auxiliary=True),
        merge_outputs=True,
    ),
    case("plain", RNN, [ROWS, *rnn(F32)], activation="RELU"),
    case("dynamic_range", RNN, [ROWS, *rnn(np.int8)], **ASYMMETRIC),
    case("plain", SEQUENCE_RNN, [BY_TIME, *rnn(F32)], time_major=True),
    case("dynamic_range", SEQUENCE_RNN, [BY_BATCH, *rnn(np.int8)]),
    case(
        "auxiliary", TWO_WAY_RNN, two_way_rnn(BY_TIME, F32, BY_TIME**2, is_auxiliary=True), [FLOAT] * 2, time_major=True
    ),
    case("dynamic_range", TWO_WAY_RNN, two_way_rnn(BY_BATCH, np.int8), merge_outputs=True),
    case("plain", SVDF, svdf(F32), activation="RELU", rank=2),
    case("dynamic_range", SVDF, svdf(np.int8), activation="NONE", rank=2, **ASYMMETRIC),
    integer_svdf(),
]


def changed(original, at, item):
    return replace(original, inputs=[*original.inputs[:at], item, *original.inputs[at + 1 :]], runs=1)


PLAIN, INT8 = case("", LSTM, lstm(ROWS)), integer_lstm("", LSTM, ROWS.shape)
ERRORS = [
    (changed(PLAIN, 13, None), InvalidModelError, "the forget gate's bias is required"),
    (changed(PLAIN, 7, weights(F32, CELLS, 3)), InvalidModelError, "the shape of the cell gate's recurrent weights"),
    (changed(PLAIN, 19, state(3)), InvalidModelError, "must hold 4 numbers for each of the input's 2 rows"),
    (changed(INT8, 19, state(CELLS, np.int16, 0.001)), InvalidModelError, "must be int16 with a power of two"),
    (changed(byte_gate_lstm(), 19, state(CELLS, np.int16, 2**-11)), InvalidModelError, "with 12 intermediate tensors"),
    (replace(INT8, intermediates=[], runs=1), InvalidModelError, "intermediate tensor 4 needs a scale"),
    (replace(case("rank", SVDF, svdf(F32), rank=4), runs=1), InvalidModelError, "rank is 4, but it must be positive"),
]
TestTables = table_tests(cases=CASES, errors=ERRORS)
