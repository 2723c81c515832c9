"""Less of a result reaches the model: narrowing on the call, a short first page, known shapes."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from mcp_tools import Caller, ToolPack
from tests.support import call, connected, error, gateway, value

LOG = "".join(
    f"line {n}: {'Disk FULL' if n == 7_000 else 'all is well'}\n" for n in range(1, 20_000)
)


class Parcel(BaseModel):
    id: int
    stops: list[str]


@pytest.fixture
def pack():
    pack = ToolPack("p", "")
    pack.runs, pack.let_go = [], asyncio.Event()
    pack.tool(name="log", risk="read")(lambda: LOG)
    pack.tool(name="say", risk="read")(lambda what: what)

    @pack.tool()
    async def rows(count: int, slow: bool = False):
        pack.runs.append(count)
        if slow:
            await pack.let_go.wait()
        return {"total": count, "rows": [{"id": n, "town": f"Zürich {n}"} for n in range(count)]}

    @pack.tool(risk="read")
    def parcel() -> Parcel: ...

    return pack


def narrowed(client, name, arguments=None, **query):
    return client.call_tool(
        "call_write_tool", {"name": name, "arguments": arguments or {}, **query}
    )


def data(result):
    return json.loads(result.content[1].text)


@pytest.mark.parametrize("count", [3, 30_000])
async def test_select_on_the_call_gives_a_part_and_a_handle_to_the_whole(pack, count):
    async with connected(pack) as client:
        result = await narrowed(client, "p__rows", {"count": count}, select="rows[-1].id")
        whole = await client.call_tool(
            "read_result", {"handle": value(result)["handle"], "select": "total"}
        )
    assert (data(result), value(result)["truncated"], data(whole)) == (count - 1, False, count)


async def test_a_malformed_select_stops_the_call_and_a_failing_one_says_that_it_ran(pack):
    async with connected(pack) as client:
        early = error(await narrowed(client, "p__rows", {"count": 1}, select="rows["))
        assert (early["executed"], pack.runs) == ("no", [])
        late = error(await narrowed(client, "p__rows", {"count": 1}, select="sum(rows)"))
        assert (late["executed"], pack.runs) == ("yes", [1])
        whole = await client.call_tool("read_result", {"handle": late["details"]["handle"]})
        assert data(whole)["total"] == 1


async def test_a_replayed_and_a_pending_call_are_narrowed_too(pack):
    async with connected(pack, limits={"pending_after": 1}) as client:
        for _ in range(2):
            result = await narrowed(
                client, "p__rows", {"count": 2}, select="total", idempotency_key="k"
            )
        assert (data(result), '"replayed":true' in result.content[-1].text) == (2, True)

        slow = await narrowed(client, "p__rows", {"count": 4, "slow": True}, select="total")
        pack.let_go.set()
        assert data(await client.call_tool("read_result", {"handle": value(slow)["handle"]})) == 4


@pytest.mark.parametrize(
    ("text", "lines"), [("disk full", [7_000]), ("Disk FULL", [7_000]), ("Disk full", [])]
)
async def test_find_minds_case_only_if_it_holds_a_capital(pack, text, lines):
    async with connected(pack) as client:
        assert [
            match["line"] for match in data(await narrowed(client, "p__log", find=text))
        ] == lines


async def test_context_shows_the_lines_or_rows_around_a_match(pack):
    async with connected(pack) as client:

        async def around(name, arguments, text):
            handle = value(await call(client, name, **arguments))["handle"]
            query = {"handle": handle, "find": text, "context": 1}
            return data(await client.call_tool("read_result", query))[0]

        line = await around("p__log", {}, "full")
        row = await around("p__rows", {"count": 5_000}, "zürich 0")
    assert (line["before"], line["after"]) == (
        ["line 6999: all is well"],
        ["line 7001: all is well"],
    )
    assert ("before" in row, row["after"]) == (False, [{"id": 1, "town": "Zürich 1"}])


@pytest.mark.parametrize(
    ("what", "is_short"),
    [
        (LOG, True),
        (LOG[:80_000], False),
        ([{"id": n} for n in range(20_000)], True),
        ([{"text": "x" * 9_000}] * 20, True),
    ],
    ids=["many pages", "four pages", "rows", "long rows"],
)
async def test_the_first_of_many_pages_is_short(pack, what, is_short):
    async with gateway(pack) as opened:
        first = await opened.call("p__say", {"what": what})
    assert (sum(len(block.text.encode()) for block in first.content) <= 4_000) is is_short


async def test_describe_says_what_a_tool_returns_from_its_schema_or_this_callers_last_result(pack):
    async def returns(opened, name, **who):
        return (await opened.describe([name], **who))["tools"][0].get("returns")

    async with gateway(pack) as opened:
        assert await returns(opened, "p__parcel") == "{id: integer, stops: [string]}"
        assert await returns(opened, "p__rows") is None
        await opened.call("p__rows", {"count": 30_000})
        await opened.call("p__say", {"what": {"ann@example.com": [1, None], "bo@example.com": []}})
    async with gateway(pack) as opened:
        await opened.call("p__rows", {"count": 0})
        assert (
            await returns(opened, "p__rows")
            == "{total: integer, rows: [{id: integer, town: string}]}"
        )
        assert await returns(opened, "p__say") == "{…: [integer|null]}"
        assert await returns(opened, "p__rows", caller=Caller("other", "user")) is None
