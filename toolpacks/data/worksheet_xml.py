"""What a worksheet's XML says and calamine does not: its size, stale formulas and number formats.

A format can add to a number's meaning, as with a code's leading zeros or an amount's unit.
"""

import operator
import posixpath
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

from mcp_tools import Code, ToolError
from toolpacks.data.session import Session

_TOKEN = re.compile(r'"[^"]*"|\[[^]]*]|[\\_*].|(?i:general|e[-+])|.', re.DOTALL)
_CONDITION = re.compile(r"\[(<>|[<>]?=|[<>])(-?\d+(?:\.\d+)?)]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_PUNCTUATION = " \u00a0\u202f0+-−–()./,'’"

_MAX_CELLS = 10_000_000
# A file need not spell out the built-in formats. These are the ones with a currency.
_BUILT_IN_FORMATS = dict.fromkeys(["5", "6", "7", "8", "42", "44"], "$0")


class StoredCell(NamedTuple):
    row: int
    column: int
    uncalculated: str | None
    """Its formula, if the file holds no result of it."""
    number_format: str


def special_cells(session: Session, archive: ZipFile, sheet: str) -> list[StoredCell]:
    """The cells with an uncalculated formula, or with a format that adds to their meaning.

    Also refuses a vast sheet, for calamine would set memory aside for each of its blanks.
    """
    found, height, width = [], 0, 0
    for cell in session.watched(stored_cells(archive, sheet)):
        height, width = max(height, cell.row + 1), max(width, cell.column + 1)
        if height * width > _MAX_CELLS:
            raise ToolError(
                Code.TOO_LARGE,
                f"The sheet {sheet!r} reaches row {height:,} and column {width:,}, "
                f"which is past the limit of {_MAX_CELLS:,} cells.",
                next="Have stray cells deleted, or the sheet saved as CSV.",
            )
        if cell.uncalculated is not None or cell.number_format:
            found.append(cell)
    return found


def stored_cells(archive: ZipFile, sheet: str) -> Iterator[StoredCell]:
    """The cells that hold anything, with rows and columns from 0."""
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    # Libraries calculate nothing. They store no result, or 0, and ask for a calculation on load.
    is_stale = any(e.get("fullCalcOnLoad") in ("1", "true") for e in workbook.iterfind("{*}calcPr"))
    formats = _number_formats(archive)
    row = -1
    with archive.open(_part_of(archive, workbook, sheet)) as part:
        for _, element in ElementTree.iterparse(part):
            if not element.tag.endswith("}row"):
                continue
            namespace = element.tag.removesuffix("row")
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element:
                letters = cell.get("r", "").rstrip("0123456789")
                column = _column_number(letters) if letters else column + 1
                formula, result = cell.findtext(f"{namespace}f"), cell.findtext(f"{namespace}v")
                is_missing = not result and cell.get("t") != "str"
                if len(cell):
                    has_no_result = is_missing or (is_stale and result == "0")
                    format = formats.get(cell.get("s", "0"), "")
                    yield StoredCell(row, column, formula if has_no_result else None, format)
            element.clear()


def _number_formats(archive: ZipFile) -> dict[str, str]:
    """The formats that add to a number's meaning, by the index of the style that has them."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = dict(_BUILT_IN_FORMATS)
    for entry in styles.iterfind("{*}numFmts/{*}numFmt"):
        codes[entry.get("numFmtId", "")] = entry.get("formatCode", "")
    used = (codes.get(style.get("numFmtId", ""), "") for style in styles.iterfind("{*}cellXfs/*"))
    return {str(index): code for index, code in enumerate(used) if _adds_meaning(code)}


def _part_of(archive: ZipFile, workbook: ElementTree.Element, sheet: str) -> str:
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    entries = {entry.get("name"): entry for entry in workbook.iterfind("{*}sheets/{*}sheet")}
    link = next((value for key, value in entries[sheet].items() if key.endswith("}id")), None)
    return posixpath.normpath(posixpath.join("/xl", targets[link])).lstrip("/")


@cache
def _column_number(letters: str) -> int:
    number = 0
    for letter in letters:
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1


class _Section(NamedTuple):
    """One of the parts between a format's semicolons."""

    condition: re.Match[str] | None
    unit: str
    template: list[str]
    """For a code, its literal text, with `0` or `#` for a digit. Otherwise empty."""


def _adds_meaning(format: str) -> bool:
    return any(section.unit or section.template for section in _sections(format))


def shown(number: float, format: str) -> tuple[str, str]:
    """The number as the code that it shows, such as 02134, and its unit. Either may be empty."""
    sections = _sections(format)
    # One format has one unit, even if it spells "1 day" and "2 days".
    unit = next((section for section in sections if not section.condition), sections[0]).unit
    for section in sections:
        condition = section.condition
        if not condition or _COMPARISONS[condition[1]](number, float(condition[2])):
            return _code(number, section.template), unit
    return "", unit


def _code(number: float, template: list[str]) -> str:
    if not template or number < 0 or not number.is_integer():
        return ""
    parts = list(map(_literal, template))
    places = [index for index, token in enumerate(template) if token in ("0", "#")]
    digits = str(int(number))
    for index in reversed(places):
        count = len(digits) if index == places[0] else 1  # The first place takes all that is left.
        parts[index] = digits[-count:] or template[index].strip("#")
        digits = digits[:-count]
    return "".join(parts)


@lru_cache(maxsize=256)
def _sections(format: str) -> list[_Section]:
    groups: list[list[str]] = [[]]
    for token in _TOKEN.findall(format):
        if token == ";":
            groups.append([])
        else:
            groups[-1].append(token)
    return list(map(_section, groups))


def _section(tokens: list[str]) -> _Section:
    condition = next(filter(None, map(_CONDITION.fullmatch, tokens)), None)
    unit = "".join(map(_literal, tokens)).strip(_PUNCTUATION)
    signs = "".join(token for token in tokens if len(token) == 1)
    if re.search(r"[0#],+(?![0#,])", signs):  # In 0.0,"K" the letter is a scale, and no unit.
        unit = re.sub(r"\s*(k|m|b|mm|mn|bn|tsd|mio|mrd)\b\.?\s*", "", unit, flags=re.IGNORECASE)
    drawn = [token for token in tokens if token in ("0", "#") or _literal(token)]
    pads = re.search("0.*[0#]", "".join(drawn)) and re.search("[0#]", signs)
    is_quantity = unit or not {".", ",", "%", "?", "E+", "E-"}.isdisjoint(map(str.upper, tokens))
    return _Section(condition, unit, drawn if pads and not is_quantity else [])


def _literal(token: str) -> str:
    """The text that a token shows as it is. A digit, a colour or padding shows none."""
    if token.startswith("[$"):  # A currency, then a locale: [$€-407].
        return token[2:-1].partition("-")[0]
    if token.startswith('"'):
        return token[1:-1]
    if token.startswith("\\"):
        return token[1:]
    if len(token) > 1 or token in "0#?.,%@":
        return ""
    return token
