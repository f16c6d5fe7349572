"""What comes before and after a speech model: sound files, spectra, cepstra, decoders and a loss."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tensorflow.operators.array_inputs import number_in
from opweave.frontends.tensorflow.signatures import tf_op
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import FLOAT32, INT64
from opweave.ir.graph import Value
from opweave.ops import alignments, best_paths, checks, ordering, segments, sounds, sparse


def _require_axes(x: Value, *axes: str) -> None:
    if x.rank != len(axes):
        raise InvalidModelError(f"the input is {x.type}, but it must be [{', '.join(axes)}].")


@tf_op("DecodeWav")
def decode_wav(file: Value, *, desired_channels: int, desired_samples: int) -> list[Value]:
    """Missing samples are silence, and missing channels repeat the last."""
    if min(desired_channels, desired_samples) < -1:
        found = f"desired_channels is {desired_channels} and desired_samples {desired_samples}"
        raise InvalidModelError(f"{found}, but each must be a count, or -1 for what the file has.")
    audio, rate = sounds.decode_wav(file)
    if desired_samples != -1:
        audio = ops.narrow(
            ops.extend(audio, 0, dims.maximum(desired_samples - audio.shape[0], 0)), 0, 0, desired_samples
        )
    if desired_channels != -1:
        audio = ops.take(audio, ops.minimum(ops.iota(file.graph, desired_channels), audio.shape[1] - 1), 1)
    return [audio, rate]


@tf_op("AudioSpectrogram")
def spectrogram(x: Value, *, window_size: int, stride: int, magnitude_squared: bool) -> Value:
    _require_axes(x, "samples", "channels")
    if window_size < 2 or stride < 1:
        raise InvalidModelError(f"window_size is {window_size} and stride {stride}, but they must be at least 2 and 1.")
    power = ops.cast(sounds.power_spectrogram(ops.matrix_transpose(x), window_size, stride), FLOAT32)
    return power if magnitude_squared else ops.sqrt(power)


@tf_op("Mfcc")
def mfcc(
    power: Value,
    rate: Value,
    *,
    lower_frequency_limit: float,
    upper_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Value:
    _require_axes(power, "channels", "frames", "bins")
    low, high, bands, count = (
        lower_frequency_limit,
        upper_frequency_limit,
        filterbank_channel_count,
        dct_coefficient_count,
    )
    if not (0 <= low < high and 1 <= count <= bands):
        found = f"it asks for {count} coefficients of {bands} bands from {low} to {high} Hz"
        raise InvalidModelError(f"{found}, but needs from 1 to one for each band, and frequencies that rise from 0 on.")
    hertz, bins = number_in(rate, "sample_rate"), power.shape[2]
    message = "the sample rate is {} and there are {} bins, but they must be at least 1 and 2."
    power.graph.require(dims.less(0, hertz) * dims.less(1, bins), message, hertz, bins)
    return ops.cast(sounds.mel_cepstrum(power, rate, (low, high), bands, count), FLOAT32)


@tf_op("CTCGreedyDecoder")
def greedy_decoder(scores: Value, lengths: Value, *, merge_repeated: bool, blank_index: int) -> list[Value]:
    _require_axes(scores, "time", "batch", "classes")
    steps, batch, classes = scores.shape
    blank = blank_index if blank_index >= 0 else classes + blank_index
    message = f"blank_index is {blank_index}, but there are only {{}} classes."
    scores.graph.require(dims.at_most(0, blank) * dims.less(blank, classes), message, classes)
    lengths = ordering.checked_lengths(ops.maximum(lengths, 0), batch, steps)
    places, labels, counts, totals = best_paths.greedy(
        ops.move_axis(scores, 1, 0), lengths, blank, merge_repeated=merge_repeated
    )
    return [places, labels, _dense_shape(counts), ops.unsqueeze(0 - totals, [1])]


def _dense_shape(counts: Value) -> Value:
    return ops.stack([counts.graph.from_dims(counts.size), ops.maximum(ops.reduce_max(counts), 0)])


def _require_blank(scores: Value) -> None:
    _require_axes(scores, "time", "batch", "classes")
    scores.graph.require(dims.less(0, scores.shape[2]), "the input has shape {}, but it needs a class.", scores.shape)


@tf_op("CTCBeamSearchDecoder")
def beam_decoder(
    scores: Value, lengths: Value, *, beam_width: int, top_paths: int, merge_repeated: bool
) -> list[Value]:
    _require_blank(scores)
    if not 1 <= top_paths <= beam_width:
        raise InvalidModelError(f"top_paths is {top_paths}, but it must be from 1 to beam_width, {beam_width}.")
    lengths = ordering.checked_lengths(ops.maximum(lengths, 0), scores.shape[1], scores.shape[0])
    labels, totals = best_paths.beams(
        ops.move_axis(scores, 1, 0), lengths, beam_width, top_paths, merge_repeated=merge_repeated
    )
    paths = [ops.squeeze(ops.narrow(labels, 0, at, 1), [0]) for at in range(top_paths)]
    places = [ops.matrix_transpose(ordering.nonzero(path >= 0)) for path in paths]
    shapes = [_dense_shape(ops.reduce_sum(ops.cast(path >= 0, INT64), [1])) for path in paths]
    return [*places, *map(ops.gather_nd, paths, places), *shapes, totals]


@tf_op("CTCLoss")
def ctc_loss(
    logits: Value,
    indices: Value,
    values: Value,
    lengths: Value,
    *,
    preprocess_collapse_repeated: bool,
    ctc_merge_repeated: bool,
    ignore_longer_outputs_than_inputs: bool,
) -> tuple[Value, Value]:
    """The last class is the blank. Labels from it up pad the end of a sequence."""
    _require_blank(logits)
    steps, batch, classes = logits.shape
    lengths = ordering.checked_lengths(lengths, batch, steps)
    indices = ops.require_shape(indices, (values.size, 2), "labels_indices")
    shape = ops.stack([logits.graph.from_dims(batch), ops.maximum(ops.reduce_max(indices), 0) + 1])
    given = sparse.Sparse.checked(indices, ops.cast(values, INT64), shape)
    given.require_within_shape()
    sparse.require_ordered(given)
    checks.require_all(given.values >= 0, "a label is negative.")
    fits = segments.segment_sizes(given.column(0), batch) <= lengths
    if not ignore_longer_outputs_than_inputs:
        checks.require_all(fits, "a sequence has more labels than steps. ignore_longer_outputs_than_inputs allows it.")
    labels, counts = _label_rows(given, batch, classes - 1, collapses=preprocess_collapse_repeated)
    return alignments.loss_and_gradient(
        logits, ops.where(fits, lengths, 0), labels, counts, classes - 1, merge_repeated=ctc_merge_repeated
    )


def _label_rows(given: sparse.Sparse, batch: Dim, blank: Dim, *, collapses: bool) -> tuple[Value, Value]:
    """The labels of each sequence as a row, and how many they are."""
    rows, values = given.column(0), given.values
    row_before, value_before = (ops.narrow(ops.pad(x, (1,), (0,), -1), 0, 0, x.size) for x in (rows, values))
    follows, is_kept = ops.equal(rows, row_before), values < blank
    checks.require_all(
        ~(follows & is_kept & (value_before >= blank)), "a label follows a blank, which must end its row."
    )
    is_kept = is_kept & ~(follows & ops.equal(values, value_before)) if collapses else is_kept
    kept = given.chosen(ordering.flat_nonzero(is_kept))
    counts = segments.segment_sizes(rows := kept.column(0), batch)
    places = ops.iota(rows.graph, rows.size) - ops.take(ordering.cumulative(counts, "add", 0, exclusive=True), rows, 0)
    padding = ops.full_like(values, 0, (batch, dims.maximum(ops.to_dim(ops.reduce_max(counts)), 0)))
    return ops.scatter(padding, [rows, places], kept.values), counts
