"""A rule guards a tool by name, and a new version of its source renames the tool."""

import json

import pytest

from mcp_tools import Gateway, ToolPack
from tests.support import cli, error, gateway, scripted, write_config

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
