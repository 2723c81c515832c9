import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mcp_tools import ToolError
from tests.toolpacks.sheets import SAVED
from toolpacks.text.documents import convert_format, query_json, validate_json
from toolpacks.text.formats.tables import CsvOptions

TRICKY = [
    "NO",
    "y",
    "1:30",
    "1e3",
    "089",
    "0o17",
    "~",
    "<<",
    "=",
    "2026-01-01",
    "a\x85b",
    " a\n",
    "",
]
STRINGS = st.sampled_from(TRICKY) | st.text()
SCALARS = STRINGS | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(STRINGS, inner), max_leaves=8
)
LAUGHS = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
MERGED_LAUGHS = LAUGHS.replace("[", "{<<: [").replace("]", "]}")
PEOPLE = [{"id": "007", "name": "Zoë, B; C"}, {"id": "8", "name": ""}]


def read(text, format):
    return json.loads(convert_format(text, format, "json")["text"])


def write(data, format):
    return convert_format(json.dumps(data), "json", format)["text"]


@pytest.mark.parametrize("format", ["json", "yaml", "toml"])
@given(data=st.dictionaries(STRINGS, VALUES, max_size=4))
def test_a_round_trip_changes_nothing(format, data):
    back = read(write(data, format), format)
    assert json.dumps(back, sort_keys=True) == json.dumps(data, sort_keys=True)


def test_yaml_is_written_for_old_readers_too():
    assert yaml.safe_load(write(TRICKY, "yaml")) == TRICKY


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[NO, on, 22:22, 0644, 2026-01-01]", ["NO", "on", "22:22", "0644", "2026-01-01"]),
        ("[1e3, 0x1f, ~, True, '1', !!str 2, !!float 3]", [1000.0, 31, None, True, "1", "2", 3.0]),
        ("200: ok\nempty:", {"200": "ok", "empty": None}),
        ("- &a {x: 1, y: 1}\n- {y: 2, <<: *a}", [{"x": 1, "y": 1}, {"x": 1, "y": 2}]),
        ("\ufeffa: 1\r\n---\r\nb: 2\r\n", [{"a": 1}, {"b": 2}]),
    ],
)
def test_reading_yaml(text, expected):
    assert read(text, "yaml") == expected


@pytest.mark.parametrize(
    "text",
    [
        'id,name\n007,"Zoë, B; C"\n8,\n',
        '\ufeffid;name\r\n007;"Zoë, B; C"\r\n;\r\n8;\r\n\r\n',
        'id, name\n007, "Zoë, B; C"\n8, \n',
        "id\tname\r007\tZoë, B; C\r8\r",
        "sep=|\r\nid|name\r\n007|Zoë, B; C\r\n8|",
        '\nid, name,,\n007,"Zoë, B; C",,\n8,,,\n',
    ],
)
def test_csv_as_people_save_it(text):
    assert read(text, "csv") == PEOPLE


@pytest.mark.parametrize("form", SAVED)
def test_csv_as_spreadsheets_save_it(form):
    rows = read(SAVED[form], "csv")
    assert [list(row) for row in rows] == [["zip", "name", "amount"]] * 2
    assert [(row["zip"], row["name"]) for row in rows] == [("007", "Zoë"), ("010", "a\nb")]


def test_csv_for_a_program():
    arguments = {"text": "a\n007\n=1", "from_format": "csv", "to_format": "csv"}
    assert convert_format(**arguments)["text"] == 'a\r\n"=""007"""\r\n\'=1\r\n'
    plain = convert_format(**arguments, csv=CsvOptions(for_spreadsheet=False))
    assert plain == {"text": "a\r\n007\r\n=1\r\n", "notes": []}


def test_text_written_to_csv_stays_text():
    rows = [{"=a": "=1+1", "b": "-5"}, {"b": -5, "c": True}]
    assert write(rows, "csv") == "'=a,b,c\r\n'=1+1,-5,\r\n,-5,true\r\n"
    assert read(write(PEOPLE, "csv"), "csv") == PEOPLE


@pytest.mark.parametrize(
    ("text", "source", "target", "note"),
    [
        ("a: 1 # why", "yaml", "json", "Comments"),
        ("a = 2026-01-01", "toml", "yaml", "ISO 8601"),
        ('[{"a": null}]', "json", "csv", "empty cells"),
        ('[{"a": "@b"}]', "json", "csv", "formula"),
    ],
)
def test_what_a_format_has_no_place_for_is_named(text, source, target, note):
    [found] = convert_format(text, source, target)["notes"]
    assert note in found


@pytest.mark.parametrize(
    ("text", "source", "target", "code", "cause"),
    [
        ('{"a": [null]}', "json", "toml", "LOSSY", "$.a[0]"),
        ("[1]", "json", "toml", "LOSSY", "object"),
        ('[{"a": {}}]', "json", "csv", "LOSSY", "$[0].a"),
        ("[0.12345678901234567890123]", "json", "json", "LOSSY", "0.12345678901234567890123"),
        ("[1e999]", "json", "yaml", "LOSSY", "inf"),
        ("a: .inf", "yaml", "json", "LOSSY", "$.a"),
        ("a: !Ref b", "yaml", "json", "LOSSY", "!Ref"),
        ("!!python/tuple [1]", "yaml", "json", "LOSSY", "python/tuple"),
        ("[1]: a", "yaml", "json", "LOSSY", "line 1"),
        ('{"a": 1, "a": 2}', "json", "yaml", "INVALID_DOCUMENT", "'a'"),
        ("1: a\n'1': b", "yaml", "json", "INVALID_DOCUMENT", "'1'"),
        ("a: 1\n b: 2", "yaml", "json", "INVALID_DOCUMENT", "line 2"),
        ('["\\ud800"]', "json", "json", "INVALID_DOCUMENT", "surrogate"),
        ("a,a\n1,2", "csv", "json", "INVALID_DOCUMENT", "'a'"),
        ("a,b\nx,1\nTotal,9", "csv", "json", "AMBIGUOUS", "Line 3"),
        ("Ann,5\nBob,7", "csv", "json", "AMBIGUOUS", "header"),
        ("a,b\n1,2,3", "csv", "json", "INVALID_DOCUMENT", "line 2"),
        pytest.param(LAUGHS, "yaml", "json", "TOO_LARGE", "aliases", id="laughs"),
        pytest.param(MERGED_LAUGHS, "yaml", "json", "TOO_LARGE", "aliases", id="merged"),
        pytest.param(
            f"[&a {'x' * 9_000}{', *a' * 2_000}]",
            "yaml",
            "json",
            "TOO_LARGE",
            "characters",
            id="long",
        ),
        ("&a [*a]", "yaml", "json", "TOO_LARGE", "itself"),
        pytest.param("[" * 100_000, "json", "yaml", "TOO_LARGE", "deeply", id="deep"),
    ],
)
def test_refusals(text, source, target, code, cause):
    with pytest.raises(ToolError) as caught:
        convert_format(text, source, target)
    assert caught.value.code == code
    assert cause in caught.value.message


@pytest.mark.parametrize("query", ["$.a", "length(`1`)", "nothing(@)", "[::0]"])
def test_bad_queries(query):
    with pytest.raises(ToolError, match="INVALID_QUERY"):
        query_json("[1]", query)


SIZES = 'name,n,money,day\nb,9,"1,200",5-Jan-24\na,10,950,10-Feb-24\nTotal,1,1,1-Mar-24\n'


@pytest.mark.parametrize(
    ("query", "answer"),
    [("max([].to_number(n))", "10"), ("sort_by(@, &name)[-1].n", '"9"'), ("[?n=='9'].n", '["9"]')],
)
def test_querying_csv(query, answer):
    assert query_json(SIZES, query, "csv", CsvOptions(all_rows=True)) == answer


@pytest.mark.parametrize(
    "query",
    ["max([].n)", "[].n | max(@)", "[?n > '9']", "max_by(@, &day)", "sum([].to_number(money))"],
)
def test_numbers_and_dates_in_csv_are_not_sorted_as_text(query):
    with pytest.raises(ToolError, match="AMBIGUOUS"):
        query_json(SIZES, query, "csv", CsvOptions(all_rows=True))


def test_a_space_in_a_cell_is_kept():
    assert read("a,b\nx,  indented \n", "csv") == [{"a": "x", "b": "  indented "}]


def test_validation():
    assert validate_json("a = 1", format="toml") == {"valid": True, "problems": []}
    assert "line 2" in validate_json('{\n"a": }')["problems"][0]["message"]
    assert not validate_json('"nobody"', {"format": "email"})["valid"]


def test_a_schema_reads_no_other_document(tmp_path):
    other = tmp_path / "other.json"
    other.write_text("{}")
    for schema in ({"$ref": other.as_uri()}, {"type": "nothing"}):
        with pytest.raises(ToolError, match="INVALID_SCHEMA"):
            validate_json("1", schema)
