"""JSON and SQLite, whose values have types though their columns need not."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from json import JSONDecodeError
from typing import Any

from mcp_tools import Code, ToolError
from toolpacks import _json
from toolpacks.data._pack import Source, invalid_file
from toolpacks.data.inference import Inference
from toolpacks.data.numerals import exact_number
from toolpacks.data.session import Session
from toolpacks.data.staging import MAX_COLUMNS, Cells, Column, Staged, Unsettled, stage

_KINDS = {
    str: "text",
    bool: "booleans",
    int: "numbers",
    float: "numbers",
    Decimal: "numbers",
    bytes: "bytes",
    list: "nested",
    dict: "nested",
}
_NOT_SPACE = re.compile(r"\S")


def read_json(session: Session, source: Source, text: str) -> Staged:
    rows = list(session.watched(_documents(text)))
    notes: list[str] = []
    if source.table or len(rows) == 1:
        rows, notes = _rows_of(rows[0] if len(rows) == 1 else rows, source)
    if not rows:
        raise invalid_file(source, "it has no rows, and so no columns.")
    records = (row if isinstance(row, dict) else {"value": row} for row in rows)
    staged = read_records(session, source, records, [])
    staged.notes += notes
    return staged


def read_records(
    session: Session, source: Source, records: Iterable[Mapping[str, Any]], names: list[str]
) -> Staged:
    """Stage records as columns. `names` are those known beforehand; a record may bring more."""
    kinds: dict[str, set[str]] = defaultdict(set, {name: set() for name in names})

    def cells(record: Mapping[str, Any]) -> list[str | None]:
        if source.nulls:
            record = {key: None if v in source.nulls else v for key, v in record.items()}
        for name, value in record.items():
            if name not in kinds:
                names.append(name)
            kinds[name].update(() if value is None else [_KINDS[type(value)]])
        if len(names) > MAX_COLUMNS:
            raise ValueError(f"it has more than {MAX_COLUMNS} columns.")
        return [_cell(record.get(name)) for name in names]

    relation = stage(session, map(cells, records), names)
    columns = {
        name: _column(name, Cells(session, relation, f"c{number}"), kinds[name], source)
        for number, name in enumerate(names)
    }
    text = [columns[name] for name in names if kinds[name] == {"text"}]
    typed = Inference(session, relation, source, is_declared=True).typed(text)
    columns |= {column.name: column for column in typed}
    return Staged(relation, list(columns.values()))


def _cell(value: Any) -> str | None:
    """A value as staged text.

    A leading quote marks a string, so that "1" and 1 stay apart until the column has its type.
    """
    if value is None:
        return None
    if isinstance(value, str):
        return f'"{value}'
    if isinstance(value, bytes):
        return value.hex()
    return repr(value) if isinstance(value, float) else _json.dumps(value)


def _column(name: str, cells: Cells, kinds: set[str], source: Source) -> Column:
    cell = cells.sql
    is_text = f"starts_with({cell}, '\"')"
    as_json = f"if({is_text}, to_json({cell}[2:])::VARCHAR, {cell})"
    if "nested" in kinds:
        return Column(name, f"{as_json}::JSON")
    if kinds == {"booleans"}:
        return Column(name, f"{cell}::BOOLEAN")
    if kinds == {"bytes"}:
        return Column(name, f"unhex({cell})")
    column = Column(name, f"if({is_text}, {cell}[2:], {cell})")
    if "bytes" not in kinds and kinds != {"text"} and not cells.first_with("^-?(inf|nan)$"):
        column.json = as_json
    if "numbers" in kinds and name not in source.text_columns:
        try:
            column.typed = exact_number(_only_numbers(cells, kinds))
        except Unsettled as unsettled:
            column.unsettled = unsettled
    return column


def _only_numbers(cells: Cells, kinds: set[str]) -> Cells:
    if kinds == {"numbers"}:
        return cells
    if text := cells.first_with('^"'):
        cause = f"holds the text {text[1:61]!r} among numbers"
        raise Unsettled(cause, "If that means no value, list it in nulls.")
    raise Unsettled(f"mixes {' and '.join(sorted(kinds))}")


def _documents(text: str) -> Iterator[Any]:
    end = 0
    while start := _NOT_SPACE.search(text, end):
        try:
            document, end = _json.decimals.raw_decode(text, start.start())
        except JSONDecodeError as error:
            raise ValueError(_json.syntax_problem(error)) from None
        yield document


def _rows_of(document: Any, source: Source) -> tuple[list[Any], list[str]]:
    """A document's rows: an array's items, or one object, unless that wraps an array of objects."""
    fields = document if isinstance(document, dict) else {}
    arrays = [key for key, value in fields.items() if isinstance(value, list)]
    if source.table:
        if source.table not in arrays:
            message = f"{source.path} has no array {source.table!r}. Its arrays are {arrays}."
            raise ToolError(Code.NOT_FOUND, message, next="Give one of those as table, or none.")
        return fields[source.table], []
    tables = [key for key in arrays if any(isinstance(row, dict) for row in fields[key])]
    if source.format == "jsonl" or not tables:
        return document if isinstance(document, list) else [document], []
    if len(tables) > 1:
        raise invalid_file(source, f"it holds the tables {tables}.", next="Give one as table.")
    return fields[tables[0]], [f"The rows are those under {tables[0]!r}; other keys are left out."]
