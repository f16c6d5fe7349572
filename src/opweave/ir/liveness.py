"""Numbers the values of a sequence of steps, and finds where each is last needed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from opweave.ir.graph import Value


class Slots:
    """The inputs come first. `steps` lists what each step reads and what it makes."""

    def __init__(
        self,
        inputs: Sequence[Value],
        steps: Sequence[tuple[Sequence[Value], Sequence[Value]]],
        outputs: Sequence[Value],
    ) -> None:
        values = [*inputs, *(value for _, made in steps for value in made)]
        self._numbers = {value: number for number, value in enumerate(values)}
        last = {value: at for at, (read, made) in enumerate(steps) for value in (*read, *made)}
        dying: list[list[Value]] = [[] for _ in steps]
        for value in last.keys() - set(outputs):
            dying[last[value]].append(value)
        self.last_uses = [tuple(sorted(self.of(each))) for each in dying]

    def of(self, values: Iterable[Value]) -> tuple[int, ...]:
        return tuple(self._numbers[value] for value in values)
