"""A rule guards a tool by name, and a new version of its source renames the tool."""

import json
import shutil

import pytest

from mcp_tools import Gateway, ToolPack
from tests.support import call, cli, connected, error, gateway, mock, scripted, write_config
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
        ("salaries", {"tools": {"up__salaries": {"enabled": False}}}),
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


async def test_a_rename_opens_no_resource_to_a_role(tmp_path):
    rules = {"role": "guest", "roles": {"guest": {"deny": ["up__salaries"]}}}
    await waiting(version(tmp_path, 1, "salaries"), **rules)
    async with connected(servers={"up": mock("upstream")}, **rules) as client:
        await client.call_tool("describe_tools", {"names": ["up__count"]})
        assert (await client.list_resources()).resources == []


async def test_a_renamed_skill_is_not_read_as_a_resource(tmp_path):
    folder = tmp_path / "skills"
    config = {"skills": {"paths": [str(folder)]}, "tools": {"skills__payroll": {"enabled": False}}}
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
