"""CSV as a list of objects, and the paths by which every format's errors point at a value."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

from pydantic import Field

from toolpacks._csv import ReadOptions, Sheet, Splitter, Writer, ambiguous
from toolpacks._csv.layout import AMOUNT
from toolpacks._json import lossy, unique_keys
from toolpacks._limits import check_size

Path = tuple[str | int, ...]

_ORDERING = {"max", "min", "sort", "max_by", "min_by", "sort_by", "lt", "lte", "gt", "gte"}
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")
_MAY_BE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(\.\d{3})?")
_UNSORTABLE_DATE = re.compile(r"\d\d?[-/. ]\w+[-/. ]\d{2,4}\b.*")


class CsvOptions(ReadOptions):
    for_spreadsheet: bool = Field(
        True, description="Guard cells that a spreadsheet would run or change, such as =1 or 007."
    )


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def path_of(steps: Iterable[str | int]) -> str:
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)


def read_csv(text: str, options: CsvOptions, notes: list[str]) -> list[dict[str, str]]:
    if not text.strip():
        return []
    sheet = Sheet(Splitter(text, options.delimiter), options)
    rows = list(sheet.rows())
    names = list(unique_keys((name or f"column{n}", n) for n, name in enumerate(sheet.names, 1)))
    check_size(len(rows) * sum(map(len, names)))
    notes += sheet.notes
    return [dict(zip_longest(names, row[: len(names)], fillvalue="")) for row in rows]


def check_numerals(rows: list[dict[str, str]], query: str) -> None:
    """Refuse a JMESPath query that would sort numbers or dates as strings, or misread them."""
    import jmespath

    nodes = list(_nodes(jmespath.compile(query).parsed))
    calls = [node for node in nodes if node["type"] in ("function_expression", "comparator")]
    converted = _fields([call for call in calls if call["value"] == "to_number"])
    ordered = _fields([call for call in calls if call["value"] in _ORDERING])
    if not ordered and any(call["value"] in _ORDERING for call in calls):
        ordered = _fields(nodes)  # The values come through a pipe.
    for name in sorted(converted | ordered):
        cells = [row[name] for row in rows if row.get(name)]
        if name in converted:
            odd = [cell for cell in cells if not _PLAIN_NUMBER.fullmatch(cell)]
            if all(map(_MAY_BE_THOUSANDS.fullmatch, cells)):
                odd = [cell for cell in cells if "." in cell]
            problem, fix = "which to_number may misread", "Use"
        else:
            odd = [cell for cell in cells if AMOUNT.fullmatch(cell) or _UNSORTABLE_DATE.match(cell)]
            odd = odd if len(odd) >= len(cells) / 2 else []
            problem, fix = "which would be sorted as text", "Wrap it in to_number(), or use"
        if odd:
            cause = f"Column {name!r} holds {odd[0][:60]!r}, {problem}."
            raise ambiguous(cause, f"{fix} the data pack's query, which reads numbers and dates.")


def _nodes(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):  # The children of a slice are numbers.
        yield node
        for child in node["children"]:
            yield from _nodes(child)


def _fields(roots: list[dict[str, Any]]) -> set[str]:
    return {node["value"] for root in roots for node in _nodes(root) if node["type"] == "field"}


def write_csv(data: Any, options: CsvOptions, notes: list[str]) -> str:
    if not isinstance(data, list) or not all(isinstance(row, dict) for row in data):
        raise lossy("CSV holds only a list of objects.", "Pick the list out with query_json.")
    names = list(dict.fromkeys(name for row in data for name in row))
    check_size(len(data) * len(names))
    writer = Writer(for_spreadsheet=options.for_spreadsheet)
    lines = [writer.line(names)]
    for index, row in enumerate(data):
        lines.append(writer.line(_cell(row.get(name), (index, name), notes) for name in names))
    notes += writer.notes()
    return "".join(lines)


def _cell(value: Any, path: tuple[int, str], notes: list[str]) -> str | None:
    if isinstance(value, dict | list):
        raise lossy(
            f"A CSV cell cannot hold the nested value at {path_of(path)}.",
            "Flatten the rows with query_json.",
        )
    if value is None:
        notes.append("Nulls and missing values became empty cells.")
        return None
    return value if isinstance(value, str) else json.dumps(value)
