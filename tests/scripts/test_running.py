"""What a script can do, and what it is told when it goes wrong."""

import asyncio
import json
import time

import anyio
import pytest
from mcp.types import ElicitResult

from mcp_tools import Caller, ToolPack
from mcp_tools.call import Unattended
from mcp_tools.scripts.failures import MODULES
from tests.scripts.shop import PIXEL, script
from tests.server.console.browsing import logged_in
from tests.support import (
    both_eras,
    call,
    cli,
    connected,
    error,
    eventually,
    gateway,
    mock,
    over_http,
    over_stdio,
    team_server,
    text,
    value,
    write_config,
)

LATE_ORDERS = """
rows = await call("shop__orders", {"count": 5000})
late = [r for r in rows if r["days"] > 99940]
for r in late:
    await call("shop__ticket", {"title": f"Order {r["id"]} is late"})
print(len(rows), "rows")
len(late)
"""


async def outcome(pack, code, **config):
    async with connected(pack, **config) as client:
        return await script(client, code)


@both_eras
async def test_data_goes_from_tool_to_tool_whole(pack, mode):
    async with (
        team_server(pack) as team,
        over_http(team.url, await team.token("a"), mode=mode) as client,
    ):
        result = await script(client, LATE_ORDERS, "write")
    assert [block.text for block in result.content] == [
        "2",
        "5000 rows\n",
        "Calls: 3; writes that ran: 2.",
    ]
    assert pack.written == ["Order 4998 is late", "Order 4999 is late"]


@pytest.mark.slow
@both_eras
async def test_a_servers_text_is_text_and_its_json_is_a_value(tmp_path, mode):
    code = """
said = await call("up__echo", {"text": "a\\nb"})
runs = await call("up__rows", {"total": 9})
[said.split(), len(runs["runs"])]
"""
    async with over_stdio(
        write_config(tmp_path, servers={"up": mock("upstream")}), mode=mode
    ) as client:
        assert value(await script(client, code, "read")) == [["a", "b"], 9]


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ('await call("shop__say", {"text": "123"}) + "4"', "1234"),
        ('await call("shop__json", {"text": "[1.123456789012345678]"})', "[1.123456789012345678]"),
        ('(await call("shop__orders", {"count": 1}, full=True))["text"]', '[{"id":0,"days":0}]'),
        ('result = await call("shop__balance")\nreturn result', "100"),
        ('async def main():\n  return await call("shop__balance")\nasyncio.run(main())', "100"),
        (
            'task = asyncio.create_task(call("shop__balance"))\nawait asyncio.sleep(0)\nawait task',
            "100",
        ),
        ("sum = sum([1, 2])\njson = json.dumps(sum)\nreturn json", "3"),
        ('result = await call("shop__balance")', "100"),
        ("total: int = 1\ntotal += 2", "3"),
        ("if 1 > 2:\n  'more'\nelse:\n  'less'", "less"),
        ("async def f(): return 1\nawait asyncio.sleep(0)\nasyncio.run(f())", "1"),
        ("import time\ntime.sleep(0.01)\nexit()\n1", "null"),
        (
            r'[re.sub(r"([a-z])([A-Z])", r"\1_\2", "orderId"), re.sub(";", r"\n", "a;b")]',
            r'["order_Id","a\nb"]',
        ),
        (
            "try:\n  datetime.datetime.strptime('26', '%Y')\nexcept ValueError:\n  'refused'",
            "refused",
        ),
        ("f = io.StringIO('id\\n1\\n')\nnext(csv.reader(f))\nlist(csv.reader(f))", '[["1"]]'),
        ("d = {'a': 1, 'b': 2}\nk = max(d, key=d.get)\ndel d[k]\nnext(x for x in d)", "a"),
        (
            "import zoneinfo\n"
            "datetime.datetime(2027, 7, 1, tzinfo=zoneinfo.ZoneInfo('Europe/Berlin'))",
            "2027-07-01T00:00:00+02:00",
        ),
        ("datetime.datetime(2027, 1, 2, 15).strftime('%-d %l %P 100%')", "2  3 pm 100%"),
        (
            "import traceback\ntry:\n  json.loads('x')\nexcept ValueError:\n"
            "  'line 3' in traceback.format_exc()",
            "true",
        ),
        (
            "import decimal\n{datetime.date(2027, 1, 2): decimal.Decimal('1.10')}",
            '{"2027-01-02":1.10}',
        ),
        (
            "[{'b', 'c', 'a'}, {'k': 1}.values(), map(str, range(2))]",
            '[["a","b","c"],[1],["0","1"]]',
        ),
        (
            "a, asks = {}, []\nfor a['text'] in 'xy':\n  asks.append(call('shop__say', a))\n"
            "await asyncio.gather(*asks)",
            '["x","y"]',
        ),
        (
            "task = asyncio.create_task(call('shop__check'))\nwhile not task.done():\n"
            "  await asyncio.sleep(0)\ntask.result()",
            "fine",
        ),
        (
            "try:\n  await asyncio.wait_for(call('shop__wait'), 0.05)\nexcept TimeoutError:\n"
            "  'slow'",
            "slow",
        ),
        ("[map(str, [1]), ({(n, 2): 3} for n in [1])]", '[["1"],[{"[1,2]":3}]]'),
        ("collections.Counter('aab')", '{"a":2,"b":1}'),
        ("print('only')\nprint('printed')", "only\nprinted\n"),
        ("import datetime\n{1: (datetime.date(2024, 2, 1), {2})}", '{"1":["2024-02-01",[2]]}'),
        (
            "import io, csv\nb = io.StringIO()\ncsv.writer(b).writerow([1, 'a,b'])\nb.getvalue()",
            '1,"a,b"\r\n',
        ),
        (
            "from io import StringIO\nimport csv\nlist(csv.DictReader(StringIO('a\\n\"1\\n2\"')))",
            '[{"a":"1\\n2"}]',
        ),
        ('"""call(1)\nasync def f(): pass""" # call(2)', "call(1)\nasync def f(): pass"),
        ("import " + MODULES + "\n1", "1"),
    ],
)
async def test_what_models_write_works(pack, code, shown):
    assert text(await outcome(pack, code)) == shown


async def test_rows_printed_as_python_are_read_and_no_code_among_them_runs(pack):
    def reading(said):
        return f'import ast\nast.literal_eval(await call("shop__say", {{"text": {said!r}}}))'

    rows = [{"name": 'O\'Neil "Jr" \\', "total": -1.5e-07, "note": None, "paid": True}]
    assert value(await outcome(pack, reading(repr(rows)))) == rows
    for code in ("[print(1)]", "f'{print(1)}'", "''' ' ''' + str(print(1)) + ''' ' '''"):
        assert "malformed node" in error(await outcome(pack, reading(code)))["message"]


async def test_an_image_can_be_the_result(pack):
    result = await outcome(pack, '["The shop", await call("shop__photo")]')
    assert (result.content[0].text, result.content[1].data) == ("The shop", PIXEL)


async def test_a_large_result_is_paged_narrowed_and_read_by_another_script(pack):
    async with connected(pack) as client:
        code = 'print("x" * 9000)\nawait call("shop__orders", {"count": 9000})'
        header = value(await script(client, code))
        assert (header["unit"], header["total"], "Shortened" in header["remark"]) == (
            "rows",
            9000,
            True,
        )
        assert text(await script(client, f'len(await result("{header["handle"]}"))')) == "9000"
        assert (await script(client, code, select="[-1].id")).content[1].text == "8999"


async def test_stored_results_are_read_32_at_a_time_too(pack, monkeypatch):
    under_way, counts = [], []

    async def read(*_):
        under_way.append(1)
        await asyncio.sleep(0.02)
        counts.append(len(under_way))
        return under_way.pop()

    monkeypatch.setattr("mcp_tools.results.pending.Pending.value", read)
    code = "sum(await asyncio.gather(*[result('r') for _ in range(200)]))"
    assert (value(await outcome(pack, code)), max(counts)) == (200, 32)


async def test_a_handle_in_place_of_data_is_refused_with_the_script_to_send(pack):
    async with connected(pack) as client:
        handle = value(await call(client, "shop__say", text="x" * 30_000))["handle"]
        refusal = error(await call(client, "shop__ticket", title=handle))
        assert (refusal["code"], pack.written) == ("INVALID_ARGUMENTS", [])
        await script(client, refusal["details"]["script"], "write")
        await call(client, "shop__ticket", title="r_" + "0" * 32)
    assert pack.written == ["x" * 30_000, "r_" + "0" * 32]


@pytest.mark.parametrize(
    ("code", "line", "told"),
    [
        ("x = 1\ndef (:", 2, "SyntaxError"),
        ("\nimport requests", 2, "The modules are ast"),
        ("open('notes.txt')", 1, "call a tool"),
        ("import os\nos.path.exists('notes.txt')", 2, "call a tool"),
        ("import glob\nglob.glob('*')", 2, "call a tool"),
        ("rows = []\nrow", 2, "Did you mean: 'rows'?"),
        ("def f(x):\n  return 1 / x\nf(1)\nf(0)", 2, "ZeroDivisionError"),
        ("datetime.date(2024, 1, 2).strftime('%Q')", 1, "there is no %Q"),
        ("x = 1\n[float('nan')]", 2, "not JSON compliant"),
        ("\nawait call('shop__say', {1: 0, '1': 0})", 2, "the same as text"),
        ("\nawait asyncio.Event().wait()", 2, "can never happen"),
        ("async def f():\n  1 / 0\nawait asyncio.wait([asyncio.create_task(f())])\n1", 2, "Zero"),
        (r"raise ValueError('half: \ud83d')", 1, r"half: \ud83d"),
        ("shop__orders()", 1, 'await call("pack__tool"'),
        ('rows = await call("shop__orders")\nrows[0]["age"]', 2, "[{id: integer, days: integer}]"),
        ('json.loads(await call("shop__orders"))', 1, "parsed the JSON already"),
        ('await call("shop__orders", count=1)', 1, "unexpected keyword argument 'count'"),
        ("x = []\nfor _ in range(10**5): x = [x]\nrepr(x)", 3, "RecursionError"),
    ],
)
async def test_a_fault_names_its_line_its_cause_and_what_exists(pack, code, line, told):
    failure = error(await outcome(pack, code))
    assert (failure["code"], failure["executed"]) == ("SCRIPT_ERROR", "no")
    assert failure["details"]["line"] == line
    assert told in f"{failure['message']} {failure['next']} {failure['details']}"


@pytest.mark.parametrize(
    "forgetful",
    [
        "call(*TICKET)",
        "x = call(*TICKET)\nawait call('shop__check')",
        "x = call(*TICKET)\nx['number']",
        "[call(*TICKET) for _ in range(2)]\n1",
        "asyncio.gather(call(*TICKET))\n1",
        "file()",
        "pending = [file() for _ in range(2)]\n1",
        "asyncio.create_task(file())\n1",
        "try:\n  await call('nothing')\nexcept Exception:\n  asyncio.create_task(file())\n1",
        "async def main():\n  asyncio.create_task(file())\nasyncio.run(main())",
        "async def late():\n  await asyncio.sleep(9)\n  await file()\n"
        "asyncio.create_task(late())\nawait asyncio.sleep(0)",
        "x = call('shop__balance')\nawait call('shop__ticket', {'title': f'{x}'})",
        "if call('shop__check'):\n  await file()",
        "asyncio.sleep(1)\nawait file()",
        "list(map(lambda _: file(), [1]))",
    ],
)
async def test_a_forgotten_await_is_never_a_success(pack, forgetful):
    start = "TICKET = ('shop__ticket', {'title': 'a'})\nasync def file():\n  await call(*TICKET)\n"
    failure = error(await outcome(pack, start + forgetful))
    assert (failure["code"], pack.written) == ("SCRIPT_ERROR", [])
    assert "await" in failure["next"].lower()


async def test_tasks_that_a_caught_failure_left_behind_are_counted(pack):
    code = """
async def file(first):
    await call(first)
    await call("shop__ticket", {"title": first})
try:
    await asyncio.gather(file("shop__wait"), file("nothing"))
except Exception:
    pass
"""
    assert "tasks left unfinished: 1" in (await outcome(pack, code + "1")).content[-1].text


async def test_a_failed_call_raises_and_keeps_its_own_error(pack):
    pack.is_down = True
    caught = 'try:\n  await call("shop__check")\nexcept Exception as e:\n  said = str(e)\nsaid'
    assert [block.text for block in (await outcome(pack, caught)).content] == [
        "NOT_FOUND: No such order.",
        "Calls: 1; failed with NOT_FOUND: 1.",
    ]
    failure = error(
        await outcome(pack, 'print("first")\nawait asyncio.gather(call("shop__check"))')
    )
    assert (failure["code"], failure["next"], failure["executed"]) == (
        "NOT_FOUND",
        "Look it up.",
        "no",
    )
    assert failure["details"] == {
        "line": 2,
        "tool": "shop__check",
        "arguments": "{}",
        "writes": [],
        "printed": "first\n",
    }
    assert (
        error(await outcome(pack, 'await call("shop__order")'))["details"]["near"][0]
        == "shop__orders"
    )


async def test_the_call_tool_and_the_role_are_the_ceiling(pack):
    async with connected(pack, role="user") as client:
        low = error(await script(client, 'await call("shop__ticket", {"title": "a"})', "read"))
        denied = error(await script(client, 'await call("shop__purge", {"title": "a"})'))
    assert (low["code"], low["next"]) == (
        "WRONG_CALL_TOOL",
        "Send the script through call_write_tool.",
    )
    assert (denied["code"], pack.written) == ("PERMISSION_DENIED", [])


@pytest.mark.parametrize(
    "config",
    [{"limits": {"scripts": False}}, {"role": "user", "roles": {"user": {"scripts": False}}}],
)
async def test_scripts_can_be_turned_off(pack, config):
    async with connected(pack, **config) as client:
        assert error(await script(client, "1"))["code"] == "PERMISSION_DENIED"
        assert '"script"' not in (await client.list_tools()).model_dump_json()


@pytest.mark.parametrize(
    "request_", [{}, {"name": "a", "script": "1"}, {"script": "1", "arguments": {"a": 1}}]
)
async def test_a_request_has_a_name_or_a_script(pack, request_):
    async with connected(pack) as client:
        refusal = error(await client.call_tool("call_read_tool", request_))
    assert refusal["message"] == "Give either name and arguments, or script alone."


@both_eras
async def test_a_person_is_asked_inside_a_script_and_may_take_their_time(pack, mode):
    async def slow_yes(context, params):
        assert '"title": "a"' in params.message
        await anyio.sleep(2.5)
        return ElicitResult(action="accept", content={"confirm": True})

    options, limits = {"mode": mode, "elicitation_callback": slow_yes}, {"script_timeout": 2}
    limits |= {"pending_after": 2} if mode == "auto" else {}
    async with connected(pack, client=options, limits=limits) as client:
        assert value(await script(client, 'await call("shop__refund", {"title": "a"})')) == {
            "number": 1
        }


@both_eras
async def test_progress_is_reported_and_a_long_script_goes_pending(pack, mode):
    told = []

    async def on_progress(progress, total, message):
        told.append(message)

    async with connected(pack, client={"mode": mode}, limits={"pending_after": 0.5}) as client:
        await script(client, "1")
        request = {"script": 'await call("shop__wait")'}
        handle = value(
            await client.call_tool("call_read_tool", request, progress_callback=on_progress)
        )["handle"]
        await pack.reached.wait()
        pack.let_go.set()
        assert (await client.call_tool("read_result", {"handle": handle})).content[
            1
        ].text == "waited"
    assert told[0] == "waiting"


async def test_half_a_character_in_an_argument_can_be_shown_in_the_error(pack):
    failure = error(await outcome(pack, r'await call("shop__ticket", {"title": "\ud83d"})'))
    assert failure["details"]["arguments"] == r'{"title":"\ud83d"}'


async def test_a_script_that_gives_nothing_says_so(pack):
    result = await outcome(pack, "rows = [2, 1]\nrows.sort()")
    assert "gave no value and printed nothing" in result.content[-1].text


async def test_a_bug_in_building_a_gather_is_not_called_a_forgotten_await(pack):
    code = "await asyncio.gather(*[call('shop__say', {'text': r['a']}) for r in [{'a': ''}, {}]])"
    assert error(await outcome(pack, code))["message"] == "KeyError: 'a'"


def memory():
    """Like a server that reads its file, changes it and writes it back."""
    pack = ToolPack("memory", "Notes.")
    pack.kept, pack.reading, pack.most_reading = [], 0, 0

    @pack.tool()
    async def add(n: int) -> None:
        before = pack.kept
        await anyio.sleep(0.001 * (n % 3))
        pack.kept = [*before, n]

    @pack.tool(risk="read")
    async def look() -> None:
        pack.reading += 1
        pack.most_reading = max(pack.most_reading, pack.reading)
        await anyio.sleep(0.05)
        pack.reading -= 1

    return pack


GATHERED = """
adds = [call("memory__add", {"n": n}) for n in range(100)]
await asyncio.gather(*adds, *[call("memory__look") for _ in range(10)])
"""


async def test_writes_to_one_source_run_in_order_and_reads_side_by_side():
    await outcome(pack := memory(), GATHERED)
    assert (pack.kept, pack.most_reading) == (list(range(100)), 10)


async def test_a_sources_concurrency_lets_its_writes_overlap():
    pack, both = ToolPack("memory", ""), asyncio.Barrier(2)

    @pack.tool()
    async def meet(n: int) -> None:
        await both.wait()

    code = 'await asyncio.gather(*[call("memory__meet", {"n": n}) for n in range(2)])'
    assert value(await outcome(pack, code, packs={"memory": {"concurrency": 2}})) == [None, None]


async def test_no_write_starts_after_the_one_that_failed(pack):
    code = """
asks = [{"title": "a"}, {"title": "b", "then": "refuse"}, {"title": "c"}]
await asyncio.gather(*[call("shop__ticket", ask) for ask in asks])
"""
    assert (error(await outcome(pack, code))["code"], pack.written) == ("CONFLICT", ["a"])


async def test_asyncio_run_cancels_the_writes_that_a_failure_leaves_behind(pack):
    code = """
async def main():
    asks = [{"title": "a", "then": "refuse"}, {"title": "b"}]
    await asyncio.gather(*[call("shop__ticket", ask) for ask in asks])
try:
    asyncio.run(main())
except Exception:
    asyncio.run(call("shop__ticket", {"title": "c"}))
"""
    await outcome(pack, code)
    assert pack.written == ["c"]


async def test_half_a_character_in_a_scripts_text_is_kept(pack):
    async with gateway(pack) as opened:
        assert text(await opened.run_script('hex(ord("\udc80"))')) == "0xdc80"


async def test_a_write_that_was_cancelled_in_its_queue_never_runs(pack):
    pack.tool(name="slow")(lambda: time.sleep(0.2))
    code = """
slow = asyncio.create_task(call("shop__slow"))
queued = asyncio.create_task(call("shop__ticket", {"title": "a"}))
await asyncio.sleep(0.01)
queued.cancel()
await slow
await call("shop__ticket", {"title": "b"})
"""
    await outcome(pack, code)
    assert pack.written == ["b"]


async def test_scripts_that_wait_for_a_person_hold_up_no_other_caller(pack):
    asked, answered = [], asyncio.Event()

    class Patient(Unattended):
        async def confirm(self, call, question, token):
            asked.append(call)
            await answered.wait()
            return True

    async with gateway(pack) as opened:
        waiting = asyncio.gather(*(
            opened.run_script(
                f'await call("shop__refund", {{"title": "{n}"}})',
                caller=Caller(f"member{n % 5}", "admin"),
                channel=Patient(),
            )
            for n in range(20)
        ))  # fmt: skip
        try:
            await eventually(lambda: len(asked) >= 16)
            with anyio.fail_after(30):
                assert text(await opened.run_script("1", caller=Caller("other"))) == "1"
        finally:
            answered.set()
            await waiting
    assert len(pack.written) == 20


@pytest.mark.slow
@pytest.mark.parametrize(("megabytes", "name"), [(45, "Ann"), (62, "Zoë 🙂")])
async def test_rows_up_to_the_limit_on_results_reach_a_script(pack, megabytes, name):
    row = json.dumps(
        {"id": 10**6, "name": name, "city": "x" * 30, "total": 12.5}, ensure_ascii=False
    )
    count = megabytes * 2**20 // (len(row.encode()) + 1)
    pack.tool(name="export", risk="read")(lambda: f"[{','.join([row] * count)}]")
    code = 'rows = await call("shop__export")\n[sum(r["total"] for r in rows), rows[-1]["name"]]'
    limits = {"script_seconds": 60, "pending_after": 200}  # For a busy machine.
    assert value(await outcome(pack, code, limits=limits)) == [count * 12.5, name]


async def test_the_log_and_the_console_show_one_call_with_its_children(pack):
    async with logged_in(pack) as visitor:
        await visitor.team.gateway.run_script(LATE_ORDERS)
        page = await visitor.open("calls")
    assert (
        len(
            page.select(
                "main > * > table.log > tr:not(.children), main > table.log > tr:not(.children)"
            )
        )
        == 2
    )
    assert page.said("tr.children summary") == "It made 3 calls"
    first, *children = cli("log").stdout.splitlines()
    assert "  script  ok  " in first
    assert [line.startswith("  ") and line.split()[3] for line in children] == [
        "shop__orders", "shop__ticket", "shop__ticket",
    ]  # fmt: skip


def test_the_run_command(tmp_path):
    config = write_config(tmp_path, packs={"math": {}})
    (file := tmp_path / "sum.py").write_bytes(
        b'\xef\xbb\xbfx = 2\r\nawait call("math__calculate", {"expression": f"{x} * 21"})\r\n'
    )
    done = cli("run", file, "--config", config)
    assert (done.returncode, "42" in json.dumps(json.loads(done.stdout))) == (0, True)
    failed = cli("run", "-", "--config", config, stdin="\n1 / 0")
    assert (failed.returncode, "line: 2" in failed.stderr) == (1, True)
