"""The forms of Winograd's method, and the functions that transform one patch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opweave.ir.dtypes import Array
from opweave.providers.cpu.codegen.builder import Function, Module
from opweave.providers.scalars.registers import F32, I1, I64, PTR, Number, Reg, Type


@dataclass(frozen=True)
class Form:
    """Gives `outputs` x `outputs` pixels from each patch. It evaluates at 0, ±each of `points`, and infinity."""

    points: tuple[float, ...]

    @property
    def outputs(self) -> int:
        return 2 * len(self.points)

    @property
    def side(self) -> int:
        return self.outputs + 2

    @functools.cached_property
    def matrices(self) -> tuple[Array, Array, Array]:
        """For the input, the weights and the output, by the Toom-Cook construction."""
        finite = [0, *(sign * point for point in self.points for sign in (1, -1))]

        def powers(count: int) -> Array:
            return np.vstack([np.vander(finite, count, increasing=True), np.eye(count)[-1]])

        interpolation = np.linalg.inv(powers(self.side)).T.round(12)
        # Scaling a row to end in 1 saves a multiplication; the weights make up for it.
        scales = np.array([row[np.flatnonzero(row)[-1]] for row in interpolation])[:, None]
        return (interpolation / scales).round(9), powers(3) * scales, powers(self.outputs).T

    @functools.cached_property
    def for_weights(self) -> Array:
        """From the nine taps to the positions of a patch."""
        return np.kron(self.matrices[1], self.matrices[1]).astype(np.float32)


# Points whose product is near 1 keep the transforms well conditioned.
FORMS = (Form((1,)), Form((0.75, 1.5)))


def _combination(coefficients: Sequence[float], items: Sequence[Reg]) -> Reg:
    terms = sorted(((c, item) for c, item in zip(coefficients, items) if c), key=lambda term: term[0] != 1)
    (first, total), *rest = terms
    total = total if first == 1 else total * first
    for coefficient, item in rest:
        total = total + item if coefficient == 1 else total.function.fma(item, coefficient, total)
    return total


def _forward(form: Form, items: list[Reg]) -> list[Reg]:
    """The rows for p and -p share their even and their odd halves."""
    matrix = form.matrices[0]
    results = [_combination(matrix[0], items)]
    for row in matrix[1:-1:2]:
        even, odd = _combination(row[::2], items[::2]), _combination(row[1::2] / row[-3], items[1::2])
        results += [even.function.fma(odd, sign * row[-3], even) for sign in (1, -1)]
    return [*results, _combination(matrix[-1], items)]


def _backward(form: Form, items: list[Reg]) -> list[Reg]:
    pairs = list(zip(items[1:-1:2], items[2:-1:2]))
    halves = [a + b for a, b in pairs], [a - b for a, b in pairs]
    return [
        _combination([row[0], *row[1:-1:2], row[-1]], [items[0], *halves[power % 2], items[-1]])
        for power, row in enumerate(form.matrices[2])
    ]


def _both_ways(
    f: Function,
    side: int,
    transform: Callable[[list[Reg]], list[Reg]],
    source: Callable[[Number], Reg],
    target: Callable[[Number], Reg],
) -> None:
    """Transform the columns of a square of vectors, then its rows. The two functions give addresses by position."""
    vector = Type("float", f.module.target.lanes)
    between = f.stack(vector, side * side)
    with f.loop(0, side) as across:
        results = transform([f.load(vector, source(across + down * side)) for down in range(side)])
        for down, result in enumerate(results):
            f.store(result, between.at((across + down * side) * vector.lanes))
    with f.loop(0, len(results)) as row:
        line = [f.load(vector, between.at((row * side + at) * vector.lanes)) for at in range(side)]
        for at, result in enumerate(transform(line)):
            f.store(result, target(row * len(results) + at))


def input_transform(module: Module, form: Form) -> str:
    f = Function(module, [PTR, PTR, I64, I64])
    pixels, target, stride, channels = f.parameters
    with f.loop(0, channels, module.target.lanes) as channel:
        _both_ways(
            f,
            form.side,
            functools.partial(_forward, form),
            lambda position: f.load(PTR, pixels.at(position, PTR)).at(channel),
            lambda position: target.at(stride * position + channel),
        )
    return module.add(f, "to_winograd")


def output_transform(module: Module, form: Form) -> str:
    """The function tells whether it met a NaN or an infinity. Each position of a patch reaches one of its corners."""
    f = Function(module, [PTR, PTR, I64, I64], I1)
    sums, target, stride, columns = f.parameters
    vector, last = Type("float", module.target.lanes), form.outputs - 1
    probe = f.variable(0, vector)
    with f.loop(0, columns, vector.lanes) as column:
        _both_ways(
            f,
            form.side,
            functools.partial(_backward, form),
            lambda position: sums.at(stride * position + column),
            lambda position: target.at(columns * position + column),
        )
        corners = (down * form.outputs + across for down in (0, last) for across in (0, last))
        a, b, c, d = (f.load(vector, target.at(columns * position + column)) for position in corners)
        probe.set(f.fma((a + b) + (c + d), 0, probe.get()))
    f.leave(f.any_lane(probe.get().differs(0)))
    return module.add(f, "from_winograd")


def _original_taps(form: Form, transformed: Callable[[int], Reg]) -> list[Reg]:
    """The nine taps, worked out again from the transformed weights, so that the model need not hold both."""
    matrix, needed = form.matrices[1], (0, 1, 2, form.side - 1)

    def undo(first: Reg, at_plus: Reg, at_minus: Reg, last: Reg) -> list[Reg]:
        return [first * (1 / matrix[0, 0]), (at_plus - at_minus) * (0.5 / matrix[1, 1]), last * (1 / matrix[-1, 2])]

    columns = [undo(*(transformed(down * form.side + across) for down in needed)) for across in needed]
    taps = [tap for row in zip(*columns) for tap in undo(*row)]
    f = taps[0].function
    sizes = [f.intrinsic("fabs", tap) for tap in taps]
    # A tap of 0 must not come back as a rounding error, because an infinity tells them apart.
    noise = sum(sizes[1:], sizes[0]) * 2.0**-21
    return [f.select(size < noise, 0, tap) for tap, size in zip(taps, sizes)]


def direct_patch(module: Module, form: Form) -> str:
    """Gives what `output_transform` does, by the definition, in which an output meets only its own window."""
    if (key := ("direct_patch", form)) in module.shared:
        return module.shared[key]
    f, vector = Function(module, [PTR, PTR, PTR, I64, I64, I64]), Type("float", module.target.lanes)
    pixels, panels, target, channels, columns, width = f.parameters
    with f.loop(0, columns * form.outputs**2, vector.lanes) as at:
        f.store(f.constant(0, vector), target.at(at))
    with f.loop(0, columns, vector.lanes) as column, f.loop(0, channels) as channel:
        line, stride = panels.at((column // width * channels + channel) * width + column % width), columns * channels
        taps = _original_taps(form, lambda position: f.load(vector, line.at(stride * position)))
        with f.loop(0, form.outputs) as down, f.loop(0, form.outputs) as across:
            window = pixels.at(down * form.side + across, PTR)
            total = f.load(vector, place := target.at((down * form.outputs + across) * columns + column))
            for number, tap in enumerate(taps):
                pixel = f.load(PTR, window.at(number // 3 * form.side + number % 3, PTR))
                total = f.fma(f.load(F32, pixel.at(channel)), tap, total)
            f.store(total, place)
    module.shared[key] = module.add(f, "direct_patch")
    return module.shared[key]
