import itertools
import json
import time
from decimal import Decimal
from types import SimpleNamespace

import pytest

from mcp_tools.common.exact_json import compact
from mcp_tools.errors import ToolError
from mcp_tools.replies import reply
from mcp_tools.results import Results, select
from tests.results.reading import ADA, LOG, ORDERS, read_all, read_rows, result_of, split, stored


@pytest.fixture
async def orders(results):
    return await stored(results, reply({"cursor": "abc9", "orders": ORDERS}))


async def test_one_find_returns_the_error_in_a_5_mb_log(results):
    half = "INFO request served in good time, as usual, again\r\n" * 50_000
    handle = await stored(results, result_of(f"{half}ERROR disk (.*) full\r\n{half}"))
    [match] = await read_rows(results, handle, find="(.*)")
    assert (match["line"], match["text"]) == (50_001, "ERROR disk (.*) full")
    assert "ERROR" in split(await results.read(handle, ADA, page=match["page"]))[1]


async def test_a_find_that_matches_everything_is_paged(results):
    handle = await stored(results, result_of(LOG))
    header, _ = await read_all(results, handle, find="INFO")
    assert "page=2 and the same find" in header["note"]
    matches = await read_rows(results, handle, find="INFO")
    assert [match["text"] for match in matches] == LOG.splitlines()


async def test_find_shows_a_window_around_each_match_in_a_huge_line(results):
    handle = await stored(results, result_of("first\n" + ("x" * 1_000_000 + "NEEDLE") * 2))
    matches = await read_rows(results, handle, find="NEEDLE")
    assert [(m["line"], m["column"]) for m in matches] == [(2, 1_000_001), (2, 2_000_007)]
    assert all("xNEEDLE" in m["text"] and len(m["text"]) <= 400 for m in matches)


async def test_find_gives_whole_rows_with_their_numbers(results, orders):
    [match] = await read_rows(results, orders, find="failed")
    assert (match["row"], match["value"]) == (1777, ORDERS[1776])
    assert ORDERS[1776] in json.loads(split(await results.read(orders, ADA, page=match["page"]))[1])


async def test_find_looks_beside_the_rows_too(results, orders):
    assert await read_rows(results, orders, find="abc9") == [{"header": "rest", "page": 1}]


@pytest.mark.parametrize("padding", [[], ["x" * 30_000]], ids=["rows", "lines"])
@pytest.mark.parametrize("needle", ['C:\\Users\\"a"', "北京"])
@pytest.mark.parametrize("ascii_only", [True, False])
async def test_find_sees_through_json_escapes(results, padding, needle, ascii_only):
    text = json.dumps([*range(9_000), needle, *padding], ensure_ascii=ascii_only)
    assert len(await read_rows(results, await stored(results, result_of(text)), find=needle)) == 1


async def test_no_match_says_so(results, orders):
    header, pages = await read_all(results, orders, find="FAILED")
    assert (header["total"], pages) == (0, ["[]"])
    assert "literal text" in header["note"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("orders[?status=='failed']", [ORDERS[1776]]),
        ("length(orders)", 3200),
        ("cursor", "abc9"),
        ("{ids: orders[:2].id, cursor: cursor}", {"ids": [1, 2], "cursor": "abc9"}),
        ("orders[?status > `5`]", []),
    ],
)
async def test_select_reads_the_whole_value(results, orders, expression, expected):
    header, [data] = await read_all(results, orders, select=expression)
    assert json.loads(data) == expected
    assert header["truncated"] is False


async def test_select_output_is_paged_and_find_searches_it(results, orders):
    expression = "orders[].[id, status]"
    assert len(await read_rows(results, orders, select=expression)) == 3200
    [match] = await read_rows(results, orders, select=expression, find="failed")
    assert match["value"] == [1777, "failed"]


async def test_a_selected_text_is_read_by_line(results):
    handle = await stored(results, reply({"stdout": LOG}))
    assert "".join((await read_all(results, handle, select="stdout"))[1]) == LOG
    [match] = await read_rows(results, handle, select="stdout", find="2999 ")
    assert match["line"] == 2999


async def test_a_selected_text_with_a_lone_surrogate_stays_sendable(results):
    handle = await stored(results, result_of(json.dumps({"a": "x\n\ud83d", "b": LOG})))
    assert (await read_all(results, handle, select="a"))[1] == ['"x\\n\\ud83d"']


async def test_select_reads_a_json_file_that_came_wrapped(results):
    text = compact(ORDERS)
    handle = await stored(results, result_of(text, structured_content={"content": text}))
    assert await read_rows(results, handle, select="[?status=='failed'].id") == [1777]


async def test_select_keeps_the_digits_of_long_decimals(results):
    text = "[" + '{"x":1.5},' * 4_000 + '{"x":2.00000000000000000000001}]'
    handle = await stored(results, result_of(text))
    for expression in ("[?x > `1.6`] | [0]", "max_by(@, &x)"):
        _, pages = await read_all(results, handle, select=expression)
        assert pages == ['{"x":2.00000000000000000000001}']


async def test_an_empty_selection_names_the_keys_within_the_budget(store):
    results = Results(store, 1_000)
    handle = await stored(results, reply({"orders": ORDERS, "😀" * 99: 1}), 1_000)
    header, pages = await read_all(results, handle, 1_000, select="rows")
    assert pages == ["null"]
    assert "{orders: [" in header["note"]


@pytest.mark.parametrize(
    "expression",
    [
        "orders[?",
        "nope(@)",
        "abs(orders)",
        "orders[::0]",
        "&orders",
        "(" * 900 + "@" + ")" * 900,
        "a" * 2_001,
        "@" + " | [@, @]" * 60,
        "@" + " | {a: @, b: @}" * 60,
        "orders" + " | [@, @][]" * 60,
        "to_string(to_array(" * 40 + "@" + "))" * 40,
        "join(to_string(@), orders[].status)",
    ],
    ids=lambda expression: expression[:20],
)
async def test_a_bad_or_runaway_select_is_refused_briefly(results, orders, expression):
    with pytest.raises(ToolError) as caught:
        await results.read(orders, ADA, select=expression)
    assert caught.value.code == "INVALID_ARGUMENTS"
    assert len(caught.value.message) < 300


async def test_a_slow_select_is_stopped(results, orders, monkeypatch):
    monkeypatch.setattr(select, "BASE_SECONDS", -1)
    with pytest.raises(ToolError, match="takes over"):
        await results.read(orders, ADA, select="orders[].id")


async def test_select_on_plain_text_points_to_find(results):
    with pytest.raises(ToolError) as caught:
        await results.read(await stored(results, result_of(LOG)), ADA, select="rows")
    assert "find" in caught.value.next


LONG = "[1.123456789012345679,1.123456789012345678,1.1234567890123457,1,0.1,0.100000000000000001]"


@pytest.fixture
async def numbers(results):
    tenths = ",".join(['{"x":0.10}'] * 3_000)
    text = f'{{"tenths":[{tenths}],"long":{LONG},"vast":[1e2000,1],"odd":[NaN,2.5]}}'
    return await stored(results, result_of(text))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("sum(tenths[].x)", "300.00"),
        ("avg(tenths[].x)", "0.10"),
        ("length(tenths[?x == `0.1`])", "3000"),
        ("sum(long[:2])", "2.246913578024691357"),
        ("avg(long[:2])", "1.1234567890123456785"),
        ("long[?@ == `1.123456789012345678`]", "[1.123456789012345678]"),
        ("long[?@ > `0.1` && @ < `1.0`]", "[0.100000000000000001]"),
        (
            "long[?@ < `0.100000000000000001`].[@, `2.000000000000000001`]",
            "[[0.1,2.000000000000000001]]",
        ),
        ("long[?contains(`[1.123456789012345679]`, @)]", "[1.123456789012345679]"),
        ("sort(long[:3])", "[1.123456789012345678,1.123456789012345679,1.1234567890123457]"),
        ("sort_by(long, &@)[3]", "1.123456789012345678"),
        ("[min(long[:3]), max_by(long[:2], &@)]", "[1.123456789012345678,1.123456789012345679]"),
        ("to_string(long[:1])", '"[1.123456789012345679]"'),
        ("[to_number('1.123456789012345678'), to_number('NaN')]", "[1.123456789012345678,null]"),
        ("abs(`-1.12345678901234567890123456789012`)", "1.12345678901234567890123456789012"),
        ("[ceil(`1.000000000000000001`), floor(`0.999999999999999999`), ceil(`-0.5`)]", "[2,0,0]"),
        ("[type(long[0]), `1.0` == `true`, !`0.0`]", '["number",false,false]'),
        ("odd[?@ > `1.5`]", "[2.5]"),
    ],
)
async def test_select_compares_sorts_and_sums_exactly(results, numbers, expression, expected):
    header, pages = await read_all(results, numbers, select=expression)
    assert pages == [expected]
    assert "rounded" not in header["note"]


async def test_an_average_that_has_no_end_says_that_it_is_rounded(results, numbers):
    header, pages = await read_all(results, numbers, select="avg(`[1, 0, 0]`)")
    assert pages == ["0." + "3" * 34]
    assert "avg is rounded" in header["note"]


async def test_a_sum_that_cannot_be_exact_is_refused(results, numbers):
    with pytest.raises(ToolError, match="over 1,000 digits"):
        await results.read(numbers, ADA, select="sum(vast)")


async def test_rows_and_the_header_keep_their_digits(results, store, numbers):
    _, pages = await read_all(results, numbers)
    assert pages[0].startswith('[{"x":0.10},')
    assert LONG in (await results.read(numbers, ADA)).content[0].text
    small = {"x": Decimal("1.123456789012345678")}
    handle = await stored(results, result_of(LOG, structured_content=small))
    header = (await Results(store).read(handle, ADA)).content[0].text
    assert '"structured":{"x":1.123456789012345678}' in header


async def test_text_is_preferred_to_structured_content_that_its_server_rounded(results):
    text = "[" + "1.123456789012345678," * 3_000 + "1]"
    handle = await stored(results, result_of(text, structured_content=json.loads(text)))
    assert (await read_all(results, handle, select="[0]"))[1] == ["1.123456789012345678"]


async def test_time_spent_waiting_for_the_processor_is_not_blamed_on_select(
    results, orders, monkeypatch
):
    minutes = itertools.count(step=60)
    clocks = SimpleNamespace(monotonic=lambda: next(minutes), thread_time=time.thread_time)
    monkeypatch.setattr(select, "time", clocks)
    assert await read_rows(results, orders, select="orders[?status=='failed'].id") == [1777]
