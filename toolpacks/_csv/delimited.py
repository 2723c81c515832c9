"""Splitting delimited text into cells, and writing cells that are safe in a spreadsheet."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from toolpacks._csv.layout import SAMPLE_ROWS, Record, Row, extent, header_index

_FORMULA = re.compile(r"(?!-\d+([.,]\d+)*([eE][-+]?\d+)?\Z)([\t\r\n]|\s*[-=+@＝＋－＠])")
# A spreadsheet drops the zeros of 007, rounds at 15 digits, and takes 3-4 for a date.
_FRAGILE = re.compile(r"0\d+|-?\d{16,255}|\d+[eE]\d+|\d\d?[-/]\d\d?")
# Any of these may be taken for the delimiter, whichever the file has; `csv` quotes only its own.
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]|^\s|^$')

_MAX_CELL = 2**22
_SAMPLE_CHARACTERS = 2**20
_NO_DELIMITER = "\x1f"


class Writer:
    def __init__(self, delimiter: str = ",", *, for_spreadsheet: bool) -> None:
        self._delimiter = delimiter
        self._for_spreadsheet = for_spreadsheet
        self._guarded: Counter[str] = Counter()

    def line(self, cells: Iterable[str | None]) -> str:
        return (self._delimiter.join(map(self._cell, cells)) or '""') + "\r\n"

    def notes(self) -> list[str]:
        return [f"Cells {how}: {count}." for how, count in self._guarded.items()]

    def _cell(self, text: str | None) -> str:
        if text is None:
            return ""
        if self._for_spreadsheet and _FRAGILE.fullmatch(text):
            self._guarded['written like ="007" so that a spreadsheet keeps their digits'] += 1
            text = f'="{text}"'
        elif self._for_spreadsheet and _FORMULA.match(text):
            self._guarded["given a leading ' so as not to run as formulas"] += 1
            text = f"'{text}"
        return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _unguarded(cell: str) -> str:
    """The text that a `Writer`, or any export that guards cells in these usual ways, was given."""
    if cell.startswith('="') and (literal := re.fullmatch(r'="([^"]*)"', cell)):
        return literal[1]
    if cell.startswith("'") and not cell.endswith("'") and _FORMULA.match(cell, 1):
        return cell[1:]
    return cell


class Splitter:
    """Each pass yields every row with the number of its first line, or raises ValueError."""

    def __init__(self, text: str, delimiter: str | None) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
        if hint := re.match(r'"?sep=(.)"?[,;]*(?=[\r\n])', text, re.I):
            text = text[hint.end() :]  # The line end stays, so that lines keep their numbers.
        self._text = text
        self._delimiter = delimiter or (hint[1] if hint else _likeliest_delimiter(text))

    def __iter__(self) -> Iterator[Record]:
        return _records(self._text, self._delimiter)


def _records(text: str, delimiter: str) -> Iterator[Record]:
    lines = io.StringIO(text, newline="")
    is_padded = _pads_cells(text[:_SAMPLE_CHARACTERS], delimiter)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded, strict=True)
    may_be_guarded = "'" in text or '="' in text
    line = 1
    try:
        for cells in reader:
            yield line, list(map(_unguarded, cells)) if may_be_guarded else cells
            line = reader.line_num + 1
    except csv.Error as error:
        cause = f"the row at line {line} has a broken quote or a huge cell ({error})."
        raise ValueError(cause) from None


def _pads_cells(sample: str, delimiter: str) -> bool:
    """Whether a space after the delimiter is the file's style, and so no part of a value."""
    first = next((line for line in sample.splitlines() if delimiter in line), "")
    pads_quotes = re.search(f'{re.escape(delimiter)} +"[^"{re.escape(delimiter)}\r\n]', sample)
    return bool(pads_quotes) or all(c.startswith(" ") for c in first.split(delimiter)[1:] if c)


def _likeliest_delimiter(text: str) -> str:
    """The delimiter that splits the most rows to fit the header.

    `csv.Sniffer` is thrown by a title, and by decimal commas.
    """
    sample = text[:_SAMPLE_CHARACTERS]

    def fitting_rows(delimiter: str) -> int:
        rows: list[Row] = []
        with suppress(ValueError):
            rows.extend(row for _, row in islice(_records(sample, delimiter), SAMPLE_ROWS))
        if not any(map(extent, rows)):
            return 0
        start = header_index(rows)
        width = len(rows[start])
        if width == 1:
            return 0
        return sum(len(row) > 1 and extent(row) <= width for row in rows[start:])

    scores = {delimiter: fitting_rows(delimiter) for delimiter in "\t;,|"}
    best = max(scores, key=scores.__getitem__)
    if scores[best]:
        return best
    # With one column, a comma in a cell is only text.
    return "," if '","' in sample else _NO_DELIMITER
