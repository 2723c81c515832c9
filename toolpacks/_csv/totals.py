"""Telling a row of totals, which would count everything twice, from data with a name like one."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto

from toolpacks._csv.layout import ACCOUNTING_ZERO, AMOUNT, Record, Row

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

Key = tuple[int, str]
"""A column, and the decimal mark with which its cells were read."""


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
        self._overall: dict[Key, _Sum] = defaultdict(_Sum)
        self._group: dict[Key, _Sum] = defaultdict(_Sum)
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


def _amounts(row: Row) -> Iterator[tuple[Key, Decimal]]:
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
