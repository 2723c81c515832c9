"""A pack renames a tool, and declares its earlier name. Each gateway of a test shares one state."""

import json

import pytest
from mcp import Client

from mcp_tools import Context, ToolError, ToolPack
from mcp_tools.server.app import create_server
from tests.support import call, cli, connected, error, gateway, text, value, write_config

OLD, NEW = "crm__purge_customer", "crm__erase_customer"


@pytest.fixture
def ran():
    return []


@pytest.fixture
def crm(ran):
    """Makes a version of the pack, from the names that its tool has had, the present one first."""

    def remove(id: str = "c1") -> str:
        """Remove a customer's record."""
        ran.append(id)
        if id == "lost":
            raise ToolError("TIMEOUT", "No answer came.", executed="unknown")
        return f"Removed {id}."

    def version(name, *formerly):
        pack = ToolPack("crm", "Customers.")
        pack.tool(name=name, risk="write", formerly=formerly)(remove)
        return pack

    return version


@pytest.fixture
def before(crm):
    return crm("purge_customer")


@pytest.fixture
def after(crm):
    return crm("erase_customer", "purge_customer")


async def outcomes(pack, *names, **config):
    async with connected(pack, **config) as client:
        results = [await call(client, name) for name in names]
    return [error(result)["code"] if result.is_error else "ok" for result in results]


def clerk(**role):
    return {"role": "clerk", "roles": {"clerk": {"max_risk": "write", **role}}}


async def test_the_old_name_calls_describes_finds_and_pins_the_tool(after):
    @after.tool(risk="write")
    async def tidy(ctx: Context) -> str:
        """Purge each customer who has left: purge_customer, for all."""
        return await ctx.call(OLD, {"id": "nested"})

    async with connected(after, pinned=[OLD]) as client:
        for result in (await call(client, OLD), await client.call_tool(OLD, {"id": "c2"})):
            assert text(result).startswith("Removed")
            assert f"{OLD} is now named {NEW}." in result.content[-1].text
        assert len((await call(client, NEW, id="c3")).content) == 1
        assert text(await call(client, "crm__tidy")) == "Removed nested."
        (shown,) = value(await client.call_tool("describe_tools", {"names": [OLD, NEW]}))["tools"]
        assert (shown["name"], shown["formerly"]) == (NEW, [OLD])
        for query in (OLD, "purge_customer"):
            found = value(await client.call_tool("search_tools", {"query": query}))
            assert found["tools"][0]["name"] == NEW
        listed = [tool.name for tool in (await client.list_tools()).tools]
        assert [name for name in listed if "__" in name] == [NEW]


@pytest.mark.parametrize(
    ("config", "outcome"),
    [
        (clerk(allow=[OLD]), "ok"),
        (clerk(allow=[NEW]), "ok"),
        (clerk(allow=["crm__purge_*"]), "ok"),
        (clerk(allow=["crm__erase_*"]), "PERMISSION_DENIED"),
        (clerk(allow=[NEW], deny=["crm__purge_*"]), "PERMISSION_DENIED"),
        (clerk(allow=[OLD], deny=["crm__erase_*"]), "PERMISSION_DENIED"),
        ({"tools": {OLD: {"enabled": False}}}, "TOOL_NOT_FOUND"),
        ({"tools": {"*": {"enabled": False}, "*purge*": {"enabled": True}}}, "ok"),
        ({"tools": {"*": {"enabled": False}, "*erase*": {"enabled": True}}}, "TOOL_NOT_FOUND"),
        ({"tools": {"*erase*": {"confirm": True}}}, "CONFIRMATION_REQUIRED"),
        (
            {"tools": {OLD: {"confirm": True}, "*erase*": {"confirm": False}}},
            "CONFIRMATION_REQUIRED",
        ),
        ({"tools": {OLD: {"confirm": True}, NEW: {"confirm": False}}}, "ok"),
        ({"tools": {"*erase*": {"risk": "read"}}, "role": "guest"}, "PERMISSION_DENIED"),
        ({"tools": {OLD: {"risk": "admin"}}, "role": "user"}, "PERMISSION_DENIED"),
    ],
)
async def test_a_rename_loses_no_guard_and_gains_no_access(after, config, outcome):
    assert await outcomes(after, OLD, NEW, **config) == [outcome, outcome]


@pytest.mark.parametrize("rate", ["9/second", "9/day"])
async def test_a_rate_is_not_renewed_or_raised(before, after, rate):
    tools = {OLD: {"rate": "2/hour"}, "*erase*": {"rate": rate}}
    assert await outcomes(before, OLD, tools=tools) == ["ok"]
    assert await outcomes(after, NEW, OLD, tools=tools) == ["ok", "RATE_LIMITED"]


async def test_a_write_does_not_run_twice_across_two_renames(crm, after, ran):
    async with connected(after) as client:
        await call(client, NEW, key="k")
        retry = error(await call(client, NEW, id="lost"))["details"]["idempotency_key"]
    async with connected(crm("forget", "purge_customer", "erase_customer")) as client:
        for name in (OLD, "crm__forget"):
            assert value(await call(client, name, key="k"))["replayed"]
            assert error(await call(client, name, id="lost"))["code"] == "OUTCOME_UNKNOWN"
        assert ran == ["c1", "lost"]
        await call(client, "crm__forget", key=retry, id="lost")
        assert ran == ["c1", "lost", "lost"]


async def test_a_persons_answers_hold(before, after, ran):
    tools = {OLD: {"confirm": True}}
    async with gateway(before, tools=tools) as opened:
        for id in ("yes", "no"):
            await opened.call(OLD, {"id": id})
        for approval in await opened.approvals.waiting():
            await opened.approvals.decide(approval, approval.arguments["id"] == "yes")
    async with connected(after, tools=tools) as client:
        assert error(await call(client, NEW, id="no"))["code"] == "CONFIRMATION_DECLINED"
        assert text(await call(client, NEW, id="yes")) == "Removed yes."
        assert error(await call(client, OLD, id="yes"))["code"] == "CONFIRMATION_REQUIRED"
    assert ran == ["yes"]


async def test_results_under_either_name_vouch_for_ids(before, after):
    def customers() -> list[dict]:
        return [{"id": next(ids)}]

    ids = iter(["c7", "c8"])
    before.tool(name="all", risk="read")(customers)
    after.tool(name="list", risk="read", formerly="all")(customers)
    tools = {OLD: {"ids_from": {"id": ["crm__all"]}}}
    async with connected(before, tools=tools) as client:
        await call(client, "crm__all")
    async with connected(after, tools=tools) as client:
        assert error(await call(client, NEW, id="c8"))["details"]["call_first"] == ["crm__list"]
        await call(client, "crm__list")
        for id in ("c7", "c8"):
            assert text(await call(client, NEW, id=id)) == f"Removed {id}."


async def test_a_script_goes_on_under_the_new_name_and_a_saved_one_keeps_the_old(
    before, after, ran, tmp_path
):
    def run(client, script):
        return client.call_tool("call_write_tool", {"script": script, "idempotency_key": "k"})

    async with connected(before) as client:
        assert (await run(client, f"await call('{OLD}')\n1 / 0")).is_error
    (tmp_path / "tidy.py").write_text(
        f'risk = "write"\nasync def main():\n "Tidy."\n return await call("{OLD}", {{"id": "c3"}})'
    )
    async with connected(after, scripts={"paths": [tmp_path]}) as client:
        fixed = f"[await call('{NEW}'), await call('{NEW}', {{'id': 'c2'}})]"
        assert value(await run(client, fixed)) == ["Removed c1.", "Removed c2."]
        assert "Removed c3." in text(await call(client, "scripts__tidy"))
    assert ran == ["c1", "c2", "c3"]


async def test_what_was_learned_from_use_holds(before, after):
    query, search = "delete someone under the GDPR", {"strategy": "hybrid"}
    async with gateway(before, search=search) as opened:
        await opened.ready()
        await opened.search(query)
        await opened.call(OLD)
    async with gateway(after, search=search) as opened, Client(create_server(opened)) as client:
        await opened.ready()
        (hit,) = (await opened.searcher.rank(query, None, 1, 0, opened.caller)).hits
        assert (hit.id, hit.signals["used"] > 0) == (NEW, True)
        assert any(f"\n{NEW}(" in tool.description for tool in (await client.list_tools()).tools)


async def test_other_new_tools_are_not_taken_for_the_renamed_one(before, after):
    after.tool(name="add", risk="write")(before.declarations["purge_customer"].function)
    tools = {OLD: {"enabled": False}}
    await outcomes(before, OLD, tools=tools)
    assert await outcomes(after, "crm__add", tools=tools) == ["ok"]


@pytest.mark.parametrize("has_run_before", [True, False])
async def test_a_guard_outlasts_the_version_that_declares_the_old_name(
    crm, before, after, has_run_before
):
    tools = {OLD: {"enabled": False}}
    for version in [before, after] if has_run_before else [after]:
        assert await outcomes(version, OLD, tools=tools) == ["TOOL_NOT_FOUND"]
    assert await outcomes(crm("erase_customer"), NEW, tools=tools) == ["PERMISSION_DENIED"]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (
            {"name": "purge_customer"},
            "erase_customer was formerly purge_customer, but a tool still",
        ),
        ({"name": "drop", "formerly": "purge_customer"}, "but so was erase_customer."),
    ],
)
async def test_a_name_cannot_stand_for_two_tools(before, after, other, cause):
    after.tool(**other)(before.declarations["purge_customer"].function)
    async with connected(after) as client:
        assert cause in error(await call(client, OLD))["message"]


def test_doctor_knows_old_names_and_says_which_globs_grant_nothing(tmp_path):
    (tmp_path / "crm.py").write_text(
        "from mcp_tools import ToolPack\n"
        "pack = ToolPack('crm', 'Customers.')\n"
        "@pack.tool(formerly='purge_customer')\n"
        "def erase_customer(id: str) -> str: ...\n"
    )
    config = write_config(
        tmp_path,
        packs={"crm": {"path": "crm.py"}},
        pinned=[OLD],
        tools={OLD: {"ids_from": {"id": [OLD]}}, "*erase*": {"risk": "read"}, "crm__gone": {}},
        roles={"clerk": {"allow": ["*erase*"]}, "intern": {"deny": ["*purge*"]}},
    )
    findings = json.loads(cli("doctor", "--json", "--config", config).stdout)["findings"]
    assert [
        f["message"] for f in findings if (f["level"], f["subject"]) == ("warning", "config")
    ] == [
        "tools: crm__gone matches no tool.",
        f"roles.clerk.allow: a glob grants {NEW} nothing, since the tool was formerly {OLD}.",
        f"tools: a glob grants {NEW} nothing, since the tool was formerly {OLD}.",
    ]
