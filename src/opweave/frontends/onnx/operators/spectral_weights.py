"""Window functions and mel filters."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.inputs import one_dim
from opweave.frontends.onnx.signatures import onnx_op
from opweave.frontends.onnx.tensors import onnx_dtype
from opweave.ir.dtypes import REALS, dtype_name
from opweave.ir.graph import Value
from opweave.ops import checks, spectral_weights


def _as_output(x: Value, output_datatype: int) -> Value:
    dtype = onnx_dtype(output_datatype)
    if dtype not in REALS:
        raise InvalidModelError(f"output_datatype is {dtype_name(dtype)}, but it must be a float or an integer type.")
    return ops.cast(x, dtype)


def _window(size: Value, coefficients: tuple[float, ...], periodic: bool, output_datatype: int) -> Value:
    length = one_dim(size, "size")
    window = spectral_weights.cosine_window(size.graph, length, coefficients, periodic=periodic)
    return _as_output(window, output_datatype)


@onnx_op("HannWindow", since=17)
def hann_window(size: Value, *, output_datatype: int = 1, periodic: bool = True) -> Value:
    return _window(size, (0.5, -0.5), periodic, output_datatype)


@onnx_op("HammingWindow", since=17, through=28)
def fixed_hamming_window(size: Value, *, output_datatype: int = 1, periodic: bool = True) -> Value:
    return _window(size, (25 / 46, -21 / 46), periodic, output_datatype)


@onnx_op("HammingWindow", since=29)
def hamming_window(
    size: Value, *, alpha: float = 0.54, beta: float = 0.46, output_datatype: int = 1, periodic: bool = True
) -> Value:
    return _window(size, (alpha, -beta), periodic, output_datatype)


@onnx_op("BlackmanWindow", since=17)
def blackman_window(size: Value, *, output_datatype: int = 1, periodic: bool = True) -> Value:
    return _window(size, (0.42, -0.5, 0.08), periodic, output_datatype)


@onnx_op("MelWeightMatrix", since=17)
def mel_weight_matrix(
    num_mel_bins: Value,
    dft_length: Value,
    sample_rate: Value,
    lower_edge_hertz: Value,
    upper_edge_hertz: Value,
    *,
    output_datatype: int = 1,
) -> Value:
    triangles = spectral_weights.mel_triangles(
        one_dim(num_mel_bins, "num_mel_bins"),
        one_dim(dft_length, "dft_length"),
        one_dim(sample_rate, "sample_rate"),
        checks.single(lower_edge_hertz, "lower_edge_hertz"),
        checks.single(upper_edge_hertz, "upper_edge_hertz"),
    )
    return _as_output(triangles, output_datatype)
