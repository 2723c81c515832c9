"""Parsing HTML, and converting it to Markdown.

Tables are laid out as a browser does, so that each value stays under its heading. Markdown has no
merged cells and only one row of headings. So a merged cell is repeated in every place that it
covers, and stacked headings are joined.
"""

import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, dropwhile, takewhile
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag, UnusualUsageWarning
from markdownify import MarkdownConverter

from mcp_tools import ToolError
from toolpacks._limits import check_size, depth_limit

_MAX_SLOTS = 2_000_000
_MAX_COLSPAN, _MAX_ROWSPAN = 1_000, 65_534  # The HTML standard's.
_LEVELS = {"td": 0, "th": 0, "tr": 1, "thead": 2, "tbody": 2, "tfoot": 2, "table": 3}
_HIDING_STYLE = re.compile(r"(^|;)\s*display\s*:\s*none", re.IGNORECASE)

_Row = dict[int, Tag]
"""The cell that covers each column."""


def parse(html: str, url: str = "") -> BeautifulSoup:
    """A page without its scripts and styles, and with its links made absolute."""
    with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):
        page = BeautifulSoup(html, "lxml")
    for tag in page.select("script, style, template, svg"):
        tag.extract()
    if base := page.select_one("base[href]"):
        url = _resolve(url, str(base["href"]))
    for name, attribute in (("a", "href"), ("img", "src")):
        for tag in page.select(f"{name}[{attribute}]"):
            target = _resolve(url, str(tag[attribute]).strip())
            if target.lower().startswith(("data:", "javascript:")):
                del tag[attribute]
            else:
                tag[attribute] = target.replace(" ", "%20")
    return page


def to_markdown(page: BeautifulSoup) -> str:
    for title in page.select("title"):
        title.extract()
    for numbered in page.select("ol[start]"):
        if not str(numbered["start"]).isdecimal():  # The converter fails on the likes of ².
            del numbered["start"]
    with depth_limit():
        _simplify_tables(page)
        return str(_Converter().convert_soup(page)).strip()


class _Converter(MarkdownConverter):
    """Converts each table as a whole. The library would write it cell by cell."""

    def __init__(self) -> None:
        super().__init__(
            heading_style="atx",
            bullets="-",
            escape_misc=True,
            sup_symbol="<sup>",
            sub_symbol="<sub>",
        )
        self._cells: dict[int, str] = {}
        self._size = 0

    def convert_td(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        if "table" not in parent_tags:
            return f" {text} "
        # The library leaves a bar as it is in code and in links, where it would end the cell.
        self._cells[id(el)] = re.sub(r"(?<!\\)\|", r"\|", " ".join(text.split()))
        return ""

    convert_th = convert_td

    def convert_hN(self, n: int, el: Tag, text: str, parent_tags: set[str]) -> str:
        if "_inline" in parent_tags:  # The library would run it into its neighbours.
            return f" {text} "
        return str(super().convert_hN(n, el, text, parent_tags))  # type: ignore[misc]

    def convert_tr(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return text

    def convert_table(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        """`text` is what is in no cell, such as the caption. Browsers show it above the table."""
        table = _table_as_markdown(el, self._cells, inline="_inline" in parent_tags)
        self._size += len(table)
        check_size(self._size)
        return "\n\n" + f"{text.strip()}\n\n{table}".strip() + "\n\n"


def _resolve(base: str, link: str) -> str:
    with suppress(ValueError):
        return urljoin(base, link)
    return link


def _simplify_tables(page: BeautifulSoup) -> None:
    """Drop what tables hide, such as sort keys, and make blocks of those that only frame a page."""
    for table in page.find_all("table"):
        _close_open_parts(table)
    for tag in page.select("table [hidden], table [style]"):
        if tag.has_attr("hidden") or _HIDING_STYLE.search(str(tag["style"])):
            tag.extract()
    for table in page.find_all("table"):
        if _is_for_layout(table):
            for tag in (*_parts(table), table):
                tag.name = "div"


def _table_as_markdown(table: Tag, texts: Mapping[int, str], *, inline: bool) -> str:
    """A table as Markdown, or as one line inside another table.

    `texts` has the Markdown of each cell, by its `id`.
    """
    grid = _grid(table)
    # A column in which no cell starts has no width, as at the end of a colspan="100".
    starts = {id(cell): column for row in grid for column, cell in sorted(row.items())[::-1]}
    columns = sorted(set(starts.values()))
    _check_slots(len(grid) * len(columns))
    check_size(sum(len(texts[id(row[c])]) for row in grid for c in columns if c in row))

    def is_banner(row: _Row) -> bool:
        return len(columns) > 1 and all(row.get(c) is row.get(columns[0]) for c in columns)

    def values(row: _Row) -> list[str]:
        if is_banner(row):
            return [texts[id(row[columns[0]])], *[""] * (len(columns) - 1)]
        return [texts[id(row[column])] if column in row else "" for column in columns]

    if inline or not grid:
        return "; ".join(", ".join(values(row)) for row in grid)
    titles = list(takewhile(is_banner, grid[:-1]))
    grid = grid[len(titles) :]
    headings = list(takewhile(lambda row: _is_heading(row, texts) and not is_banner(row), grid))
    if len(headings) == len(grid):  # Some tables use <th> throughout, for its bold type.
        headings = headings[:1]
    if not headings:
        titles, grid = [], titles + grid
    header = [_stacked([row[c] for row in headings if c in row], texts) for c in columns]
    lines = [header, ["---"] * len(columns), *map(values, grid[len(headings) :])]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join([*(values(title)[0] for title in titles), body])


def _grid(table: Tag) -> list[_Row]:
    grid: list[_Row] = []
    slots = 0
    for group in _row_groups(table):
        rows: list[_Row] = [{} for _ in group]
        for number, cells in enumerate(group):
            column = 0
            for cell in cells:
                while column in rows[number]:
                    column += 1
                width = _span(cell, "colspan", _MAX_COLSPAN) or 1
                height = _span(cell, "rowspan", _MAX_ROWSPAN) or len(rows)  # 0 is "to the end".
                covered = rows[number : number + height]
                slots += width * len(covered)
                _check_slots(slots)
                for row in covered:
                    row.update(dict.fromkeys(range(column, column + width), cell))
                column += width
        grid += (row for row, cells in zip(rows, group, strict=True) if cells)
    return grid


def _row_groups(table: Tag) -> list[list[list[Tag]]]:
    """The cells of each row of each group. The first head is on top, and the first foot is last."""
    parts = _parts(table)
    groups: list[tuple[Tag, list[list[Tag]]]] = []
    last_row = None
    for part in (part for part in parts if _LEVELS[part.name] <= _LEVELS["tr"]):
        # The table stands in for a group that is left out, and the group for a row.
        row, group = _enclosing(part, "tr"), _enclosing(part, "tbody")
        if not groups or groups[-1][0] is not group:
            groups.append((group, [[]]))
        elif row is not last_row:
            groups[-1][1].append([])
        last_row = row
        if part is not row:
            groups[-1][1][-1].append(part)
    head, foot = (next((p for p in parts if p.name == name), None) for name in ("thead", "tfoot"))
    groups.sort(key=lambda group: (group[0] is foot) - (group[0] is head))
    return [rows for _, rows in groups]


def _parts(table: Tag) -> list[Tag]:
    """A table's groups, rows and cells in order, less those of the tables in it."""
    found, waiting = [], table.contents[::-1]
    while waiting:
        tag = waiting.pop()
        if isinstance(tag, Tag) and tag.name != "table":
            if tag.name in _LEVELS:
                found.append(tag)
            waiting += tag.contents[::-1]
    return found


def _enclosing(part: Tag, name: str) -> Tag:
    """The part itself or the nearest one around it, that is at the level of `name` or higher."""
    return next(t for t in chain([part], part.parents) if _LEVELS.get(t.name, -1) >= _LEVELS[name])


def _close_open_parts(table: Tag) -> None:
    """Move cells and rows out of an unclosed one.

    In `<td><b>1<td>2`, a browser ends the first cell, but the parser puts the second inside it.
    """
    for part in reversed(_parts(table)):
        unclosed = None
        for outer in part.parents:
            if _LEVELS.get(outer.name, -1) > _LEVELS[part.name]:
                break
            unclosed = outer if outer.name in _LEVELS else unclosed
        if unclosed:
            unclosed.insert_after(part, *part.next_siblings)


def _span(cell: Tag, attribute: str, largest: int) -> int:
    """A cell's colspan or rowspan. Browsers take the digits at the start, so "2px" is 2."""
    digits = re.match(r"\s*\+?0*([0-9]{1,9})", str(cell.get(attribute, "")))
    return min(int(digits[1]), largest) if digits else 1


def _is_for_layout(table: Tag) -> bool:
    """Whether a table only frames a page.

    Such a table has no <th>, and either says so, or holds tables or titles and has no rows to line
    up.
    """
    if any(part.name in ("th", "thead") for part in _parts(table)):
        return False
    if table.get("role") == "presentation":
        return True
    if not table.find(["table", "h1", "h2", "h3", "pre"]):
        return False
    return sum(len(cells) > 1 for group in _row_groups(table) for cells in group) < 2


def _is_heading(row: _Row, texts: Mapping[int, str]) -> bool:
    """Whether a row holds headings.

    A row of <th> may have an empty corner, but one <th> beside blanks only names its row.
    """
    cells = [row[column] for column in sorted(row)]
    if _enclosing(cells[0], "tbody").name == "thead":
        return True
    filled = dropwhile(lambda cell: cell.name == "td" and not texts[id(cell)], cells)
    return {cell.name for cell in filled} == {"th"}


def _stacked(cells: list[Tag], texts: Mapping[int, str]) -> str:
    """One column's headings from the top down, each once."""
    return " / ".join(filter(None, (texts[key] for key in dict.fromkeys(map(id, cells)))))


def _check_slots(count: int) -> None:
    if count > _MAX_SLOTS:
        message = f"A table's rows times its columns are over {_MAX_SLOTS:,}."
        raise ToolError("TOO_LARGE", message, next="Work on a smaller part.")
