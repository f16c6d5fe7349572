"""Changes of type and of quantisation."""

from __future__ import annotations

import math

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.encodings import Operand
from opweave.frontends.tflite.operators.conventions import require_floats
from opweave.frontends.tflite.operators.lookups import rescaled
from opweave.frontends.tflite.signatures import NodeContext, integer_form, tflite_op
from opweave.ir.dtypes import COMPLEX, FLOAT32, FLOATS, INTEGERS, extremes
from opweave.ir.graph import Value
from opweave.ops import quantization, reinterpretation


@tflite_op("QUANTIZE")
def quantize(x: Value, *, node: NodeContext) -> Value:
    if node.output.encoding is None or x.dtype not in FLOATS:
        raise InvalidModelError("an integer input or output has no scale, but it needs one.")
    return x


@integer_form("QUANTIZE")
def requantize(x: Operand, *, node: NodeContext) -> Value | None:
    if x.maybe_encoding is None or x.encoding.scales.size * node.result.scales.size > 1:
        return None
    if x.encoding.equals(node.result):
        return x.value
    return rescaled(x.centred(), x.scale / node.result.scale, node.result)


@tflite_op("DEQUANTIZE")
def dequantize(x: Value, *, node: NodeContext) -> Value:
    if x.dtype not in FLOATS:
        raise InvalidModelError(f"the input is {x.type} with no scale, but integers need one.")
    return ops.cast(x, node.output.dtype if node.output.dtype in FLOATS else FLOAT32)


@tflite_op("DENSIFY", on_stored=True)
def densify(x: Value) -> Value:
    """Sparse constants are filled in when they are read."""
    return x


@tflite_op("FAKE_QUANT")
def fake_quant(x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool = False) -> Value:
    if not (2 <= num_bits <= 31 and -math.inf < min < max < math.inf):
        raise InvalidModelError(
            f"it has {num_bits} bits for the range from {min} to {max}, but needs from 2 to 31 and a finite width."
        )
    return quantization.fake_quantize(require_floats(x), (min, max), (int(narrow_range), 2**num_bits - 1))


@tflite_op("CAST", on_stored=True)
def cast(x: Value, *, node: NodeContext) -> Value:
    dtype = node.output.dtype
    x = reinterpretation.real_part(x) if x.dtype in COMPLEX and dtype not in COMPLEX else x
    if x.dtype not in FLOATS or dtype not in INTEGERS:
        return ops.cast(x, dtype)
    # What is out of range saturates, and NaN becomes the greatest integer.
    wide, (least, most) = ops.widen(x), extremes(dtype)
    return ops.where(wide < float(most), ops.cast(ops.maximum(wide, float(least)), dtype), most)


@tflite_op("BITCAST", on_stored=True)
def bitcast(x: Value, *, node: NodeContext) -> Value:
    return reinterpretation.reinterpret(x, node.output.dtype)


tflite_op("REAL")(reinterpretation.real_part)
tflite_op("IMAG")(reinterpretation.imaginary_part)
tflite_op("COMPLEX_ABS")(reinterpretation.magnitude)
