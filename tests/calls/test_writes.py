"""No write is done twice by accident. The upstream and the gateways are real processes."""

import asyncio
import json
import re

import psutil
import pytest
from mcp.types import CallToolResult

from mcp_tools import Caller, Context, ToolError, ToolPack
from tests.calls.flaky import Flaky, dropped
from tests.support import (
    call,
    connected,
    error,
    eventually,
    gateway,
    mock,
    over_stdio,
    text,
    value,
    write_config,
)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "effects").touch()
    return tmp_path / "effects"


def effects(file):
    return len(file.read_text().splitlines())


def append(client, file, key=None, then="answer"):
    return call(client, "up__append", key, file=str(file), then=then)


def is_replay(result):
    return not result.is_error and result.content[0].text.startswith('{"replayed":true,"at":')


@pytest.mark.slow
@pytest.mark.parametrize("then", ["die", "hang"])
async def test_a_write_with_an_unknown_outcome_is_held_until_checked(file, then):
    tools = {"up__append": {"timeout": 4 if then == "hang" else 60}}
    async with connected(servers={"up": mock("upstream")}, tools=tools) as client:
        first = error(await append(client, file, then=then))
        held = [error(await append(client, file, key, then)) for key in (None, "fresh")]
        assert effects(file) == 1
        assert text(await append(client, file)) == "appended"  # Another call is not held.

        await append(client, file, first["details"]["idempotency_key"], then)
    assert effects(file) == 3
    for refusal in (first, *held):
        assert (refusal["code"], refusal["executed"]) == ("OUTCOME_UNKNOWN", "unknown")
        assert refusal["retryable"] is False
        assert "First check" in refusal["next"]
        assert first["details"]["idempotency_key"] in refusal["next"]


@pytest.mark.slow
async def test_one_key_has_one_effect_at_once_across_processes_and_after_a_restart(tmp_path, file):
    config = write_config(tmp_path, servers={"up": mock("upstream")})
    async with over_stdio(config) as one, over_stdio(config) as two:
        results = await asyncio.gather(*(append(client, file, "k") for client in [one, two] * 5))
    async with over_stdio(config) as restarted:
        results.append(await append(restarted, file, "k"))
        conflict = error(await append(restarted, file, "k", then="other"))
    assert effects(file) == 1
    assert sum(map(is_replay, results)) == 10
    assert {result.content[-1].text for result in results} == {"appended"}
    assert (conflict["code"], conflict["executed"]) == ("IDEMPOTENCY_CONFLICT", "no")


@pytest.mark.slow
async def test_a_kill_during_a_write_is_an_unknown_outcome_after_the_restart(tmp_path, file):
    config = write_config(tmp_path, servers={"up": mock("upstream")})
    async with over_stdio(config) as client:
        server = psutil.Process(value(await call(client, "up__count"))["parent"])
        write = asyncio.ensure_future(append(client, file, "k", "hang"))
        await eventually(lambda: effects(file))
        server.kill()
        assert error(await write)["code"] == "OUTCOME_UNKNOWN"
        for key in (None, "k"):
            assert error(await append(client, file, key, "hang"))["code"] == "OUTCOME_UNKNOWN"
    assert effects(file) == 1


@pytest.mark.skipif(not psutil.LINUX, reason="needs a file size limit on a running process")
async def test_on_a_full_disk_writes_do_not_start_and_reads_go_on(tmp_path, file):
    async with over_stdio(write_config(tmp_path, servers={"up": mock("upstream")})) as client:
        server = psutil.Process(value(await call(client, "up__count"))["parent"])
        soft, hard = server.rlimit(psutil.RLIMIT_FSIZE)
        server.rlimit(psutil.RLIMIT_FSIZE, (0, hard))
        refusals = [error(await append(client, file, key)) for key in ("k", None)]
        assert (effects(file), text(await call(client, "up__echo", text="hi"))) == (0, "hi")

        server.rlimit(psutil.RLIMIT_FSIZE, (soft, hard))
        assert text(await append(client, file, "k")) == "appended"
    assert {(r["code"], r["executed"]) for r in refusals} == {("SOURCE_UNAVAILABLE", "no")}


@pytest.fixture
def bank():
    pack = ToolPack("bank", "Pays.")
    pack.paid = []

    @pack.tool()
    def pay(amount: int = 1, size: int = 2) -> str:
        pack.paid.append(amount)
        if amount < 0:
            raise ToolError("REFUSED", "The bank refused.")
        return "x" * size

    return pack


async def test_the_same_write_without_a_key_runs_and_says_when_it_also_ran(bank):
    async with gateway(bank) as one, gateway(bank) as two:
        first, other = await one.call("bank__pay"), await one.call("bank__pay", {"amount": 2})
        repeats = await asyncio.gather(one.call("bank__pay"), two.call("bank__pay"))
    assert bank.paid == [1, 2, 1, 1]
    assert [len(result.content) for result in (first, other)] == [1, 1]
    for data, note in (result.content for result in repeats):
        assert data.text == "xx"
        assert re.match(r"This same call also ran at \d\d:\d\d:\d\d UTC, \d+ s ago", note.text)


def busy_bank():
    """`pay` says twice that it did nothing. The other tools fail with no such word of their own."""
    pack, busy = ToolPack("bank", "Pays."), [True, True]
    pack.tool(name="log")(lambda: "logged")

    @pack.tool()
    async def pay(ctx: Context, first: str = "") -> str:
        if first:
            await ctx.call(first)
        if busy and busy.pop():
            raise ToolError("BUSY", "Try later.", retryable=True, executed="no")
        return "paid"

    @pack.tool()
    async def pay_rent(ctx: Context) -> str:
        return await ctx.call("bank__pay")

    return pack


async def test_an_authors_word_that_nothing_ran_frees_the_key():
    async with gateway(busy_bank()) as opened:
        *failures, paid = [await opened.call("bank__pay", idempotency_key="k") for _ in range(3)]
    assert [(error(f)["executed"], error(f)["details"]) for f in failures] == [("no", {})] * 2
    assert text(paid) == "paid"


@pytest.mark.parametrize(
    ("tool", "arguments"), [("bank__pay", {"first": "bank__log"}), ("bank__pay_rent", {})]
)
async def test_that_word_covers_no_nested_write_and_no_calling_tool(tool, arguments):
    async with gateway(busy_bank()) as opened:
        first, again = [
            error(await opened.call(tool, arguments, idempotency_key="k")) for _ in "12"
        ]
    assert (first["executed"], again["details"]["replayed"]) == ("yes", True)
    assert (again["retryable"], "new key" in again["next"]) == (False, True)


async def test_a_call_that_never_ran_frees_its_key(bank):
    async with gateway(bank, tools={"bank__pay": {"confirm": True}}) as opened:
        assert error(await opened.call("bank__pay", idempotency_key="k"))["executed"] == "no"
    async with gateway(bank) as opened:
        assert text(await opened.call("bank__pay", {"amount": 2}, idempotency_key="k")) == "xx"


async def test_a_tool_that_panics_fails_only_its_own_call():
    class Panic(BaseException):  # As a library in Rust raises.
        pass

    pack = ToolPack("p", "")

    @pack.tool()
    async def put():
        raise Panic

    async with connected(pack) as client:
        assert error(await call(client, "p__put"))["message"].startswith(
            "The tool failed with Panic"
        )


async def test_a_replay_of_half_an_emoji_can_be_sent():
    pack = ToolPack("p", "")
    result = CallToolResult(content=[], structured_content={"name": "cut \ud83d"})
    pack.tool(name="put")(lambda: result)
    async with gateway(pack) as opened:
        await opened.call("p__put", idempotency_key="k")
        replay = await opened.call("p__put", idempotency_key="k")
    assert json.loads(replay.content[-1].text.encode()) == result.structured_content


async def test_a_failure_and_a_large_result_are_replayed_too(bank):
    async with gateway(bank, page_bytes=100_000) as opened:
        for _ in range(2):
            failed = error(await opened.call("bank__pay", {"amount": -1}, idempotency_key="a"))
            large = await opened.call("bank__pay", {"size": 50_000}, idempotency_key="b")
    assert bank.paid == [-1, 1]
    assert (failed["code"], failed["details"]["replayed"]) == ("REFUSED", True)
    assert json.loads(large.content[0].text)["replayed"] is True
    assert large.content[1].text == "x" * 50_000


async def test_a_key_belongs_to_its_caller_and_its_source(bank):
    async def pay(caller, **table):
        async with gateway(bank, packs={"bank": table}) as opened:
            return await opened.call(
                "bank__pay", caller=Caller(caller, "user"), idempotency_key="k"
            )

    assert not is_replay(await pay("a", site="staging"))
    assert not is_replay(await pay("b", site="staging"))
    assert is_replay(await pay("a", site="staging", timeout=5))
    assert error(await pay("a", site="production"))["code"] == "IDEMPOTENCY_CONFLICT"
    assert len(bank.paid) == 2


async def test_a_rotated_credential_does_not_lift_the_hold_on_an_unknown_outcome():
    pack, paid = ToolPack("bank", "Pays."), []

    @pack.tool()
    def pay() -> None:
        paid.append(1)
        raise ToolError("DROPPED", "The line went dead.", executed="unknown")

    for token in ("old", "new"):
        async with gateway(pack, packs={"bank": {"token": token}}) as opened:
            assert error(await opened.call("bank__pay"))["code"] == "OUTCOME_UNKNOWN"
    assert paid == [1]


async def test_a_lease_that_lapses_while_it_is_looked_at_still_holds_the_write(monkeypatch):
    source = Flaky(dropped())
    async with gateway(sources={"s": source}) as opened:
        await opened.call("s__write")
        looks = iter([False])
        monkeypatch.setattr("mcp_tools.calls.once.has_lapsed", lambda _: next(looks, True))
        again = await opened.call("s__write")
    assert source.attempts == 1
    assert error(again)["code"] == "OUTCOME_UNKNOWN"
