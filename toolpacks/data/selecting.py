"""Running a caller's SQL, which must be one plain SELECT, and reading its rows as exact values.

A query may not compute with an unsettled column, which is one that has no single reading. Such a
column is text, so max, ORDER BY, a comparison or a cast would give a wrong answer and no error. A
query may still list it as it is written, and may use the table's other columns.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from mcp_tools import Context, ToolError
from toolpacks._csv import ambiguous
from toolpacks._json import plain
from toolpacks._limits import take
from toolpacks.data.session import Session, literal, quoted
from toolpacks.data.staging import Column, distinct

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation as Relation

_Node = dict[str, Any]

_EQUALITIES = {
    *("COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_IN", "COMPARE_NOT_IN"),
    *("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"),
}
_BY_POSITION = {"POSITIONAL_REFERENCE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "PIVOT"}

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
        tree = _checked_tree(session, sql)
        refusals = _guard_unsettled(session, tree, tables)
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
            "INVALID_SQL", str(error), next="Fix the query; it is DuckDB SQL.", details=details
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


def _checked_tree(session: Session, sql: str) -> _Node:
    """The syntax tree of one plain SELECT. Anything else is refused.

    Every node is checked, since DuckDB calls a statement SELECT even if its WITH holds a COPY.
    """
    if len(session.db.extract_statements(sql)) != 1:
        raise _refused("it is not one statement")
    [serialized] = session.one("SELECT json_serialize_sql(?)", sql)
    tree: _Node = json.loads(serialized, object_hook=_check_node)
    if tree["error"]:
        hint = " (a PIVOT must list its values with IN)" if "pivot" in sql.lower() else ""
        raise _refused(f"it is not a SELECT{hint}")
    return tree


def _check_node(node: _Node) -> _Node:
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


def _guard_unsettled(
    session: Session, tree: _Node, tables: Mapping[str, list[Column]]
) -> dict[str, ToolError]:
    """Refuse a query that names an unsettled column in order to compute with it.

    If it may reach one without its name, as `ORDER BY 2` does, the column is swapped for a call of
    `error`, which runs only if the column is needed. Returns the refusal for each such message.
    """
    is_indirect = any(map(_hides_names, _nodes(tree))) or _uses_whole_rows(tree)
    refusals: dict[str, ToolError] = {}
    for table, columns in tables.items():
        traps = []
        for column in columns:
            unsettled = column.unsettled
            if not unsettled:
                continue
            refusal = ambiguous(f"{table}: {unsettled.describe(column.name)}", unsettled.next)
            used = _names_used(tree, only_order_misleads=unsettled.only_order_misleads)
            if column.name.lower() in used:
                raise refusal
            marker = f"unsettled column {len(refusals)}."
            refusals[marker] = refusal
            traps.append(f"error({literal(marker)})::VARCHAR AS {quoted(column.name)}")
        if traps and is_indirect:
            hidden = session.new_name()
            session.db.execute(
                f"ALTER TABLE {quoted(table)} RENAME TO {hidden}; CREATE VIEW {quoted(table)} AS "
                f"SELECT * REPLACE ({', '.join(traps)}) FROM {hidden}"
            )
    return refusals


def _nodes(tree: Any) -> Iterator[_Node]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from _nodes(child)


def _names_used(tree: _Node, *, only_order_misleads: bool) -> set[str]:
    """The names of the columns that the query does more with than list."""
    harmless: list[_Node] = []
    names: list[str] = []
    for node in _nodes(tree):
        harmless += [item for item in node.get("select_list", []) if not item["alias"]]
        if not only_order_misleads:
            names += node.get("using_columns", [])
        elif node.get("type") in _EQUALITIES or node.get("class") == "CAST":
            harmless += [node.get(side, {}) for side in ("left", "right", "child")]
            harmless += node.get("children", [])
        elif node.get("function_name") == "count":
            harmless += _nodes(node["arguments"])
        else:
            harmless += node.get("group_expressions", [])
    passed = set(map(id, harmless))
    for node in _nodes(tree):
        if node.get("class") == "COLUMN_REF" and id(node) not in passed:
            names += node["column_names"][-1:]
    return set(map(str.lower, names))


def _uses_whole_rows(tree: _Node) -> bool:
    """Whether a table's name stands where a column's would, as in `max(sales)`."""
    sources = [node for node in _nodes(tree) if "column_name_alias" in node]
    tables = {(node["alias"] or node.get("table_name", "")).lower() for node in sources}
    return not tables.isdisjoint(_names_used(tree, only_order_misleads=False))


def _hides_names(node: _Node) -> bool:
    """Whether this part of a query can use a column without naming it."""
    if node.get("class") == "STAR":
        return bool(node.get("columns") or node.get("rename_list"))
    if node.get("type") == "SHOW_REF":
        return bool(node.get("show_type") == "SUMMARY")
    if "null_order" in node:
        return bool(node["expression"]["class"] in ("CONSTANT", "STAR"))
    return (
        node.get("type") in _BY_POSITION
        or node.get("class") == "SUBQUERY"
        or node.get("ref_type") == "NATURAL"
        or bool(node.get("column_name_alias") or node.get("aliases"))
    )
