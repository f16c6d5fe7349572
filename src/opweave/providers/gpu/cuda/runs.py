"""Eight neighbouring elements for one thread, so that memory is read and written 16 bytes at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opweave.ir import dims
from opweave.ir.dims import Atom, Dim, Term
from opweave.ir.dtypes import DType
from opweave.ir.expr import Apply, Expr, Load, data_indices
from opweave.loops.nest import Loop, Nest, indices_in, merged_loops
from opweave.providers.gpu.cuda.source import CudaWriter
from opweave.providers.gpu.dialect import THREADS
from opweave.providers.gpu.emitter import Emitter, extent_of, groups_for
from opweave.providers.gpu.indices import likely
from opweave.providers.gpu.lowering import Lowering
from opweave.providers.scalars import numbers
from opweave.providers.scalars.registers import I32, Reg

RUN = 8
MIN_ELEMENTS = 1 << 16  # With fewer, it is better to have more threads.
MAX_OPERATIONS = 48  # Each is written out eight times.


@dataclass(frozen=True)
class Runs:
    """What can be proved of an index while the loop goes through eight values from a multiple of eight."""

    loop: Loop

    def is_steady(self, dim: Dim) -> bool:
        return all(self._is_steady(atom) for monomial in dims.terms_of(dim) for atom in monomial)

    def _is_steady(self, atom: Atom) -> bool:
        if self.loop.variable not in dims.symbols_of(atom.dim):
            return not data_indices(atom.dim)
        if not isinstance(atom, Term) or not self.is_steady(atom.right):
            return False
        drops_run = atom.function == "floor_div" and dims.never_negative(atom.right - 1) and atom.right % RUN == 0
        return self.is_steady(atom.left) or (drops_run and self.follows(atom.left))

    def follows(self, dim: Dim) -> bool:
        """Whether it too goes through eight values from a multiple of eight."""
        rest = dim - self.loop.variable.dim
        terms = dims.terms_of(rest).items()
        is_aligned = all(factor % RUN == 0 or set(atoms) & set(self.loop.absorbed) for atoms, factor in terms)
        return self.loop.extent % RUN == 0 and is_aligned and self.is_steady(rest)

    def can_store(self, nest: Nest) -> bool:
        return _fills_vectors(nest.value.dtype) and self.follows(nest.offset)


def _fills_vectors(dtype: DType) -> bool:
    return dtype.itemsize in (2, 4)


def writer_of(emitter: Emitter) -> CudaWriter:
    assert isinstance(emitter.f, CudaWriter)
    return emitter.f


def pointer_to(emitter: Emitter, buffer: object, offset: Dim, dtype: DType) -> str:
    name, at = emitter.address(buffer, offset, dtype.itemsize)
    return f"{name} + u64({at}) * {dtype.itemsize}"


def load_run(f: CudaWriter, pointer: str, dtype: DType) -> list[Reg]:
    vectors = [f.named("u32x4", f"load_vector({pointer} + {at})") for at in range(0, RUN * dtype.itemsize, 16)]
    words = [Reg(f, I32, f"{vector}.{part}") for vector in vectors for part in "xyzw"]
    if dtype.itemsize == 2:
        words = [half.convert("trunc", "i16") for word in words for half in (word, word >> 16)]
    return [numbers.from_memory(each.convert("bitcast", numbers.memory_type(dtype).element), dtype) for each in words]


def paired(halves: Sequence[Reg]) -> list[Reg]:
    wide = [each.convert("zext", "i32") for each in halves]
    return [low | high << 16 for low, high in zip(wide[::2], wide[1::2])]


def store_run(f: CudaWriter, pointer: str, stored: Sequence[Reg]) -> None:
    words = paired(stored) if stored[0].type.element == "i16" else [x.convert("bitcast", "i32") for x in stored]
    for at in range(0, len(words), 4):
        f.write(f"store_vector({pointer} + {4 * at}, u32x4{{{', '.join(x.name for x in words[at : at + 4])}}});")


def _operations(value: Expr, seen: set[Expr]) -> Iterator[Expr]:
    """Those that are always evaluated."""
    if value not in seen:
        seen.add(value)
        yield value
        for operand in value.operands if isinstance(value, Apply) else ():
            yield from _operations(operand, seen)


def write_run(emitter: Emitter, nest: Nest, loop: Loop, given: dict[Expr, list[Reg]]) -> None:
    """Store eight elements from the one that the variables stand at. `given` has the values of some expressions."""
    f, runs, given = writer_of(emitter), Runs(loop), dict(given)
    for part in _operations(nest.value, set(given)):
        if isinstance(part, Load) and _fills_vectors(part.dtype) and runs.follows(part.offset):
            with f.scope():
                given[part] = load_run(f, pointer_to(emitter, part.buffer, part.offset, part.dtype), part.dtype)
    stored = []
    for lane in range(RUN):
        known = {each: values[lane] for each, values in given.items()}
        with emitter.scope(known | {loop.variable: f.known[loop.variable] + lane}):
            stored.append(emitter.in_memory(nest.value))
    with f.scope():
        store_run(f, pointer_to(emitter, nest.buffer, nest.offset, nest.value.dtype), stored)


def write_in_runs(lowering: Lowering, nest: Nest) -> bool:
    """If the nest is large and only maps elements."""
    loops, parts = (
        merged_loops(nest.variables, [nest.offset, *indices_in(nest.value)]),
        [*_operations(nest.value, set())],
    )
    if likely(extent_of(loops)) < MIN_ELEMENTS or len(parts) > MAX_OPERATIONS or not isinstance(nest.value, Apply):
        return False
    runs = Runs(loops[-1])
    is_plain = all(isinstance(x, Apply) or not x.children for x in parts)
    reads_in_order = all(runs.follows(x.offset) or runs.is_steady(x.offset) for x in parts if isinstance(x, Load))
    if not (is_plain and reads_in_order and runs.can_store(nest)):
        return False
    emitter = Emitter(lowering.device, nest.buffer)
    f, count = emitter.f, extent_of(loops) // RUN
    at = f.group * THREADS + f.thread
    with (
        f.when(f.compare("ult", at, emitter.exact(extent_of(loops)) // RUN)),
        emitter.scope(emitter.split(loops, at * RUN)),
    ):
        write_run(emitter, nest, loops[-1], {})
    lowering.launch(emitter, groups_for(count))
    return True
