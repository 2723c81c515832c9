"""Files as people save them give the right table, or an error that names the cause."""

import pytest

from mcp_tools import ToolError
from tests.toolpacks.sheets import CLEAN, SAVED
from tests.toolpacks.tabular import Data, column


@pytest.fixture
def data(tmp_path):
    return Data(tmp_path)


@pytest.fixture
def preview(data):
    async def preview(content, name="a.csv", **options):
        return await data.preview(data.file(content, name, **options))

    return preview


ENCODED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "padded": CLEAN.replace("Zoë", " Zoë "),
    "accounting": CLEAN.replace("1234.5", '"$1,234.50"').replace("-5.25", "($5.25)"),
}


@pytest.mark.parametrize("form", SAVED | ENCODED)
async def test_a_csv_as_spreadsheets_save_it(preview, form):
    found = await preview((SAVED | ENCODED)[form])
    assert found["columns"] == {"zip": "VARCHAR", "name": "VARCHAR", "amount": "DECIMAL(38,2)"}
    assert found["rows"] == [["007", "Zoë", 1234.5], ["010", "a\nb", -5.25]]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["9007199254740993", "-5"], {}, [2**53 + 1, -5]),
        (["12345678901234567.89"], {}, ["12345678901234567.89"]),
        (["0.30000000000000004", "1e-05"], {}, [0.30000000000000004, 1e-05]),
        (["1,234", "1,5"], {}, [1.234, 1.5]),
        (["1,234", "1,234,567"], {}, [1234, 1234567]),
        (["1,234"], {"decimal": "."}, [1234]),
        (["1.234", "0.125"], {}, [1.234, 0.125]),
        (["1.5"], {"decimal": ","}, [1.5]),
        (["R$ 1.000,00", "R$ 999,00", "-R$ 5,00"], {}, [1000, 999, -5]),
        (["12,50 €", "(3,00 €)"], {}, [12.5, -3]),
        (["12%", "5%"], {}, [12, 5]),
        (["+5", "(500)", "１２"], {}, [5, -500, 12]),
        (["12345678901234567890", "5"], {}, [12345678901234567890, 5]),
        (["0.12345678901234567", "1"], {}, ["0.12345678901234567", 1]),
        (["5-Jan-24", "10-OCT-99"], {}, ["2024-01-05", "1999-10-10"]),
        (["2024年10月5日", "2024年9月30日"], {}, ["2024-10-05", "2024-09-30"]),
        (["2024년 9월 30일"], {}, ["2024-09-30"]),
        (["01/02/24"], {"date_order": "dmy"}, ["2024-02-01"]),
        (["March 5, 2024 9:05pm"], {}, ["2024-03-05 21:05:00"]),
        (["2024-01-01T23:00:00-05:00"], {}, ["2024-01-02 04:00:00+00"]),
        (["2024-01-01T23:00:00.1234567Z"], {}, ["2024-01-01 23:00:00.123457+00"]),
        (["Mon, 1 Jan 2024 23:00:00 +0530"], {}, ["2024-01-01 17:30:00+00"]),
        (["9:30 AM", "5:00 PM"], {}, ["09:30:00", "17:00:00"]),
        (["1\u00a0234,5", "−2"], {}, [1234.5, -2]),
        (["1", "N/A"], {}, [1, None]),
        (["1", "?"], {"nulls": ["?"]}, [1, None]),
        (["1 200", "3", "5.25-"], {}, [1200, 3, -5.25]),
        (["1.10", "1.1"], {"text_columns": ["v"]}, ["1.10", "1.1"]),
        (["TRUE", "false"], {}, [True, False]),
        (["01/02/2024", "13/02/2024"], {}, ["2024-02-01", "2024-02-13"]),
        (["1/2/2024 1:30 PM", "2/13/2024"], {}, ["2024-01-02 13:30:00", "2024-02-13 00:00:00"]),
        (["01/02/2024"], {"date_order": "mdy"}, ["2024-01-02"]),
        (["2024-01-02T03:04:05.5"], {}, ["2024-01-02 03:04:05.5"]),
        (["2024-01-02", "3 Feb 2024"], {}, ["2024-01-02", "2024-02-03"]),
    ],
)
async def test_a_column_with_one_reading_gets_its_type(preview, cells, options, expected):
    assert [v for _, v in (await preview(column(*cells), **options))["rows"]] == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12"],
        ["NA", "DE"],
        ["123456789012345678901234567890"],
        ["+4930123456"],
        ["12E3"],
        ["09:30", "17:05"],
        ["12 Main St", "7", "Elm Road"],
    ],
)
async def test_codes_and_words_are_text(data, cells):
    found = await data.query("SELECT max(v) FROM t", data.file(column(*cells)))
    assert found == [[max(cells)]]


async def test_each_column_has_its_own_decimal_mark(data):
    content = "Menge\tPreis\tVersion\n1.200\t0,5\t3.9\n15.000\t1,5\t3.1\n950\t2\t4.2\n"
    with pytest.raises(ToolError, match=r"AMBIGUOUS.*'1\.200'"):
        await data.query("SELECT sum(Menge) FROM t", data.file(content, "a.tsv"))
    settled = data.file(content, "a.tsv", decimal=",")
    assert await data.query("SELECT sum(Menge), max(Version) FROM t", settled) == [[17150, 4.2]]


@pytest.mark.parametrize(
    ("rows", "total"),
    [
        ("Aspirin,0 / Total Care Mouthwash,0 / Soap,4", [3, 4]),
        ("Crest,5 / Colgate Total,12", [2, 17]),
        ("a,100 / b,200 / Итого,300", [2, 300]),
        ("a,100 / b,200 / 合 计,300", [2, 300]),
        ("a,100 / b,200 / Genel Toplam:,300", [2, 300]),
        ("a,33 / b,33 / c,33 / Total,100", [3, 99]),
        ("a,33.3 / b,33.3 / c,33.3 / TOTAL,100", [3, 99.9]),
        ("a,5 / Total,5", [1, 5]),
        ("N,1 / N,2 / N Total,3 / S,4 / S Total,4 / Grand Total,7", [3, 7]),
    ],
)
async def test_totals_are_not_counted_twice(data, rows, total):
    file = data.file("k,v\n" + rows.replace(" / ", "\n"))
    assert await data.query("SELECT count(*), sum(v) FROM t", file) == [total]


@pytest.mark.parametrize(
    ("rows", "line", "with_it", "without"),
    [
        ("Colgate Max,12 / Colgate Total,12 / Crest,5", 3, 29, 17),
        ("BP,1 / Eni,2 / Total,30", 4, 33, 3),
        ("Total,3 / a,1 / b,2", 2, 6, 3),
        ("a,0 / Total,0 / b,1", 3, 1, 1),
        ("a,1 / b,2 / 北京合计,3", 4, 6, 3),
        ("a,1 / b,2 / ,3", 4, 6, 3),
        ("a,1 / b,3 / Average,2", 4, 6, 4),
        ("a,1 / b,2 / Balance:,10", 4, 13, 3),
    ],
)
async def test_a_row_that_may_be_a_total_is_asked_about(data, rows, line, with_it, without):
    content, sql = "k,v\n" + rows.replace(" / ", "\n"), "SELECT sum(v) FROM t"
    with pytest.raises(ToolError, match=f"AMBIGUOUS: a.csv: Line {line}") as caught:
        await data.query(sql, data.file(content))
    assert f"all_rows: true. If not, give skip_lines: [{line}]" in caught.value.next
    assert await data.query(sql, data.file(content, all_rows=True)) == [[with_it]]
    assert await data.query(sql, data.file(content, skip_lines=[line])) == [[without]]


async def test_row_numbers_are_no_sign_of_a_total(preview):
    with pytest.raises(ToolError, match="AMBIGUOUS"):
        await preview("id,firm,n\n1,BP,50\n2,Eni,60\n3,Total,7\n")


@pytest.mark.parametrize(
    ("content", "header_row", "rows"),
    [
        ("Ann,5\nBob,7\n", 0, 2),
        ("Details,Values\nitem,amount\nTea,5\nMilk,7\n", 2, 2),
        ("Report,Sales\nBy,Ann\n\nname,city\nBob,Paris\n", 4, 1),
        ("2024-01-05,Ann\n2024-01-06,Bob\n", 0, 2),
        ("Account,12345\nday,amount\nx,5\n", 2, 1),
        ("Owner,Ann\nday,text,amount\nx,y,5\n", 2, 1),
        ("Owner,Ann,\nday,text,amount\nx,y,z\n", 2, 1),
    ],
)
async def test_an_unclear_header_is_asked_for(preview, content, header_row, rows):
    with pytest.raises(ToolError) as caught:
        await preview(content)
    assert "header_row" in caught.value.message + caught.value.next
    assert (await preview(content, header_row=header_row))["total_rows"] == rows


@pytest.mark.parametrize(
    ("content", "options", "names", "rows"),
    [
        ("a,b,c\n1,2,3\n4\n", {}, "a b c", [[1, 2, 3], [4, None, None]]),
        ("a,A,,b\n1,2,3,4\n", {}, "a A_2 column3 b", [[1, 2, 3, 4]]),
        (",a\n0,x\n", {}, "column1 a", [[0, "x"]]),
        ("a,b\n", {}, "a b", []),
        ("amount\n1,5\n2,25\n", {}, "amount", [[1.5], [2.25]]),
        ("land,2023,2024\nDE,1,2\n", {}, "land 2023 2024", [["DE", 1, 2]]),
        ("a,,c\nx,y,z\nu,v,3\n", {}, "a column2 c", [["x", "y", "z"], ["u", "v", "3"]]),
        ("Name:,Age:\nAnn,5\n", {}, "Name: Age:", [["Ann", 5]]),
        ("Account:,12345\nday,sum\nx,5\n", {}, "day sum", [["x", 5]]),
        ("a,b\nx,1.25\ny,2.25\nSum,3.51\n", {}, "a b", [["x", 1.25], ["y", 2.25]]),
        ("a,b\nx,1\ny,2\nSum,3\n", {"all_rows": True}, "a b", [["x", 1], ["y", 2], ["Sum", 3]]),
        ("a,b\nx,1\nMy Total,2\n", {}, "a b", [["x", 1], ["My Total", 2]]),
        (
            "a,b\n\nTo: x,\ny,1\n\nAnn Lee,\n",
            {},
            "a b",
            [["To: x", None], ["y", 1], ["Ann Lee", None]],
        ),
        ("a,b\nx,-\ny,2\n", {}, "a b", [["x", None], ["y", 2]]),
        ("a,b\n,(5.5)\ny,2\n", {}, "a b", [[None, -5.5], ["y", 2]]),
        ("a,b\n,m\ny,f\n", {}, "a b", [[None, "m"], ["y", "f"]]),
        ("1,2\n3,4\n", {"header_row": 0}, "column1 column2", [[1, 2], [3, 4]]),
        ("x,y\na,b\n1,2\n", {"header_row": 2}, "a b", [[1, 2]]),
        ("a\n東京\n".encode("shift_jis"), {"encoding": "shift_jis"}, "a", [["東京"]]),
    ],
)
async def test_odd_shapes(preview, content, options, names, rows):
    found = await preview(content, **options)
    assert (list(found["columns"]), found["rows"]) == (names.split(), rows)


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.csv", "n\n" + "1\n" * 25_000 + "1.5\n", {"n": "DECIMAL(38,1)"}),
        ("a.csv", "n\n" + "1\n" * 25_000 + "007\n", {"n": "VARCHAR"}),
        ("a.jsonl", '{"n":1}\n' * 25_000 + '{"n":"x","m":1}', {"n": "VARCHAR", "m": "BIGINT"}),
    ],
    ids=["fraction", "id", "key"],
)
async def test_the_last_row_counts_for_the_type(preview, name, content, columns):
    found = await preview(content, name)
    assert (found["columns"], found["total_rows"]) == (columns, 25_001)


async def test_a_given_encoding_is_the_only_one_tried(preview):
    with pytest.raises(ToolError, match="INVALID_FILE"):
        await preview("a\né\n".encode("cp1252"), encoding="shift_jis")


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("北京", "gbk"), ("髙橋", "cp932"), ("Москва", "cp1251"), ("Łódź", "cp1250")],
)
async def test_a_legacy_encoding_is_asked_for_or_set(tmp_path, data, word, encoding):
    file = data.file(f"city\n{word}\n".encode(encoding))
    with pytest.raises(ToolError, match="INVALID_FILE") as caught:
        await data.convert(file, "b.json")
    assert word in caught.value.details["readings"].values()
    assert not (tmp_path / "b.json").exists()
    assert (await Data(tmp_path, encoding).preview(file))["rows"] == [[word]]


ROWS = '{"id": "007", "n": 123456789012345678901, "x": [1.5]}', '{"id": "", "x": "1"}'


@pytest.mark.parametrize(
    "content",
    [
        f"[{','.join(ROWS)}]".encode("utf-16"),
        "\r\n\r\n".join(ROWS).encode("utf-8-sig"),
        f'{{"count": 2, "items": [{",".join(ROWS)}]}}',
    ],
    ids=["array", "lines", "wrapped"],
)
async def test_json_keeps_its_values(preview, content):
    rows = (await preview(content, "a.json"))["rows"]
    assert rows == [["007", 123456789012345678901, [1.5]], ["", None, "1"]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", "\n", "no header"),
        ("a.csv", "a,b\n1,2\n3,4,5\n", "line 3 has 3 cells"),
        ("a.csv", "a,b\n3,4,5\n", "line 2 has 3 cells"),
        ("a.csv", "a,b\nx,y,z\nu,v,w\n", "line 2 has 3 cells"),
        ("a.csv", 'a,b\n1,"2\n3,4\n', "line 2"),
        ("a.csv", b"PK\x03\x04\x00\x00", "not text"),
        ("a.json", '[{"a": 1},\n{"a": }]', "line 2"),
        ("a.json", '[{"a": 1, "a": 2}]', "twice"),
        ("a.json", '{"a": [{"x": 1}], "b": [{"x": 2}]}', "['a', 'b']"),
        ("a.json", "[]", "no rows"),
        ("a.parquet", "a,b", "Cannot read a.parquet"),
        ("a.ods", "", "extension"),
        ("a.xlsx", "a,b", "not an .xlsx"),
        ("a.json", '[{"a": 1},]', "comma after the last"),
        ("a.json", "// rows\n[1]", "comments"),
    ],
)
async def test_a_bad_file_is_refused_with_its_cause(preview, name, content, cause):
    with pytest.raises(ToolError, match="INVALID_FILE") as caught:
        await preview(content, name)
    assert cause in caught.value.message
