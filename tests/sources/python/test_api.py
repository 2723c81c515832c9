"""The pack API, which is the same in the gateway's process and in a pack's own."""

import json
import math
import os
from datetime import date
from decimal import Decimal

import psutil
import pytest
from mcp.types import TextContent

from mcp_tools import Caller, ToolPack
from tests.support import MOCKS, call, connected, error, eventually, gateway, text, value
from tests.support.wheels import wheel

SAMPLE = MOCKS / "sample_pack"
WORD = "open-sesame-4711"


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """The sample's wheel, and a folder for its environment, so that it is installed once."""
    folder = tmp_path_factory.mktemp("published")
    (folder / "packs").mkdir()
    sources = [*SAMPLE.rglob("*.py"), *SAMPLE.rglob("*.md")]
    files = {file.relative_to(MOCKS).as_posix(): file.read_text("utf-8") for file in sources}
    return wheel(folder, "sample-pack", "1.0", files, packs=["sample"]), folder / "packs"


@pytest.fixture
def own_process(published, home):
    file, environments = published
    (home / "packs").symlink_to(environments, target_is_directory=True)
    return {"package": str(file), "root": str(home.parent)}


@pytest.fixture
def in_process(tmp_path):
    return {"path": str(SAMPLE / "__init__.py"), "root": str(tmp_path)}


@pytest.fixture(params=["in_process", "own_process"])
def table(request):
    return request.getfixturevalue(request.param)


async def test_a_tool_gets_its_settings_caller_and_secret(table, tmp_path, home):
    ann = Caller("token:ann", "user")
    (tmp_path / "note.txt").write_text("Hello.")
    (home / "config.toml").write_text("")
    async with gateway(packs={"sample": table | {"word": WORD, "per_caller": True}}) as opened:
        assert error(await opened.call("sample__secret", caller=ann))["code"] == "AUTH_REQUIRED"
        await opened.accounts.store_secret(ann.id, "sample", "anns-own-secret")

        def run(name, **arguments):
            return opened.call(f"sample__{name}", arguments, caller=ann)

        assert text(await run("secret")) == "15 [hidden-credential:sample.login]"
        assert value(await run("facts")) == {
            "root": str(tmp_path),
            "word": "[hidden-credential:sample.word]",
            "caller": ["token:ann", "user"],
            "all": False,
        }
        assert text(await run("file", path="note.txt")) == "Hello."
        assert error(await run("file", path="home/config.toml"))["code"] == "PERMISSION_DENIED"


async def test_a_pack_says_which_settings_it_lacks(table):
    del table["root"]
    async with gateway(packs={"sample": table}) as opened:
        refusal = error(await opened.call("sample__facts"))
    assert refusal["code"] == "NOT_CONFIGURED"
    assert "Needs root in [packs.sample]." in refusal["message"]


async def test_values_and_errors_arrive_whole(table):
    values = [2**70, 0.1, "天\n\u2028\0", {"id": [None, True]}, "x" * 3_000]
    limits = {"from": date(2026, 1, 2), "most": math.inf}
    async with gateway(packs={"sample": table | {"limits": limits}}) as opened:
        assert text(await opened.call("sample__limits")) == repr(limits)
        assert (await opened.call("sample__odd_name")).structured_content == {"name": "caf\udce9"}
        echoed = await opened.call("sample__echo", {"value": values, "day": "2026-12-31"})
        invalid = error(await opened.call("sample__echo", {"day": "soon"}))
        own, *others = [
            error(await opened.call("sample__fail", {"how": how}))
            for how in ("own", "exit", "crash", "lie")
        ]
        (picture,) = (await opened.call("sample__picture")).content
    assert value(echoed) == {"value": values, "weekday": "Thursday", "price": "0.10"}
    assert (invalid["code"], invalid["executed"]) == ("INVALID_ARGUMENTS", "no")
    assert own == {
        "code": "LOCKED",
        "message": "It is locked.",
        "next": "Wait.",
        "retryable": False,
        "executed": "no",
        "details": {"on": "2026-01-02"},
    }
    assert [(each["code"], each["executed"]) for each in others] == [
        ("INTERNAL", "yes"),
        ("INTERNAL", "yes"),
        ("INVALID_RESULT", "yes"),
    ]
    assert (picture.mime_type, picture.data) == ("image/gif", "R0lGODlhAQABAAAAACw=")


async def test_an_error_with_a_lone_surrogate_or_infinity_keeps_its_code(table):
    async with gateway(packs={"sample": table}) as opened:
        odd = error(await opened.call("sample__fail", {"how": "odd"}))
    assert (odd["code"], odd["message"], odd["details"]) == (
        "ODD",
        "No caf?.",
        {"caf?": "Infinity"},
    )


async def test_infinity_and_a_lone_surrogate_arrive_and_are_replayed(table):
    async with gateway(packs={"sample": table}) as opened:
        first = await opened.call("sample__extremes", idempotency_key="k")
        replay = await opened.call("sample__extremes", idempotency_key="k")
    for structured in (first.structured_content, json.loads(replay.content[-1].text)):
        assert structured["name"] == "caf\udce9"
        assert repr(structured["numbers"]) == "[inf, -inf, nan]"


async def test_they_arrive_in_keys_and_in_meta_too(table):
    async with gateway(packs={"sample": table}) as opened:
        result = await opened.call("sample__odd_places", idempotency_key="k")
        replay = await opened.call("sample__odd_places", idempotency_key="k")
    assert not result.is_error
    assert not replay.is_error
    for odd in (result.structured_content, result.meta, result.content[0].meta):
        assert (odd["caf\udce9"], list(odd["caf\udce8"])) == (math.inf, [0, math.inf])


async def test_a_plain_value_with_lone_surrogates_is_no_failure(table):
    async with gateway(packs={"sample": table}) as opened:
        assert value(await opened.call("sample__odd_value")) == {"caf?": "th?"}


async def test_an_infinite_default_is_not_shown_as_null(table):
    async with connected(packs={"sample": table}, pinned=["sample__odd_places"]) as client:
        await call(client, "sample__limits")
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
    most, span = listed["sample__odd_places"].input_schema["properties"].values()
    assert "default" not in most | span


async def test_a_tool_reports_progress_and_calls_others_through_the_guards(table):
    steps = []

    async def on_progress(*step):
        steps.append(step)

    async with connected(packs={"sample": table}) as client:

        def relay(name, **more):
            arguments = {"name": f"sample__{name}", **more}
            return client.call_tool("sample__relay", arguments, progress_callback=on_progress)

        assert value(await relay("facts"))["all"] is True
        assert steps == [(1, 2, "Calling.")]
        assert (await relay("picture", raw=True)).content[0].mime_type == "image/gif"
        assert error(await relay("write"))["code"] == "PERMISSION_DENIED"
        assert error(await relay("fail", arguments={"how": "own"}))["code"] == "LOCKED"
        assert error(await call(client, "sample__write_then_refuse"))["executed"] == "yes"


async def test_a_long_number_from_another_tool_keeps_its_digits(table):
    number = Decimal("0.12345678901234567890123")
    pack = ToolPack("other", "Another pack.")

    @pack.tool(risk="read")
    def exact() -> TextContent:
        return TextContent(text=f"[{number}]")

    async with gateway(pack, packs={"sample": table}) as opened:
        assert value(await opened.call("sample__relay", {"name": "other__exact"})) == [str(number)]


async def test_its_skills_and_scripts_are_served_and_a_timeout_cancels(table):
    async with gateway(packs={"sample": table}) as opened:
        assert "Ask for the receipt first." in text(await opened.call("sample__refunds"))
        assert text(await opened.call("sample__twice", {"word": "ha"})) == "haha"
        assert error(await opened.call("sample__wait"))["code"] == "TIMEOUT"

        async def ended():
            return value(await opened.call("sample__ended_waits"))

        assert await eventually(ended) == ["cancelled"]


async def test_an_isolated_tool_has_a_further_process(table, tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit('The working folder is on the path.')")
    monkeypatch.chdir(tmp_path)
    async with gateway(packs={"sample": table}) as opened:
        pack = value(await opened.call("sample__process"))["pid"]
        worker = value(await opened.call("sample__isolated_pid"))
        assert psutil.Process(worker).ppid() == pack


async def test_what_a_pack_prints_is_shown_without_a_callers_secret(own_process, caplog):
    ann = Caller("token:ann", "user")
    async with gateway(packs={"sample": own_process | {"per_caller": True}}) as opened:
        await opened.accounts.store_secret(ann.id, "sample", "anns-own-secret")
        await opened.call("sample__secret", caller=ann)
    assert "sample: Logging in with ***" in caplog.messages


async def test_a_crash_stays_in_a_packs_own_process(own_process, monkeypatch):
    monkeypatch.setenv("ANOTHER_SERVICES_TOKEN", WORD)
    async with gateway(packs={"sample": own_process}) as opened:
        first = value(await opened.call("sample__process"))
        crashed = error(await opened.call("sample__crash"))
        assert (crashed["code"], crashed["executed"]) == ("OUTCOME_UNKNOWN", "unknown")
        second = value(await opened.call("sample__process"))
    assert len({os.getpid(), first["pid"], second["pid"]}) == 3
    assert "ANOTHER_SERVICES_TOKEN" not in second["variables"]
    assert "PYTHONSAFEPATH" not in second["variables"], "The pack's scripts would inherit it."
    await eventually(lambda: not psutil.pid_exists(second["pid"]))
