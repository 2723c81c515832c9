"""Reading the table in a sheet, without the titles, totals and notes around it.

Where a row may or may not be data, the error names the option that settles it.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from mcp_tools import ToolError
from toolpacks._csv import layout
from toolpacks._csv.layout import SAMPLE_ROWS, Record, Row, Totals, Verdict, extent

AMBIGUOUS = {"AMBIGUOUS": "A row or column has no single reading; next names the option to give."}

_GIVE_HEADER_ROW = "Give header_row: the row with the column names, from 1, or 0 if there is none."


class ReadOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    delimiter: Literal[",", ";", "\t", "|"] | None = Field(
        None, description="CSV: what separates the cells that are read."
    )
    header_row: int | None = Field(
        None, ge=0, le=100, description="The row with the column names, from 1; 0 for none."
    )
    all_rows: bool = Field(
        False, description="Keep rows that look like units, headers, totals or notes."
    )
    skip_lines: tuple[int, ...] = Field((), description="Lines that are not data, from 1.")


def ambiguous(cause: str, next: str) -> ToolError:
    return ToolError("AMBIGUOUS", cause, next=next)


class Sheet:
    """The names and rows of a table. `names` and `notes` grow as the rows are read.

    It passes over `records` several times. It raises ValueError if they are no table, and the
    error AMBIGUOUS for a row that may or may not be data.
    """

    def __init__(self, records: Iterable[Record], options: ReadOptions) -> None:
        self._records, self._options = records, options
        self._skipped_lines = set(options.skip_lines)
        self._notes: dict[str, str] = {}

        sample = [row for _, row in islice(self._kept_records(), SAMPLE_ROWS)]
        given = options.header_row
        if not any(map(extent, sample)) or (given or 0) > len(sample):
            raise ValueError("it has no header row.")
        self._start = layout.header_index(sample) + 1 if given is None else given
        self._header = sample[self._start - 1] if self._start else [""] * max(map(len, sample))
        self.names = [name.strip() for name in self._header[: extent(self._header)]]
        if given is None:
            self._check_header(sample)
        below = sample[self._start :]
        if self._start and below and not options.all_rows and layout.are_units(below[0], below[1:]):
            self._start += 1
            units = {name: unit for name, unit in zip(self.names, below[0], strict=False) if unit}
            self._notes["units"] = f"The row of units is left out: {units}; see all_rows."

    @property
    def notes(self) -> list[str]:
        return list(self._notes.values())

    def rows(self, watched: Callable[[Iterable[Record]], Iterator[Record]] = iter) -> Iterator[Row]:
        """The data rows, which may be shorter than `names`.

        `watched` may stop a long pass by raising.
        """
        if self._options.all_rows:
            yield from (row for _, row in watched(self._body()))
            return
        totals = Totals(watched(self._body()))
        unclear: dict[int, Row] = {}
        row: Row = []
        left_out = 0
        for line, row in watched(self._body()):
            verdict = totals.judge(line, row)
            if verdict is Verdict.DATA:
                yield row
            elif verdict is Verdict.UNCLEAR:
                unclear[line] = row
            else:
                left_out += 1
                self._notes["total"] = f"Rows of totals are left out: {left_out}; see all_rows."
        if row and len(self.names) > 1 and verdict is Verdict.DATA:
            is_bare_sum = not row[0].strip() and totals.is_sum_without_label(line, row)
            if is_bare_sum or layout.is_remark(row):
                unclear[line] = row
        if unclear:
            line, row = next(iter(unclear.items()))
            lines = sorted([*self._skipped_lines, *islice(unclear, 200)])
            raise ambiguous(
                f"Line {line} may be data, or a total or remark: {_shown(row)}.",
                f"If such rows are data, give all_rows: true. If not, give skip_lines: {lines}.",
            )

    def _kept_records(self) -> Iterator[Record]:
        return ((n, [] if n in self._skipped_lines else row) for n, row in self._records)

    def _check_header(self, sample: list[Row]) -> None:
        if layout.holds_values(self.names):
            cause = f"Row {self._start} may be data or the header: {_shown(self.names)}."
            raise ambiguous(cause, _GIVE_HEADER_ROW)
        if rival := layout.rival_header(sample, self._start - 1):
            cause = f"Row {self._start} or row {rival + 1} may be the header: "
            raise ambiguous(
                f"{cause}{_shown(self.names)} or {_shown(sample[rival])}.", _GIVE_HEADER_ROW
            )
        if title := next(filter(extent, sample[: self._start - 1]), None):
            self._notes["title"] = f"Skipped the title from {_shown(title)}; see header_row."

    def _body(self) -> Iterator[Record]:
        footnotes: list[Record] = []
        all_rows, after_gap = self._options.all_rows, False
        may_have_notes = len(self.names) > 1 and not all_rows
        for line, cells in islice(self._kept_records(), self._start, None):
            if not (width := extent(cells)):
                after_gap = after_gap or line not in self._skipped_lines
                continue
            if may_have_notes and layout.is_footnote(cells, after_gap=after_gap):
                footnotes.append((line, cells))
                continue
            yield from footnotes  # The table goes on, so they were rows of it.
            footnotes, after_gap = [], False
            if width > len(self.names):
                self._widen(line, width)
            if cells == self._header and width > 1 and not all_rows:
                self._notes.setdefault(
                    "repeat", f"Line {line} repeats the header; repeats are left out."
                )
                continue
            if len(cells) < len(self.names):
                self._notes.setdefault("short", f"Line {line} is the first with too few cells.")
            yield line, cells
        if footnotes:
            first = _shown(footnotes[0][1])
            self._notes["footnote"] = f"Skipped the last lines, from {first}; see all_rows."

    def _widen(self, line: int, width: int) -> None:
        """Add columns with no name, if the caller has said which row is the header."""
        cause = f"line {line} has {width} cells, and the header has {len(self.names)}"
        if width > len(self._header):
            raise ValueError(
                f"{cause}. If the names are in another row, give header_row. Otherwise give "
                "delimiter or skip_lines, or quote the cell that holds the delimiter."
            )
        if self._options.header_row is None:
            raise ambiguous(f"{cause.capitalize()}: {_shown(self.names)}.", _GIVE_HEADER_ROW)
        self.names += [""] * (width - len(self.names))


def _shown(row: Row) -> str:
    return repr(" | ".join(filter(str.strip, row))[:100])
