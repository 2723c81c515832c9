"""Which rows of a sheet are its header, its units and its footnotes."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

Row = list[str]
Record = tuple[int, Row]
"""A row, after the number of the line on which it starts."""

SAMPLE_ROWS = 200
CURRENCY = (
    r"[A-Z]{0,3}[$€£¥￥₹₽₩₪₺₫₴₱฿]|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|HKD|SGD|INR|BRL|MXN|ZAR|SEK"
    r"|NOK|DKK|PLN|CZK|HUF|RUB|TRY|KRW|kr\.?|zł|Kč|Ft|lei|Rp|руб\.?|грн|元|円|원"
)
AMOUNT = re.compile(
    rf"[-−+(\s]*+({CURRENCY})?[-−(\s]*+(?P<digits>\.?\d[\d.,'’\s]*+)"
    rf"(?P<exponent>[eE][-+]?\d{{1,3}})?({CURRENCY}|%)?[-)\s]*"
)
ACCOUNTING_ZERO = rf" *(?:(?:{CURRENCY}) *[-–—]|[-–—] *(?:{CURRENCY})) *"
"""How an accounting format shows zero: `$ -`."""
_YEAR = re.compile(r"(19|20)\d\d")
_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+.*")
_SYMBOL = (
    r"([GMkhdcmµμun]?(g|m|s|l|L|Wh?|V|Ah?|Hz|Pa|J|N|B|mol|bar|cal|t)|[$€£¥₹%‰°KCF]|°[CF]|deg ?[CF]?"
    r"|USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|h|hrs?|min|sec|d|yrs?|in|ft|mi|lbs?|oz|gal|ha"
    r"|psi|rpm|mph|pp[mb]|dB|mmHg|pcs|count|percent|(unit|second|minute|hour|day|year)s?)[²³23]?"
)
_UNIT = re.compile(rf"{_SYMBOL}([/·*]{_SYMBOL})*|\(\D[^()]*\)|\[[^][]+]|[-–—]")
_LABEL = re.compile(r"|[-–—]|\(.*\)|\[.*]|units?:?|text|[ymdhs]+([-/.: ][ymdhs]+)+", re.I)
_REMARK = re.compile(r"^[*#©]|\w: ")
_MAX_DETAILS = 12
# Words, but not those that stand among numbers, such as N/A, #REF! or about 12.
_NAME = re.compile(
    rf"(?!\s*(n/?a|nan|null|-?inf(inity)?|#.*|-|{ACCOUNTING_ZERO}|.* [\d.,]+|)\s*$)\D.*",
    re.I | re.S,
)
_AVERAGE = re.compile(
    r"(average|avg|mean|durchschnitt|mittelwert|moyenne|promedio|среднее|平均):?", re.I
)
_SENTENCE = re.compile(r"\(|(\S+ ){3}")


def extent(cells: Sequence[str]) -> int:
    """How many cells there are, up to the last that is not blank."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def header_index(rows: list[Row]) -> int:
    """Which row is the header: the first that is not blank, nor a title or other details."""
    widths = [extent(row) for row in rows]
    counts = Counter(filter(None, widths))
    table_width = max(counts, key=lambda width: (counts[width] > 1, width))
    first = next(index for index, width in enumerate(widths) if width)
    for index, width in enumerate(widths):
        is_set_apart = width < table_width and 0 in widths[index + 1 : _next_wider(widths, index)]
        is_title = width <= table_width / 2 or is_set_apart
        if not (is_title or _is_detail(rows[index]) or _spans_columns(rows[index : index + 3])):
            names = rows[index][:width]
            return index if all(map(str.strip, names[1:])) and not holds_values(names) else first
    return first


def holds_values(row: Row) -> bool:
    """Whether a row has cells that are more likely data than names. A run of years is names."""
    amounts = [cell.strip() for cell in row if AMOUNT.fullmatch(cell)]
    are_years = len(set(amounts)) > 1 and all(map(_YEAR.fullmatch, amounts))
    return (bool(amounts) and not are_years) or bool(row and _DATE.fullmatch(row[0]))


def rival_header(rows: list[Row], header: int) -> int | None:
    """A later row that may as well be the header, or begin another table."""
    width = extent(rows[header])

    def could_be_names(row: Row) -> bool:
        is_full = extent(row) == width > 1 and all(map(_NAME.fullmatch, row[:width]))
        return is_full and not holds_values(row) and row != rows[header]

    second, *below = rows[header + 1 :] or [[]]
    below = list(filter(extent, below))
    if could_be_names(second) and len(below) > 1 and all(map(holds_values, below)):
        return None if are_units(second, below) else header + 1
    for index in range(header + 3, len(rows) - 1):
        # Details of an export come as a few pairs, and so look like a table of two columns.
        may_follow_details = width == 2 and index - header <= _MAX_DETAILS
        is_new_start = not extent(rows[index - 1]) and could_be_names(rows[index])
        if is_new_start and (may_follow_details or holds_values(rows[index + 1])):
            return index
    return None


def are_units(row: Row, below: list[Row]) -> bool:
    """Whether a row has units such as kg or (m/s) above numbers, and nothing that could be data."""
    found = False
    for cell, *values in zip_longest(map(str.strip, row), *below, fillvalue=""):
        filled = list(filter(str.strip, values))
        is_numeric = sum(bool(AMOUNT.fullmatch(value)) for value in filled) > len(filled) / 2
        if AMOUNT.fullmatch(cell):
            return False
        if is_numeric and _UNIT.fullmatch(cell):
            found = True
        elif not _LABEL.fullmatch(cell):
            return False
    return found and len(row) > 1


def is_footnote(row: Row, *, after_gap: bool) -> bool:
    """A remark that is set apart from the table, or the fence of a Markdown block."""
    if after_gap and (is_remark(row) or (extent(row) == 1 and _SENTENCE.match(row[0]))):
        return True
    return row[0] == "```" and extent(row) == 1


def is_remark(row: Row) -> bool:
    """Whether a row is like `Source: the shop`, `Closing balance:,120` or `Average,7`."""
    if _AVERAGE.fullmatch(row[0]):
        return True
    return _is_detail(row) or (extent(row) == 1 and bool(_REMARK.search(row[0])))


def _is_detail(row: Row) -> bool:
    """Whether a row is a label and its value, such as `Account:,12345`."""
    labels = [cell.rstrip().endswith((":", "：")) for cell in row if cell.strip()]
    return len(labels) > 1 and labels[0] and not labels[1]


def _next_wider(widths: list[int], index: int) -> int:
    return next((n for n in range(index, len(widths)) if widths[n] > widths[index]), index)


def _spans_columns(rows: list[Row]) -> bool:
    """Whether the first row is merged headings, above a row of names and then one with numbers."""
    if len(rows) < 3:
        return False
    headings, names, values = rows
    blanks = sum(not cell.strip() for cell in headings)
    # In a worksheet, a name that spans both rows stands in both.
    shares_a_name = any(map(str.__eq__, headings, names))
    return (
        (blanks >= max(2, len(names) / 2) or (blanks > 0 and shares_a_name))
        and all(map(str.strip, names))
        and not holds_values(names)
        and holds_values(values)
    )
