"""The discrete Fourier transform, a host primitive."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import FLOATS, Array
from opweave.ir.primitive import Primitive, Requirement, check, common_dtype
from opweave.ir.prims.elementwise import widened
from opweave.ir.types import TensorType


@dataclass(frozen=True)
class Fourier(Primitive):
    """Transforms one axis, which is first cut or padded with zeros. The inverse divides by the length.

    The last axis holds a real part and perhaps an imaginary one. With `half_spectrum`, the spectrum has only the
    frequencies up to length // 2, and the inverse gives a real signal.
    """

    axis: int
    length: Dim  # Of the signal.
    inverse: bool = False
    half_spectrum: bool = False

    def _result_shape(self, shape: Shape) -> Shape:
        size = self.length // 2 + 1 if self.half_spectrum and not self.inverse else self.length
        return (*shape[: self.axis], size, *shape[self.axis + 1 : -1], 1 if self.half_spectrum and self.inverse else 2)

    def infer(self, x: TensorType) -> TensorType:
        check(0 <= self.axis < x.rank - 1, f"axis {self.axis} of {x} cannot be transformed: it must precede the last.")
        return TensorType(common_dtype("a Fourier transform", x, allowed=FLOATS), self._result_shape(x.shape))

    def requirements(self, x: TensorType) -> list[Requirement]:
        has_parts = dims.either(dims.equal(x.shape[-1], 1), dims.equal(x.shape[-1], 2))
        message = "the input has shape {}, but its last size must be 1 for real numbers or 2 for complex ones."
        return [Requirement(has_parts, message, (x.shape,))]

    def reference(self, x: Array) -> Array:
        from scipy import fft  # Slow to import, and few models need it.

        shape = tuple(map(int, self._result_shape(x.shape)))  # type: ignore[arg-type]
        if x.size == 0 or self.length == 0:
            return np.zeros(shape, x.dtype)
        parts, is_real = np.ascontiguousarray(widened(x)), x.shape[-1] == 1
        numbers = parts if is_real else parts.view(np.result_type(parts.dtype, np.complex64))
        if self.inverse:
            transform = fft.irfft if self.half_spectrum else fft.ifft
        else:
            transform = fft.rfft if self.half_spectrum and is_real else fft.fft
        result = transform(numbers, self.length, self.axis)[(slice(None),) * self.axis + (slice(shape[self.axis]),)]
        return np.ascontiguousarray(result).view(parts.dtype).astype(x.dtype, copy=False)
