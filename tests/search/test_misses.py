import pytest

from mcp_tools import Gateway
from mcp_tools.tool import Caller
from tests.support import eventually, gateway, scripted, write_config

GUEST = Caller("ann", "guest")


async def note(opened, query, **options):
    await opened.ready()
    return (await opened.search(query, **options)).get("note", "")


@pytest.mark.parametrize("strategy", ["hybrid", "keyword"])
async def test_the_best_match_is_named_though_its_pack_is_off(strategy):
    packs = {"git": {}, "time": {}}
    async with gateway(packs=packs, search={"strategy": strategy}) as opened:
        said = await note(opened, "show the commit history")
        assert said.startswith("The best match is git__log, but git is off: Needs roots")
        assert "[packs.git]" in said
        for query in ("what time is it", "play some jazz"):
            assert "git" not in await note(opened, query)
        assert "git" not in await note(opened, "show the commit history", pack="time")


async def test_one_shared_word_does_not_put_a_pack_that_is_off_before_a_good_hit(tmp_path):
    read = {"name": "read_file", "description": "Read the complete contents of a file as text."}
    async with gateway(
        packs={"files": {}}, servers={"fs": scripted(tmp_path, read, "x")}
    ) as opened:
        assert "best match" not in await note(opened, "read my notes file")


async def test_a_catalog_with_no_tool_still_says_what_is_off():
    async with gateway(packs={"data": {}}, search={}) as opened:
        assert "data__query, but data is off" in await note(opened, "query a CSV file")


async def test_a_tool_that_would_be_hidden_is_not_named():
    config = {
        "packs": {"files": {}, "git": {}, "time": {}},
        "roles": {"clerk": {"deny": ["git__*"]}},
        "tools": {"git__blame": {"enabled": False}},
    }
    async with gateway(**config) as opened:
        assert "files__delete" in await note(opened, "delete")
        assert "files__delete" not in await note(opened, "delete", caller=GUEST)
        assert "git" not in await note(opened, "commit history", caller=Caller("bob", "clerk"))
        assert "git__blame" not in await note(opened, "blame")


async def test_a_server_that_lacks_a_variable_is_mentioned_when_the_query_names_it(tmp_path):
    forge = {"command": "forge-server", "env": {"TOKEN": "${NO_SUCH_VARIABLE}"}}
    async with Gateway(write_config(tmp_path, servers={"forge": forge})) as opened:
        assert "NO_SUCH_VARIABLE" in await note(opened, "open an issue on Forge")
        assert "NO_SUCH_VARIABLE" not in await note(opened, "get the weather")


async def test_a_first_hit_whose_server_is_down_comes_with_the_cause(tmp_path):
    up = scripted(tmp_path, {"name": "forecast", "description": "Get the weather."})
    async with gateway(servers={"up": up}) as opened:
        assert await note(opened, "weather") == ""
    (tmp_path / "script.json").write_text("not what the server can start with")
    async with gateway(servers={"up": up}) as opened:
        await opened.call("up__forecast")
        await eventually(lambda: opened.catalog.mounts["up"].error)
        said = await note(opened, "weather")
    assert said.startswith("The best match is up__forecast, but up is down: ")
    assert said.count("is down") == 1


async def test_a_weak_reply_says_that_the_role_is_limited_whatever_was_sought(tmp_path):
    refund = {"name": "refund", "annotations": {"readOnlyHint": False}}
    async with gateway(servers={"up": scripted(tmp_path, "forecast", refund)}) as opened:
        hidden, absent = [await note(opened, q, caller=GUEST) for q in ("refund", "jazz")]
        assert "The role guest is limited" in hidden
        assert hidden == absent
        assert "limited" not in await note(opened, "forecast", caller=GUEST)
        assert "limited" not in await note(opened, "jazz")
