"""From LLVM IR to an object file, and from there to code in this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from llvmlite import binding as llvm

from opweave.locks import COMPILING
from opweave.providers.cpu.target import Target
from opweave.providers.threads import default_threads
from opweave.providers.watching import watched

# All that generated code may call. Linking fails if LLVM has asked for anything else.
EXTERNAL_SYMBOLS = frozenset({"memcpy"})
MAX_PARTS, MIN_LINES_FOR_A_PART = 8, 3000

_FUNCTION = re.compile(r"^define .*?^}", re.MULTILINE | re.DOTALL)
_library_numbers = itertools.count()


@functools.cache
def target_machine(target: Target, number: int = 0) -> Any:
    """Threads that compile at once each need one with a `number` of their own."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    placement = {} if "windows" in target.triple else {"reloc": "pic", "codemodel": "small"}
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, 2, **placement)


@functools.cache
def _pass_builder(target: Target) -> Any:
    return llvm.create_pass_builder(target_machine(target), llvm.create_pipeline_tuning_options(speed_level=0))


@contextmanager
def prepared(text: str, target: Target) -> Iterator[Any]:
    """The IR is already vectorised and unrolled, so of LLVM's middle end only the lifting of variables runs."""
    with COMPILING:
        machine = target_machine(target)
        context = llvm.create_context()
        with llvm.parse_assembly(text, context) as module:
            module.triple, module.data_layout = target.triple, str(machine.target_data)
            module.verify()  # On malformed IR, LLVM would abort the process.
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.run(module, _pass_builder(target))
            yield module


def compile_object(text: str, target: Target) -> bytes:
    with prepared(text, target) as module:
        return target_machine(target).emit_object(module)


def compile_objects(text: str, target: Target) -> tuple[bytes, ...]:
    """A large module is cut into parts, which are compiled side by side."""
    count = min(MAX_PARTS, text.count("\n") // MIN_LINES_FOR_A_PART)
    if count < 2 or (count := min(count, default_threads())) < 2:
        return (compile_object(text, target),)
    with ExitStack() as held:
        modules = [held.enter_context(prepared(part, target)) for part in _parts(text, count)]
        works = [functools.partial(_emit, target_machine(target, at), module) for at, module in enumerate(modules)]
        return tuple(watched(works))


def _parts(text: str, count: int) -> list[str]:
    """Of about equal length. Each declares the functions of the others."""
    functions = _FUNCTION.findall(text)
    parts, lengths = [set[str]() for _ in range(count)], [0] * count
    for function in sorted(functions, key=len, reverse=True):
        parts[shortest := lengths.index(min(lengths))].add(function)
        lengths[shortest] += len(function)

    def declared(function: str) -> str:
        return function[: function.index("{\n")].replace("define", "declare", 1)

    return [_FUNCTION.sub(lambda found: found[0] if found[0] in part else declared(found[0]), text) for part in parts]


def _emit(machine: Any, module: Any) -> bytes:
    """As `emit_object`, but past llvmlite's one lock. LLVM needs none for a context and a machine of one thread."""
    library = llvm.ffi.lib
    with llvm.ffi.OutputString() as error:
        if not (buffer := library.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)):
            raise RuntimeError(str(error))
    image = ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
    library.LLVMPY_DisposeMemoryBuffer(buffer)
    return image


@functools.cache
def _external_addresses() -> dict[str, int | None]:
    library = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
    return {name: ctypes.cast(library[name], ctypes.c_void_p).value for name in EXTERNAL_SYMBOLS}


@functools.cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=os.name != "nt")


def link(images: Iterable[bytes], names: Iterable[str]) -> Any:
    """A library that maps each name to an address. Its code is freed when it is dropped."""
    with COMPILING:
        builder = llvm.JITLibraryBuilder()
        for image in images:
            builder.add_object_img(image)
        for name, address in _external_addresses().items():
            builder.import_symbol(name, address)
        for name in names:
            builder.export_symbol(name)
        return builder.link(_engine(), f"opweave{next(_library_numbers)}")
