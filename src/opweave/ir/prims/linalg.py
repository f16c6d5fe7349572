"""Host primitives on LAPACK, for matrices in the last two axes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import COMPLEX, COMPLEX128, FLOAT64, INEXACT, Array
from opweave.ir.primitive import Primitive, Requirement, check, common_dtype
from opweave.ir.types import TensorType


@dataclass(frozen=True)
class MatrixFunction(Primitive):
    """A function of each matrix in a batch, with results of the operand's dtype, computed in double precision.

    A subclass gives the shapes and the values of the results for one matrix.
    """

    needs_square: ClassVar[bool] = False

    def result_shapes(self, rows: Dim, columns: Dim) -> tuple[Shape, ...]:
        raise NotImplementedError

    def of_matrices(self, matrices: Array) -> tuple[Array, ...]:
        """The results for [count, rows, columns], in which any size may be 0."""
        raise NotImplementedError

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        check(x.rank >= 2, f"the input is {x}, but it needs at least 2 axes to hold a matrix.")
        common_dtype(self.name, x, allowed=INEXACT)
        return tuple(TensorType(x.dtype, x.shape[:-2] + shape) for shape in self.result_shapes(*x.shape[-2:]))

    def requirements(self, x: TensorType) -> list[Requirement]:
        message = "the input has shape {}, but its last two sizes must be equal."
        return [Requirement(dims.equal(*x.shape[-2:]), message, (x.shape,))] if self.needs_square else []

    def reference(self, x: Array) -> tuple[Array, ...]:
        batch = x.shape[:-2]
        matrices = x.astype(COMPLEX128 if x.dtype in COMPLEX else FLOAT64).reshape(math.prod(batch), *x.shape[-2:])
        return tuple(each.reshape(batch + each.shape[1:]).astype(x.dtype) for each in self.of_matrices(matrices))


@dataclass(frozen=True)
class Determinant(MatrixFunction):
    needs_square: ClassVar[bool] = True

    def result_shapes(self, rows: Dim, columns: Dim) -> tuple[Shape, ...]:
        return ((),)

    def of_matrices(self, matrices: Array) -> tuple[Array, ...]:
        from scipy import linalg  # Slow to import, and few models need it.

        if matrices.size == 0:
            return (np.ones(len(matrices)),)
        # NumPy's goes through a logarithm, which spoils results that are whole numbers.
        results = np.reshape(linalg.det(matrices, check_finite=False), len(matrices))
        return (np.where(np.isnan(matrices).any((1, 2)), np.nan, results),)  # LAPACK may take NaN for a zero pivot.
