"""Reading JSON and SQLite, whose values have types though their columns need not.

SQLite is read with Python's own module, since DuckDB would download an extension for it.
"""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from decimal import Decimal
from json import JSONDecodeError
from pathlib import Path
from typing import Any

from mcp_tools import Code, ToolError
from toolpacks import _json
from toolpacks.data.inference import Inference
from toolpacks.data.parsing import exact_number
from toolpacks.data.session import Session, quoted
from toolpacks.data.sources import Source, invalid_file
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
    staged = _read_records(session, source, records, [])
    staged.notes += notes
    return staged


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


def read_sqlite(session: Session, source: Source, path: Path) -> Staged:
    with _opened(session, source, path) as db:
        tables = list(_tables(db))
        if source.table is None and len(tables) != 1:
            raise invalid_file(source, f"it holds the tables {tables}.", next="Give one as table.")
        chosen = source.table or tables[0]
        if chosen.lower() not in map(str.lower, tables):
            message = f"{source.path} has no table {chosen!r}. It has {tables}."
            raise ToolError(Code.NOT_FOUND, message, next="Give one of those as table.")
        rows = db.execute(f"SELECT * FROM {quoted(chosen)}")
        names = [column[0] for column in rows.description]
        records = (dict(zip(names, row, strict=True)) for row in rows)
        return _read_records(session, source, records, names)


def schema(session: Session, source: Source, path: Path) -> list[dict[str, Any]]:
    with _opened(session, source, path) as db:
        return [{"name": n, "kind": kind} | _shape(db, n, kind) for n, kind in _tables(db).items()]


@contextmanager
def _opened(session: Session, source: Source, path: Path) -> Iterator[sqlite3.Connection]:
    companions = [session.roots.readable(f"{path}-{end}") for end in ("wal", "shm", "journal")]
    if any(map(Path.exists, companions)):
        mode = "mode=ro"  # In use, or left by a crash: either way, not ours to tidy.
    else:
        # In WAL mode any reader makes companions, and only one that may write removes them.
        mode = "mode=rw" if path.stat().st_mode & 0o222 else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as db:
            db.execute("PRAGMA query_only = ON")
            db.execute("PRAGMA trusted_schema = OFF")
            db.set_progress_handler(session.ended.is_set, 10_000)
            yield db
    except sqlite3.Error as error:
        raise invalid_file(source, f"{error}.") from None


def _tables(db: sqlite3.Connection) -> dict[str, str]:
    return dict(
        db.execute(
            "SELECT name, type FROM sqlite_master "
            "WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY name"
        )
    )


def _shape(db: sqlite3.Connection, name: str, kind: str) -> dict[str, Any]:
    try:
        columns = db.execute(
            "SELECT name, type, pk FROM pragma_table_xinfo(?) WHERE hidden <> 1", [name]
        ).fetchall()
        shape: dict[str, Any] = {"columns": {column: declared for column, declared, _ in columns}}
        if kind == "table":
            links = db.execute(
                'SELECT "from", "table", "to" FROM pragma_foreign_key_list(?)', [name]
            )
            shape["rows"] = db.execute(f"SELECT count(*) FROM {quoted(name)}").fetchone()[0]
            shape["primary_key"] = [c[0] for c in sorted(columns, key=lambda c: c[2]) if c[2]]
            shape["foreign_keys"] = [
                {"column": column, "table": parent, "to": to} for column, parent, to in links
            ]
    except sqlite3.OperationalError as error:  # A broken view must not hide the other tables.
        return {"error": str(error)}
    return shape


def _read_records(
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
        raise Unsettled(f"holds the text {text[1:61]!r} among numbers", Unsettled.IF_NULL)
    raise Unsettled(f"mixes {' and '.join(sorted(kinds))}")
