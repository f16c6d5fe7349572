"""Tables as people save them, for tabular models."""

from __future__ import annotations

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opweave.cli.numbers import parse_number, possible_marks
from opweave.cli.terminal import note
from opweave.errors import InvalidInputError, listed, quoted
from opweave.feeds import folded, row_size
from opweave.frontends.source import TensorSpec
from opweave.ir.dtypes import FLOAT32, INEXACT, STRING, Array

DELIMITERS = "\t;|,"  # On a tie the comma loses, since it may be a decimal mark.
_SAMPLED_ROWS = 200
_MISSING = ("", "na", "n/a", "#n/a", "null")


class Row(NamedTuple):
    where: str  # Such as "line 3".
    cells: list[str]


def _plain(name: str) -> str:
    """Without its punctuation, unless that is all of it."""
    return "".join(filter(str.isalnum, folded(name))) or folded(name)


def read_csv(
    file: str, content: bytes, specs: Sequence[TensorSpec], columns: str | None, decimal: str | None
) -> dict[str, Array]:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(f'{file}, line {line}: the text is not UTF-8. Save it as "CSV UTF-8".') from None
    stated = re.match(r'"?sep=(.)"?\r?\n', text)  # A hint that Excel reads.
    delimiter = stated[1] if stated else max(DELIMITERS, key=lambda each: _regularity(file, text, each))
    rows = _rows(file, text, delimiter)[bool(stated) :]
    mark = {"point": ".", "comma": ","}.get(decimal or "")
    return _Table(file, mark, prefers_point=delimiter == ",").tensors(rows, specs, columns)


def read_records(
    file: str, records: Sequence[Mapping[str, Any]], specs: Sequence[TensorSpec], columns: str | None
) -> dict[str, Array]:
    header = list(dict.fromkeys(key for record in records for key in record))
    rows = [
        Row(f"record {number}", ["" if record.get(key) is None else str(record[key]) for key in header])
        for number, record in enumerate(records, 1)
    ]
    return _Table(file, ".", prefers_point=True).tensors(
        [Row("its keys", header), *rows], specs, columns, is_named=True
    )


def _rows(file: str, text: str, delimiter: str, most: int | None = None) -> list[Row]:
    """Those that are not empty."""
    reader, rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True), list[Row]()
    try:
        for cells in reader:
            if any(cell.replace("\x1a", "").strip() for cell in cells):
                rows.append(Row(f"line {reader.line_num}", cells))
            if len(rows) == most:
                break
    except csv.Error as error:
        raise InvalidInputError(f"{file}, line {reader.line_num}: {error}. Is a quotation mark unclosed?") from None
    return rows


def _regularity(file: str, text: str, delimiter: str) -> int:
    """How many of the first rows it splits into one number of cells."""
    try:
        widths = Counter(len(row.cells) for row in _rows(file, text, delimiter, _SAMPLED_ROWS))
    except InvalidInputError:
        return -1
    return max((count for width, count in widths.items() if width > 1), default=0) or int(delimiter == ",") - 1


@dataclass(frozen=True)
class _Table:
    file: str
    mark: str | None
    prefers_point: bool

    def tensors(
        self, rows: list[Row], specs: Sequence[TensorSpec], columns: str | None, *, is_named: bool = False
    ) -> dict[str, Array]:
        """Each input takes the column of its name, or else one input takes them all."""
        if not any(cell.strip() for row in rows for cell in row.cells):
            raise InvalidInputError(f"{self.file} has no rows.")
        if columns is not None:
            names = [name for row in _rows("--columns", columns, ",") for name in row.cells]
            header, rows = self._under_header(rows, names, "--columns names")
            places = {specs[0]: [self._place(header, name) for name in names]}
        elif named := self._named_inputs(rows, specs):
            header, rows = self._under_header(rows, [spec.name for spec in named], "the model needs")
            places = {spec: [self._place(header, spec.name)] for spec in named}
            for [at] in places.values():
                if len(takers := [spec.name for spec, each in places.items() if each == [at]]) > 1:
                    found = f"has one column, {quoted(header[at])}, for the inputs {listed(takers)}"
                    raise InvalidInputError(f"{self.file} {found}. Each needs its own, spelled as the model does.")
        else:
            header, rows, chosen = self._in_file_order(rows, specs[0], is_named)
            places = {specs[0]: chosen}
        if not rows:
            raise InvalidInputError(f"{self.file} has a header, but no rows under it.")
        self._check_widths(header, rows, max(at for each in places.values() for at in each) + 1)
        numeric = [at for spec, each in places.items() if spec.dtype != STRING for at in each]
        mark = self.mark or self._decimal_mark(rows, numeric)
        return {spec.name: self._tensor(spec, header, rows, each, mark) for spec, each in places.items()}

    def _named_inputs(self, rows: list[Row], specs: Sequence[TensorSpec]) -> list[TensorSpec]:
        words = {_plain(cell) for row in rows[:_SAMPLED_ROWS] for cell in row.cells}
        widths = (1, None) if len(specs) > 1 else (1,)  # A lone "x" of open width is a matrix, even of x, y and z.
        single = [spec for spec in specs if row_size(spec) in widths and not spec.containers]
        is_sure = len(single) > 1 and all(row_size(spec) == 1 for spec in specs)
        return single if is_sure or any(_plain(spec.name) in words - {""} for spec in single) else []

    def _under_header(self, rows: list[Row], names: list[str], needed_by: str) -> tuple[list[str], list[Row]]:
        """A title may stand above the header."""
        wanted = set(map(_plain, names))
        at = max(range(len(rows[:_SAMPLED_ROWS])), key=lambda at: len(wanted & set(map(_plain, rows[at].cells))))
        header = [cell.strip() for cell in rows[at].cells]
        if missing := [name for name in names if _plain(name) not in map(_plain, header)] or [""] * (not names):
            found = f"has no column {listed(missing)}, which {needed_by}. Its header ({rows[at].where}) has"
            raise InvalidInputError(f"{self.file} {found} {listed(header)}.")
        return header, [row for row in rows[at + 1 :] if row.cells != rows[at].cells]

    def _place(self, header: list[str], name: str) -> int:
        found = [at for at, cell in enumerate(header) if cell == name]
        found = found or [at for at, cell in enumerate(header) if _plain(cell) == _plain(name)]
        if len(found) > 1:
            raise InvalidInputError(f"{self.file} has {len(found)} columns that are called {quoted(name)}.")
        return found[0]

    def _in_file_order(
        self, rows: list[Row], spec: TensorSpec, is_named: bool
    ) -> tuple[list[str], list[Row], list[int]]:
        """For an input that is a matrix. Its model does not know what its columns are called."""
        header, rows = (rows[0].cells, rows[1:]) if is_named else self._split_off_header(rows, spec)
        cells = [header, *(row.cells for row in rows)]
        places = sorted({at for each in cells for at, cell in enumerate(each) if cell.strip()})
        # An empty column among the others is missing values, unless the model has no room for it.
        places = places if len(places) == row_size(spec) else list(range(places[0], places[-1] + 1))
        header = [cell.strip() for cell in header] + [""] * (places[-1] + 1 - len(header) if header else 0)
        if header and not header[places[0]] and row_size(spec) in (None, len(places) - 1):
            places = places[1:]  # The index that pandas and R write.
        names = [header[at] for at in places] if header else []
        if row_size(spec) not in (None, len(places)):
            found = f"has {len(places)} columns, but input {quoted(spec.name)} takes {row_size(spec)}"
            advice = f" Choose among {listed(names)} with --columns." if len(names) > (row_size(spec) or 0) else ""
            raise InvalidInputError(f"{self.file} {found}.{advice}")
        numbered = [re.fullmatch(r"(\D*)(\d{1,20})", _plain(name)) for name in names]
        if len(names) > 1 and all(numbered) and len({match[1] for match in numbered if match}) == 1:
            in_order = [at for _, at in sorted(zip((int(match[2]) for match in numbered if match), places))]
            if in_order != places:
                note(f"the columns of {self.file} are taken in the order of their numbers. --columns gives another.")
            return header, rows, in_order
        if len(names) > 1:
            note(
                f"the model does not name its columns, so those of {self.file} are taken in the file's order: "
                f"{listed(names)}. If it was trained on another order, give that with --columns."
            )
        return header, rows, places

    def _split_off_header(self, rows: list[Row], spec: TensorSpec) -> tuple[list[str], list[Row]]:
        if spec.dtype == STRING:  # Nothing tells a header from a row.
            note(f"{self.file} is taken to have no header. If it has one, name its columns with --columns.")
            return [], rows
        filled = [[cell.strip() for cell in row.cells if cell.strip()] for row in rows[:_SAMPLED_ROWS]]
        is_data = [any(map(possible_marks, cells)) for cells in filled]
        first = is_data.index(True) if any(is_data) else len(rows)
        if filled[0] == list(map(str, range(len(filled[0])))) and rows[1:]:
            first = int(len(filled[0]) > 2)  # A shorter one is as likely to be data.
            taken = "so it is taken for a header" if first else "but it is taken for data"
            note(f"{rows[0].where} of {self.file} counts from 0, as pandas names columns, {taken}.")
        if first == 0 or (first < len(filled) and len(filled[first - 1]) == 1 < len(filled[first]) - 1):  # A title.
            return [], rows[first:]
        first = first if any(is_data) else 1
        return rows[first - 1].cells, [row for row in rows[first:] if row.cells != rows[first - 1].cells]

    def _check_widths(self, header: list[str], rows: list[Row], needed: int) -> None:
        """A cell too many or too few shifts all that follow it."""
        width = max(needed, len(header))
        for row in rows:
            if len(row.cells) < needed or any(cell.strip() for cell in row.cells[width:]):
                found = f"it has {len(row.cells)} cells, beginning with {quoted(row.cells[0][:40])}"
                raise InvalidInputError(f"{self.file}, {row.where}: {found}, but the table has {width} columns.")

    def _decimal_mark(self, rows: list[Row], places: list[int]) -> str:
        """The first number that can be read in only one way settles it."""
        doubtful = None
        for row in rows:
            for text in (row.cells[at].strip() for at in places):
                if len(marks := possible_marks(text)) == 1:
                    return marks[0]
                if marks and ("," in text or ("." in text and not self.prefers_point)):
                    doubtful = doubtful or f"{self.file}, {row.where}: in {quoted(text)}"
        if doubtful:
            advice = "Give --decimal point or --decimal comma"
            raise InvalidInputError(f"{doubtful} the mark may stand before decimals or between thousands. {advice}.")
        return "."

    def _tensor(self, spec: TensorSpec, header: list[str], rows: list[Row], places: list[int], mark: str) -> Array:
        dtype = FLOAT32 if spec.dtype is None else spec.dtype
        if row_size(spec) not in (None, len(places)):
            found = f"input {quoted(spec.name)} takes {row_size(spec)} columns, but --columns names {len(places)}"
            raise InvalidInputError(f"{self.file}: {found}.")
        values: list[Any] = []
        gaps: list[str] = []
        for row in rows:
            for at in places:
                cell = row.cells[at].strip()
                is_gap = dtype in INEXACT and cell.lower() in _MISSING
                value = cell if dtype == STRING else math.nan if is_gap else parse_number(cell, mark, dtype)
                if is_gap or value is None:
                    gaps.append(f"{row.where}, column {quoted(header[at]) if header else at + 1}")
                if value is None:
                    found = f"{quoted(cell[:40])} is not a value of {dtype.name}" if cell else "the cell is empty"
                    marked = f" The decimal mark is {quoted(mark)}." * bool(dtype in INEXACT and possible_marks(cell))
                    raise InvalidInputError(f"{self.file}, {gaps[-1]}: {found}.{marked}")
                values.append(value)
        if gaps:
            note(f"{self.file} lacks {len(gaps)} of its values, which are fed as NaN. The first is in {gaps[0]}.")
        sizes = [size if isinstance(size, int) else -1 for size in (spec.shape or (None, None))[1:]]
        with np.errstate(over="ignore"):
            flat = np.array(values, float if dtype in INEXACT else dtype).astype(dtype)
        try:
            return flat.reshape(() if spec.shape == () else (len(rows), *sizes))
        except ValueError:
            found = f"{len(rows)} rows of {len(places)} columns do not make input {quoted(spec.name)}"
            raise InvalidInputError(f"{self.file}: {found}, which has the shape {list(spec.shape or ())}.") from None
