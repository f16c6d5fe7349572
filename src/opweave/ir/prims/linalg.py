"""Host primitives on LAPACK, for matrices in the last two axes: what they share, and functions of a square matrix."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import BOOL, COMPLEX, COMPLEX128, FLOAT64, INEXACT, Array, DType
from opweave.ir.primitive import Primitive, Requirement, check, common_dtype
from opweave.ir.types import TensorType
from opweave.limits import check_time
from opweave.locks import Lock

_HIDING_WARNINGS = Lock()


@dataclass(frozen=True)
class MatrixFunction(Primitive):
    """A function of each matrix in a batch, computed in double precision. Further operands have the same batch.

    If it `can_fail`, a last result says for each matrix whether it succeeded. Where it did not, the others are NaN.
    """

    needs_square: ClassVar[bool] = False
    needs_finite: ClassVar[bool] = False  # It fails without trying, because LAPACK's iterations might never end.
    can_fail: ClassVar[bool] = False

    def result_types(self, dtype: DType, rows: Dim, columns: Dim) -> list[TensorType]:
        """For one matrix of the last operand."""
        return [TensorType(dtype, (rows, columns))]

    def of_matrices(self, *stacks: Array) -> tuple[Array, ...]:
        """The results for operands of [count, rows, columns]. Rows and columns may be 0. Raises `LinAlgError`."""
        raise NotImplementedError

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        first, last = operands[0], operands[-1]
        check(first.rank >= 2, f"the input is {first}, but it needs at least 2 axes to hold a matrix.")
        check(first.rank == last.rank, f"the operands are {first} and {last}, but they must have one rank.")
        results = self.result_types(common_dtype(self.name, *operands, allowed=INEXACT), *last.shape[-2:])
        results += [TensorType(BOOL, ())] * self.can_fail
        return tuple(TensorType(each.dtype, last.shape[:-2] + each.shape) for each in results)

    def requirements(self, *operands: TensorType) -> list[Requirement]:
        first, last = operands[0].shape, operands[-1].shape
        message = "the input has shape {}, but its last two sizes must be equal."
        found = [Requirement(dims.equal(*first[-2:]), message, (first,))] * self.needs_square
        if len(operands) > 1:
            message = "the matrices have shape {} and the right-hand sides {}, which does not fit them."
            pairs = zip((*first[:-2], first[-1]), last)
            found += [Requirement(dims.equal(a, b), message, (first, last)) for a, b in pairs]
        return found

    def reference(self, *operands: Array) -> tuple[Array, ...]:
        last = operands[-1]
        batch, wide = last.shape[:-2], COMPLEX128 if last.dtype in COMPLEX else FLOAT64
        count = math.prod(batch)
        stacks = [each.astype(wide).reshape(count, *each.shape[-2:]) for each in operands]
        types = self.result_types(last.dtype, *last.shape[-2:])
        results = [np.empty((count, *each.shape), each.dtype) for each in types]  # type: ignore[type-var]
        succeeded = np.ones(count * self.can_fail, BOOL)
        pending = [(0, count)] * any(each.size for each in (*results, succeeded))
        while pending:  # A failure spoils a whole stack, so halving finds the matrices that caused it.
            check_time()
            start, end = pending.pop()
            if (found := self._attempt([stack[start:end] for stack in stacks])) is not None:
                for result, part in zip(results, found, strict=True):
                    result[start:end] = part
            elif end - start > 1:
                pending += [(start, (start + end) // 2), ((start + end) // 2, end)]
            else:
                succeeded[start:end] = False
                for result in results:
                    result[start] = complex(np.nan, np.nan) if result.dtype in COMPLEX else np.nan
        return tuple(each.reshape(batch + each.shape[1:]) for each in results + [succeeded] * self.can_fail)

    def _attempt(self, stacks: list[Array]) -> tuple[Array, ...] | None:
        if self.needs_finite and not np.isfinite(stacks[0]).all():
            return None
        try:
            return self.of_matrices(*stacks)
        except np.linalg.LinAlgError:
            return None


@dataclass(frozen=True)
class Determinant(MatrixFunction):
    needs_square: ClassVar[bool] = True

    def result_types(self, dtype: DType, rows: Dim, columns: Dim) -> list[TensorType]:
        return [TensorType(dtype, ())]

    def of_matrices(self, *stacks: Array) -> tuple[Array, ...]:
        from scipy import linalg  # Slow to import, and few models need it.

        [matrices] = stacks
        if matrices.size == 0:
            return (np.ones(len(matrices)),)
        # NumPy's goes through a logarithm, which spoils results that are whole numbers.
        results = np.reshape(linalg.det(matrices, check_finite=False), len(matrices))
        return (np.where(np.isnan(matrices).any((1, 2)), np.nan, results),)  # LAPACK may take NaN for a zero pivot.


@dataclass(frozen=True)
class LogDeterminant(MatrixFunction):
    """The sign of the determinant, which may be complex, and the logarithm of its magnitude."""

    needs_square: ClassVar[bool] = True

    def result_types(self, dtype: DType, rows: Dim, columns: Dim) -> list[TensorType]:
        return [TensorType(dtype, ())] * 2

    def of_matrices(self, *stacks: Array) -> tuple[Array, ...]:
        has_nan = np.isnan(stacks[0]).any((1, 2))
        return tuple(np.where(has_nan, np.nan, each) for each in np.linalg.slogdet(stacks[0]))


def _logarithm(matrix: Array) -> Array:
    """By inverse scaling and squaring. SciPy's never ends once it overflows, and draws from NumPy's global stream."""
    from scipy import linalg

    form, vectors = linalg.schur(matrix, "complex")
    root, identity, halvings = form, np.eye(len(form)), 0
    while not np.abs(root - identity).sum(0).max() < 0.25:
        if not (np.isfinite(root).all() and root.diagonal().all()) or halvings == 1023:
            raise np.linalg.LinAlgError
        root, halvings = linalg.sqrtm(root), halvings + 1
    # log(I + X) is the integral of X / (I + t X) for t from 0 to 1. So near to I, eight points are exact.
    near, (points, weights) = root - identity, np.polynomial.legendre.leggauss(8)
    terms = [linalg.solve_triangular(identity + near * (at + 1) / 2, near) for at in points]
    result = np.tensordot(weights, terms, 1) * 2.0 ** (halvings - 1)
    np.fill_diagonal(result, np.log(form.diagonal()))  # Taking 1 from the roots lost digits.
    return vectors @ result @ vectors.conj().T


@dataclass(frozen=True)
class AnalyticFunction(MatrixFunction):
    """The principal value. It is NaN for a real matrix whose result is not real."""

    function: str  # SciPy's name: "expm", "logm" or "sqrtm".
    needs_square: ClassVar[bool] = True
    needs_finite: ClassVar[bool] = True

    def of_matrices(self, *stacks: Array) -> tuple[Array, ...]:
        from scipy import linalg

        [matrices] = stacks
        if matrices.size == 0:
            return (matrices,)
        function = _logarithm if self.function == "logm" else getattr(linalg, self.function)
        # SciPy warns of matrices that are singular. Two threads that hid that at once could leave all warnings off.
        with _HIDING_WARNINGS, warnings.catch_warnings(action="ignore"):
            results = np.stack(list(map(function, matrices)))
        if matrices.dtype in COMPLEX or results.dtype not in COMPLEX:
            return (results,)
        is_real = np.abs(results.imag).max((1, 2), keepdims=True) <= 1e-10 * np.abs(results).max((1, 2), keepdims=True)
        return (np.where(is_real, results.real, np.nan),)
