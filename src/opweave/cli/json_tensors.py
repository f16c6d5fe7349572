"""Tensors as nested lists in JSON."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opweave.cli import tables
from opweave.cli.numbers import fits
from opweave.errors import InvalidInputError, quoted
from opweave.feeds import as_array, folded
from opweave.frontends.source import TensorSpec
from opweave.ir.dtypes import BOOL, COMPLEX, FLOAT32, FLOATS, INTEGERS, STRING
from opweave.ir.graph import MAX_RANK

# JSON has no such numbers, so they are strings, spelled as protobuf's JSON and JavaScript spell them.
_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_WHOLE_NUMBER = re.compile(r"-?\d{1,20}")


def json_text(results: Mapping[str, Any]) -> str:
    lines = (f"{json.dumps(name)}: {json.dumps(plain(value), allow_nan=False)}" for name, value in results.items())
    return "{" + ",\n ".join(lines) + "}"


def plain(value: Any) -> Any:
    """A complex number is its two parts."""
    if isinstance(value, np.ndarray):
        value = np.stack([value.real, value.imag], -1) if value.dtype in COMPLEX else value
        if value.dtype not in FLOATS:
            return plain(value.tolist()) if value.dtype == STRING else value.tolist()
        # The fewest digits that give the same float32 again.
        wide = value if value.itemsize == 8 else value.astype(FLOAT32).astype(str).astype(float)
        return wide.tolist() if np.isfinite(wide).all() else plain(wide.tolist())
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def read_json(
    file: str,
    content: bytes,
    first: TensorSpec,
    specs: Mapping[str, TensorSpec],
    takers: Sequence[TensorSpec],
    columns: str | None,
) -> dict[str, Any]:
    """An object of tensors by name, one tensor, or a list of records, which is a table."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            repeated = next(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
            raise InvalidInputError(f"{file} has the key {quoted(repeated)} twice in one object.")
        return found

    try:
        document = json.loads(content, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{file} is not JSON: {error}.") from None
    if isinstance(document, dict) and ("map" not in first.containers or document.keys() & specs.keys()):
        by_fold = {folded(name): spec for name, spec in specs.items()}
        chosen = [specs.get(key) or by_fold.get(folded(key), TensorSpec(key, None, None)) for key in document]
        if len({spec.name for spec in chosen}) < len(chosen):
            raise InvalidInputError(f"{file} gives one tensor twice, under two spellings of its name.")
        return {spec.name: _value(file, spec, item) for spec, item in zip(chosen, document.values())}
    if isinstance(document, list) and document and not first.containers and all(isinstance(x, dict) for x in document):
        return tables.read_records(file, document, takers or [first], columns)
    return {"": _value(file, first, document)}


def _value(file: str, spec: TensorSpec, item: Any) -> Any:
    if spec.containers:
        container, inner = spec.containers[0], replace(spec, containers=spec.containers[1:])
        if container == "map" and isinstance(item, dict):
            has_numbers = spec.key_dtype != STRING and all(map(_WHOLE_NUMBER.fullmatch, item))
            return {int(key) if has_numbers else key: _number(each) for key, each in item.items()}
        if container == "sequence" and isinstance(item, list):
            return [_value(file, inner, each) for each in item]
        return _value(file, inner, item) if container == "optional" and item is not None else item
    cells = np.array(item, object)
    where = f"{file}: {quoted(spec.name)}" if spec.name else file
    if cells.ndim > MAX_RANK:
        raise InvalidInputError(f"{where} is not a tensor, because its lists are nested more than {MAX_RANK} deep.")
    if spec.dtype != STRING:
        cells = np.array(list(map(_number, cells.flat)), object).reshape(cells.shape)
    allowed = {str} if spec.dtype == STRING else {int, float, bool, *[str] * (spec.dtype is None)}
    for at, cell in enumerate(cells.flat):
        if isinstance(cell, list):
            raise InvalidInputError(f"{where} is not a tensor, because its lists differ in length.")
        if type(cell) not in allowed:
            found = f"{json.dumps(cell):.40} at {list(map(int, np.unravel_index(at, cells.shape)))}"
            raise InvalidInputError(f"{where} has {found}, which is not a {'string' if str in allowed else 'number'}.")
    if spec.dtype is None or spec.dtype == STRING:
        return as_array(file, spec, cells.tolist())
    if spec.dtype in INTEGERS or spec.dtype == BOOL:
        if misfits := [cell for cell in cells.flat if not fits(cell, spec.dtype)]:
            raise InvalidInputError(f"{where} has {misfits[0]}, which is not a value of {spec.dtype.name}.")
        return cells.astype(np.uint64 if spec.dtype == np.uint64 else np.int64).astype(spec.dtype)
    try:
        with np.errstate(over="ignore"):
            reals, are_pairs = cells.astype(float), spec.dtype in COMPLEX and cells.shape[-1:] == (2,)
            return (reals.view(complex)[..., 0] if are_pairs else reals).astype(spec.dtype)
    except OverflowError:
        raise InvalidInputError(f"{where} has a number that is too large for any float.") from None


def _number(cell: Any) -> Any:
    return _NOT_FINITE.get(cell, cell) if isinstance(cell, str) else cell
