"""The files that a call names, copied into its session. SQL never sees a user's path."""

import glob
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from mcp_tools import Code, ToolError
from toolpacks._csv import Sheet, Splitter
from toolpacks._encoding import decode
from toolpacks._versions import reading
from toolpacks.data.inference import Inference, read_rows
from toolpacks.data.records import read_json, read_sqlite
from toolpacks.data.session import Session, literal, quoted
from toolpacks.data.sources import Source, format_of, invalid_file
from toolpacks.data.staging import Column, Staged
from toolpacks.data.workbooks import read_workbook

MAX_MEBIBYTES = {"csv": 128, "tsv": 128, "json": 64, "jsonl": 64, "parquet": 1024, "xlsx": 64}


def load(session: Session, files: Mapping[str, str | Source]) -> dict[str, list[Column]]:
    """Make a table of each file, typed to compute with, then seal the session."""
    if len({name.lower() for name in files}) < len(files):
        raise ToolError(Code.INVALID_ARGUMENTS, "Table names must differ by more than their case.")
    tables = {}
    for table, file in files.items():
        source = source_of(file)
        staged = read(session, source)
        with blamed_on(source):
            staged.publish(session, table, lambda column: column.computable)
        notes = staged.notes + list(filter(None, map(note_on, staged.columns)))
        session.notes += [f"{table}: {note}" if len(files) > 1 else note for note in notes]
        tables[table] = staged.columns
    session.seal()
    return tables


def read(session: Session, source: Source) -> Staged:
    with blamed_on(source):
        path = located(session, source.path)
        session.reads.enter_context(reading(session.ctx, path))
        staged = _read(session, source, path)
    names = [column.name for column in staged.columns]
    if missing := set(source.text_columns) - set(names):
        message = f"{source.path} has no column {min(missing)!r}. It has {names}."
        raise ToolError(Code.NOT_FOUND, message, next="Use one of those names.")
    return staged


def source_of(file: str | Source) -> Source:
    """The source, with its format filled in if the extension names one."""
    source = Source(path=file) if isinstance(file, str) else file
    return source.model_copy(update={"format": source.format or format_of(Path(source.path))})


@contextmanager
def blamed_on(source: Source) -> Iterator[None]:
    """Turn a failure to read into an error that names the file."""
    import duckdb

    try:
        yield
    except duckdb.OutOfMemoryException:
        raise
    except ToolError as error:
        if error.code != "AMBIGUOUS":
            raise
        raise error.but(message=f"{source.path}: {error.message}") from None
    except (duckdb.Error, OSError, ValueError, LookupError, RecursionError) as error:
        raise invalid_file(source, str(error).partition("\n")[0]) from None


def located(session: Session, given: str) -> Path:
    path = session.roots.readable(given)
    if not path.is_file():
        raise ToolError(
            Code.NOT_FOUND,
            f"{given} is not a file.",
            next=f"Name one file, with no wildcard. Paths start at {session.roots.folders[0]}.",
        )
    return path


def note_on(column: Column) -> str:
    if column.unsettled:
        return f"{column.unsettled.describe(column.name)} {column.unsettled.next}"
    return column.note and f"Column {column.name!r} {column.note}"


def _read(session: Session, source: Source, path: Path) -> Staged:
    kind = source.format
    if kind is None:
        cause = "its extension is not that of CSV, .xlsx, JSON, Parquet or SQLite."
        raise invalid_file(source, cause, next="Give format, or have it saved as CSV or .xlsx.")
    if kind == "sqlite":
        return read_sqlite(session, source, path)
    if path.stat().st_size > MAX_MEBIBYTES[kind] * 2**20:
        raise ToolError(
            Code.TOO_LARGE,
            f"{source.path} is past the limit of {MAX_MEBIBYTES[kind]} MiB for {kind}.",
            next="Split the file.",
        )
    if not path.stat().st_size:
        raise invalid_file(source, "it is empty.")
    if kind == "parquet":
        return _read_parquet(session, source, path)
    if kind == "xlsx":
        return read_workbook(session, source, path)
    is_json = kind in ("json", "jsonl")
    setting = "utf-8" if is_json else session.ctx.settings.encoding
    text = decode(
        path.read_bytes(), source.encoding, setting=setting, name=source.path, code="INVALID_FILE"
    ).text
    if is_json:
        return read_json(session, source, text)
    sheet = Sheet(Splitter(text, source.delimiter), source)
    return read_rows(session, source, sheet, sheet.rows(session.watched))


def _read_parquet(session: Session, source: Source, path: Path) -> Staged:
    view, pattern = session.new_name(), literal(_literal_pattern(source, path))
    session.db.execute(
        f"CREATE TEMP VIEW {view} AS FROM read_parquet({pattern}, hive_partitioning = false)"
    )
    types = session.columns(view)
    columns = {name: Column(name, quoted(name)) for name in types}
    text = [columns[name] for name, kind in types.items() if kind == "VARCHAR"]
    typed = Inference(session, view, source, is_declared=True).typed(text)
    columns |= {column.name: column for column in typed}
    return Staged(view, list(columns.values()), kind="VIEW")


def _literal_pattern(source: Source, path: Path) -> str:
    """A pattern that matches only this path.

    DuckDB takes every path as a pattern, and a backslash anywhere as a separator.
    """
    if "\\" in path.as_posix():
        raise invalid_file(source, "its path holds a backslash.", next="Rename it.")
    return glob.escape(path.as_posix())
