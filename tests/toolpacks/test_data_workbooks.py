"""Workbooks that openpyxl and XlsxWriter wrote."""

import json
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
import xlsxwriter

from mcp_tools import ToolError
from tests.toolpacks.tabular import Data
from toolpacks.data import exploring
from toolpacks.data.sources import Source


def with_openpyxl(path, sheets, merged):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(path)


def with_xlsxwriter(path, sheets, merged):
    shown = {date: "d-mmm-yy", datetime: "m/d/yy h:mm", time: "h:mm", timedelta: "[h]:mm"}
    with xlsxwriter.Workbook(path, {"date_1904": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for cells in merged:
                sheet.merge_range(cells, "")
            for y, row in enumerate(rows):
                for x, cell in enumerate(row):
                    style = book.add_format({"num_format": shown.get(type(cell), "General")})
                    if cell == "#DIV/0!":
                        sheet.write_formula(y, x, "=1/0", style, cell)
                    else:
                        sheet.write(y, x, cell, style)


@pytest.fixture
def data(tmp_path):
    return Data(tmp_path)


@pytest.fixture(params=[with_openpyxl, with_xlsxwriter])
def save(request, tmp_path):
    def save(rows, *, merged=(), **others):
        request.param(tmp_path / "a.xlsx", {"Sales": rows, **others}, merged)
        return "a.xlsx"

    return save


async def test_cells_keep_their_values(data, save):
    cells = {
        "zip": ("007", "007"),
        "long id": ("12345678901234567890", "12345678901234567890"),
        "whole": (999_999_999_999_999, 999_999_999_999_999),
        "huge": (1.5e20, 1.5e20),
        "weight": (1.234, 1.234),
        "day": (date(2024, 2, 1), "2024-02-01"),
        "moment": (datetime(2024, 2, 1, 9, 30, 1), "2024-02-01 09:30:01"),
        "clock": (time(9, 30), "09:30:00"),
        "span": (timedelta(hours=36), "36:00:00"),
        "paid": (True, True),
    }
    file = save([list(cells), [stored for stored, _ in cells.values()]])
    expected = {name: read for name, (_, read) in cells.items()}
    assert await data.query("FROM t", file) == [list(expected.values())]
    assert json.loads(await data.convert(file, "b.json")) == [expected]


async def test_digits_stored_as_text_add_up_and_are_converted_as_text(data, save):
    file = save([["n"], ["9"], ["10"]])
    assert await data.query("SELECT max(n) FROM t", file) == [[10]]
    assert json.loads(await data.convert(file, "b.json")) == [{"n": "9"}, {"n": "10"}]


async def test_a_sheet_is_chosen_by_name(data, save):
    file = save([["a"], [1]], Costs=[["b"], [2]], Empty=[])
    with pytest.raises(ToolError, match=r"\['Sales', 'Costs'\]") as caught:
        await data.preview(file)
    assert "table" in caught.value.next
    assert await data.query("SELECT b FROM t", Source(path=file, table="Costs")) == [[2]]
    with pytest.raises(ToolError, match="NOT_FOUND"):
        await data.preview(Source(path=file, table="Tax"))
    listed = (await exploring.list_tables(data.ctx, file))["tables"]
    assert {"name": "Costs", "kind": "sheet"} in listed


async def test_a_report_with_a_title_merged_cells_and_a_total(data, save):
    rows = [
        [None, "Sales report"],
        [],
        [None, "region", "Sales"],
        [None, None, "Q1", "Q2"],
        [None, "North", 1, 2],
        [None, None, 3, 4],
        [None, "South", 5, 6],
        [None, "Total", 9, 12],
    ]
    file = save(rows, merged=["B1:D1", "B3:B4", "C3:D3", "B5:B6"])
    sql = "SELECT region, sum(Q1 + Q2) FROM t GROUP BY 1 ORDER BY 1"
    assert await data.query(sql, file) == [["North", 10], ["South", 11]]


async def test_a_number_that_spans_rows_is_asked_about(data, save):
    file = save([["item", "n"], ["a", 5], ["b"]], merged=["B2:B3"])
    with pytest.raises(ToolError, match="spans rows"):
        await data.query("SELECT sum(n) FROM t", file)
    for choice, total in {"once": 5, "repeat": 10}.items():
        source = Source(path=file, merged_numbers=choice)
        assert await data.query("SELECT sum(n) FROM t", source) == [[total]]


async def test_an_error_cell_is_not_taken_for_a_blank(data, save):
    file = save([["n"], [1], ["#DIV/0!"], [2]])
    with pytest.raises(ToolError, match="#DIV/0!"):
        await data.query("SELECT sum(n) FROM t", file)
    assert await data.query("SELECT sum(n) FROM t", Source(path=file, nulls=["#DIV/0!"])) == [[3]]


async def test_a_formula_with_no_result_is_not_taken_for_zero(data, save):
    file = save([["n", "double"], [2, "=A2*2"]])
    assert await data.query("FROM t", file) == [[2, "=A2*2"]]
    with pytest.raises(ToolError, match="never calculated"):
        await data.query("SELECT sum(double) FROM t", file)


async def test_a_formula_gives_its_stored_result(data):
    with xlsxwriter.Workbook(data.root / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "n")
        sheet.write_formula("A2", "=2*2", None, 4)
    assert await data.query("SELECT sum(n) FROM t", "a.xlsx") == [[4]]


async def test_a_stray_cell_in_the_far_corner_is_refused(data):
    with xlsxwriter.Workbook(data.root / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "n")
        sheet.write("XFD1048576", "x")
    with pytest.raises(ToolError, match="TOO_LARGE"):
        await data.preview("a.xlsx")


def formatted(data, *cells):
    """A workbook whose column `v` has these pairs of a value and its number format."""
    with xlsxwriter.Workbook(data.root / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["k", "v"])
        for row, (stored, shown) in enumerate(cells, 1):
            sheet.write(row, 0, f"r{row}")
            sheet.write(row, 1, stored, book.add_format({"num_format": shown}))
    return "a.xlsx"


@pytest.mark.parametrize(
    ("stored", "shown", "read"),
    [
        (2134, "00000", "02134"),
        (2134, "[$-409]00000;@", "02134"),
        (21341234, r"00000\-0000", "02134-1234"),
        (21341234, r"[<=99999]00000;00000\-0000", "02134-1234"),
        (12345678, "000-00-0000", "012-34-5678"),
        (612345678, '0#" "##" "##" "##" "##', "06 12 34 56 78"),
        (301234, r"\0#", "0301234"),
        (90210, "00000", 90210),
        (0, "0", 0),
        (2.5, "00000", 2.5),
        (-5, "000", -5),
        (5, "00.00", 5),
        (1234.567, '"$"#,##0.00', 1234.567),
        (0.12, "0%", 0.12),
    ],
)
async def test_a_format_gives_a_number_only_its_leading_zeros(data, stored, shown, read):
    file = formatted(data, (stored, shown))
    assert await data.query("SELECT max(v) FROM t", file) == [[read]]
    assert json.loads(await data.convert(file, "b.json")) == [{"k": "r1", "v": read}]


@pytest.mark.parametrize(
    ("first", "second", "listed"),
    [
        ((5, '"$"#,##0.00'), (7.5, "[$€-407] #,##0.00"), ["5 $", "7.5 €"]),
        ((5, 7), (7, r"#,##0\ [$CHF]"), ["5 $", "7 CHF"]),
        ((5, "£0"), ("€7", "@"), ["5 £", "€7"]),
        ((5, '0" kg"'), (7, '0" lb"'), ["5 kg", "7 lb"]),
    ],
)
async def test_numbers_formatted_in_several_units_are_not_added(data, first, second, listed):
    file = formatted(data, first, second)
    with pytest.raises(ToolError, match=r"AMBIGUOUS.*mixes the units"):
        await data.query("SELECT sum(v) FROM t", file)
    source = Source(path=file, text_columns=["v"])
    assert await data.query("SELECT v FROM t", source) == [[cell] for cell in listed]


async def test_one_currency_in_several_formats_is_added(data):
    accounting = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'
    formats = [
        accounting,
        "[$$-409]#,##0.00;[Red]-[$$-409]#,##0.00",
        r"\+$0",
        '$0.0,"K"',
        "General",
    ]
    file = formatted(data, *((2, shown) for shown in formats))
    assert await data.query("SELECT sum(v) FROM t", file) == [[10]]


async def test_one_format_has_one_unit(data):
    days = '[=1]0" day";0" days"'
    assert await data.query("SELECT sum(v) FROM t", formatted(data, (1, days), (2, days))) == [[3]]


async def test_spaces_around_a_word_are_ignored_except_by_convert(data, save):
    file = save([["name"], ["Ann "], [" Ann"], ["Ann\u00a0"]])
    assert await data.query("SELECT count(*) FROM t WHERE name = 'Ann'", file) == [[3]]
    assert json.loads(await data.convert(file, "b.json"))[0] == {"name": "Ann "}
    assert await data.query("FROM t", data.file("name\nAnn\u00a0\n")) == [["Ann"]]
