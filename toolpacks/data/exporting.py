from typing import Any

from mcp_tools import Context
from toolpacks.data._pack import READ_ERRORS, SQL_ERRORS, Format, Source, Tables, pack
from toolpacks.data.loading import blamed_on, load, note_on, read, source_of
from toolpacks.data.selecting import selected
from toolpacks.data.session import Session, in_session
from toolpacks.data.staging import Column
from toolpacks.data.writing import Output

_WRITE_ERRORS = {
    "CONFLICT": "The output file exists; it is never overwritten.",
    "INVALID_ARGUMENTS": "The output's extension names no format.",
    "WRITE_FAILED": "The disk refused the file; nothing was written.",
}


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
