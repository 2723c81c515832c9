"""SQLite through Python's own module, since DuckDB would download an extension for it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from mcp_tools import Code, ToolError
from toolpacks.data._pack import Source, invalid_file
from toolpacks.data.records import read_records
from toolpacks.data.session import Session, quoted
from toolpacks.data.staging import Staged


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
        return read_records(session, source, records, names)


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
