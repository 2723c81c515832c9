"""Writing cells so that a spreadsheet neither runs nor changes them, and reading them back."""

import re
from collections import Counter
from collections.abc import Iterable

_FORMULA = re.compile(r"(?!-\d+([.,]\d+)*([eE][-+]?\d+)?\Z)([\t\r\n]|\s*[-=+@＝＋－＠])")
# A spreadsheet drops the zeros of 007, rounds at 15 digits, and takes 3-4 for a date.
_FRAGILE = re.compile(r"0\d+|-?\d{16,255}|\d+[eE]\d+|\d\d?[-/]\d\d?")
# Any of these may be taken for the delimiter, whichever the file has; `csv` quotes only its own.
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]|^\s|^$')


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


def unguarded(cell: str) -> str:
    """The text that a `Writer`, or any export that guards cells in these usual ways, was given."""
    if cell.startswith('="') and (literal := re.fullmatch(r'="([^"]*)"', cell)):
        return literal[1]
    if cell.startswith("'") and not cell.endswith("'") and _FORMULA.match(cell, 1):
        return cell[1:]
    return cell
