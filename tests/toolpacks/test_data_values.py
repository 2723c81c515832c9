"""No query computes with a column that has two readings, and no conversion alters a value."""

import json

import pytest

from mcp_tools import ToolError
from tests.toolpacks.tabular import Data, column
from toolpacks.data import exploring
from toolpacks.data.sources import Source


@pytest.fixture
def data(tmp_path):
    return Data(tmp_path)


@pytest.mark.parametrize(
    ("cells", "options", "largest"),
    [
        (["1,250", "950"], {"decimal": "."}, 1250),
        (["1.200", "950"], {"decimal": ","}, 1200),
        (["3.9", "3.10", "3.1"], {"decimal": "."}, 3.9),
        (["612 345 678"], {"decimal": "."}, 612345678),
        (["9", "10", "unknown", "unknown", "unknown"], {"nulls": ["unknown"]}, 10),
        (["9", "10", "#DIV/0!"], {"nulls": ["#DIV/0!"]}, 10),
        (["01/02/2024", "02/01/2024"], {"date_order": "dmy"}, "2024-02-01"),
        (["13/02/24"], {"date_order": "ymd"}, "2013-02-24"),
        (["2024-02-30", "2024-02-01"], {"nulls": ["2024-02-30"]}, "2024-02-01"),
        *(
            (cells, {"text_columns": ["v"]}, max(cells))
            for cells in [
                ["1.5", "1,5"],
                ["$5", "€5"],
                ["0.5", "12%"],
                ["9 kg", "10 kg"],
                ["9:30", "10:15"],
                ["5-Jan-50"],
                ["05Jan2024", "10Feb2024"],
                ["1.2.3", "1.10.0"],
                ["Jan 2024", "Feb 2024"],
                ["5 janv. 2024", "10 mars 2024"],
                ["13/02/2024", "02/13/2024"],
                ["2024-01-01 10:00", "2024-01-01 10:00Z"],
                ["1e-05", "9007199254740993"],
            ]
        ),
    ],
)
async def test_a_column_with_no_single_reading_is_asked_about(data, cells, options, largest):
    content, sql = column(*cells), "SELECT max(v) FROM t"
    with pytest.raises(ToolError, match="AMBIGUOUS: t: Column 'v'") as caught:
        await data.query(sql, data.file(content))
    assert next(iter(options)) in caught.value.next
    assert [v for _, v in (await data.preview(data.file(content)))["rows"]] == cells
    assert await data.query(sql, data.file(content, **options)) == [[largest]]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT sum(v) FROM t",
        "SELECT sum(TRY_CAST(t.V AS DOUBLE)) FROM t",
        "SELECT k FROM t WHERE v > '5'",
        "SELECT k FROM t WHERE v = '1200'",
        "SELECT v AS w FROM t ORDER BY w",
        "FROM t ORDER BY 2",
        "SELECT v FROM t ORDER BY ALL",
        "SELECT max(COLUMNS(*)) FROM t",
        "SELECT max(#2) FROM t",
        "SELECT max(b) FROM t AS u(a, b)",
        "WITH u(a, b) AS (FROM t) SELECT max(b) FROM u",
        "SELECT max(w) FROM (SELECT * RENAME (v AS w) FROM t)",
        "SELECT max(w) FROM (SELECT '1' AS w UNION SELECT v FROM t)",
        "SELECT '5' < (SELECT v FROM t LIMIT 1)",
        "SELECT * REPLACE (v::DOUBLE AS v) FROM t",
        "SELECT max(t) FROM t",
        "SUMMARIZE t",
    ],
)
async def test_no_way_of_computing_with_it_gets_through(data, sql):
    with pytest.raises(ToolError, match="AMBIGUOUS"):
        await data.query(sql, data.file(column("1.200", "950")))


@pytest.mark.parametrize(
    ("sql", "first"),
    [
        ("FROM t", ["r0", "1.200"]),
        ("SELECT v FROM t ORDER BY k DESC", ["950"]),
        ("SELECT k, count(*) FROM t GROUP BY 1 ORDER BY 1", ["r0", 1]),
    ],
)
async def test_it_can_be_listed_and_the_other_columns_used(data, sql, first):
    assert (await data.query(sql, data.file(column("1.200", "950"))))[0] == first


async def test_its_profile_has_no_range(data):
    found = await exploring.profile(data.ctx, data.file(column("1.200", "950")))
    assert "max" not in found["columns"][1]
    assert "decimal" in found["notes"][0]


@pytest.mark.parametrize("extension", ["json", "sqlite", "parquet"])
async def test_numbers_stored_as_text_are_not_sorted_as_text(data, extension):
    name = f"b.{extension}"
    await data.convert(data.file('[{"v": "9"}, {"v": "10"}]', "a.json"), name)
    with pytest.raises(ToolError, match="stored as text"):
        await data.query("SELECT max(v) FROM t", name)
    assert await data.query("SELECT max(v) FROM t", Source(path=name, decimal=".")) == [[10]]
    sql = "SELECT v, max(v::INT), count(v) FROM t JOIN t u USING (v) WHERE v = '9' GROUP BY v"
    assert await data.query(sql, name) == [["9", 9, 1]]


async def test_dates_in_json_are_in_order_of_time(data):
    file = data.file('["2024-01-01T23:00:00-05:00", "2024-01-02T01:00:00Z"]', "a.json")
    assert await data.query("SELECT max(value) FROM t", file) == [["2024-01-02 04:00:00+00"]]


KEPT_AS_TEXT = [
    ["3.9", "3.10", "3.1"],
    ["1.200", "950"],
    ["$5.00", "$7.25"],
    ["12%", "5%"],
    ["5", "N/A"],
    ["5-Jan-24"],
    ["2024-01-01T23:00:00-05:00"],
    [" a ", "b"],
]


@pytest.mark.parametrize("cells", KEPT_AS_TEXT)
async def test_converting_keeps_what_a_type_would_drop(data, cells):
    await data.convert(data.file(column(*cells)), "b.parquet")
    rows = json.loads(await data.convert("b.parquet", "c.json"))
    assert [row["v"] for row in rows] == cells


async def test_converting_keeps_the_digits_of_a_number(data):
    file = data.file(column("3.9", "3.11", "4"))
    assert await data.convert(file, "b.csv") == b"k,v\r\nr0,3.9\r\nr1,3.11\r\nr2,4\r\n"
    written = await data.convert(file, "b.jsonl")
    assert [line.split()[-1] for line in written.splitlines()] == [b"3.9}", b"3.11}", b"4}"]


async def test_converting_json_keeps_the_type_of_each_value(data):
    lines = '{"a": 1, "b": 3.10, "c": "13/02/2024"}\n{"a": "1", "b": 2.5, "c": ""}\n'
    assert (await data.convert(data.file(lines, "a.jsonl"), "b.jsonl")).decode() == lines


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        (["3.9", "3.1"], ["3.9", "3.10"], [("3.1", "3.10")]),
        (["3.1"], ["3.10"], [("3.1", "3.10")]),
        (["$5"], ["€5"], [("$5", "€5")]),
        (["1.5", "2.25"], ["1.5", "N/A"], [("2.25", "N/A")]),
        (["13/02/2024", "14/02/2024"], ["13/02/2024", "soon"], [("14/02/2024", "soon")]),
        (["1234.50", "5"], ["1.234,50", "5,00"], []),
        (["13/02/2024"], ["2024-02-13"], []),
    ],
)
async def test_comparing_sees_each_change_and_no_other(data, old, new, changes):
    files = data.file(column(*old)), data.file(column(*new), "b.csv")
    assert await data.changes(*files) == changes


async def test_numbers_are_compared_by_value_when_they_are_known_to_be_numbers(data):
    old = data.file(column("3.10"))
    assert await data.changes(old, data.file(column("3.1"), "b.csv", decimal=".")) == []
    assert await data.changes(old, data.file('[{"k": "r0", "v": 3.1}]', "b.json")) == []


@pytest.mark.parametrize(
    ("cells", "amounts"),
    [
        ([" $ 1,200.50 ", " $ -   ", " $ (5.25)"], [1200.5, 0, -5.25]),
        (["$5", "$-", "$ –"], [5, 0, 0]),
        ([" 1.200,50 € ", " -   € "], [1200.5, 0]),
        ([" CHF -   ", " CHF -   "], [0, 0]),
        ([" 1,200.50 ", " -   ", " (5.25)"], [1200.5, 0, -5.25]),
        (["5", "-", " - "], [5, None, None]),
    ],
)
async def test_an_accounting_dash_is_zero(data, cells, amounts):
    rows = await data.query("SELECT v FROM t", data.file(column(*cells)))
    assert rows == [[amount] for amount in amounts]


async def test_an_accounting_dash_hides_no_total_and_makes_no_header(data):
    file = data.file("k,a,b\nx, $ -   , $ -   \ny, $ 2.00 , $ -   \nz, $ 3.00 , $ 1.00 \n")
    assert await data.query("SELECT sum(a), count(b) FROM t", file) == [[5, 3]]
    file = data.file("k,a,b\nx, $ 2.00 , $ -   \ny, $ 3.00 , $ -   \n, $ 5.00 , $ -   \n")
    with pytest.raises(ToolError, match="may be data, or a total"):
        await data.query("SELECT sum(a) FROM t", file)
