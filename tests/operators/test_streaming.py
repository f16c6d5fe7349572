import numpy as np
from oracle import Case, Stored, normal
from single_node import table_tests

from opweave.errors import InvalidModelError


def convolution(name, length, taps, *, dilation=1, activation="none", is_bare=False):
    """A case and its results, by the formulas of the specification."""
    x, weight, bias = normal(2, 3, length), normal(3, 1, taps, seed=1), normal(3) * (not is_bare)
    past = normal(2, 3, (taps - 1) * dilation, seed=2) * (not is_bare)
    joined = np.concatenate([past, x], 2)
    z = sum(weight[:, :, at] * joined[:, :, at * dilation :][:, :, :length] for at in range(taps)) + bias[:, None]
    inputs = [x, weight] if is_bare else [x, Stored(weight), bias, past]
    attributes = {"activation": activation} | ({"dilation": dilation} if dilation > 1 else {})
    case = Case(name, "CausalConvWithState", inputs, attributes, 29 if dilation > 1 else 27, outputs=2)
    return case, z if activation == "none" else z / (1 + np.exp(-z)), joined[:, :, length:]


def attention(name, rule, length, heads, *, decays=0, rates=0, has_past=True, scale=0.0, outputs=2):
    """A case and its results, token by token and head by head. Keys have 3 features, and values 2."""
    query_heads, key_heads, value_heads = heads
    query, key = normal(2, length, query_heads * 3), normal(2, length, key_heads * 3, seed=1) / 2
    value, past = normal(2, length, value_heads * 2, seed=2), normal(2, value_heads, 3, 2) * has_past
    decay = -abs(normal(2, length, decays, seed=3)) if decays else None
    beta = abs(normal(2, length, rates, seed=4)) if rates else None
    result = np.zeros((2, length, max(heads), 2), np.float32)
    state, states = past.copy(), np.zeros((2, length, value_heads, 3, 2), np.float32)
    for b, t in np.ndindex(2, length):
        for h in range(value_heads):
            k, u = key[b, t].reshape(-1, 3)[h * key_heads // value_heads], value[b, t].reshape(-1, 2)[h]
            if decays:
                state[b, h] *= np.exp(decay[b, t].reshape(value_heads, -1, 1)[h])
            if rates:
                u = beta[b, t, h % rates] * (u - k @ state[b, h])
            state[b, h] += np.outer(k, u)
        states[b, t] = state[b]
        for h in range(max(heads)):
            q = query[b, t].reshape(-1, 3)[h * query_heads // max(heads)]
            result[b, t, h] = (scale or 3**-0.5) * q @ state[b, h * value_heads // max(heads)]
    attributes = {"q_num_heads": query_heads, "kv_num_heads": key_heads, "update_rule": rule, "scale": scale}
    attributes |= {"v_num_heads": value_heads} if value_heads > key_heads else {}
    inputs = [query, key, value, past if has_past else None, decay, beta]
    opset = 29 if outputs > 2 or value_heads > key_heads else 27
    case = Case(name, "LinearAttention", inputs, attributes, opset, outputs)
    return case, *(result.reshape(2, length, max(heads) * 2), state, states)[:outputs]


SPECIFIED = [
    convolution("bare", 5, 3, is_bare=True),
    convolution("short_input", 2, 4, dilation=2, activation="silu"),
    convolution("many_taps", 4, 10, dilation=3),
    convolution("one_tap", 3, 1),
    convolution("empty", 0, 3),
    attention("linear", "linear", 3, (2, 2, 2), has_past=False, scale=0.5),
    attention("gated", "gated", 3, (4, 2, 2), decays=6),
    attention("delta", "delta", 1, (2, 1, 1), rates=1, outputs=3),
    attention("value_heads", "gated_delta", 4, (2, 2, 4), decays=4, rates=4, outputs=3),
    attention("empty", "gated_delta", 0, (2, 2, 2), decays=2, rates=1, outputs=3),
]

X = normal(1, 2, 4)


def faulty(name, inputs, **attributes):
    return Case(name, "LinearAttention", inputs, {"q_num_heads": 2, "kv_num_heads": 2} | attributes, 29, outputs=2)


ERRORS = [
    (faulty("no_decay", [X, X, X]), InvalidModelError, "decay must be given"),
    (faulty("heads", [X, X, X], update_rule="linear", kv_num_heads=4), InvalidModelError, "multiple of kv_num_heads"),
    (faulty("beta", [X, X, X, None, None, X], update_rule="delta"), InvalidModelError, "must be 1 or 2"),
    (Case("past", "CausalConvWithState", [X, normal(2, 1, 3), None, X], opset=27), InvalidModelError, "past_state"),
    (Case("no_taps", "CausalConvWithState", [X, normal(2, 1, 0)], opset=27), InvalidModelError, "at least 1"),
]

TestTables = table_tests(specified=SPECIFIED, errors=ERRORS, also_open=True)
