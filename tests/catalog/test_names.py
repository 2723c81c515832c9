import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_tools.catalog.admission import prefixes, tool_names
from tests.support import error, gateway, scripted, value

awkward = st.text("ab._:天气", min_size=1, max_size=5) | st.text("a_", min_size=55, max_size=70)


@given(st.dictionaries(awkward, st.sets(awkward, max_size=6), max_size=5))
def test_names_are_safe_distinct_and_independent_of_order(packs):
    def names(order):
        prefix = prefixes(order(packs))
        return {
            (pack, own): name
            for pack in packs
            for own, name in tool_names(prefix[pack], order(packs[pack])).items()
        }

    found = names(sorted)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,60}", name) for name in found.values())
    assert len(set(found.values())) == len(found)
    assert found == names(lambda items: sorted(items, reverse=True))


async def test_awkward_names_route_to_the_right_tool(tmp_path):
    own = ["a.b", "a:b", "a_b", "x" * 70 + "1", "x" * 70 + "2", "天气", "地图"]
    async with gateway(servers={"up": scripted(tmp_path, *own)}) as opened:
        await opened.ready()
        names = [tool["name"] for tool in (await opened.search(pack="up", limit=10))["tools"]]
        assert [value(await opened.call(name))["name"] for name in names] == own
    assert names[2] == "up__a_b"


@pytest.mark.parametrize("name", ["up__read_fiel", "read_file", "other__read_file"])
async def test_a_near_name_is_suggested_and_never_run(tmp_path, name):
    async with gateway(servers={"up": scripted(tmp_path, "read_file", "zip")}) as opened:
        refusal = error(await opened.call(name))
    assert (refusal["code"], refusal["executed"]) == ("TOOL_NOT_FOUND", "no")
    assert refusal["details"]["near"] == ["up__read_file"]


async def test_unprefixed_names_are_kept_and_a_clash_is_a_config_error(tmp_path):
    servers = {
        name: scripted(tmp_path, "shared", f"only_{name}", name=name, table={"prefix": False})
        for name in ("a", "b")
    }
    async with gateway(servers=servers) as opened:
        assert value(await opened.call("only_a"))["name"] == "only_a"
        _, second = (await opened.search())["packs"]
    assert second["state"] == "not_configured"
    assert "b.prefix: prefix = false, but a also has a tool named shared" in second["note"]
