"""Keeps a query from computing with a column that has no single reading.

Such a column is text, so max, ORDER BY, a comparison or a cast would give a wrong answer and no
error. A query may still list it as it is written, and may use the table's other columns.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from mcp_tools import ToolError
from toolpacks._csv import ambiguous
from toolpacks.data.session import Session, literal, quoted
from toolpacks.data.staging import Column, Unsettled

Node = dict[str, Any]

_EQUALITIES = {
    *("COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_IN", "COMPARE_NOT_IN"),
    *("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"),
}
_BY_POSITION = {"POSITIONAL_REFERENCE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "PIVOT"}


def described(name: str, unsettled: Unsettled) -> str:
    return f"Column {name!r} {unsettled.cause}."


def guard(session: Session, sql: str, tables: Mapping[str, list[Column]]) -> dict[str, ToolError]:
    """Refuse a query that names an unsettled column in order to compute with it.

    If it may reach one without its name, as `ORDER BY 2` does, the column is swapped for a call of
    `error`, which runs only if the column is needed. Returns the refusal for each such message.
    """
    tree = json.loads(session.one("SELECT json_serialize_sql(?)", sql)[0])
    is_indirect = any(map(_hides_names, _nodes(tree))) or _uses_whole_rows(tree)
    refusals: dict[str, ToolError] = {}
    for table, columns in tables.items():
        traps = []
        for column in columns:
            if not (unsettled := column.unsettled):
                continue
            refusal = ambiguous(f"{table}: {described(column.name, unsettled)}", unsettled.next)
            if column.name.lower() in _names_used(
                tree, only_order_misleads=unsettled.only_order_misleads
            ):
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


def _nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from _nodes(child)


def _names_used(tree: Node, *, only_order_misleads: bool) -> set[str]:
    """The names of the columns that the query does more with than list."""
    harmless: list[Node] = []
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


def _uses_whole_rows(tree: Node) -> bool:
    """Whether a table's name stands where a column's would, as in `max(sales)`."""
    sources = [node for node in _nodes(tree) if "column_name_alias" in node]
    tables = {(node["alias"] or node.get("table_name", "")).lower() for node in sources}
    return not tables.isdisjoint(_names_used(tree, only_order_misleads=False))


def _hides_names(node: Node) -> bool:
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
