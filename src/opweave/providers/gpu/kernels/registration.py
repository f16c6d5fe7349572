"""Registers a kernel that every GPU provider has."""

from functools import partial

from opweave.providers.lowering.registration import lowered_kernel

gpu_kernel = partial(lowered_kernel, "gpu")
