"""A relation as a new file, which appears whole or not at all."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcp_tools import Code, Context, ToolError
from toolpacks._atomic import rename_new, staged, sync
from toolpacks._csv import Writer
from toolpacks._json import dumps, plain
from toolpacks._versions import own_change
from toolpacks.data.loading import blamed_on, load, note_on, read, source_of
from toolpacks.data.selecting import rows_of, selected
from toolpacks.data.session import Session, in_session, quoted
from toolpacks.data.sources import READ_ERRORS, SQL_ERRORS, Format, Source, Tables, format_of, pack
from toolpacks.data.staging import Column, distinct

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation as Relation

_RESULT = "temp.exported"

_WRITE_ERRORS = {
    "CONFLICT": "The output file exists; it is never overwritten.",
    "INVALID_ARGUMENTS": "The output's extension names no format.",
    "WRITE_FAILED": "The disk refused the file; nothing was written.",
}


class Output:
    """The file to write. It is made before any work is done, so a bad path is refused at once."""

    def __init__(self, session: Session, given: str, *, for_spreadsheet: bool) -> None:
        self._session = session
        self._for_spreadsheet = for_spreadsheet
        self._path = session.roots.writable(given)
        format = format_of(self._path)
        if format is None or format == "xlsx":
            raise ToolError(
                Code.INVALID_ARGUMENTS,
                f"The extension of {given} names no format that can be written.",
                next="End it in .csv, .tsv, .json, .jsonl, .parquet or .sqlite.",
            )
        self.format: Format = format
        if self._path.exists():
            raise self._exists()
        if not self._path.parent.is_dir():
            message = f"There is no folder {self._path.parent}."
            raise ToolError(Code.NOT_FOUND, message, next="Write to a folder that exists.")

    def write(self, relation: "Relation") -> dict[str, Any]:
        names = distinct(relation.columns)
        # Held in a table first, where the session's limits bound an endless query.
        cells = [f"#{number} AS {quoted(name)}" for number, name in enumerate(names, 1)]
        relation.project(", ".join(cells)).query(
            "_result", "CREATE TEMP TABLE exported AS FROM _result"
        )
        rows = self._session.db.sql(f"FROM {_RESULT}")
        try:
            with own_change(self._session.ctx, self._path), staged(self._path) as draft:
                self._fill(draft, rows)
                sync(draft)
                self._session.check()
                rename_new(draft, self._path)
        except FileExistsError:
            raise self._exists() from None
        except (OSError, sqlite3.Error) as error:
            raise ToolError("WRITE_FAILED", f"Cannot write {self._path}: {error}") from None
        [count] = self._session.one(f"SELECT count(*) FROM {_RESULT}")
        return {"path": str(self._path), "rows": count, "columns": names}

    def _fill(self, draft: Path, relation: "Relation") -> None:
        match self.format:
            case "csv" | "tsv":
                self._delimited(draft, relation, "," if self.format == "csv" else "\t")
            case "json" | "jsonl":
                self._json(draft, relation)
            case "parquet":
                self._parquet(draft, relation)
            case "sqlite":
                self._sqlite(draft, relation)

    def _delimited(self, draft: Path, relation: "Relation", delimiter: str) -> None:
        # Without a byte-order mark, Excel reads UTF-8 as a legacy code page.
        encoding = "utf-8-sig" if self._for_spreadsheet else "utf-8"
        writer = Writer(delimiter, for_spreadsheet=self._for_spreadsheet)
        with draft.open("w", encoding=encoding, newline="") as file:
            file.write(writer.line(relation.columns))
            for row in self._session.watched(rows_of(relation)):
                file.write(writer.line(v if isinstance(v, str | None) else dumps(v) for v in row))
        self._session.notes += writer.notes()

    def _json(self, draft: Path, relation: "Relation") -> None:
        names, rows = relation.columns, self._session.watched(rows_of(relation))
        objects = (dumps(dict(zip(names, row, strict=True))) for row in rows)
        with draft.open("w", encoding="utf-8", newline="") as file:
            if self.format == "jsonl":
                file.writelines(f"{line}\n" for line in objects)
            else:
                file.write("[")
                file.writelines(f"{',' if n else ''}\n  {line}" for n, line in enumerate(objects))
                file.write("\n]\n")

    def _parquet(self, draft: Path, relation: "Relation") -> None:
        # DuckDB would write a 128-bit integer, such as any sum, as a float.
        cells = [
            f"{name}::DECIMAL(38, 0) AS {name}" if kind.id.endswith("hugeint") else name
            for name, kind in zip(map(quoted, relation.columns), relation.types, strict=True)
        ]
        file = self._session.scratch / "export.parquet"
        relation.project(", ".join(cells)).write_parquet(str(file))
        shutil.copyfile(file, draft)

    def _sqlite(self, draft: Path, relation: "Relation") -> None:
        def stored(value: Any) -> Any:
            value = dumps(value) if isinstance(value, list | dict) else plain(value)
            return str(value) if isinstance(value, int) and value.bit_length() > 63 else value

        # Decimals get no declared type, under which SQLite would round the long ones.
        declared = {"VARCHAR": "TEXT", "DATE": "TEXT", "BIGINT": "INTEGER", "DOUBLE": "REAL"}
        columns = [
            f"{quoted(name)} {declared.get(str(kind), '')}"
            for name, kind in zip(relation.columns, relation.types, strict=True)
        ]
        table = quoted(self._path.stem)
        rows = self._session.watched(rows_of(relation, keep_bytes=True))
        with closing(sqlite3.connect(draft)) as db, db:
            db.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
            db.executemany(
                f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})",
                (list(map(stored, row)) for row in rows),
            )

    def _exists(self) -> ToolError:
        return ToolError(Code.CONFLICT, f"{self._path} exists.", next="Choose another name.")


@pack.tool(
    risk="write",
    examples=[
        "convert a CSV file to Parquet",
        "turn this JSON file into a CSV for Excel",
        "import a CSV into a new SQLite database",
    ],
    errors=READ_ERRORS | _WRITE_ERRORS,
)
async def convert(
    ctx: Context, file: str | Source, output: str, for_spreadsheet: bool = True
) -> dict[str, Any]:
    """Convert a whole data file to a new CSV, TSV, JSON, JSON Lines, Parquet or SQLite file.

    Use it to change a file's format; it alters no value. To save only some rows or columns, use
    export_query.

    Args:
        file: The file's path, or an object with the path and how to read it.
        output: A path that does not exist yet. Its extension sets the format: .csv, .tsv, .json,
            .jsonl, .parquet or .sqlite.
        for_spreadsheet: In CSV and TSV, add a byte-order mark, and guard cells that a spreadsheet
            would run or change, such as =1 or 007. Turn it off for a file that a program will read.
    """

    def work(session: Session) -> dict[str, Any]:
        target = Output(session, output, for_spreadsheet=for_spreadsheet)
        source = source_of(file)
        staged = read(session, source)
        with blamed_on(source):
            staged.publish(session, "data", lambda column: _form(column, target.format))
        session.notes += staged.notes
        if unsettled := [column for column in staged.columns if column.unsettled]:
            session.notes += ["These are kept as written.", *map(note_on, unsettled)]
        session.seal()
        return target.write(session.db.sql("FROM data"))

    return await in_session(ctx, work)


@pack.tool(
    risk="write",
    examples=[
        "save the result of a SQL query as a CSV file",
        "merge two CSV files into one",
        "write a copy of the dataset without duplicate rows",
    ],
    errors=SQL_ERRORS | _WRITE_ERRORS,
)
async def export_query(
    ctx: Context, sql: str, tables: Tables, output: str, for_spreadsheet: bool = True
) -> dict[str, Any]:
    """Save all the rows of a SQL SELECT over data files to a new file.

    Use it to write a filtered, cleaned or merged dataset. To only see the rows, use query; to
    change a whole file's format, use convert.

    Args:
        sql: One SELECT in DuckDB's dialect, over the names in tables.
        tables: The name in the SQL for each file, such as {"sales": "sales.csv"}.
        output: A path that does not exist yet. Its extension sets the format: .csv, .tsv, .json,
            .jsonl, .parquet or .sqlite.
        for_spreadsheet: In CSV and TSV, add a byte-order mark, and guard cells that a spreadsheet
            would run or change, such as =1 or 007. Turn it off for a file that a program will read.
    """

    def work(session: Session) -> dict[str, Any]:
        target = Output(session, output, for_spreadsheet=for_spreadsheet)
        with selected(session, sql, load(session, tables)) as relation:
            return target.write(relation)

    return await in_session(ctx, work)


def _form(column: Column, output: Format) -> str:
    """The most useful form of a column that the output can hold with no value altered."""
    if output in ("csv", "tsv"):
        return column.written
    if column.json and not column.is_lossy and output != "parquet":
        return f"({column.json})::JSON"
    return column.unaltered
