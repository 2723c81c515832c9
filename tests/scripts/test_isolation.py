"""A script reaches nothing but its tools, and one that runs away holds up nobody."""

import asyncio
import socket
import threading
import time

import pytest

from mcp_tools import Caller, ToolError
from tests.support import gateway, text, value


async def failure_of(code, **config):
    async with gateway(**config) as opened:
        with pytest.raises(ToolError) as failed:
            await opened.run_script(code)
    return failed.value


@pytest.mark.parametrize(
    "code",
    [
        "open(FILE).read()",
        "import pathlib\npathlib.Path(FILE).write_text('changed')",
        # These go past the standard library's own refusals, to the sandbox's.
        "import _io\n_io.FileIO(FILE).read()",
        "import posix\nposix.unlink(FILE)",
        "import posix\nposix.listdir('/')",
        "import posix\nposix.write(1, b'to the client')",
        "import posix\nposix.read(0, 1)",
        "import sqlite3\nsqlite3.connect(FILE).execute('create table t(a)')",
        "import subprocess\nsubprocess.run(['cat', FILE])",
    ],
)
async def test_no_file_is_reached(tmp_path, code):
    (file := tmp_path / "notes.txt").write_text("private")
    failure = await failure_of(f"FILE = {str(file)!r}\n{code}")
    assert (failure.code, file.read_text()) == ("SCRIPT_ERROR", "private")


async def test_no_variable_is_seen(monkeypatch):
    monkeypatch.setenv("API_TOKEN", "private")
    async with gateway() as opened:
        assert value(await opened.run_script("import os, sys\n[os.environ, sys.argv[1:]]")) == [
            {},
            [],
        ]


@pytest.mark.parametrize(
    "code",
    [
        "import socket\nsocket.socket().connect(ADDRESS)",
        "import urllib.request\nurllib.request.urlopen('http://%s:%d' % ADDRESS)",
        "await asyncio.open_connection(*ADDRESS)",
    ],
)
async def test_no_socket_is_reached(code):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        failure = await failure_of(f"ADDRESS = {listener.getsockname()}\n{code}")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert (failure.code, "call a tool" in failure.next) == ("SCRIPT_ERROR", True)


async def test_nothing_passes_from_one_script_to_the_next(pack):
    planting = "import builtins\nbuiltins.secret = json.secret = secret = 'planted'\n1"
    looking = """
import builtins, gc
found = [name for name in (vars(builtins), vars(json), globals()) if "secret" in name]
held = gc.get_referents(*gc.get_objects())
found + [text for text in held if isinstance(text, str) and text[::-1] == "detnalp"]
"""
    drawing = "import os, random, uuid\n[random.random(), os.urandom(8), uuid.uuid4()]"
    async with gateway(pack) as opened:
        handle = value(await opened.call("shop__orders", {"count": 5_000}))["handle"]
        await opened.run_script(planting)
        assert value(await opened.run_script(looking)) == []
        with pytest.raises(ToolError, match="RESULT_EXPIRED"):
            await opened.run_script(f"await result('{handle}')", caller=Caller("other"))
        first, second = [value(await opened.run_script(drawing)) for _ in range(2)]
    assert not set(first) & set(second)


@pytest.mark.parametrize("message", ["'{'", "'{\"requests\": 1}'"])
async def test_a_forged_request_ends_only_its_script(message):
    failure = await failure_of(f"import wit_world\nwit_world.wait({message})")
    assert (failure.code, "malformed" in failure.message) == ("SCRIPT_ERROR", True)


@pytest.mark.parametrize(
    ("code", "limit"),
    [
        ("while True:\n  try:\n    pass\n  except BaseException:\n    pass", "0.5 s of computing"),
        ("re.match('(a+)+$', 'a' * 99 + 'b')", "0.5 s of computing"),
        ("x = []\nwhile True: x.append('a' * 10**7 + str(len(x)))", "64 MB"),
        ("x = []\nwhile True: x.append({'n': len(x)})", "64 MB"),
        ("x = [1]\nfor _ in range(60): x = [x, x]\nawait call('shop__say', {'text': x})", "64 MB"),
        ("len(await call('shop__json', {'text': 'x'}) + await call('shop__large'))", "64 MB"),
        ("while True: print('x' * 10000)", "printed characters"),
        (
            "while True:\n  try:\n    print(1)\n  except BaseException:\n    pass",
            "printed characters",
        ),
        (
            "while True:\n  try:\n    await call('shop__check')\n  except BaseException:\n    pass",
            "20 calls",
        ),
        ("await asyncio.sleep(10**6)", "600 s"),
        ("import time\ntime.sleep(10**6)", "600 s"),
    ],
)
async def test_a_runaway_is_stopped_while_others_are_served(pack, code, limit):
    pack.tool(name="large", risk="read")(lambda: "x" * 50 * 2**20)
    seconds = 0.5 if "computing" in limit else 60
    limits = {"script_seconds": seconds, "script_megabytes": 64, "script_calls": 20}
    async with gateway(pack, limits=limits) as opened:
        await opened.run_script("1")
        runaway = asyncio.ensure_future(opened.run_script(code))
        served = await opened.run_script("await call('shop__check')", caller=Caller("b"))
        with pytest.raises(ToolError, match=f"BUDGET_EXCEEDED: .*{limit}") as failed:
            await runaway
    assert text(served) == "fine"
    assert failed.value.details["line"]
    assert "script" not in [thread.name for thread in threading.enumerate()]


async def test_a_script_cannot_wait_where_the_host_could_not_end_it():
    failure = await failure_of("import select\nselect.select([], [], [], 10**6)")
    assert failure.code == "SCRIPT_ERROR"


async def test_the_total_time_ends_a_script_that_waits_for_a_call(pack):
    async with gateway(pack, limits={"script_timeout": 0.5}) as opened:
        with pytest.raises(ToolError, match=r"BUDGET_EXCEEDED: .*0\.5 s"):
            await opened.run_script("await call('shop__wait')")


async def test_a_write_under_way_at_the_total_time_is_left_to_finish(pack):
    pack.tool(name="slow")(lambda: time.sleep(1))
    async with gateway(pack, limits={"script_timeout": 0.7}) as opened:
        await opened.run_script("1")
        with pytest.raises(ToolError, match="BUDGET_EXCEEDED") as failed:
            await opened.run_script("\nawait call('shop__slow')")
    assert (failed.value.executed, failed.value.details["line"]) == ("yes", 2)


async def test_a_crash_is_a_coded_error_that_says_what_was_written(pack):
    code = 'await call("shop__ticket", {"title": "a"})\nprint("so far")\n'
    async with gateway(pack) as opened:
        with pytest.raises(ToolError) as failed:
            await opened.run_script(code + "import os\nos.abort()")
        details = failed.value.details
        again = await opened.run_script(code + "1", idempotency_key=details["idempotency_key"])
    assert (failed.value.code, failed.value.executed) == ("INTERNAL", "yes")
    assert (details["line"], details["printed"]) == (4, "so far\n")
    assert (text(again), pack.written) == ("1", ["a"])
