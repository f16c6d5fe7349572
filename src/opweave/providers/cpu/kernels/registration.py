"""Registers a kernel of this provider."""

from functools import partial

from opweave.ir.dtypes import FLOAT32
from opweave.providers.lowering.registration import lowered_kernel

ONLY_FLOAT32 = frozenset({FLOAT32})
cpu_kernel = partial(lowered_kernel, "cpu")
