import sys

import anyio
import pytest

from mcp_tools import ToolError
from tests.support import connected, error, gateway, over_stdio, scripted, value, write_config

TOOLS = [
    {"name": "list_commits", "description": "List commits, newest first. Takes a range."},
    {"name": "create_entities", "description": "Store new facts in the long-term memory graph."},
    {"name": "forecast", "description": "Get the weather for a city."},
]


async def test_a_hit_is_brief_unless_asked_for_in_full(tmp_path):
    async with connected(servers={"up": scripted(tmp_path, *TOOLS)}) as client:
        await client.call_tool("describe_tools", {"names": ["up__forecast"]})
        result = await client.call_tool("search_tools", {"query": "list commits"})
        full = await client.call_tool("search_tools", {"query": "commits", "detail": "full"})
    assert result.structured_content is None
    assert value(result)["tools"][0] == {
        "name": "up__list_commits",
        "risk": "read",
        "summary": "List commits, newest first.",
        "signature": "()",
    }
    assert value(full)["tools"][0]["inputSchema"] == {"type": "object"}


async def test_an_empty_query_lists_packs_or_pages_through_one(tmp_path):
    table = scripted(tmp_path, *TOOLS, table={"description": "Odds and ends."})
    async with gateway(servers={"up": table}) as opened:
        await opened.ready()
        assert await opened.search() == {
            "packs": [{"name": "up", "summary": "Odds and ends.", "tools": 3, "state": "ready"}]
        }
        first, second = [await opened.search(pack="up", limit=2, page=n) for n in (1, 2)]
    assert (len(first["tools"]), first["total"], first["note"]) == (2, 3, "More: page=2.")
    assert [tool["name"] for tool in second["tools"]] == ["up__forecast"]
    assert "note" not in second


async def test_a_pack_narrows_the_search_and_a_wrong_one_is_named(tmp_path):
    servers = {name: scripted(tmp_path, *TOOLS, name=name) for name in ("home", "work")}
    async with gateway(servers=servers) as opened:
        await opened.ready()
        hits = (await opened.search("weather", pack="work"))["tools"]
        with pytest.raises(ToolError, match="Did you mean work"):
            await opened.search("weather", pack="wrok")
    assert {hit["name"].partition("__")[0] for hit in hits} == {"work"}


async def test_a_query_past_the_limit_is_refused():
    async with connected() as client:
        result = await client.call_tool("search_tools", {"query": "x" * 8_001})
    assert error(result)["code"] == "TOO_LARGE"


async def test_search_names_sources_that_are_down_or_starting_while_the_rest_work(tmp_path):
    servers = {
        "hung": {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]},
        "missing": {"command": "no-such-command-anywhere"},
        "up": scripted(tmp_path, *TOOLS),
    }
    async with gateway(servers=servers) as opened:
        assert value(await opened.call("up__forecast"))["name"] == "forecast"
        found = await opened.search("weather")
        refusal = error(await opened.call("missing__anything"))
    assert (found["tools"][0]["name"], found["loading"]) == ("up__forecast", True)
    assert "Still starting: hung" in found["note"]
    assert "missing is down" in found["note"]
    assert "no-such-command-anywhere" in found["note"]
    assert (refusal["code"], refusal["executed"]) == ("SOURCE_UNAVAILABLE", "no")


async def test_the_default_search_finds_by_meaning_and_admits_when_nothing_fits(tmp_path):
    async with gateway(servers={"up": scripted(tmp_path, *TOOLS)}, search={}) as opened:
        await opened.ready()
        found = await opened.search("save notes")
        nothing = await opened.search("send a slack message")
    assert found["tools"][0]["name"] == "up__create_entities"
    assert nothing["weak"] is True
    assert nothing["tools"]
    assert "Packs: up." in nothing["note"]


@pytest.mark.slow
async def test_three_server_processes_share_one_state_folder(tmp_path):
    up = scripted(tmp_path, *TOOLS, text="line\n" * 10_000)
    config = write_config(tmp_path, servers={"up": up}, search={})
    last_pages = []

    async def use_a_server():
        async with over_stdio(config) as client:
            header = value(await client.call_tool("up__forecast"))
            search = ("search_tools", {"query": "save notes"})
            while (found := value(await client.call_tool(*search))).get("loading"):
                await anyio.sleep(0.2)
            assert found["tools"][0]["name"] == "up__create_entities"
            last = {"handle": header["handle"], "page": header["pages"]}
            last_pages.append((await client.call_tool("read_result", last)).content[1].text)

    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(use_a_server)
    assert [page[-5:] for page in last_pages] == ["line\n"] * 3


async def test_describe_gives_what_it_can_and_names_the_rest(tmp_path):
    async with connected(servers={"up": scripted(tmp_path, *TOOLS)}) as client:
        some = value(await client.call_tool("describe_tools", {"names": ["up__forecast", "x"]}))
        none = error(await client.call_tool("describe_tools", {"names": ["x"]}))
    assert some["tools"] == [
        {
            "name": "up__forecast",
            "risk": "read",
            "description": "Get the weather for a city.",
            "inputSchema": {"type": "object"},
        }
    ]
    assert some["errors"]["x"]["code"] == none["code"] == "TOOL_NOT_FOUND"


async def test_config_overrides_tools_by_glob(tmp_path):
    overrides = {
        "up__list_*": {"enabled": False},
        "up__fore*": {"risk": "write", "examples": ["do I need an umbrella"]},
    }
    async with gateway(servers={"up": scripted(tmp_path, *TOOLS)}, tools=overrides) as opened:
        assert error(await opened.call("up__list_commits"))["code"] == "TOOL_NOT_FOUND"
        hit = (await opened.search("umbrella"))["tools"][0]
    assert (hit["name"], hit["risk"]) == ("up__forecast", "write")
