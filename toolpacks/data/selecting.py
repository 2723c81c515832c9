"""A caller's SQL, checked to be one plain SELECT, and its rows as exact values."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from mcp_tools import Context, ToolError
from toolpacks._json import plain
from toolpacks._limits import take
from toolpacks.data.session import Session
from toolpacks.data.staging import Column, distinct
from toolpacks.data.unsettled import guard

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation as Relation

# Other table functions read files, run SQL from a string, or change settings despite the lock.
_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "json_each", "json_tree"}
_QUERY_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_NESTED = {"list", "array", "struct", "map", "union", "variant"}
_NATIVE = {"boolean", "double", "decimal", "varchar"}


@contextmanager
def selected(
    session: Session, sql: str, tables: Mapping[str, list[Column]]
) -> Iterator["Relation"]:
    """The relation of a caller's query.

    It is lazy, so its failures are caught for as long as it is in use.
    """
    import duckdb

    details = {"tables": {name: session.columns(name) for name in tables}, "notes": session.notes}
    refusals: dict[str, ToolError] = {}
    try:
        _check(session, sql)
        refusals = guard(session, sql, tables)
        # A relation becomes a subquery, in which a final semicolon is an error.
        data = sql.encode()
        ends = [at for at, _ in duckdb.tokenize(sql) if at and data[at : at + 1] == b";"]
        yield session.db.sql(data[: ends[0]].decode() if ends else sql)
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.PermissionException:
        raise _refused("it names a file") from None
    except duckdb.Error as error:
        for marker, refusal in refusals.items():
            if marker in str(error):
                raise refusal from None
        raise ToolError(
            "INVALID_SQL", str(error), next="Mend the query; it is DuckDB SQL.", details=details
        ) from None


def rows_of(relation: "Relation", *, keep_bytes: bool = False) -> Iterator[list[Any]]:
    """Rows of numbers, booleans, text and JSON.

    Python's own types would round a month or a nanosecond.
    """
    cells, nested = [], []
    for index, kind in enumerate(relation.types):
        cell = f"#{index + 1}"
        if kind.id in _NESTED or str(kind) == "JSON":
            nested.append(index)
            # `to_json` would rewrite the numbers in what is JSON already.
            cell = f"to_json({cell})" if kind.id in _NESTED else f"{cell}::VARCHAR"
        elif kind.id == "float":
            cell += "::VARCHAR::DOUBLE"
        elif kind.id == "blob":
            cell = cell if keep_bytes else f"base64({cell})"
        elif kind.id not in _NATIVE and not kind.id.endswith(("int", "integer")):
            cell += "::VARCHAR"
        cells.append(cell)
    for row in map(list, relation.project(", ".join(cells)).iter_rows()):
        for index in nested:
            row[index] = row[index] and json.loads(row[index], parse_float=Decimal)
        yield row


def as_reply(ctx: Context, relation: "Relation", limit: int) -> dict[str, Any]:
    """At most `limit` rows, and whether there were more."""
    rows, truncated = take(ctx, map(plain, rows_of(relation.limit(limit + 1))), limit)
    columns = dict(zip(distinct(relation.columns), map(str, relation.types), strict=True))
    return {"columns": columns, "rows": rows, "truncated": truncated}


def _check(session: Session, sql: str) -> None:
    """Refuse anything but one plain SELECT.

    This reads the syntax tree, since DuckDB calls a statement SELECT even if its WITH holds a COPY.
    """
    if len(session.db.extract_statements(sql)) != 1:
        raise _refused("it is not one statement")
    tree = json.loads(session.one("SELECT json_serialize_sql(?)", sql)[0], object_hook=_check_node)
    if tree["error"]:
        hint = " (a PIVOT must list its values with IN)" if "pivot" in sql.lower() else ""
        raise _refused(f"it is not a SELECT{hint}")


def _check_node(node: dict[str, Any]) -> dict[str, Any]:
    if "cte_map" in node and node.get("type") not in _QUERY_NODES:
        raise _refused("a part of it writes")
    if node.get("type") == "TABLE_FUNCTION":
        name = node["function"].get("function_name", "")
        if name.lower() not in _TABLE_FUNCTIONS:
            raise _refused(f"it calls {name}")
    return node


def _refused(cause: str) -> ToolError:
    return ToolError(
        "NOT_READ_ONLY",
        f"The SQL was refused, since {cause}.",
        next="Send one SELECT, and name each file in tables. To save rows, use export_query.",
    )
