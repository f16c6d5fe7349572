"""Writes LLVM IR as text, with Python's operators for arithmetic and `with` blocks for control flow."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from opweave.ir.dtypes import BFLOAT16
from opweave.providers.cpu.target import Target
from opweave.providers.scalars import numbers, transcendentals
from opweave.providers.scalars.registers import I1, I32, I64, PTR, Number, Reg, Type, Writer

# In float32 these are short and common. The other functions are compiled once for a module, and called.
_INLINED = {"exp", "expm1", "log", "log1p", "erf", "erfc", "tanh"}


class Local:
    """A mutable local. LLVM lifts it into registers."""

    def __init__(self, function: Function, initial: Reg) -> None:
        self._type, self._function = initial.type, function
        self._address = function.stack(initial.type)
        self.set(initial)

    def get(self) -> Reg:
        return self._function.emit(self._type, f"load {self._type}, {self._address}")

    def set(self, value: Number) -> None:
        self._function.write(f"store {self._function.coerce(value, self._type)}, {self._address}")


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: dict[str, str] = {}
        self.shared: dict[Any, str] = {}  # Names of functions that many kernels call, by what they do.
        self._names: dict[str, str] = {}

    def add(self, function: Function, prefix: str) -> str:
        """The function's name. Functions with equal text are compiled once."""
        return self._names.setdefault(function.text(), f"{prefix}{len(self._names)}")

    def text(self) -> str:
        bodies = [text.replace("@SELF(", f"@{name}(", 1) for text, name in self._names.items()]
        # Without the two widths, LLVM splits 512-bit vectors. Stack frames stay small, so nothing needs probing.
        widths = '"min-legal-vector-width"="512" "prefer-vector-width"="512"'
        attributes = f'attributes #0 = {{ nounwind "no-stack-arg-probe" "no-builtins" {widths} }}'
        return "\n".join([*self.declarations.values(), *bodies, attributes])


class Function(Writer):
    def __init__(self, module: Module, parameters: Sequence[Type], result: Type | None = None) -> None:
        super().__init__()
        self.module, self._result = module, result
        self.fuses_products = module.target.has("fma") or not module.target.is_x86
        self.parameters = [Reg(self, each, f"%p{at}") for at, each in enumerate(parameters)]
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def text(self) -> str:
        header = f"define {self._result or 'void'} @SELF({', '.join(map(str, self.parameters))}) #0 {{"
        return "\n".join([header, *self._entry, *self._lines, "unreachable" if self._result else "ret void", "}"])

    def _name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def write(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, value_type: Type, instruction: str) -> Reg:
        name = f"%{self._name()}"
        self._lines.append(f"{name} = {instruction}")
        return Reg(self, value_type, name)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Write straight-line code at the top of the function."""
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    def stack(self, value_type: Type, count: int = 1) -> Reg:
        with self.at_entry():
            return self.emit(PTR, f"alloca {value_type}" + (f", i32 {count}, align 64" if count > 1 else ""))

    def bytes_on_stack(self, size: int) -> Reg:
        """Unlike several items from `stack`, these are lifted into registers if all offsets into them are constant."""
        with self.at_entry():
            return self.emit(PTR, f"alloca [{size} x i8], align {min(size & -size, 64)}")

    def variable(self, initial: Number, value_type: Type = I64) -> Local:
        return Local(self, initial if isinstance(initial, Reg) else self.constant(initial, value_type))

    def constant(self, number: Any, value_type: Type) -> Reg:
        if value_type.is_float:
            with np.errstate(over="ignore"):
                exact = float(np.float32(number)) if value_type.element == "float" else float(number)
            text = f"0x{struct.pack('>d', exact).hex()}"
        else:
            bits = int(value_type.element[1:])
            text = str((int(number) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1))
        return Reg(self, value_type, text if value_type.lanes == 1 else f"splat ({value_type.element} {text})", number)

    def integers(self, items: Sequence[int], element: str) -> Reg:
        return Reg(self, Type(element, len(items)), f"<{', '.join(f'{element} {n}' for n in items)}>")

    def lane_numbers(self, value_type: Type) -> Reg:
        return self.integers(range(value_type.lanes), value_type.element)

    def first_lanes(self, count: Reg, lanes: int) -> Reg:
        """A mask."""
        return self.lane_numbers(Type("i32", lanes)) < count.convert("trunc", "i32")

    def coerce(self, item: Number, like: Type) -> Reg:
        """A number as a constant of that type, a scalar repeated to its lanes, or a vector as it is."""
        if not isinstance(item, Reg):
            return self.constant(item, like)
        if item.type.lanes != 1 or like.lanes == 1:
            return item
        vector = Type(item.type.element, like.lanes)
        if not item.name.startswith("%"):
            return Reg(self, vector, f"splat ({item})", item.number)
        first = self.emit(vector, f"insertelement {vector} poison, {item}, i32 0")
        return self.emit(vector, f"shufflevector {first}, {vector} poison, {vector.of('i32')} zeroinitializer")

    def convert(self, instruction: str, value: Reg, target: Type) -> Reg:
        return self.emit(target, f"{instruction} {value} to {target}")

    def negate(self, value: Reg) -> Reg:
        return self.emit(value.type, f"fneg {value}")

    def offset(self, address: Reg, offset: Number, element: Type) -> Reg:
        if isinstance(offset, int) and offset == 0:
            return address
        offset = self.coerce(offset, I64)
        return self.emit(offset.type.of("ptr"), f"getelementptr {element.element}, {address}, {offset}")

    def binary(self, instruction: str, a: Number, b: Number) -> Reg:
        a, b = self.unify(a, b)
        if (instruction, b.name) in (("add", "0"), ("sub", "0"), ("mul", "1"), ("udiv", "1")):
            return a
        if instruction in ("add", "mul") and all(each.name.lstrip("-").isdigit() for each in (a, b)):
            return self.constant(
                (operator.add if instruction == "add" else operator.mul)(int(a.name), int(b.name)), a.type
            )
        return self.emit(a.type, f"{instruction} {a}, {b.name}")

    def compare(self, predicate: str, a: Number, b: Number) -> Reg:
        a, b = self.unify(a, b)
        return self.emit(a.type.of("i1"), f"{'fcmp' if a.type.is_float else 'icmp'} {predicate} {a}, {b.name}")

    def select(self, condition: Reg, a: Number, b: Number) -> Reg:
        a, b = (self.coerce(each, condition.type) for each in self.unify(a, b))
        return self.emit(a.type, f"select {condition}, {a}, {b}")

    def call(self, target: str | Reg, result: Type | None, *arguments: Reg) -> Any:
        text = f"call {result or 'void'} {target.name if isinstance(target, Reg) else f'@{target}'}"
        text += f"({', '.join(map(str, arguments))})"
        return self.emit(result, text) if result else self.write(text)

    def external(self, name: str, result: Type | None, *arguments: Reg) -> Any:
        types = ", ".join(str(each.type) for each in arguments)
        self.module.declarations[name] = f"declare {result or 'void'} @{name}({types})"
        return self.call(name, result, *arguments)

    def intrinsic(self, name: str, *arguments: Number) -> Reg:
        """One whose operands and result have the same type."""
        operands = self.unify(*arguments)
        return self.external(f"llvm.{name}.{operands[0].type.mangled}", operands[0].type, *operands)

    def transcendental(self, function: str, *operands: Reg) -> Reg:
        like, shared = operands[0].type, self.module.shared
        if function in _INLINED and like.element == "float":
            return transcendentals.compute(function, *operands)
        if (function, like) not in shared:
            callee = Function(self.module, [like] * len(operands), like)
            callee.leave(transcendentals.compute(function, *callee.parameters))
            shared[function, like] = self.module.add(callee, f"{function}_")
        return self.call(shared[function, like], like, *operands)

    def shuffle(self, a: Reg, b: Reg, picks: Sequence[int]) -> Reg:
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.emit(Type(a.type.element, len(picks)), f"shufflevector {a}, {b}, {mask}")

    def scale_by_power(self, x: Reg, exponent: Reg) -> Reg | None:
        if not self.module.target.has("avx512f") or x.type not in (Type("float", 16), Type("float", 32)):
            return None
        every_lane, current_rounding, parts = self.constant(-1, Type("i16")), self.constant(4, I32), []
        for at in range(0, x.type.lanes, 16):
            a, b = (self.shuffle(each, each, range(at, at + 16)) for each in (x, exponent))
            parts.append(
                self.external("llvm.x86.avx512.mask.scalef.ps.512", a.type, a, b, a, every_lane, current_rounding)
            )
        return self.picked(parts, range(x.type.lanes))

    def to_operands(self, x: Reg) -> Reg:
        """Floats as the bits of bfloat16, for a product. x86 has an instruction that makes denormals zero."""
        if self.module.target.has("avx512bf16") and (lanes := x.type.lanes) in (8, 16, 32):
            parts = [self.shuffle(x, x, range(at, at + 16)) for at in (16, 0)] if lanes == 32 else [x]
            name = f"llvm.x86.avx512bf16.cvtne{'2' * (lanes == 32)}ps2bf16.{32 * parts[0].type.lanes}"
            return self.external(name, x.type.of("bfloat"), *parts).reinterpret("i16")
        return numbers.to_memory(x, BFLOAT16)

    def picked(self, vectors: Sequence[Reg], picks: Sequence[int]) -> Reg:
        """Lanes of up to four vectors, which are numbered on from one to the next."""
        if len(vectors) <= 2:
            return self.shuffle(vectors[0], vectors[-1], picks)
        whole = range(2 * vectors[0].type.lanes)
        return self.shuffle(
            self.shuffle(vectors[0], vectors[1], whole), self.shuffle(vectors[2], vectors[-1], whole), picks
        )

    def load_spaced(self, vector: Type, address: Reg, stride: int, mask: Reg | None) -> Reg:
        """Every `stride`th element. Nothing beyond the last one, or beside a lane outside the mask, is read."""
        lanes, element = vector.lanes, Type(vector.element)
        starts = [at * lanes for at in range(stride)]
        starts[-1] -= stride - 1
        # Where LLVM can fold a shuffled mask, it may make a whole load of one of AVX2's masked ones.
        target = self.module.target
        may_widen = target.has("avx2") and not target.has("avx512f") and element.alignment >= 4
        parts = []
        for start in starts:
            picks = [at // stride if at % stride == 0 else lanes for at in range(start, start + lanes)]
            wanted = mask and self.shuffle(mask, self.constant(0, mask.type), picks)
            if wanted and may_widen:
                wanted = self._hidden(wanted)
            parts.append(self.load(vector, address.at(start, element), wanted))
        places = (lane * stride for lane in range(lanes))
        return self.picked(parts, [at if at < (stride - 1) * lanes else at + stride - 1 for at in places])

    def store_woven(self, vectors: Sequence[Reg], address: Reg, mask: Reg | None) -> None:
        """The first lane of each vector, then the second, and so on."""
        count, lanes = len(vectors), vectors[0].type.lanes
        for start in range(0, count * lanes, lanes):
            places = range(start, start + lanes)
            part = self.picked(vectors, [at % count * lanes + at // count for at in places])
            wanted = mask and self.shuffle(mask, mask, [at // count for at in places])
            self.store(part, address.at(start, Type(part.type.element)), wanted)

    def across_lanes(self, vector: Reg, combine: Callable[[Reg, Reg], Reg]) -> Reg:
        while (half := vector.type.lanes // 2) > 1:
            vector = combine(*(self.shuffle(vector, vector, range(at, at + half)) for at in (0, half)))
        if vector.type.lanes == 1:
            return vector
        return combine(*(self.emit(Type(vector.type.element), f"extractelement {vector}, i32 {at}") for at in (0, 1)))

    def add_neighbours(self, vector: Reg) -> Reg:
        if vector.type.lanes == 2:
            return self.across_lanes(vector, lambda a, b: a + b)
        even, odd = (self.shuffle(vector, vector, range(at, vector.type.lanes, 2)) for at in (0, 1))
        return even + odd

    def any_lane(self, mask: Reg) -> Reg:
        return mask if mask.type.lanes == 1 else self.external(f"llvm.vector.reduce.or.{mask.type.mangled}", I1, mask)

    def load(self, value_type: Type, address: Reg, mask: Reg | None = None, alignment: int = 0) -> Reg:
        """A vector of addresses gathers. Lanes outside the mask are not read, and are zero."""
        alignment = alignment or value_type.alignment
        if mask is None and address.type.lanes == 1:
            return self.emit(value_type, f"load {value_type}, {address}, align {alignment}")
        name = f"llvm.masked.{'load' if address.type.lanes == 1 else 'gather'}.{value_type.mangled}"
        return self.external(
            f"{name}.{address.type.mangled}",
            value_type,
            address,
            self.constant(alignment, I32),
            mask or self.constant(1, value_type.of("i1")),
            self.constant(0, value_type),
        )

    def store(self, value: Reg, address: Reg, mask: Reg | None = None) -> None:
        if mask is None and address.type.lanes == 1:
            self.write(f"store {value}, {address}, align {value.type.alignment}")
            return
        name = f"llvm.masked.{'store' if address.type.lanes == 1 else 'scatter'}.{value.type.mangled}"
        alignment, mask = self.constant(value.type.alignment, I32), mask or self.constant(1, value.type.of("i1"))
        if self.module.target.has("avx512f") and not value.type.is_float and 1 < mask.type.lanes <= 64:
            # If LLVM sees that just one lane of a narrowed vector is stored, it stores that lane's wide bytes.
            mask = self._hidden(mask)
        self.external(f"{name}.{address.type.mangled}", None, value, address, alignment, mask)

    def _hidden(self, mask: Reg) -> Reg:
        """The same mask, of which LLVM knows nothing."""
        bits = self.convert("bitcast", mask, Type(f"i{mask.type.lanes}")).convert("zext", "i64")
        hidden = self.emit(I64, f'call i64 asm "", "=r,0"({bits}) memory(none)')
        return self.convert("bitcast", hidden.convert("trunc", f"i{mask.type.lanes}"), mask.type)

    def prefetch(self, address: Reg, *, to_first_level: bool) -> None:
        hints = (self.constant(number, I32) for number in (0, 3 if to_first_level else 2, 1))
        self.external("llvm.prefetch.p0", None, address, *hints)

    def label(self) -> str:
        return self._name()

    def begin(self, label: str) -> None:
        """Start a block, falling into it from the code before."""
        self._lines += [f"br label %{label}", f"{label}:"]

    def terminate(self, instruction: str) -> None:
        """End the block. What is written next, until the next block begins, is never reached."""
        self._lines += [instruction, f"{self.label()}:"]

    def jump(self, label: str) -> None:
        self.terminate(f"br label %{label}")

    def leave(self, result: Number | None = None) -> None:
        self.terminate("ret void" if result is None else f"ret {self.coerce(result, self._result or I64)}")

    @contextmanager
    def when(self, condition: Reg) -> Iterator[None]:
        inside, after = self.label(), self.label()
        self._lines += [f"br {condition}, label %{inside}, label %{after}", f"{inside}:"]
        with self.scope():
            yield
        self.begin(after)

    def branch(self, condition: Reg, if_true: Callable[[], object], if_false: Callable[[], object]) -> None:
        after = self.label()
        with self.when(condition):
            if_true()
            self.jump(after)
        with self.scope():
            if_false()
        self.begin(after)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Gives the label to jump to in order to break out."""
        top, after = self.label(), self.label()
        self.begin(top)
        with self.scope():
            yield after
        self.jump(top)
        self.begin(after)

    @contextmanager
    def loop(self, start: Number, stop: Number, step: int = 1) -> Iterator[Reg]:
        if isinstance(start, int) and isinstance(stop, int) and start < stop <= start + step:
            yield self.constant(start, I64)
            return
        start, stop = self.unify(start, stop)
        counter, top, after = self.variable(start), self.label(), self.label()
        self._lines += [f"br {start < stop}, label %{top}, label %{after}", f"{top}:"]
        current = counter.get()
        with self.scope():
            yield current
        following = self.emit(I64, f"add nsw {current}, {step}")
        counter.set(following)
        self._lines += [f"br {following < stop}, label %{top}, label %{after}", f"{after}:"]
