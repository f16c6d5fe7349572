"""Features of sound and of text: spectra, skip-grams and hashed projections."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError, UnsupportedError
from opweave.frontends.tflite.signatures import tflite_op
from opweave.ir import dims
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import COMPLEX64, FLOAT32, FLOAT64, INT32, INT64, STRING
from opweave.ir.graph import Value, apply
from opweave.ir.prims.skip_grams import SkipGrams
from opweave.ops import fingerprints, fourier

SPARSE, DENSE = 1, 2


@tflite_op("RFFT2D")
def rfft2d(x: Value, lengths: Value) -> Value:
    if x.rank < 2 or x.dtype != FLOAT32:
        raise InvalidModelError(f"the input is {x.type}, but it must be float32 with at least two axes.")
    height, width = sizes = ops.to_dims(ops.require_shape(lengths, (2,), "fft_length"))
    x.graph.require(dims.less(0, height) * dims.less(0, width), "fft_length is {}, but both must be at least 1.", sizes)
    parts = fourier.transform(ops.unsqueeze(x, [-1]), x.rank - 1, width, half_spectrum=True)
    if height != 1 or x.shape[-2] != 1:
        parts = fourier.transform(parts, x.rank - 2, height)
    real, imaginary = (ops.cast(ops.squeeze(part, [-1]), COMPLEX64) for part in ops.split(parts, -1, [1, 1]))
    return real + imaginary * x.graph.constant(1j, COMPLEX64)


@tflite_op("SKIP_GRAM")
def skip_gram(text: Value, *, ngram_size: int, max_skip_size: int = 0, include_all_ngrams: bool = False) -> Value:
    """Only the first string is read."""
    if ngram_size < 1 or max_skip_size < 0:
        found = f"ngram_size is {ngram_size} and max_skip_size {max_skip_size}"
        raise InvalidModelError(f"{found}, but they must be at least 1 and 0.")
    first = ops.narrow(ops.reshape(text, (text.size,)), 0, 0, 1)
    return apply(SkipGrams(Symbol("grams"), 1 if include_all_ngrams else ngram_size, ngram_size, max_skip_size), first)


@tflite_op("LSH_PROJECTION", on_stored=True)
def lsh_projection(seeds: Value, items: Value, weights: Value | None = None, *, type: int) -> Value:
    """Each seed gives a bit: whether the weighted sum of the hashes of the seed and each item is positive."""
    if type not in (SPARSE, DENSE):
        raise InvalidModelError(f"type is {type}, but it must be 1 (SPARSE) or 2 (DENSE).")
    if seeds.rank != 2 or seeds.dtype != FLOAT32 or items.rank < 1:
        found = f"the seeds are {seeds.type} and the input {items.type}"
        raise InvalidModelError(f"{found}, but they must be a float32 matrix and have at least one axis.")
    if items.dtype == STRING or items.dtype.itemsize > 8:
        raise UnsupportedError(f"{items.type} cannot be hashed: only numbers of up to 64 bits can.")
    (hashes, width), count = seeds.shape, items.shape[0]
    seeds.graph.require(dims.at_most(width, 32), "each hash has {} bits, but at most 32 are allowed.", width)
    own = ops.reshape(fingerprints.bytes_of(items), (count, dims.product(items.shape[1:]) * items.dtype.itemsize))
    keys = ops.unsqueeze(fingerprints.bytes_of(seeds), [2]), own
    text = ops.concat([ops.broadcast_to(key, (hashes, width, count, key.shape[-1])) for key in keys], 3)
    terms = ops.cast(ops.bitcast(fingerprints.fingerprint64(text), INT64), FLOAT64)
    if weights is not None:
        terms = terms * ops.cast(ops.require_shape(weights, (count,), "the weights"), FLOAT64)
    bits = ops.cast(ops.reduce_sum(terms, [2]) > 0, INT64)
    if type == DENSE:
        return ops.cast(ops.reshape(bits, (bits.size,)), INT32)
    # Each hash's number goes above its bits, so that those of two hashes never collide.
    digits = ops.concat([ops.unsqueeze(ops.iota(seeds.graph, hashes), [1]), bits], 1)
    return ops.cast(ops.reduce_sum(ops.shift_left(digits, width - ops.iota(seeds.graph, width + 1)), [1]), INT32)
