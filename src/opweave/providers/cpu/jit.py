"""From LLVM IR to an object file, and from there to code in this process."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Iterable
from typing import Any

from llvmlite import binding as llvm

from opweave.providers.cpu.target import Target

_lock = threading.RLock()
_library_numbers = itertools.count()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@functools.cache
def target_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    placement = {} if "windows" in target.triple else {"reloc": "pic", "codemodel": "small"}
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, 2, **placement)


@functools.cache
def _pass_builder(target: Target) -> Any:
    return llvm.create_pass_builder(target_machine(target), llvm.create_pipeline_tuning_options(speed_level=0))


def compile_object(text: str, target: Target) -> bytes:
    """The IR is already vectorised and unrolled, so of LLVM's middle end only the lifting of variables runs."""
    with _lock:
        machine = target_machine(target)
        context = llvm.create_context()
        with llvm.parse_assembly(text, context) as module:
            module.triple, module.data_layout = target.triple, str(machine.target_data)
            module.verify()  # On malformed IR, LLVM would abort the process.
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.run(module, _pass_builder(target))
            return machine.emit_object(module)


@functools.cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=os.name != "nt")


def link(image: bytes, names: Iterable[str]) -> Any:
    """A library that maps each name to an address. Its code is freed when it is dropped."""
    with _lock:
        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        for name in names:
            builder.export_symbol(name)
        return builder.link(_engine(), f"opweave{next(_library_numbers)}")
