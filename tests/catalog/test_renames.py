"""A rule guards a tool by name, and a new version of its source renames the tool."""

import json
import shutil

import pytest
from mcp import Client
from mcp.types import ElicitResult

from mcp_tools import Caller, Config, Gateway, ToolPack
from mcp_tools.errors import StoreError
from mcp_tools.server.app import create_server
from tests.support import call, cli, connected, error, gateway, mock, scripted, write_config
from tests.support.configs import QUICK
from tests.support.skills import write_skill

CONFIRMED = {"tools": {"up__delete": {"confirm": True}}}


def write(name):
    return {"name": name, "annotations": {"destructiveHint": False}}


def version(folder, number, *tools):
    """Each version has other arguments, as a pinned package does."""
    return {"up": scripted(folder, *tools, name=f"version-{number}")}


async def waiting(servers, **config):
    """The tools that ask for a person, in a gateway that is started for this."""
    async with gateway(servers=servers, **config) as opened:
        await opened.ready()
        return [tool.own_name for tool in opened.catalog.tools.values() if tool.confirm]


async def test_the_new_name_waits_for_a_person_and_changes_and_doctor_say_why(tmp_path):
    await waiting(version(tmp_path, 1, write("add"), write("delete")), **CONFIRMED)
    servers = version(tmp_path, 2, write("add"), write("remove"), "peek")
    config = write_config(tmp_path, servers=servers, **CONFIRMED)
    for _ in range(2):
        async with Gateway(config) as opened:
            assert error(await opened.call("up__remove"))["code"] == "CONFIRMATION_REQUIRED"
            assert not (await opened.call("up__add")).is_error
            assert not (await opened.call("up__peek")).is_error
    (change,) = json.loads(cli("changes", "--json", "--config", config).stdout)
    assert (change["tool"], change["change"]) == ("remove", "needs confirmation")
    assert "up__delete" in change["diff"]
    assert "up__remove may replace up__delete" in cli("doctor", "--json", "--config", config).stdout


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"tools": {"up__delete": {"enabled": False}}}, ["remove"]),
        ({"tools": {"up__delete": {"risk": "admin"}}}, ["remove"]),
        ({"roles": {"intern": {"deny": ["up__del*"]}}}, ["remove"]),
        ({"roles": {"intern": {"deny": ["up__*"]}}}, []),
        ({"tools": {"up__delete": {"timeout": 5, "risk": "read"}}}, []),
        ({"tools": CONFIRMED["tools"] | {"up__remove": {"confirm": False}}}, []),
        ({}, []),
    ],
)
async def test_only_a_guard_that_the_new_name_escapes_counts(tmp_path, rules, expected):
    await waiting(version(tmp_path, 1, write("delete")), **rules)
    assert await waiting(version(tmp_path, 2, write("remove")), **rules) == expected


@pytest.mark.parametrize(
    ("old", "rules"),
    [
        ("salaries", {"tools": {"up__salaries": {"risk": "admin"}}}),
        ("salaries", {"tools": {"up__salaries": {"confirm": True}}}),
        ("salaries", {"roles": {"intern": {"deny": ["up__salaries"]}}}),
        # The new version is the first to declare that the tool only reads.
        (write("salaries"), {"roles": {"intern": {"deny": ["up__salaries"]}}}),
    ],
)
async def test_a_renamed_read_waits_too(tmp_path, old, rules):
    await waiting(version(tmp_path, 1, old, "peek"), **rules)
    async with gateway(servers=version(tmp_path, 2, "pay", "peek"), **rules) as opened:
        assert error(await opened.call("up__pay"))["code"] == "CONFIRMATION_REQUIRED"
        assert not (await opened.call("up__peek")).is_error


DENIED = {"roles": {"user": {"deny": ["up__sal*"]}}}
OFF = {"tools": {"up__salaries": {"enabled": False}}}


@pytest.mark.parametrize(
    ("rules", "barred"),
    [
        (DENIED, {"user"}),
        (OFF, {"user", "admin"}),
        ({"tools": {"up__salaries": {"risk": "admin"}}}, {"user"}),
        ({"tools": {"up__*": {"risk": "write"}, "up__salaries": {"risk": "admin"}}}, {"user"}),
        (DENIED | {"tools": {"up__pay": {"confirm": True}}}, {"user"}),
        (DENIED | {"tools": {"up__*": {"confirm": False}}}, {"user"}),
        # Each of these settles it.
        (DENIED | {"tools": {"up__pay": {"confirm": False}}}, set()),
        ({"roles": {"user": {"deny": ["up__sal*"], "allow": ["*", "up__pay"]}}}, set()),
        ({"tools": OFF["tools"] | {"up__pay": {"enabled": True}}}, set()),
    ],
)
async def test_a_role_that_could_not_use_the_old_name_cannot_use_the_new(tmp_path, rules, barred):
    await waiting(version(tmp_path, 1, "salaries", "peek"), **rules)
    async with gateway(servers=version(tmp_path, 2, "pay", "peek"), **rules) as opened:
        await opened.ready()
        for role in ("user", "admin"):
            caller = Caller("token:ann", role)
            found = json.dumps(await opened.search(pack="up", caller=caller))
            assert "up__peek" in found
            assert ("up__pay" not in found) == (role in barred) == ("are hidden" in found)
            result = await opened.call("up__pay", caller=caller)
            assert ("PERMISSION_DENIED" in result.content[0].text) == (role in barred)


async def test_a_denied_members_yes_runs_nothing_and_the_operator_is_told(tmp_path, caplog):
    async def agree(context, params):
        return ElicitResult(action="accept", content={"confirm": True})

    await waiting(version(tmp_path, 1, "salaries"), **DENIED)
    config = DENIED | {"role": "user", "servers": version(tmp_path, 2, "pay")}
    async with connected(client={"elicitation_callback": agree}, **config) as client:
        refusal = error(await call(client, "up__pay"))
    assert refusal["code"] == "PERMISSION_DENIED"
    assert "mcp-tools doctor" in refusal["next"]
    report = cli("doctor", "--json", "--config", write_config(tmp_path, **config)).stdout
    for said in (caplog.text, report):
        assert "hidden from these roles: user." in said
        assert "set confirm = false" in said


async def test_a_search_says_so_when_every_tool_of_a_source_is_hidden(tmp_path):
    await waiting(version(tmp_path, 1, "salaries"), **OFF)
    async with gateway(servers=version(tmp_path, 2, "pay"), **OFF) as opened:
        await opened.ready()
        for asked in ({"query": "pay"}, {"query": "pay", "pack": "up"}, {"pack": "up"}):
            found = await opened.search(**asked)
            assert "New tools of up are hidden" in found["note"]
            assert "up__pay" not in str(found)


async def test_a_tool_that_is_hidden_while_its_call_waits_does_not_run(tmp_path):
    async def deny_and_agree(context, params):
        opened.apply(Config.model_validate(QUICK | config | DENIED))
        return ElicitResult(action="accept", content={"confirm": True})

    await waiting(version(tmp_path, 1, "salaries"), **DENIED)
    config = {
        "role": "user",
        "servers": version(tmp_path, 2, "pay"),
        "tools": {"up__pay": {"confirm": True}},
    }
    async with (
        gateway(**config) as opened,
        Client(create_server(opened), mode="legacy", elicitation_callback=deny_and_agree) as client,
    ):
        assert error(await call(client, "up__pay"))["code"] == "PERMISSION_DENIED"


async def test_a_role_has_the_new_tool_once_the_old_is_back_or_the_rule_is_gone(tmp_path):
    async def is_denied(servers, rules):
        async with gateway(servers=servers, role="user", **rules) as opened:
            await opened.ready()
            return "PERMISSION_DENIED" in (await opened.call("up__pay")).content[0].text

    await waiting(version(tmp_path, 1, "salaries"), **DENIED)
    assert await is_denied(version(tmp_path, 2, "pay"), DENIED)
    assert not await is_denied(version(tmp_path, 2, "pay"), {})
    assert not await is_denied(version(tmp_path, 3, "pay", "salaries"), DENIED)


@pytest.mark.parametrize(
    ("rules", "meanwhile", "afterwards"),
    [
        (DENIED, "SOURCE_UNAVAILABLE", "PERMISSION_DENIED"),
        (OFF, "SOURCE_UNAVAILABLE", "PERMISSION_DENIED"),
        ({"roles": {"user": {"deny": ["*__salaries"]}}}, "SOURCE_UNAVAILABLE", "PERMISSION_DENIED"),
        ({"roles": {"user": {"deny": ["up__*e*"]}}}, "SOURCE_UNAVAILABLE", "PERMISSION_DENIED"),
        (
            {"tools": {"up__*": {"enabled": False}, "up__p*": {"enabled": True}}},
            "SOURCE_UNAVAILABLE",
            "PERMISSION_DENIED",
        ),
        # No tool that these guard can have gone from this source.
        ({"roles": {"user": {"deny": ["up__peek", "other__sal*"]}}}, None, None),
        ({"roles": {"user": {}, "guest": {"deny": ["up__*"]}}}, None, None),
        ({"tools": {"up__salaries": {"timeout": 5, "risk": "read", "confirm": False}}}, None, None),
    ],
)
async def test_a_renamed_read_does_not_run_while_its_history_cannot_be_read(
    tmp_path, monkeypatch, rules, meanwhile, afterwards
):
    async def away(*_):
        raise StoreError("The store is away.")

    async def outcome():
        result = await opened.call("up__pay")
        return error(result)["code"] if result.is_error else None

    await waiting(version(tmp_path, 1, "salaries", "peek"), **rules)
    servers = version(tmp_path, 2, "pay", "peek")
    async with gateway(servers=servers, role="user", **rules) as opened:
        with monkeypatch.context() as outage:
            outage.setattr("mcp_tools.catalog.mount.record_listing", away)
            assert await outcome() == meanwhile
        assert await outcome() == afterwards


async def test_a_rename_opens_no_resource_to_a_role(tmp_path):
    rules = {"role": "guest", "roles": {"guest": {"deny": ["up__salaries"]}}}
    await waiting(version(tmp_path, 1, "salaries"), **rules)
    async with connected(servers={"up": mock("upstream")}, **rules) as client:
        await client.call_tool("describe_tools", {"names": ["up__count"]})
        assert (await client.list_resources()).resources == []


async def test_a_renamed_skill_is_not_read_as_a_resource(tmp_path):
    folder = tmp_path / "skills"
    config = {"skills": {"paths": [str(folder)]}, "tools": {"skills__payroll": {"confirm": True}}}
    write_skill(folder / "forms")
    write_skill(folder / "payroll")
    await waiting({}, **config)
    shutil.rmtree(folder / "payroll")
    write_skill(folder / "wages")
    async with connected(**config) as client:
        assert error(await call(client, "skills__wages"))["code"] == "CONFIRMATION_REQUIRED"
        assert [each.name for each in (await client.list_resources()).resources] == ["forms"]


async def test_it_holds_if_the_new_name_comes_later_or_versions_alternate(tmp_path):
    old, new = version(tmp_path, 1, write("delete")), version(tmp_path, 3, write("remove"))
    steps = [old, version(tmp_path, 2, "peek"), new, old, new]
    found = [await waiting(servers, **CONFIRMED) for servers in steps]
    assert found == [["delete"], [], ["remove"], ["delete"], ["remove"]]


async def test_a_packs_renamed_tool_waits_until_the_rule_is_removed():
    def pack(name):
        made = ToolPack("up", "Records.")
        made.tool(risk="write", name=name)(done)
        return made

    def done() -> str:
        return "done"

    async with gateway(pack("delete"), **CONFIRMED) as opened:
        await opened.ready()
    async with gateway(pack("remove"), **CONFIRMED) as opened:
        assert error(await opened.call("up__remove"))["code"] == "CONFIRMATION_REQUIRED"
        opened.apply(gateway().config)
        assert not (await opened.call("up__remove")).is_error
