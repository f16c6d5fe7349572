"""`opweave ops`."""

from __future__ import annotations

import difflib
import textwrap
from collections.abc import Collection
from dataclasses import asdict
from typing import Annotated

import typer

from opweave.cli.options import AsJson
from opweave.cli.terminal import print_json
from opweave.coverage.record import read_record
from opweave.coverage.support import Support, supports
from opweave.errors import InvalidInputError, quoted
from opweave.explanation import aligned

OTHER_SPELLINGS = {"float": "float32", "double": "float64", "half": "float16", "bf16": "bfloat16", "str": "string"}
OTHER_SPELLINGS |= {f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)}


def ops(
    name: Annotated[str | None, typer.Argument(help="An operator, such as Conv or com.microsoft.Attention.")] = None,
    source_format: Annotated[str | None, typer.Option("--format", help="Only this model format.")] = None,
    provider: Annotated[str | None, typer.Option(help="Only this provider, such as cpu or webgpu.")] = None,
    dtype: Annotated[str | None, typer.Option(help="Only this dtype, such as float16.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what the tests measured: which operators work at which dtypes. Exits with 1 if nothing matches."""
    record = read_record()
    findings = [finding for group in record.operators.values() for finding in group]
    source_format = _known("format", source_format, {key.format for key in record.operators})
    provider = provider and provider.partition(":")[0]  # The record has one device of each kind.
    provider = _known("provider", provider, {each for finding in findings for each in finding.providers})
    dtype = dtype and OTHER_SPELLINGS.get(dtype.lower(), dtype)
    dtype = _known("dtype", dtype, {each for finding in findings for each in finding.dtypes})
    _known("operator", name, {each for key in record.operators for each in _names(key.domain, key.name)})
    chosen = [
        support
        for support in supports(record, dtype)
        if source_format in (None, support.format) and provider in (None, support.provider)
        if name is None or _plain(name) in map(_plain, _names(support.domain, support.name))
    ]
    if as_json:
        print_json(list(map(asdict, chosen)))
    elif chosen:
        print("\n\n".join(map(_details, chosen)) if name else _overview(chosen))
    else:
        print("No case has that operator, format, provider and dtype together.")
    raise typer.Exit(0 if chosen else 1)


def _names(domain: str, name: str) -> tuple[str, str]:
    return name, f"{domain}.{name}"


def _plain(word: str) -> str:
    return "".join(filter(str.isalnum, word.lower()))


def _known(kind: str, typed: str | None, allowed: Collection[str]) -> str | None:
    """The allowed word that was typed, whatever its case and punctuation."""
    if typed is None:
        return None
    spellings = {_plain(word): word for word in sorted(allowed)}
    if _plain(typed) not in spellings:
        close = spellings if len(allowed) < 8 else difflib.get_close_matches(_plain(typed), spellings)
        hint = f" Try {' or '.join(spellings[each] for each in close)}." if close else ""
        raise InvalidInputError(f"no {kind} {quoted(typed)} is in the coverage record.{hint}")
    return spellings[_plain(typed)]


def _overview(chosen: Collection[Support]) -> str:
    rows = [("format", "domain", "operator", "versions", "provider", "results")]
    for each in chosen:
        results = dict.fromkeys(["pass"] * bool(each.passing) + [limit.result for limit in each.limitations])
        rows.append((each.format, each.domain, each.name, each.versions, each.provider, ", ".join(results)))
    notes = sorted({f"{each.provider}: {_how(each)}" for each in chosen})
    return "\n".join([aligned(rows), "", *notes])


def _how(support: Support) -> str:
    return f"{support.device}. It was given {support.selection}."


def _details(support: Support) -> str:
    lines = [f"pass: {phrase}" for phrase in support.describe(support.passing)]
    lines += [
        f"{each.result}: {'; '.join(support.describe(each.spans))}. {each.reason}" for each in support.limitations
    ]
    lines.append(f"oracles: {'; '.join(support.oracles) or 'none'}")
    lines.append(f"measured: {_how(support)}")
    title = f"{support.name} ({support.format}, {support.domain}, versions {support.versions}) on {support.provider}"
    return "\n".join(
        [title, *(textwrap.fill(line, 118, initial_indent="  ", subsequent_indent="      ") for line in lines)]
    )
