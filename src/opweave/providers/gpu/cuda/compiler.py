"""From sources to loaded kernels, with NVRTC. The loading has never run on a GPU."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from opweave.errors import UnsupportedError
from opweave.providers.gpu.cuda.context import Context
from opweave.providers.gpu.cuda.source import OPTIONS, PRELUDE, name_of
from opweave.providers.watching import watched

MAX_KEPT_KERNELS = 512
KERNELS_PER_THREAD = 12


@dataclass(eq=False)
class _Module:
    handle: int


@dataclass(frozen=True, eq=False)
class Kernel:
    function: int
    module: _Module  # It is unloaded with its last kernel.


class Compiler:
    def __init__(self, nvrtc: Any, context: Context, capability: int) -> None:
        self._nvrtc, self._context = nvrtc, context
        self._kept: dict[str, Kernel] = {}
        known = nvrtc.getSupportedArchs()
        if capability < min(known):
            raise UnsupportedError(
                f"{context.description} is sm_{capability}, but the NVRTC that is installed starts at sm_{min(known)}. "
                'Install "cupy-cuda12x[ctk]" in place of cupy-cuda13x, or use providers=["webgpu"].'
            )
        # The driver compiles PTX for a GPU that is newer than NVRTC.
        self._is_known = capability in known
        self.architecture = max(each for each in known if each <= capability)

    def kernels(self, sources: Collection[str]) -> dict[str, Kernel]:
        context, found = self._context, {each: self._kept.pop(each) for each in sources if each in self._kept}
        missing = [each for each in sources if each not in found]
        count = min(-(-len(missing) // KERNELS_PER_THREAD), os.cpu_count() or 1)
        parts = [missing[at::count] for at in range(count)]
        for part, image in zip(parts, watched([partial(self._image, part) for part in parts])):
            module = _Module(context.driver.moduleLoadData(image))
            context.when_dropped(module, self._unload, module.handle)
            found |= {
                each: Kernel(context.driver.moduleGetFunction(module.handle, name_of(each)), module) for each in part
            }
        self._kept = dict(list((self._kept | found).items())[-MAX_KEPT_KERNELS:])
        return found

    def _unload(self, module: int) -> None:
        self._context.wait()
        self._context.driver.moduleUnload(module)

    def _image(self, sources: Sequence[str]) -> bytes:
        nvrtc = self._nvrtc
        target = f"--gpu-architecture={'sm' if self._is_known else 'compute'}_{self.architecture}"
        program = nvrtc.createProgram("".join([PRELUDE, *sources]), "opweave.cu", [], [])
        try:
            nvrtc.compileProgram(program, [target, *OPTIONS])
            return nvrtc.getCUBIN(program) if self._is_known else nvrtc.getPTX(program)
        except nvrtc.NVRTCError as error:
            log = nvrtc.getProgramLog(program)[:2000]
            raise UnsupportedError(f'NVRTC cannot compile a kernel ({error}). Use providers=["cpu"].\n{log}') from None
        finally:
            nvrtc.destroyProgram(program)
