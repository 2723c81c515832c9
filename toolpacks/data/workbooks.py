"""One sheet of an Excel workbook, read like the CSV that it would be saved as."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

from mcp_tools import Code, ToolError
from toolpacks._csv import Sheet
from toolpacks._csv.layout import AMOUNT, Row
from toolpacks.data.inference import read_rows
from toolpacks.data.session import Session
from toolpacks.data.sources import Source, invalid_file
from toolpacks.data.staging import Staged, Unsettled
from toolpacks.data.worksheet_xml import shown, special_cells, stored_cells

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

_MAX_UNPACKED_MEBIBYTES = 256


class _Value(str):
    """A cell that the workbook does not store as text."""

    unit = ""
    """What its format shows beside it, such as a currency."""


class _Fraction(_Value):
    """A number that is not whole. Unlike the text 1.234, it has only one reading."""


class _Code(str):
    """A number that its format pads with zeros, such as the postcode 02134."""


class _Formula(str):
    """A formula whose result the file does not hold."""


class _MergedNumber(str):
    """A number in a cell that spans rows: a label of each, or one amount for them all."""


def sheets(source: Source, path: Path) -> list[dict[str, Any]]:
    with _opened(source, path) as (book, _):
        return [
            {"name": name, "kind": "sheet" if is_visible else "hidden sheet"}
            for name, is_visible in _worksheets(book).items()
        ]


def read_workbook(session: Session, source: Source, path: Path) -> Staged:
    with _opened(source, path) as (book, archive):
        name = _chosen_sheet(source, book, archive)
        special = special_cells(session, archive, name)
        worksheet = book.get_sheet_by_name(name, load_merged_cells=True)
        values: list[list[Any]] = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
        grid = [list(map(_text, row)) for row in session.watched(values)]
        merged = worksheet.merged_cell_ranges
    for row, column, formula, format in session.watched(special):
        if formula is None:
            if row < len(values) and column < len(values[row]):
                grid[row][column] = _formatted(values[row][column], format)
            continue
        grid += [[] for _ in range(row + 1 - len(grid))]
        grid[row] += [""] * (column + 1 - len(grid[row]))
        grid[row][column] = _Formula(f"={formula}")
    for (top, left), (bottom, _) in merged:
        if top < min(bottom, len(values)) and left < len(values[top]):
            _fill_down(grid[top : bottom + 1], left, values[top][left], source)
    return _staged(session, source, grid)


def _staged(session: Session, source: Source, grid: list[Row]) -> Staged:
    width = max(map(len, grid), default=0)
    grid = [row + [""] * (width - len(row)) for row in grid]
    margin = next((n for n in range(width) if any(row[n] for row in grid)), 0)
    sheet = Sheet([(line, row[margin:]) for line, row in enumerate(grid, 1)], source)
    rows = list(sheet.rows(session.watched))
    # For each kind of cell, the first one in each column.
    first_of: dict[type, dict[str, str]] = defaultdict(dict)
    for row in session.watched(rows):
        for number, cell in enumerate(row):
            if type(cell) is not str:
                first_of[type(cell)].setdefault(f"c{number}", cell)
    with_point = {*first_of[_Fraction], *first_of[_MergedNumber]}
    mixed = _write_out_mixed_units(rows)
    codes = [name for number, name in enumerate(sheet.names) if f"c{number}" in first_of[_Code]]
    reading = source.model_copy(update={"text_columns": (*source.text_columns, *codes)})
    staged = read_rows(session, reading, sheet, rows, with_point)
    for column in staged.columns:
        if column.name in source.text_columns:
            continue
        is_text = column.written not in with_point and column.written not in first_of[_Value]
        if is_text and not (source.decimal or source.date_order):
            column.is_lossy = True  # Digits that were stored as text stay text in a conversion.
        if cell := first_of[_Formula].get(column.written, ""):
            cause = f"holds the formula {cell[:60]!r}, which was never calculated"
            column.unsettled = Unsettled(cause, "Have it recalculated and saved in a spreadsheet.")
        elif cell := first_of[_MergedNumber].get(column.written, ""):
            fix = 'Give merged_numbers: "repeat" it in each row, or count it "once".'
            column.unsettled = Unsettled(f"holds {cell} in a cell that spans rows", fix)
        elif units := mixed.get(column.written):
            cause = f"mixes the units {' and '.join(map(repr, sorted(units)))}"
            column.unsettled = Unsettled(cause, "As text, a cell has its number, then its unit.")
    return staged


def _write_out_mixed_units(rows: list[Row]) -> dict[str, set[str]]:
    """Add each number's unit to it in the columns that have several, and return their units."""
    units: dict[int, set[str]] = defaultdict(set)
    for row in rows:
        for number, cell in enumerate(row):
            if isinstance(cell, _Value) and cell.unit:
                units[number].add(cell.unit)
    mixed = {}
    for number, found in units.items():
        typed_in = (AMOUNT.fullmatch(row[number]) for row in rows if type(row[number]) is str)
        found |= {amount[1] or amount[4] for amount in typed_in if amount} - {None}
        if len(found) > 1:
            mixed[f"c{number}"] = found
            for row in rows:
                cell = row[number]
                if isinstance(cell, _Value) and cell.unit:
                    row[number] = f"{cell} {cell.unit}"
    return mixed


def _formatted(value: object, format: str) -> str:
    cell = _text(value)
    if not isinstance(value, float) or not isinstance(cell, _Value):
        return cell
    code, unit = shown(value, format)
    if code and code != cell:
        return _Code(code)
    cell.unit = unit
    return cell


def _fill_down(rows: list[Row], column: int, value: object, source: Source) -> None:
    if isinstance(value, float) and source.merged_numbers != "repeat":
        if source.merged_numbers is None:
            rows[0][column] = _MergedNumber(rows[0][column])
    elif sum(map(bool, rows[0])) > 1:  # A title is no label of the rows that it spans.
        for row in rows[1:]:
            row[column : column + 1] = [rows[0][column]]


def _text(value: Any) -> str:
    match value:
        case str():
            return value
        case bool():
            return _Value(str(value).lower())
        case float() if value.is_integer() and abs(value) <= 2**53:
            return _Value(int(value))
        case float():
            return _Fraction(value)
        case timedelta():
            minutes, seconds = divmod(abs(value).total_seconds(), 60)
            sign = "-" if value < timedelta() else ""
            clock = f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
            return _Value(clock.removesuffix(".000"))
    return _Value(getattr(value, "value", value))  # An error such as #DIV/0!, a date or a time.


@contextmanager
def _opened(source: Source, path: Path) -> Iterator[tuple["CalamineWorkbook", ZipFile]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file, ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > _MAX_UNPACKED_MEBIBYTES * 2**20:
                message = f"{source.path} unpacks to more than {_MAX_UNPACKED_MEBIBYTES} MiB."
                raise ToolError(Code.TOO_LARGE, message, next="Have the sheet saved as CSV.")
            with CalamineWorkbook.from_filelike(file) as book:
                yield book, archive
    except (BadZipFile, CalamineError, ElementTree.ParseError, KeyError) as error:
        cause = f"it is damaged, has a password, or is not an .xlsx workbook ({error})."
        fix = "Have it saved as .xlsx with no password, or give its real format."
        raise invalid_file(source, cause, next=fix) from None


def _worksheets(book: "CalamineWorkbook") -> dict[str, bool]:
    """Whether each sheet of cells is visible."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    return {
        sheet.name: sheet.visible == SheetVisibleEnum.Visible
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    }


def _chosen_sheet(source: Source, book: "CalamineWorkbook", archive: ZipFile) -> str:
    names = _worksheets(book)
    if source.table:
        if source.table not in names:
            message = f"{source.path} has no sheet {source.table!r}. It has {list(names)}."
            raise ToolError(Code.NOT_FOUND, message, next="Give one of those as table.")
        return source.table
    filled = [name for name in names if names[name] and any(stored_cells(archive, name))]
    if not filled:
        raise invalid_file(source, "no visible sheet has any cells.")
    if len(filled) > 1:
        raise invalid_file(source, f"it holds the sheets {filled}.", next="Give one as table.")
    return filled[0]
