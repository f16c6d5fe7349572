"""What a model keeps from one run to the next."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from opweave.errors import InvalidInputError, listed, quoted
from opweave.ir.containers import ItemType, covering
from opweave.ir.device_arrays import DeviceArray, Growing, on_host
from opweave.ir.dtypes import STRING, Array
from opweave.ir.prims.state import RESHAPED, has_sizes
from opweave.locks import Lock


class ModelState:
    def __init__(self, initial: Mapping[str, Array]) -> None:
        self.initial = dict(initial)
        self.resources = dict(initial)  # Replaced as a whole, so a run that only reads needs no lock.
        self.lock = Lock()  # Held by runs that change the state.
        self.changing: frozenset[str] = frozenset()
        self._written: set[str] = set()

    def add_initial(self, initial: Mapping[str, Array]) -> None:
        """For a signature that has variables of its own."""
        with self.lock:
            added = {name: array for name, array in initial.items() if name not in self.initial}
            self.initial |= added
            self.resources.update({**added, **self.resources})

    def is_as_loaded(self, resources: Mapping[str, Array]) -> bool:
        is_same = all(self.initial.get(name) is held for name, held in resources.items())
        return is_same and len(resources) == len(self.initial) and not self.changing

    def commit(self, resources: dict[str, Array], written: Iterable[str]) -> None:
        self._written.update(written)
        self.resources = resources

    def thaw(self, frozen: Iterable[str]) -> None:
        """A plan's constants are out of date. Those that runs write would be again, so plans read them from now on."""
        self.changing |= self._written.intersection(frozen)

    def reset(self) -> None:
        with self.lock:
            self.resources = dict(self.initial)

    def arrays(self) -> dict[str, Array]:
        """What can be saved. Iterators and queues cannot."""
        held = dict(self.resources).items()
        return {name: on_host(each) for name, each in held if isinstance(each, np.ndarray | DeviceArray | Growing)}

    def restore(self, saved: Mapping[str, Array], declared: Mapping[str, ItemType]) -> None:
        """`declared` has the types that the model's file gives for its variables."""
        if missing := [
            name for name, held in self.initial.items() if isinstance(held, np.ndarray) and name not in saved
        ]:
            raise InvalidInputError(f"it has no value for {listed(missing)}.")
        if declared and saved and declared.keys().isdisjoint(saved):
            raise InvalidInputError(f"it has none of the model's variables, {listed(declared)}.")
        for name, array in saved.items():
            first = self.initial.get(name)
            wanted = declared.get(name) or (ItemType(first.dtype, (None,) * first.ndim) if first is not None else None)
            found = ItemType(array.dtype, array.shape)
            if wanted is not None and covering(wanted, found) != wanted:
                raise InvalidInputError(f"its {quoted(name)} is {found}, but the model's is {wanted}.")
        with self.lock:
            # Plans that have an unchanged variable as a constant stay right.
            now = self.resources
            restored = {name: now[name] if _is_same(now.get(name), new) else new for name, new in saved.items()}
            if any(name in declared and not has_sizes(new, declared[name].shape) for name, new in saved.items()):
                restored[RESHAPED] = object()  # type: ignore[assignment]  # Plans took its rank from what it held.
            self.resources = restored


def _is_same(old: Array | None, new: Array) -> bool:
    if not isinstance(old, np.ndarray) or (old.dtype, old.shape) != (new.dtype, new.shape):
        return False
    return old.tolist() == new.tolist() if old.dtype == STRING else old.tobytes() == new.tobytes()
