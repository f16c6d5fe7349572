from dataclasses import replace
from functools import partial

import numpy as np
from oracle import Case, Stored, assert_close, ints, normal, run_onnxruntime
from single_node import run_case, table_tests

fused = partial(Case, domain="com.microsoft")

Q, K, V = (normal(2, 3, 32, seed=seed) for seed in range(3))
PAST = normal(2, 2, 2, 4, 16)
COS, SIN = np.cos(normal(12, 8)), np.sin(normal(12, 8))
POSITIONS = np.int64([[2, 3, 4], [7, 0, 1]])
FLAGS = np.int32([[1, 1, 0], [0, 1, 1]])
PROJECTION = [Q, normal(32, 96) / 6, normal(96)]
HEADS = {"num_heads": 2}
CAUSAL = {"num_heads": 2, "unidirectional": 1}


def grouped(name, length, past, counts, *others, packed=False, dtype=np.float32, **attributes):
    """Four query heads and two others, of 16 features. `counts` has the keys that each batch entry ends with."""
    new = [normal(len(counts), length, 16 * heads, seed=at, dtype=dtype) for at, heads in enumerate((4, 2, 2))]
    new = [np.concatenate(new, -1), None, None] if packed else new
    old = [None] * 2 if past is None else list(normal(2, len(counts), 2, past, 16, dtype=dtype))
    inputs = [*new, *old, np.int32(counts) - 1, np.array(max(counts), np.int32), *others]
    return fused(name, "GroupQueryAttention", inputs, {"num_heads": 4, "kv_num_heads": 2, **attributes}, outputs=3)


def reading_only(case):
    """A layer that shares another's cache."""
    queries, keys, values, *others = case.inputs
    return replace(case, inputs=[queries, keys[:, :0], values[:, :0], *others])


def by_onnxruntime(case):
    return run_onnxruntime(*case.build(is_open=False))


CASES = [
    fused("unused_settings", "RotaryEmbedding", [Q, POSITIONS, COS, SIN], {"scale": 2.0, "is_packed_batching": 1}),
    fused("wide_cache", "RotaryEmbedding", [Q, POSITIONS, COS, SIN], {**HEADS, "rotary_embedding_dim": 8}),
    fused("packed_mask", "MultiHeadAttention", [Q, K, V, None, np.int32([3, 2, 1, 3, 6, 0, 3, 6])], HEADS),
    fused("split_past", "MultiHeadAttention", [Q, *PAST, None, None, None, *PAST[::-1].copy()], HEADS, outputs=3),
    grouped("both_ways", 3, 0, [3, 2], causal=0),
    grouped("both_ways_later", 2, 3, [5], causal=0),
    grouped("empty_window", 3, 0, [3], local_window_size=0),
    grouped("counted", 2, 6, [5, 4], COS, SIN, *[None] * 7, np.int32([2, 2]), do_rotary=1),
    reading_only(grouped("shared_step", 1, 5, [5], COS, SIN, do_rotary=1)),
    reading_only(grouped("shared_prompt", 3, 3, [3, 3])),
    replace(grouped("scores", 3, 2, [5], None, None, None, normal(1, 4, 3, 5), qk_output=1, softcap=2.0), outputs=4),
    replace(grouped("weights", 3, 2, [5], qk_output=2, smooth_softmax=1, local_window_size=2), outputs=4),
    fused("offset", "RotaryEmbedding", [Q, ints(5), COS, SIN]),
    fused("heads", "RotaryEmbedding", [normal(2, 2, 3, 16), POSITIONS, COS, SIN], {"interleaved": 1}),
    fused(
        "partial",
        "RotaryEmbedding",
        [Q, POSITIONS, COS[:, :3].copy(), SIN[:, :3].copy()],
        {**HEADS, "rotary_embedding_dim": 6},
    ),
    fused("cross", "MultiHeadAttention", [Q, normal(2, 5, 32), normal(2, 5, 8), normal(72)], {**HEADS, "scale": 0.1}),
    fused("causal_cross", "MultiHeadAttention", [Q, normal(2, 5, 32), normal(2, 5, 8)], CAUSAL),
    fused("split", "MultiHeadAttention", [Q, *PAST, normal(96)], HEADS),
    fused("flags", "MultiHeadAttention", [Q, K, V, None, FLAGS, normal(1, 2, 3, 3)], HEADS),
    fused("causal_flags", "MultiHeadAttention", [Q, K, V, None, FLAGS], CAUSAL),
    fused("lengths", "MultiHeadAttention", [Q, K, V, None, np.int32([2, 0])], {**HEADS, "mask_filter_value": -2.0}),
    fused("past", "MultiHeadAttention", [Q, K, V, normal(96), None, None, *PAST], CAUSAL, outputs=3),
    fused("no_past", "MultiHeadAttention", [Q, K, V], CAUSAL, outputs=3),
    fused("lengths", "Attention", [*PROJECTION, np.int32([3, 1])], HEADS),
    fused("one_column", "Attention", [*PROJECTION, np.int32([[0], [1]])], HEADS),
    fused("ranges", "Attention", [*PROJECTION, np.int32([3, 2, 1, 0])], HEADS),
    fused("causal_flags", "Attention", [*PROJECTION, FLAGS], CAUSAL),
    fused("pairs", "Attention", [*PROJECTION, np.int32(normal(2, 3, 3) > -1), None, normal(2, 1, 3, 3)], HEADS),
    fused("past", "Attention", [*PROJECTION, None, PAST], CAUSAL, outputs=2),
    fused("widths", "Attention", [Q, Stored(normal(32, 20) / 6), normal(20)], {**HEADS, "qkv_hidden_sizes": [8, 8, 4]}),
    grouped("prompt", 3, None, [3, 3]),
    grouped("padded_prompt", 4, 0, [4, 2]),
    grouped("padded_window", 6, 0, [6, 2], local_window_size=2),
    grouped("step", 1, 4, [5, 3], COS, SIN, do_rotary=1),
    grouped("buffer", 1, 9, [5, 3], softcap=1.5, scale=0.4),
    grouped("chunk", 3, 4, [7], COS, SIN, packed=True, do_rotary=1, rotary_interleaved=1, local_window_size=3),
    grouped("padded_rotary", 4, 0, [4, 2], COS, SIN, do_rotary=1),
    grouped("prompt_positions", 3, 0, [3, 3], COS, SIN, POSITIONS, do_rotary=1),
    grouped("step_positions", 1, 4, [5, 5], COS, SIN, np.int64([[9], [2]]), do_rotary=1),
    grouped("bias", 2, 3, [5], None, None, None, normal(1, 4, 2, 5), softcap=1.5),
    grouped("sinks", 2, 3, [5], None, None, None, None, normal(4)),
    grouped("negative_cap", 2, 4, [6], softcap=-1.0),
    grouped("smooth", 3, 0, [3], smooth_softmax=1),
    grouped("half", 1, 4, [5], dtype=np.float16),
]

# ONNX Runtime runs these only on a GPU, or only when the past and the present are one array. It gives the expected
# results from a plainer form of the same computation.
PACKED = np.stack([each.reshape(2, 3, 2, 16) for each in (Q, K, V)], 3)
[PLAIN] = by_onnxruntime(fused("", "MultiHeadAttention", [Q, K, V], HEADS))
SQUARES, ROOMY = np.int32(normal(2, 1, 9, 9) > -1), np.pad(PAST, [(0, 0)] * 3 + [(0, 5), (0, 0)], constant_values=7)
STEP, BEAMS = [each[:, :1].copy() for each in (Q, K, V)], np.int32([[[1, 0, 1, 1, 0, 0, 0, 0, 0], [0] * 9]])
FOLLOWED = PAST[:, BEAMS[0, :, None, :4], np.arange(2)[:, None], np.arange(4)]


def in_buffer(present):
    return np.concatenate([present, np.full_like(present, 7)[..., : 9 - present.shape[-2], :]], -2)


def stepped(inputs, past):
    return by_onnxruntime(fused("", "MultiHeadAttention", [*inputs, None, None, None, *past], CAUSAL, outputs=3))


def rotary_reference():
    angles = np.float32(np.arange(7)[:, None] / 10000 ** (np.arange(4) / 4))
    queries, keys, values = (each.copy() for each in np.split(Q @ PROJECTION[1] + PROJECTION[2], 3, -1))
    settings = [ints(4), np.cos(angles), np.sin(angles)], {**HEADS, "rotary_embedding_dim": 8}
    turned = [by_onnxruntime(fused("", "RotaryEmbedding", [x, *settings[0]], settings[1]))[0] for x in (queries, keys)]
    result, *present = stepped([*turned, values], PAST)
    return result, np.stack(present)


def normalised_reference(case):
    queries, keys, *others = case.inputs[:7]

    def scaled(x, weights):
        heads = x.reshape(*x.shape[:2], -1, 16)
        return (heads / np.sqrt(np.mean(heads * heads, -1, keepdims=True) + 1e-6) * weights).reshape(x.shape)

    return by_onnxruntime(replace(case, inputs=[*map(scaled, (queries, keys), case.inputs[-2:]), *others]))


NORMALISED = grouped("norms", 2, 3, [5], *[None] * 7, *normal(2, 16))
WITH_PAST = by_onnxruntime(fused("", "Attention", [*PROJECTION, None, PAST], CAUSAL, outputs=2))
SPECIFIED = [
    (fused("all_packed", "MultiHeadAttention", [PACKED], HEADS), PLAIN),
    (fused("packed_pairs", "MultiHeadAttention", [Q, PACKED[:, :, :, 1:].copy()], HEADS), PLAIN),
    (
        fused("buffer", "MultiHeadAttention", [Q, K, V, None, None, None, *ROOMY, np.int32([4])], CAUSAL, outputs=3),
        stepped([Q, K, V], PAST)[0],
        *map(in_buffer, stepped([Q, K, V], PAST)[1:]),
    ),
    (
        fused("beams", "MultiHeadAttention", [*STEP, None, None, None, *ROOMY, np.int32([4]), BEAMS], CAUSAL),
        stepped(STEP, FOLLOWED.copy())[0],
    ),
    (
        fused("scores", "MultiHeadAttention", [Q, *PAST], HEADS, outputs=4, omitted=(0, 1, 2)),
        np.einsum("bqhf,bhkf->bhqk", Q.reshape(2, 3, 2, 16), PAST[0]) / 4,
    ),
    (
        fused("squares", "Attention", [*PROJECTION, SQUARES, PAST], HEADS, outputs=2),
        *by_onnxruntime(fused("", "Attention", [*PROJECTION, SQUARES[:, 0, 4:7, :7].copy(), PAST], HEADS, outputs=2)),
    ),
    (
        fused(
            "buffer",
            "Attention",
            [*PROJECTION, None, ROOMY, None, np.int32([4])],
            {**CAUSAL, "past_present_share_buffer": 1},
            outputs=2,
        ),
        WITH_PAST[0],
        in_buffer(WITH_PAST[1]),
    ),
    (
        fused(
            "rotary",
            "Attention",
            [*PROJECTION, None, PAST],
            {**CAUSAL, "do_rotary": 1, "rotary_embedding_dim": 8},
            outputs=2,
        ),
        *rotary_reference(),
    ),
    (NORMALISED, *normalised_reference(NORMALISED)),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED)


def test_padded_chunks_agree_in_their_real_rows(provider):
    case = grouped("ragged", 3, 8, [5, 4], COS, SIN, *[None] * 7, np.int32([3, 1]), do_rotary=1)
    got, expected = run_case(case, provider), by_onnxruntime(case)
    for entry, (new, total) in enumerate([(3, 5), (1, 4)]):
        assert_close(got[0][entry, :new], expected[0][entry, :new])
        assert_close(got[1][entry, :, :total], expected[1][entry, :, :total])
