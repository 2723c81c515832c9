from typing import Annotated, Any

from pydantic import Field

from mcp_tools import Context
from toolpacks._json import plain
from toolpacks._limits import Limit, limit_for, take
from toolpacks.data.loading import load, located, source_of
from toolpacks.data.records import schema
from toolpacks.data.selecting import as_reply, rows_of, selected
from toolpacks.data.session import Session, in_session, is_numeric, quoted
from toolpacks.data.sources import READ_ERRORS, SQL_ERRORS, Source, Tables, pack
from toolpacks.data.staging import Column
from toolpacks.data.workbooks import sheets


@pack.tool(
    risk="read",
    examples=[
        "what columns does this CSV file have",
        "show the first rows of a parquet file",
        "how many rows are in the spreadsheet export",
    ],
    errors=READ_ERRORS,
)
async def preview(
    ctx: Context,
    file: str | Source,
    limit: Limit | None = None,
    offset: Annotated[int, Field(ge=0, le=10**12)] = 0,
) -> dict[str, Any]:
    """Show the columns, row count and first rows of a CSV, Excel, JSON, Parquet or SQLite table.

    Use it to see a data file's shape before writing a query. For statistics, use profile.

    Args:
        file: The file's path, or an object with the path and how to read it.
        limit: How many rows to show. If left out, 10, or all in a script.
        offset: How many rows to skip first.
    """

    def work(session: Session) -> dict[str, Any]:
        load(session, {"data": file})
        rows = session.db.sql(f"FROM data OFFSET {offset}")
        return {"total_rows": session.count("data")} | as_reply(
            ctx, rows, limit_for(ctx, limit, default=10)
        )

    return await in_session(ctx, work)


@pack.tool(
    risk="read",
    examples=[
        "summary statistics for each column of a dataset",
        "check a CSV for missing values and duplicate rows",
        "data quality report for this file",
    ],
    errors=READ_ERRORS,
)
async def profile(ctx: Context, file: str | Source, limit: Limit | None = None) -> dict[str, Any]:
    """Summarise every column of a data file: missing and distinct values, range, mean, top values.

    Use it to judge a dataset's quality; it also counts duplicate rows. The figures are exact, over
    all rows. To see the rows themselves, use preview; for figures by group, use query.

    Args:
        file: A CSV, Excel, JSON, Parquet or SQLite file's path, or an object with the path and how
            to read it.
        limit: How many of each column's repeated values to list. If left out, 5, or all in a
            script.
    """

    def work(session: Session) -> dict[str, Any]:
        [loaded] = load(session, {"data": file}).values()
        total = session.count("data")
        [unique] = session.one("SELECT count(*) FROM (SELECT DISTINCT * FROM data)")
        types = session.columns("data")
        top = limit_for(ctx, limit, default=5)
        columns = [_summary(session, column, types[column.name], top) for column in loaded]
        return {"total_rows": total, "duplicate_rows": total - unique, "columns": columns}

    return await in_session(ctx, work)


@pack.tool(
    risk="read",
    examples=[
        "total sales by region in this CSV",
        "join two data files with SQL",
        "filter and sort the rows of a SQLite table",
    ],
    errors=SQL_ERRORS,
)
async def query(
    ctx: Context, sql: str, tables: Tables, limit: Limit | None = None
) -> dict[str, Any]:
    """Run a read-only SQL SELECT over CSV, Excel, JSON, Parquet and SQLite files, and return rows.

    Use it to filter, group, sort or join. Find the column names with preview. To save the rows to
    a file, use export_query.

    Args:
        sql: One SELECT in DuckDB's dialect, over the names in tables. Nested JSON is reached with
            column->>'key'.
        tables: The name in the SQL for each file, such as {"sales": "sales.csv", "users":
            {"path": "app.db", "table": "users"}}.
        limit: The most rows to return. If left out, 200, or all in a script. The reply says if
            there were more.
    """

    def work(session: Session) -> dict[str, Any]:
        with selected(session, sql, load(session, tables)) as relation:
            reply = as_reply(ctx, relation, limit_for(ctx, limit, default=200))
        if reply["truncated"]:
            session.notes.append(
                f"Only the first {len(reply['rows'])} rows are here. "
                "Aggregate, raise limit, or use export_query."
            )
        return reply

    return await in_session(ctx, work)


@pack.tool(
    risk="read",
    examples=[
        "what tables are in this SQLite database",
        "show the schema and foreign keys of app.db",
    ],
    errors=READ_ERRORS,
)
async def list_tables(ctx: Context, path: str) -> dict[str, Any]:
    """List a SQLite database's tables, with columns, keys and row counts, or a workbook's sheets.

    Use it to learn a database's schema before a query. For one table's rows, use preview.

    Args:
        path: The database or .xlsx file: absolute, or relative to the first root.
    """

    def work(session: Session) -> dict[str, Any]:
        source, file = source_of(path), located(session, path)
        is_workbook = source.format == "xlsx"
        return {"tables": sheets(source, file) if is_workbook else schema(session, source, file)}

    return await in_session(ctx, work)


def _summary(session: Session, column: Column, kind: str, limit: int) -> dict[str, Any]:
    name = column.name
    figures = {"missing": "count(*) - count(v)", "distinct": "count(DISTINCT v)"}
    has_order = not kind.endswith(("JSON", "BLOB", "VARIANT", "]")) and "STRUCT" not in kind
    if has_order and not column.unsettled:
        figures |= {"min": "min(v)", "max": "max(v)"}
    if is_numeric(kind) and not column.unsettled:
        figures |= {
            "sum": "sum(v)",
            "mean": "avg(v)",
            "median": "median(v::DOUBLE)",
            "sample_stdev": "stddev_samp(v) FILTER (isfinite(v::DOUBLE))",
        }
    values = f"(SELECT {quoted(name)} AS v FROM data)"
    [row] = rows_of(session.db.sql(f"SELECT {', '.join(figures.values())} FROM {values}"))
    common = session.db.sql(
        f"SELECT v, count(*) AS n FROM {values} WHERE v IS NOT NULL "
        f"GROUP BY v HAVING n > 1 ORDER BY n DESC, v LIMIT {limit}"
    )
    counted = ({"value": plain(value), "count": count} for value, count in rows_of(common))
    top, _ = take(session.ctx, counted, limit)
    return {"name": name, "type": kind, **dict(zip(figures, plain(row), strict=True)), "top": top}
