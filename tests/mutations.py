"""The rows of the operator tables, each spoilt in one way."""

import importlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from oracle import Stored

HUGE = 2**40


def table_cases():
    for path in sorted((Path(__file__).parent / "operators").glob("test_*.py")):
        module = importlib.import_module(f"operators.{path.stem}")
        cases, specified = module.TestTables.tables if hasattr(module, "TestTables") else ((), ())
        yield from cases
        yield from (row[0] for row in specified)


def mutations(case):
    """Each is named after what was changed. Some are still valid."""
    for name, value in case.attributes.items():
        for how, wrong in _attributes_like(value).items():
            yield replace(case, name=f"{case.name}:{name}={how}", attributes={**case.attributes, name: wrong})
    for at, given in enumerate(case.inputs[: len(case.inputs) - case.captured]):
        array = given.array if isinstance(given, Stored) else given
        changes = _arrays_like(array) if isinstance(array, np.ndarray) else {}
        changes = {how: Stored(wrong) if isinstance(given, Stored) else wrong for how, wrong in changes.items()}
        for how, wrong in (changes | ({} if given is None else {"missing": None})).items():
            inputs = [*case.inputs[:at], wrong, *case.inputs[at + 1 :]]
            yield replace(case, name=f"{case.name}:x{at}={how}", inputs=inputs)


def _attributes_like(value):
    if isinstance(value, int):
        return {str(wrong): wrong for wrong in (-HUGE, -9, -1, 0, 9, HUGE) if wrong != value}
    if isinstance(value, float):
        return {str(wrong): wrong for wrong in (-1.0, 0.0, 1e30, float("nan"))}
    if isinstance(value, str):
        return {"unheard": "unheard"}
    if not isinstance(value, list | tuple) or not value:
        return {}
    changes = {how: [*value[:-1], wrong] for how, wrong in _attributes_like(value[-1]).items()}
    return changes | {"longer": [*value, value[-1]]} | ({"shorter": value[:-1]} if len(value) > 1 else {})


def _arrays_like(array):
    changes = {"axis_more": array[None], "last_axis_more": np.stack([array, array], -1)}
    if array.ndim and array.size:
        changes |= {"axis_fewer": array[0, ...], "scalar": array.reshape(-1)[0, ...], "empty": array[:0]}
        changes |= {"longer": np.concatenate([array, array[..., :1]], -1), "no_columns": array[..., :0]}
        changes |= {"taller": np.concatenate([array, array[:1]])}
    for dtype in map(np.dtype, ("float32", "float64", "int64", "bool", "object")):
        if dtype != array.dtype:
            changes[dtype.name] = np.full(array.shape, "1" if dtype.kind == "O" else 1, dtype)
    if array.dtype in (np.int32, np.int64) and array.size:
        for wrong in (-99, -1, 0, 99, min(HUGE, np.iinfo(array.dtype).max)):
            changes[str(wrong)] = array.copy()
            changes[str(wrong)].flat[-1] = wrong
    return changes
