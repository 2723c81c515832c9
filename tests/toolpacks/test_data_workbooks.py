"""Workbooks that openpyxl and XlsxWriter wrote."""

import json
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
import xlsxwriter

from mcp_tools import ToolError
from tests.toolpacks.tabular import Data
from toolpacks.data import exploring
from toolpacks.data._pack import Source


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
