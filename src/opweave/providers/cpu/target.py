"""The instruction sets that code is generated for."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass, replace

from llvmlite import binding as llvm

from opweave.errors import InvalidInputError, UnsupportedError
from opweave.ir.dtypes import INT8, UINT8, DType

FORCING_VARIABLE = "OPWEAVE_CPU_TARGET"


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    cpu: str
    features: str
    lanes: int  # Of float32 in a vector register.
    registers: int
    multiplies_bytes: DType | None = None  # The bytes that one instruction multiplies by int8 and sums in fours.

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")


_AVX2 = "+sse4.2,+avx,+avx2,+fma,+bmi,+bmi2"
_AVX512 = f"{_AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"
TARGETS = {
    "avx512vnni": Target("avx512vnni", "x86_64", "x86-64-v4", f"{_AVX512},+avx512vnni", 16, 32, UINT8),
    "avx512": Target("avx512", "x86_64", "x86-64-v4", _AVX512, 16, 32),
    "avxvnni": Target("avxvnni", "x86_64", "x86-64-v3", f"{_AVX2},+avxvnni", 8, 16, UINT8),
    "avx2": Target("avx2", "x86_64", "x86-64-v3", _AVX2, 8, 16),
    "sse4": Target("sse4", "x86_64", "x86-64-v2", "+sse4.2", 4, 16),
    "neondot": Target("neondot", "aarch64", "generic", "+dotprod", 4, 32, INT8),
    "neon": Target("neon", "aarch64", "generic", "", 4, 32),
}


@functools.cache
def host_targets() -> dict[str, Target]:
    """Those that this machine can run, the widest first."""
    triple = llvm.get_process_triple()
    architecture = triple.split("-")[0].replace("arm64", "aarch64")
    present = {f"+{name}" for name, is_on in llvm.get_host_cpu_features().items() if is_on} | {""}
    return {
        name: replace(target, triple=triple)
        for name, target in TARGETS.items()
        if target.triple == architecture and present.issuperset(target.features.split(","))
    }


def current_target() -> Target:
    available = host_targets()
    if not available:
        raise UnsupportedError('the cpu provider needs x86-64 with SSE4.2, or AArch64. Use providers=["reference"].')
    name = os.environ.get(FORCING_VARIABLE) or next(iter(available))
    if name not in available:
        raise InvalidInputError(f"{FORCING_VARIABLE} is {name!r}, but this CPU can run only {', '.join(available)}.")
    return available[name]
