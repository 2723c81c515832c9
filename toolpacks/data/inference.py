"""Inferring the types of columns of text, as in a CSV file or a worksheet.

A column gets a type only if every cell fits, and in only one way. Numbers and dates sort wrongly as
text. So a column that is mostly those, but gets no type, is marked as unsettled, and no query
computes with it until the caller has said what it is.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from toolpacks._csv import Sheet
from toolpacks._csv.layout import ACCOUNTING_ZERO, Row
from toolpacks.data.parsing import LOOKS_DATED, PLAIN, as_dates, as_numbers, is_number
from toolpacks.data.session import Session, literal
from toolpacks.data.sources import Source
from toolpacks.data.staging import LETTER, Cells, Column, Staged, Unsettled, matches, stage

_NO_VALUE = "('', 'na', 'n/a', '#n/a', 'null', 'nan', '-')"
_WHOLE = r"-?(0|[1-9]\d{0,17})"
_WITH_UNIT = rf"[-+]?\d[\d.,]*( {LETTER}{{1,4}}| ?[a-zµ°]\S{{0,4}}|[KMB])"
_DOTTED = r"\d+(\.\d+){2,}"
_MAY_BE_TYPED = f"[0-9０-９]|^{ACCOUNTING_ZERO}$|(?i)^ *(true|false) *$"
# With no currency, only this padding tells Excel's accounting zero from a dash for no value.
_PADDED_AMOUNT = r" ?(-?[\d.,]+ |\([\d.,]+\)|-   )"
_SAMPLE_ROWS = 10_000


def read_rows(
    session: Session,
    source: Source,
    sheet: Sheet,
    rows: Iterable[Row],
    with_point: Collection[str] = (),
) -> Staged:
    nulls = {"", *source.nulls}
    cells = ([None if cell.strip() in nulls else cell for cell in row] for row in rows)
    relation = stage(session, cells, sheet.names)
    columns = [Column(name, f"c{number}") for number, name in enumerate(sheet.names)]
    inference = Inference(session, relation, source, with_point=with_point)
    columns = inference.typed(columns)
    for column in columns:
        is_text = not (column.typed or column.unsettled or column.name in source.text_columns)
        if is_text:  # Spaces around a word are padding, or an invisible typo.
            column.typed, column.is_lossy = f"trim({column.written})", True
    return Staged(relation, columns, sheet.notes)


@dataclass
class Inference:
    """Types for the columns of one staged file."""

    session: Session
    relation: str
    source: Source
    is_declared: bool = False
    """Whether the format has numbers of its own, so that these cells are text by the writer's
    choice. Numerals are then read as numbers only if the caller asks."""
    with_point: Collection[str] = ()
    """The `written` of columns that are known to have a point as the decimal mark."""

    def typed(self, columns: Sequence[Column]) -> list[Column]:
        if not columns:
            return []
        # Most columns are plain whole numbers or words, and one pass tells which.
        tests = [
            f"[bool_and({matches(column.written, _WHOLE)}), "
            f"bool_or(regexp_matches({column.written}, {literal(_MAY_BE_TYPED)})), "
            f"bool_or({self._is_gap(column.written)})]"
            for column in columns
        ]
        found = self.session.one(f"SELECT {', '.join(tests)} FROM {self.relation}")
        return [self._column(column, *facts) for column, facts in zip(columns, found, strict=True)]

    def _column(self, column: Column, is_whole: bool, may_be_typed: bool, has_gaps: bool) -> Column:
        written = column.written
        if column.name in self.source.text_columns or not may_be_typed:
            return column
        if is_whole and not self.is_declared:
            return replace(column, typed=f"{written}::BIGINT")
        as_written = Cells(self.session, self.relation, written)
        cells = as_written
        if has_gaps and cells.all_match(_PADDED_AMOUNT):
            cells, has_gaps = cells.but(f"replace({written}, '-   ', '0')"), False
        elif has_gaps:
            cells = cells.but(f"if({self._is_gap(written)}, NULL, {written})")
        try:
            typed = self._reading(cells, column)
        except Unsettled as unsettled:
            return replace(column, unsettled=unsettled)
        if typed is None:  # In text, NA may be Namibia.
            return column
        if has_gaps:
            gap = f"has null for cells such as {as_written.first(self._is_gap(written))!r}."
            typed.note = f"{typed.note} It {gap}" if typed.note else gap
            typed.is_lossy = True
        if self.is_declared and not self.source.decimal and not self.source.date_order:
            typed.is_lossy |= not cells.all(f"({typed.typed})::VARCHAR = {written}")
        return typed

    def _is_gap(self, cell: str) -> str:
        named = ", ".join(map(literal, ["", *self.source.nulls]))
        return f"(lower(trim({cell})) IN {_NO_VALUE} OR trim({cell}) IN ({named}))"

    def _reading(self, cells: Cells, column: Column) -> Column | None:
        if cells.first() is None or self._are_codes(cells):
            return None
        if cells.all_match(r"(?i) *(true|false) *"):
            return None if self.is_declared else replace(column, typed=f"trim({cells.sql})::BOOL")
        if not _mostly(cells, _looks_ordered):
            return None
        marks = "." if column.written in self.with_point else ".,"
        numbers = as_numbers(cells, replace(column), self.source.decimal, marks)
        if numbers and self.is_declared and not self.source.decimal:
            raise Unsettled(
                f"holds numbers stored as text, such as {cells.first()!r}",
                'To read them as numbers, give decimal: "." or ",".',
                only_order_misleads=cells.all_match(PLAIN),
            )
        if typed := numbers or as_dates(cells, replace(column), self.source.date_order):
            return typed
        raise _misfit(cells)

    def _are_codes(self, cells: Cells) -> bool:
        """Whether the cells are digits that name things, or that sort rightly as text too."""
        if cells.all_match(r"\(\d\d?\)|\d\d:\d\d"):
            return True
        if not cells.all_match(r"\+?\d[\d -]*") or cells.first_with(r"-.*-|^0 "):
            return False
        if cells.first_with(r"^0\d|^\+\d{7}"):
            return True
        shortest, longest = cells.summary(f"min(length({cells.sql})), max(length({cells.sql}))")
        is_declared_text = self.is_declared and not self.source.decimal
        return bool(shortest == longest and (is_declared_text or longest > 18))


def _looks_dated(cell: str) -> str:
    return matches(cell, LOOKS_DATED)


def _looks_ordered(cell: str) -> str:
    others = matches(f"trim({cell})", rf"{LOOKS_DATED}|{_WITH_UNIT}|{_DOTTED}|-?\d+([.,]\d+)?")
    return f"({is_number(cell)} OR {others})"


def _mostly(cells: Cells, test: Callable[[str], str]) -> bool:
    """Whether most distinct values match, so that many cells of `unknown` hide no numbers."""
    sample = (
        f"SELECT DISTINCT v FROM (SELECT {cells.sql} AS v {cells.where()} LIMIT {_SAMPLE_ROWS})"
    )
    return bool(cells.session.one(f"SELECT avg({test('v')}::INTEGER) >= 0.5 FROM ({sample})")[0])


def _misfit(cells: Cells) -> Unsettled:
    if cells.all_match(_DOTTED) and not cells.all_match(LOOKS_DATED):
        cause = f"holds versions or addresses such as {cells.first()!r}, which sort wrongly as text"
        return Unsettled(cause, only_order_misleads=True)
    for kind, test in [("numbers", is_number), ("dates", _looks_dated)]:
        if _mostly(cells, test) and (odd := cells.first(f"NOT {test(cells.sql)}")):
            return Unsettled(f"holds {odd[:60]!r} among {kind}", Unsettled.IF_NULL)
    example = cells.first(_looks_ordered(cells.sql))
    return Unsettled(f"holds values such as {example!r}, which do not all fit one known form")
