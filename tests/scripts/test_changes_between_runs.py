"""The world or the script has changed since the run that failed."""

import time

import pytest

from mcp_tools import ToolError, ToolPack
from tests.scripts.shop import script
from tests.scripts.test_reruns import key_in, tickets
from tests.support import call, connected, error, text, value

BUG = "\n1 / 0"
ADD_TEN = 'await call("shop__set_balance", {"amount": await call("shop__balance") + 10})\n'


@pytest.fixture
def two_minutes_pass(monkeypatch):
    real = time.time
    return lambda: monkeypatch.setattr(time, "time", lambda: real() + 121)


def browser():
    pack = ToolPack("web", "A browser.")
    pack.page = None

    @pack.tool()
    def goto(page: str) -> None:
        pack.page = page

    pack.tool(name="look", risk="read")(lambda part="all": f"{part} of {pack.page}")
    return pack


def pages(part):
    return f"""
seen = []
for page in "abc":
    await call("web__goto", {{"page": page}})
    seen.append(await call("web__look", {{"part": "{part}"}}))
"""


async def test_a_changed_read_between_writes_is_refused_and_the_advice_works():
    async with connected(browser()) as client:
        key = key_in(await script(client, pages("all") + BUG))
        refusal = error(await script(client, pages("title") + "seen", key=key))
        assert (refusal["code"], refusal["details"]["line"]) == ("IDEMPOTENCY_CONFLICT", 5)
        assert "without a key" in refusal["next"]
        assert "idempotency_key" not in refusal["next"]
        seen = value(await script(client, pages("title") + "seen"))
    assert seen == ["title of a", "title of b", "title of c"]


async def test_a_read_gets_the_answer_of_its_own_place_among_the_writes():
    only_b = pages("all").replace("    seen.append", "    if page == 'b': seen.append")
    async with connected(browser()) as client:
        key = key_in(await script(client, pages("all") + BUG))
        assert value(await script(client, only_b + "seen", key=key)) == ["all of b"]


async def test_writes_in_another_order_are_refused():
    async with connected(browser()) as client:
        key = key_in(await script(client, pages("all") + BUG))
        reordered = pages("all").replace("abc", "cba") + "seen"
        assert error(await script(client, reordered, key=key))["code"] == "IDEMPOTENCY_CONFLICT"


@pytest.mark.parametrize("visited", ["abc", "a"])
async def test_a_new_read_is_refused_once_the_page_has_been_changed(visited):
    code = pages("all").replace("abc", visited)
    async with connected(browser()) as client:
        key = key_in(await script(client, code + BUG))
        await call(client, "web__goto", page="elsewhere")
        assert error(await script(client, code + "seen", key=key))["code"] == "IDEMPOTENCY_CONFLICT"


async def test_new_calls_to_another_source_may_come_first_in_run_after_run(pack):
    async with connected(pack, browser()) as client:
        key = key_in(await script(client, pages("all") + BUG))
        await script(client, ADD_TEN + BUG, key=key)
        await script(client, ADD_TEN + pages("all") + tickets("a") + BUG, key=key)
        done = await script(client, ADD_TEN + pages("all") + tickets("a", "b") + "seen", key=key)
    assert value(done) == ["all of a", "all of b", "all of c"]
    assert (pack.balance, pack.written) == (110, ["a", "b"])


async def test_tasks_get_their_answers_in_the_same_order_again(pack):
    @pack.tool(risk="read")
    def slow(n: int) -> int:
        time.sleep((5 - n) / 100)
        return n

    code = """
import uuid
async def file(n):
    await asyncio.sleep(n % 2 / 50)
    await call("shop__slow", {"n": n})
    await call("shop__ticket", {"title": f"{n} {uuid.uuid4()}"})
await asyncio.gather(*map(file, range(5)))
"""
    async with connected(pack) as client:
        key = key_in(await script(client, code + BUG))
        assert text(await script(client, code + "1", key=key)) == "1"
    assert len(pack.written) == 5


async def test_a_scripts_own_write_is_no_change_however_late_the_rerun(pack, two_minutes_pass):
    async with connected(pack) as client:
        key = key_in(await script(client, ADD_TEN + BUG))
        two_minutes_pass()
        await call(client, "shop__ticket", title="unrelated")
        assert text(await script(client, ADD_TEN + tickets("a", end="1"), key=key)) == "1"
    assert (pack.balance, pack.written) == (110, ["unrelated", "a"])


async def test_a_read_is_trusted_at_first(pack):
    async with connected(pack) as client:
        key = key_in(await script(client, ADD_TEN + BUG))
        pack.balance = 500
        assert text(await script(client, ADD_TEN + tickets("a", end="1"), key=key)) == "1"


@pytest.mark.parametrize("doubt", ["time", "a write", "a look"])
async def test_a_read_that_has_changed_stops_the_first_new_write(pack, two_minutes_pass, doubt):
    async with connected(pack) as client:
        key = key_in(await script(client, ADD_TEN + BUG))
        pack.balance = 500
        await script(client, ADD_TEN + "\n" + BUG, key=key)  # This renews no trust.
        if doubt == "time":
            two_minutes_pass()
        elif doubt == "a write":
            await call(client, "shop__set_balance", amount=600)
        else:
            await call(client, "shop__balance")
        refusal = error(await script(client, ADD_TEN + tickets("a"), key=key))
    assert (refusal["code"], pack.written) == ("IDEMPOTENCY_CONFLICT", [])
    assert refusal["details"]["changed"] == [{"tool": "shop__balance", "arguments": "{}"}]


@pytest.fixture
def files(tmp_path):
    (root := tmp_path / "root").mkdir()
    return root, {"packs": {"files": {"roots": [str(root)]}}}


@pytest.mark.parametrize("looks_first", [False, True])
async def test_an_edit_made_between_two_runs_is_kept(files, looks_first):
    root, config = files
    (root / "a.txt").write_text("old")
    code = """
text = await call("files__read_file", {"path": "a.txt"})
await call("files__create_file", {"path": "a.bak", "content": text})
%s
await call("files__overwrite_file", {"path": "a.txt", "content": text.upper()})
"""
    async with connected(**config) as client:
        key = key_in(await script(client, code % "1 / 0"))
        (root / "a.txt").write_text("edited")
        if looks_first:
            await call(client, "files__read_file", path="a.txt")
        failures = [error(await script(client, code % "", key=key)) for _ in range(2)]
    assert (root / "a.txt").read_text() == "edited"
    assert "files__read_file, which has changed since" in failures[0]["message"]


async def test_a_failure_on_a_file_that_has_been_corrected_says_so(pack, files):
    root, config = files
    (root / "n.txt").write_text("1 2 x")
    code = """
for n in (await call("files__read_file", {"path": "n.txt"})).split():
    await call("shop__ticket", {"title": str(int(n))})
"""
    async with connected(pack, **config) as client:
        key = key_in(await script(client, code))
        (root / "n.txt").write_text("1 2 3")
        refusal = error(await script(client, code, key=key))
    assert refusal["code"] == "IDEMPOTENCY_CONFLICT"
    assert "an old result of files__read_file" in refusal["message"]
    assert refusal["details"]["cause"].startswith("SCRIPT_ERROR: ValueError")


async def test_the_rest_runs_without_a_key_after_it_was_refused_with_one(pack):
    async with connected(pack) as client:
        key = key_in(await script(client, tickets("a", end=BUG)))
        assert error(await script(client, tickets("b"), key=key))["code"] == "IDEMPOTENCY_CONFLICT"
        await script(client, tickets("b"))
    assert pack.written == ["a", "b"]


async def test_an_unknown_write_runs_again_only_with_the_key_that_next_names(pack):
    is_lost = [True, False]

    @pack.tool()
    def pay() -> None:
        if is_lost.pop(0):
            raise ToolError("DROPPED", "The line went dead.", executed="unknown")
        pack.written.append("paid")

    whole = tickets("a", end='await call("shop__pay")\n') + tickets("b")
    async with connected(pack) as client:
        first = error(await script(client, whole))
        passing = f'idempotency_key="{first["details"]["key_of_that_call"]}"'
        for refused in (whole, 'await call("shop__pay")'):
            refusal = error(await script(client, refused))
            assert (refusal["code"], passing in refusal["next"]) == ("OUTCOME_UNKNOWN", True)
            assert "script-" not in refusal["next"]
        assert passing in first["next"]
        await script(client, f'await call("shop__pay", {passing})\n' + tickets("b"))
    assert pack.written == ["a", "paid", "b"]


async def test_a_failure_that_is_only_replayed_does_not_advise_the_key_again(pack):
    code = tickets("a", end='await call("shop__ticket", {"title": "b", "then": "refuse"})')
    async with connected(pack) as client:
        again = error(await script(client, code, key=key_in(await script(client, code))))
    assert again["next"].startswith("This failure is replayed")
    assert "idempotency_key" not in again["next"]


async def test_a_script_that_is_sent_twice_says_so(pack):
    code = 'import uuid\nawait call("shop__ticket", {"title": str(uuid.uuid4())})'
    async with connected(pack) as client:
        first, second = [await script(client, code) for _ in range(2)]
        twice_within = await script(client, tickets("a", "a"))
        another = await script(client, tickets("a", "b"))
    assert "also ran" not in first.content[-1].text + twice_within.content[-1].text
    assert second.content[-1].text.startswith("This same script also ran at")
    assert another.content[-1].text.startswith("1 of its writes also ran at")


async def test_a_read_is_made_again_once_a_new_write_has_come_before_it(pack):
    start = 'balance = await call("shop__balance")\n' + pages("all")
    fixed = 'await call("shop__set_balance", {"amount": 500})\n' + start
    async with connected(pack, browser()) as client:
        key = key_in(await script(client, start + BUG))
        for code in (fixed + "balance", fixed + "balance + 0"):
            assert value(await script(client, code, key=key)) == 500


async def test_a_read_that_is_replayed_during_a_recheck_is_checked_too(pack, two_minutes_pass):
    pack.tool(name="slow", risk="read")(lambda: time.sleep(0.3))
    code = """
await call("shop__slow")
beside = asyncio.create_task(%s)
await asyncio.sleep(0.1)
balance = await call("shop__balance")
await call("shop__ticket", {"title": "a"})
await beside
"""
    fixed = code % 'call("web__goto", {"page": "a"})'
    fixed += 'await call("shop__set_balance", {"amount": balance + 10})'
    async with connected(pack, browser()) as client:
        key = key_in(await script(client, code % "asyncio.sleep(0)" + BUG))
        pack.balance = 500
        two_minutes_pass()
        await script(client, fixed, key=key)
    assert pack.balance == 500


async def test_a_task_that_sleeps_in_a_loop_does_not_stall_a_rerun(pack, monkeypatch):
    monkeypatch.setattr("mcp_tools.scripts.calls._PATIENCE_SECONDS", 0.1, raising=False)
    polling = """
task = asyncio.create_task(call("shop__ticket", {"title": "a"}))
while not task.done():
    await asyncio.sleep(0.01)
"""
    async with connected(pack, limits={"script_timeout": 5}) as client:
        key = key_in(await script(client, 'await call("shop__balance")' + polling + BUG))
        assert value(await script(client, polling + "task.result()", key=key)) == {"number": 1}
