"""Primitives in which each element depends on its place in a row: sorting and running totals along the last axis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.ir.dtypes import FLOATS, INT64, Array
from opweave.ir.primitive import Primitive, check, common_dtype
from opweave.ir.prims.elementwise import FUNCTIONS, ORDERED, widened
from opweave.ir.types import TensorType


@dataclass(frozen=True)
class ArgSort(Primitive):
    """The indices that sort the last axis.

    In either direction, equal elements keep their order, -0 equals 0, and NaNs come last.
    """

    descending: bool = False

    def infer(self, x: TensorType) -> TensorType:
        check(x.rank > 0, f"{x} cannot be sorted: it needs at least one axis.")
        common_dtype("sorting", x, allowed=ORDERED)
        return TensorType(INT64, x.shape)

    def reference(self, x: Array) -> Array:
        keys = widened(x)
        if self.descending:
            # Inverting the bits reverses the order of integers without overflow at the least one.
            keys = -keys if x.dtype in FLOATS else ~keys
        return np.argsort(keys, axis=-1, kind="stable").astype(INT64, copy=False)


@dataclass(frozen=True)
class Cumulative(Primitive):
    """Element i of the last axis combines elements 0 to i. Narrow floats accumulate in float32."""

    function: str  # "add", "multiply", "maximum" or "minimum".

    def infer(self, x: TensorType) -> TensorType:
        check(x.rank > 0, f"{x} cannot be accumulated: it needs at least one axis.")
        common_dtype(self.function, x, allowed=FUNCTIONS[self.function].dtypes)
        return x

    def reference(self, x: Array) -> Array:
        ufunc: Any = FUNCTIONS[self.function].reference
        wide = widened(x)
        return ufunc.accumulate(wide, -1, wide.dtype).astype(x.dtype, copy=False)
