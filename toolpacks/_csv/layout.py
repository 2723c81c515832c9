"""Telling a sheet's data from its header, units, footnotes and totals.

A row of totals would count everything twice, but data can have a name like one. So a row is a total
only if it has such a name and also adds up.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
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

# Total, grand total and subtotal, in the languages that spreadsheets ship in.
_SPACED_LABELS = """
    total, totals, grand total, subtotal, subtotals, sub-total, sub total, sum, total result,
    summe, gesamt, insgesamt, gesamtsumme, gesamtbetrag, gesamtergebnis, zwischensumme, somme,
    totaux, total général, sous-total, suma, total general, soma, total geral, totale, somma,
    totale complessivo, subtotale, totaal, eindtotaal, subtotaal, summa, totalt, totalsumma,
    delsumma, i alt, hovedtotal, totalsum, delsum, yhteensä, kaikki yhteensä, välisumma, samtals,
    razem, ogółem, łącznie, suma końcowa, celkem, součet, celkový součet, mezisoučet, spolu,
    celkom, súčet, celkový súčet, összesen, összeg, végösszeg, részösszeg, skupaj, vsota, ukupno,
    sveukupno, zbroj, kokku, kopā, kopsumma, iš viso, toplam, genel toplam, ara toplam, jumlah,
    total keseluruhan, tổng, tổng cộng, guztira, итого, итог, всего, сумма, общий итог, разом,
    усього, всього, підсумок, загальний підсумок, общо, обща сума, укупно, барлығы, жиыны, σύνολο,
    γενικό σύνολο, άθροισμα, סה"כ, סה״כ, סך הכל, סכום כולל, المجموع, الإجمالي, المجموع الكلي,
    الإجمالي الكلي, مجموع, جمع کل, कुल, कुल योग, รวม, ผลรวม, รวมทั้งหมด, ผลรวมทั้งหมด
"""
# These are also found inside a longer word, as in 北京合计.
_UNSPACED_LABELS = "合计|总计|小计|共计|汇总|合計|總計|総計|小計|集計|加總|총합계|합계|총계|소계"

_LABELS = {label.strip().casefold() for label in _SPACED_LABELS.split(",")}
_UNSPACED = re.compile(_UNSPACED_LABELS)
# One word of each label, by which most rows are passed over quickly.
_WORDS = {max(label.split(), key=lambda word: (word in _LABELS, len(word))) for label in _LABELS}
_NO_AMOUNT = re.compile(rf"\s*-?\s*|{ACCOUNTING_ZERO}")
_MAX_LABEL = 60

_Key = tuple[int, str]
"""A column, and the decimal mark with which its cells were read."""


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


class Verdict(Enum):
    DATA = auto()
    TOTAL = auto()
    UNCLEAR = auto()


@dataclass
class _Sum:
    value: Decimal = Decimal()
    terms: int = 0
    last_place: Decimal = Decimal(1)

    def add(self, amount: Decimal) -> None:
        self.value += amount
        self.terms += 1
        self.last_place = min(self.last_place, _last_place(amount))

    def explains(self, shown: Decimal) -> bool:
        """Whether the sum matches a total.

        A spreadsheet adds before it rounds, so each cell may be off by half its last place.
        """
        rounding = (self.terms * self.last_place + _last_place(shown)) / 2
        return bool(shown and self.value) and abs(shown - self.value) < rounding


class Totals:
    """Judges each row in turn.

    Adding up is slow, so `second_pass` goes over the table only as far as a row named like a total.
    """

    def __init__(self, second_pass: Iterator[Record]) -> None:
        self._second_pass = second_pass
        self._overall: dict[_Key, _Sum] = defaultdict(_Sum)
        self._group: dict[_Key, _Sum] = defaultdict(_Sum)
        self._cells_above: set[str] = set()

    def judge(self, line: int, row: Row) -> Verdict:
        if not _mentions_total(" ".join(row)):
            return Verdict.DATA
        labels = [_plain(cell) for cell in row if len(cell) <= _MAX_LABEL and _mentions_total(cell)]
        if not labels:
            return Verdict.DATA
        self._add_rows_above(line)
        is_named, adds_up = any(map(self._names_a_total, labels)), self._adds_up(row)
        if not is_named and not adds_up:
            self._add(row)
            return Verdict.DATA
        self._group.clear()
        self._cells_above.clear()
        return Verdict.TOTAL if is_named and adds_up else Verdict.UNCLEAR

    def is_sum_without_label(self, line: int, row: Row) -> bool:
        if not all(AMOUNT.fullmatch(cell) or _NO_AMOUNT.fullmatch(cell) for cell in row):
            return False
        self._add_rows_above(line)
        return self._adds_up(row, min_terms=2)

    def _names_a_total(self, label: str) -> bool:
        """Whether it is just a word for total, or is like `North Total` below rows of `North`."""
        if label in _LABELS or _UNSPACED.fullmatch(label.replace(" ", "")):
            return True
        group, _, word = label.rpartition(" ")
        return group in self._cells_above and (word in _LABELS or bool(_UNSPACED.fullmatch(word)))

    def _adds_up(self, row: Row, min_terms: int = 1) -> bool:
        """Whether any column is the sum of the cells above it. Others may hold averages."""
        # Left of the label there may be a row number, and 1 and 2 add up to 3.
        label = next((n for n, cell in enumerate(row) if _mentions_total(cell)), 0)
        cells = [""] * label + row[label:] if any(row[label + 1 :]) else row
        return any(
            sums[key].terms >= min_terms and sums[key].explains(amount)
            for key, amount in _amounts(cells)
            for sums in (self._group, self._overall)
        )

    def _add_rows_above(self, line: int) -> None:
        for earlier, row in self._second_pass:
            if earlier == line:
                return
            self._add(row)

    def _add(self, row: Row) -> None:
        self._cells_above = {_plain(cell) for cell in row}
        for key, amount in _amounts(row):
            self._group[key].add(amount)
            self._overall[key].add(amount)


def _plain(cell: str) -> str:
    return " ".join(cell.casefold().strip(" *:：").split())


def _mentions_total(text: str) -> bool:
    if not _WORDS.isdisjoint(text.casefold().replace(":", " ").replace("*", " ").split()):
        return True
    return not text.isascii() and bool(_UNSPACED.search("".join(text.split())))


def _last_place(amount: Decimal) -> Decimal:
    return Decimal(1).scaleb(int(amount.as_tuple().exponent))


def _amounts(row: Row) -> Iterator[tuple[_Key, Decimal]]:
    for column, cell in enumerate(row):
        if len(cell) > _MAX_LABEL or not (found := AMOUNT.fullmatch(cell)):
            continue
        exponent = found["exponent"] or ""
        is_negative = re.search("[-−(]", cell.replace(exponent, ""))
        for mark in ".,":
            if found["digits"].count(mark) <= 1:
                digits = re.sub(rf"[^\d{mark}]", "", found["digits"]).replace(",", ".")
                number = Decimal(digits + exponent)
                yield (column, mark), -number if is_negative else number
