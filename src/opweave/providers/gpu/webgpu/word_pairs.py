"""64-bit integers as pairs of words, for adapters that have none. Most models keep their indices in them."""

from __future__ import annotations

from opweave.providers.gpu.dialect import Outline
from opweave.providers.gpu.webgpu.wgsl import Wgsl
from opweave.providers.gpu.writer import KernelWriter
from opweave.providers.scalars.precision import high_product
from opweave.providers.scalars.registers import I1, I32, I64, Number, Reg, Type


class PairedWgsl(Wgsl):
    def wide_literal(self, number: int) -> str:
        return f"u64({number % 2**32}u, {number >> 32}u)"

    def load(self, buffer: str, offset: str, element: str, *, is_packed: bool) -> str:
        if element != "i64":
            return super().load(buffer, offset, element, is_packed=is_packed)
        return f"u64({buffer}[{offset} * 2u], {buffer}[{offset} * 2u + 1u])"

    def store(self, buffer: str, offset: str, element: str, value: str) -> str:
        if element != "i64":
            return super().store(buffer, offset, element, value)
        return f"{buffer}[{offset} * 2u] = {value}.x; {buffer}[{offset} * 2u + 1u] = {value}.y;"

    def source(self, outline: Outline) -> str:
        return super().source(outline).replace("u64", "vec2<u32>")


class PairWriter(KernelWriter):
    def halves(self, value: Number) -> tuple[Reg, Reg]:
        if not isinstance(value, Reg) or value.type != I64:
            return super().halves(value)
        if value.number is not None:
            return self.constant(value.number, I32), self.constant(value.number >> 32, I32)
        return Reg(self, I32, f"{value.name}.x"), Reg(self, I32, f"{value.name}.y")

    def _joined(self, low: Number, high: Number) -> Reg:
        return self.emit(I64, f"u64({self.coerce(low, I32).name}, {self.coerce(high, I32).name})")

    def _is_below(self, a: Reg, b: Reg) -> Reg:
        return self.compare("ult", a, b).convert("zext", "i32")

    def _on_integers(self, instruction: str, a: Reg, b: Reg) -> Reg:
        if a.type != I64 or instruction in ("and", "or", "xor", "srem"):
            return super()._on_integers(instruction, a, b)
        (low, high), (other_low, other_high) = self.halves(a), self.halves(b)
        match instruction:
            case "add":
                total = low + other_low
                return self._joined(total, high + other_high + self._is_below(total, low))
            case "sub":
                return self._joined(low - other_low, high - other_high - self._is_below(low, other_low))
            case "mul":
                return self._joined(low * other_low, high_product(low, other_low) + low * other_high + high * other_low)
            case "udiv":
                return self._quotient(a, b)
            case "urem":
                return a - self._quotient(a, b) * b
            case "sdiv":
                size = self._quotient(self._magnitude(a), self._magnitude(b))
                return self.select((high ^ other_high) < 0, -size, size)
        return self._shifted(instruction, low, high, other_low)

    def _shifted(self, instruction: str, low: Reg, high: Reg, count: Reg) -> Reg:
        near, is_far = count & 31, (count & 32).differs(0)
        if instruction == "shl":
            moved, mixed = low << near, high << near | low >> 1 >> 31 - near
            return self._joined(self.select(is_far, 0, moved), self.select(is_far, moved, mixed))
        moved, mixed = self.binary(instruction, high, near), low >> near | high << 1 << 31 - near
        filling = self.binary("ashr", high, 31) if instruction == "ashr" else 0
        return self._joined(self.select(is_far, moved, mixed), self.select(is_far, filling, moved))

    def _magnitude(self, value: Reg) -> Reg:
        return self.select(value < 0, -value, value)

    def _quotient(self, a: Reg, b: Reg) -> Reg:
        (low, high), (other_low, other_high) = self.halves(a), self.halves(b)
        quotient = self.variable(self._joined(low // other_low, 0))
        with self.when((high | other_high).differs(0)):
            rest = self.variable(0, I64)
            quotient.set(a)  # Its bits move into the remainder as those of the quotient come in.
            with self.loop(0, 64):
                longer = rest.get() << 1 | quotient.get() >> 63
                fits = (rest.get() < 0) | self.compare("uge", longer, b)
                rest.set(self.select(fits, longer - b, longer))
                quotient.set(quotient.get() << 1 | fits.convert("zext", "i64"))
        return quotient.get()

    def compare(self, predicate: str, a: Number, b: Number) -> Reg:
        a, b = self.unify(a, b)
        if a.type != I64:
            return super().compare(predicate, a, b)
        (low, high), (other_low, other_high) = self.halves(a), self.halves(b)
        by_low = self.compare(predicate.replace("s", "u"), low, other_low)
        return self.select(high.equals(other_high), by_low, self.compare(predicate, high, other_high))

    def convert(self, instruction: str, value: Reg, target: Type) -> Reg:
        if I64 not in (value.type, target) or value.type == I1:
            return super().convert(instruction, value, target)
        match instruction:
            case "trunc":
                return self.halves(value)[0].convert("trunc", target.element)
            case "zext":
                return self._joined(value.convert("zext", "i32"), 0)
            case "sext":
                return self._joined(*self.halves(value.convert("sext", "i32")))
            case "uitofp":
                return self._as_float(value)
            case "sitofp":
                size = self._as_float(self._magnitude(value))
                return self.select(value < 0, -size, size)
        size = self.intrinsic("fabs", value)
        high = self.intrinsic("floor", size * 2.0**-32)
        whole = self._joined(*(self.emit(I32, f"u32({x.name})") for x in (size - high * 2.0**32, high)))
        return self.select(value < 0, -whole, whole)

    def _as_float(self, value: Reg) -> Reg:
        """From its first 32 bits, of which the last is set if any are lost, so that it is rounded only once."""
        count = 32 - self.emit(I32, f"countLeadingZeros({self.halves(value)[1].name})")
        kept = value >> count.convert("zext", "i64")
        first = self.halves(kept)[0] | (kept << count.convert("zext", "i64")).differs(value).convert("zext", "i32")
        return first.convert("uitofp", "float") * (count + 127 << 23).convert("bitcast", "float")
