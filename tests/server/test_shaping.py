"""What each channel of a result holds. tests/real_clients has what real clients make of it."""

import math

import pytest
from mcp.types import (
    CallToolResult,
    EmbeddedResource,
    Implementation,
    TextContent,
    TextResourceContents,
)

from mcp_tools import ToolPack
from mcp_tools.replies import note
from tests.support import both_eras, call, connected, over_http, team_server


async def received(*blocks, structured=None, **client):
    """The texts and the structured content that a client gets of such a result."""
    content = [TextContent(text=block) if isinstance(block, str) else block for block in blocks]
    pack = ToolPack("up", "Gives one result.")

    @pack.tool(risk="read")
    def get() -> CallToolResult:
        """Get it."""
        return CallToolResult(content=content, structured_content=structured)

    async with connected(pack, client=client) as session:
        result = await call(session, "up__get")
    return [block.text for block in result.content], result.structured_content


@pytest.mark.parametrize(
    ("text", "value"),
    [("[1, 2]", [1, 2]), (" 7\n", 7), ("null", None), ("false", False), ('"a"', "a")],
)
async def test_the_older_protocol_gets_an_object_beside_other_json(text, value):
    assert await received(text, mode="legacy") == ([text], {"result": value})
    assert await received(text) == ([text], None)


@pytest.mark.parametrize(
    "text",
    [
        "3.10",
        "[12345678901234567891]",
        "[NaN]",
        r'["\ud800"]',
        '[{"a":1,"a":2}]',
        "[" * 300 + "]" * 300,
    ],
    ids=["version", "long number", "not a number", "surrogate", "repeated key", "deep"],
)
async def test_json_that_would_change_on_the_way_stays_text(text):
    assert await received(text, mode="legacy") == ([text], {"result": text})


@pytest.mark.parametrize("text", ['{"a":1}', "2027-01-02", "3 rows"])
async def test_an_object_or_prose_is_sent_once(text):
    assert await received(text, mode="legacy") == ([text], None)


async def test_an_added_object_holds_every_text_and_the_notes():
    _, structured = await received("1", "two", note("Mind."), mode="legacy")
    assert structured == {"result": [1, "two"], "mcp-tools/notes": "Mind."}


@both_eras
async def test_each_channel_has_the_value_and_the_notes(mode):
    texts, structured = await received("Found one.", note("Mind."), structured={"a": 1}, mode=mode)
    assert texts == ["Found one.", '{"a":1}', "Mind."]
    assert structured == {"a": 1, "mcp-tools/notes": "Mind."}


@pytest.mark.parametrize(
    ("texts", "structured"),
    [
        (['{\n "a": 1\n}'], {"a": 1}),
        (["a", "b"], {"result": ["a", "b"]}),
        (["a"], {"content": "a"}),
        (["[1, 2]"], {"entities": [1, 2]}),
    ],
)
async def test_text_that_holds_the_structured_content_is_left_alone(texts, structured):
    assert await received(*texts, structured=structured) == (texts, structured)


@both_eras
async def test_a_client_that_would_hide_the_content_gets_nothing_else(mode):
    client = {"mode": mode, "client_info": Implementation(name="claude-code", version="2")}
    assert await received(structured={"a": 1}, **client) == (['{"a":1}'], None)
    assert await received("[1]", **client) == (["[1]"], None)


async def test_half_an_emoji_or_infinity_in_any_block_can_be_sent():
    pack = ToolPack("p", "")
    file = TextResourceContents(uri="a://b", text="cut \ud83d", meta={"n": math.inf})
    pack.tool(name="text")(lambda: CallToolResult(content=[TextContent(text="cut \ud83d")]))
    pack.tool(name="file")(lambda: CallToolResult(content=[EmbeddedResource(resource=file)]))
    async with team_server(pack) as team, over_http(team.url, await team.token("ann")) as client:
        assert (await call(client, "p__text")).content[0].text == "cut ?"
        sent = (await call(client, "p__file")).content[0].resource
    assert (sent.text, sent.meta) == ("cut ?", {"n": "Infinity"})
