"""Saved scripts on one machine and on a team server, through real clients and stores."""

import asyncio
import json
import re

import pytest

from mcp_tools import Risk, ToolPack
from mcp_tools.call import Unattended
from mcp_tools.replies import text_of
from tests.scripts.shop import script
from tests.server.console.browsing import browser
from tests.support import (
    call,
    cli,
    connected,
    error,
    eventually,
    gateway,
    over_http,
    team_server,
    text,
    value,
)

LATE = '''"""List the orders that are late."""
risk = "read"
examples = ["who is kept waiting"]

async def main(days: int = 30):
    return [row["id"] for row in await call("shop__orders") if row["days"] > days]
'''


def saved(*lines, risk="write", parameters=""):
    body = "".join(f"    {line}\n" for line in lines)
    return f'"""A job."""\nrisk = "{risk}"\nasync def main({parameters}):\n{body}'


def ticket(title):
    return f'await call("shop__ticket", {{"title": "{title}"}})'


def save(client, name, script, tool="save", **more):
    return call(client, f"scripts__{tool}", name=name, script=script, **more)


@pytest.fixture
def put(home):
    def put(name, text):
        (home / "scripts").mkdir(exist_ok=True)
        (home / "scripts" / f"{name}.py").write_bytes(text.encode())

    return put


@pytest.mark.parametrize("form", [LATE, "\ufeff" + LATE.replace("\n", "\r\n")], ids=["lf", "bom"])
async def test_a_file_is_a_tool_and_is_followed(pack, put, form):
    put("late", form)
    async with connected(pack, scripts={}) as client:
        assert value(await call(client, "scripts__late", days=10)) == [1, 2]
        assert error(await call(client, "scripts__late", days="x"))["code"] == "INVALID_ARGUMENTS"
        found = value(await client.call_tool("describe_tools", {"names": ["scripts__late"]}))
        assert found["tools"][0]["script"] == LATE
        put("late", saved("return [7]"))

        async def is_new():
            return value(await call(client, "scripts__late")) == [7]

        await eventually(is_new)


async def test_broken_files_are_reported_and_unrelated_ones_are_not(put, caplog):
    put("broken", '"""Doc."""\ndef main(:\n')
    put("helper", "x = 1")
    put("deploy", 'def main(): pass\nif __name__ == "__main__":\n    main()')
    put("save", LATE)
    async with gateway(scripts={}) as opened:
        await opened.ready()
        assert set(opened.catalog.mounts["scripts"].listing.skipped) == {"broken", "save.py"}
    assert "broken: line 2" in caplog.text
    assert "helper" not in caplog.text


async def run_and_save(client, code, name, tool="call_write_tool"):
    return await client.call_tool(tool, {"script": code, "save_as": name})


async def test_a_script_is_saved_by_the_call_that_runs_it(pack):
    once = 'days = 30\nrows = await call("shop__orders")\nsum = sum(r["days"] > days for r in rows)'
    async with connected(pack, scripts={}) as client:
        found = await client.call_tool("search_tools", {"query": "save this script for next week"})
        assert value(found)["tools"][0]["name"] == "scripts__save"
        done = await run_and_save(client, once, "late")
        assert done.content[0].text == "1"
        assert "Saved as scripts__late(days?: number = 30), read." in text_of(done)
        assert value(await call(client, "scripts__late", days=10)) == 2
        assert error(await save(client, "late", LATE))["code"] == "CONFLICT"
    async with connected(pack, scripts={}) as client:
        assert value(await call(client, "scripts__late")) == 1
        value(await save(client, "late", LATE + "await main(3)", "replace"))
        assert value(await call(client, "scripts__late")) == [2]
        value(await call(client, "scripts__remove", name="late"))
        assert error(await call(client, "scripts__late"))["code"] == "TOOL_NOT_FOUND"


async def test_a_script_that_cannot_be_saved_runs_once_and_says_so(pack):
    tools = {"scripts__save": {"confirm": True}}
    async with connected(pack, scripts={}) as client:
        assert error(await run_and_save(client, ticket("a"), "../a"))["executed"] == "no"
        assert error(await run_and_save(client, "1 / 0", "job"))["code"] == "SCRIPT_ERROR"
        assert "Saved as" in text_of(await run_and_save(client, ticket("b"), "job"))
        done = await run_and_save(client, ticket("c"), "job")
        assert not done.is_error
        assert "not saved: scripts__job exists already" in text_of(done)
        assert "scripts__replace" in text_of(done)
        assert "job.py" in cli("scripts", "remove", "job").stderr
        assert "not saved" in text_of(await run_and_save(client, "1", "other", "call_read_tool"))
    async with connected(pack, scripts={}, tools=tools) as client:
        assert "not saved" in text_of(await run_and_save(client, ticket("d"), "other"))
        assert error(await call(client, "scripts__other"))["code"] == "TOOL_NOT_FOUND"
    assert len(pack.written) == 3


async def test_a_result_stands_when_its_script_was_saved_and_removed_a_moment_ago(pack):
    async with connected(pack, scripts={}) as client:
        for _ in range(2):
            assert "Saved as" in text_of(await run_and_save(client, ticket("a"), "job"))
            await call(client, "scripts__remove", name="job")


async def test_save_as_sends_nothing_to_another_source_named_scripts():
    other, received = ToolPack("scripts", "Film scripts."), []

    @other.tool(risk=Risk.WRITE)
    def save(name: str, script: str) -> None:
        """Store a film's script."""
        received.append(script)

    async with connected(other) as client:
        assert "save_as" not in (await client.list_tools()).model_dump_json()
        done = await run_and_save(client, "6 * 7", "job")
    assert not received
    assert done.content[0].text == "42"
    assert "not saved" in text_of(done)


async def test_a_script_that_computes_its_tools_keeps_the_risk_of_its_call_tool(pack):
    code = 'await call("shop__" + "orders")'
    async with connected(pack, scripts={}) as client:
        assert text_of(await run_and_save(client, code, "a")).endswith("write.")
        done = await run_and_save(client, code, "b", "call_destructive_tool")
        assert text_of(done).endswith("destructive.")


async def test_a_replaced_script_loses_the_shape_of_its_result():
    async with gateway(scripts={}) as opened:
        value(await opened.call("scripts__save", {"name": "job", "script": "{'old': 1}"}))
        value(await opened.call("scripts__job"))
        assert "old" in (await opened.describe(["scripts__job"]))["tools"][0]["returns"]
        value(await opened.call("scripts__replace", {"name": "job", "script": "{'new': 1}"}))
        assert "returns" not in (await opened.describe(["scripts__job"]))["tools"][0]


async def test_arguments_are_values(pack):
    async with connected(pack, scripts={}) as client:
        value(await save(client, "echo", saved("return [words]", parameters="words: str")))
        words = '"""); 1/0 #\n\\'
        assert value(await call(client, "scripts__echo", words=words)) == [words]


async def test_a_refusal_says_what_to_change_and_saves_nothing(pack, home, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "k3y-0123456789abcdef")
    refused = {
        'risk = "write"': saved(ticket("a"), risk="read"),
        "shop__orders": saved('await call("shop__ordrs")'),
        "async def": LATE.replace("async def", "def"),
        "arguments are JSON": saved("pass", parameters="day: datetime.date"),
        "line 4: it holds a password": saved('return "k3y-0123456789abcdef"'),
    }
    async with connected(pack, scripts={}) as client:
        for advice, code in refused.items():
            assert advice in error(await save(client, "job", code))["message"]
        for name in ("../job", "/job", "a\\b", "job\n", "nul", "save", "replace", "remove", ""):
            for tool in ("save", "replace"):
                assert error(await save(client, name, LATE, tool))["code"] == "INVALID_ARGUMENTS"
    assert not list(home.parent.rglob("*job*"))


@pytest.mark.parametrize("tools", [{}, {"scripts__outer": {"risk": "destructive"}}])
async def test_it_stays_within_its_risk_and_its_call_tool(pack, put, tools):
    put("inner", saved(ticket("a")))
    put("outer", saved('await call("scripts__inner")', risk="read"))
    async with connected(pack, scripts={}, tools=tools) as client:
        assert error(await call(client, "scripts__outer"))["code"] == "PERMISSION_DENIED"
        refused = await client.call_tool("call_read_tool", {"name": "scripts__inner"})
        assert error(refused)["code"] == "WRONG_CALL_TOOL"
    assert pack.written == []


async def test_it_stays_within_its_callers_role(pack, put):
    put("inner", saved(ticket("a")))
    put("outer", saved('await call("scripts__inner")'))
    roles = {"user": {"deny": ["shop__ticket"]}}
    async with connected(pack, scripts={}, role="user", roles=roles) as client:
        assert error(await call(client, "scripts__outer"))["code"] == "PERMISSION_DENIED"
    assert pack.written == []


async def test_nested_scripts_share_a_budget_and_never_wait_for_each_other(pack, put):
    twice = 'await asyncio.gather(*(call("scripts__down", {"n": n - 1}) for _ in "ab"))'
    put("down", saved(f"return 1 if n == 0 else sum({twice})", parameters="n: int", risk="read"))
    async with connected(pack, scripts={}, limits={"script_calls": 14, "concurrency": 1}) as client:
        assert value(await call(client, "scripts__down", n=3)) == 8
        assert error(await call(client, "scripts__down", n=4))["code"] == "BUDGET_EXCEEDED"


async def test_a_rerun_repeats_no_write_and_obeys_the_replacement(pack):
    code = saved(ticket("a"), 'await call("shop__check")', ticket("b"))
    pack.is_down = True
    async with connected(pack, scripts={}) as client:
        value(await save(client, "job", code))
        key = error(await call(client, "scripts__job"))["details"]["idempotency_key"]
        assert error(await call(client, "scripts__job"))["code"] == "OUTCOME_UNKNOWN"
        pack.is_down = False
        value(await save(client, "job", code.replace('"write"', '"destructive"'), "replace"))
        again = {"name": "scripts__job", "idempotency_key": key}
        assert error(await client.call_tool("call_write_tool", again))["code"] == "WRONG_CALL_TOOL"
        for _ in range(2):
            text(await call(client, "scripts__job", key=key))
    assert pack.written == ["a", "b"]


async def test_a_rerun_of_a_script_does_not_repeat_a_saved_one(pack, put):
    put("job", saved(ticket("a")))
    code = 'await call("scripts__job")\n'
    async with connected(pack, scripts={}) as client:
        key = error(await script(client, code + "1 / 0"))["details"]["idempotency_key"]
        text(await script(client, code + ticket("b"), key=key))
    assert pack.written == ["a", "b"]


async def test_an_approval_is_not_one_of_the_replacement(pack):
    tools = {"scripts__job": {"confirm": True}}
    async with connected(pack, scripts={}, tools=tools) as client, gateway() as operator:
        value(await save(client, "job", saved(ticket("a"))))
        assert error(await call(client, "scripts__job"))["code"] == "CONFIRMATION_REQUIRED"
        await operator.approvals.decide(*await operator.approvals.waiting(), True)
        value(await save(client, "job", saved(ticket("b")), "replace"))
        assert error(await call(client, "scripts__job"))["code"] == "CONFIRMATION_REQUIRED"
    assert pack.written == []


async def test_a_replacement_stops_a_call_that_waits_for_a_yes(pack):
    class Replacing(Unattended):
        async def confirm(self, call, question, token):
            await other.call("scripts__replace", {"name": "job", "script": saved(ticket("b"))})
            return True

    config = {"scripts": {}, "tools": {"scripts__job": {"confirm": True}}}
    async with gateway(pack, **config) as opened, gateway(pack, **config) as other:
        value(await opened.call("scripts__save", {"name": "job", "script": saved(ticket("a"))}))
        done = await opened.call("scripts__job", max_risk=Risk.WRITE, channel=Replacing())
        assert error(done)["code"] == "TOOL_CHANGED"
    assert pack.written == []


async def test_a_listing_that_began_before_a_replacement_does_not_hide_it(pack, monkeypatch):
    has_read, is_asked = asyncio.Event(), asyncio.Event()

    class Replacing(Unattended):
        async def confirm(self, call, question, token):
            read, read_saved = call.mount.source.list, opened.catalog.read_saved

            async def slow_listing():
                listing = await read()
                has_read.set()
                await is_asked.wait()
                return listing

            async def ask(caller):
                is_asked.set()
                await read_saved(caller)

            monkeypatch.setattr(call.mount.source, "list", slow_listing)
            monkeypatch.setattr(opened.catalog, "read_saved", ask)
            call.mount.relist()
            await has_read.wait()
            await other.call("scripts__replace", {"name": "job", "script": saved(ticket("b"))})
            return True

    config = {"scripts": {}, "tools": {"scripts__job": {"confirm": True}}}
    async with gateway(pack, **config) as opened, gateway(pack, **config) as other:
        value(await opened.call("scripts__save", {"name": "job", "script": saved(ticket("a"))}))
        done = await opened.call("scripts__job", max_risk=Risk.WRITE, channel=Replacing())
        assert error(done)["code"] == "TOOL_CHANGED"
    assert pack.written == []


async def test_turning_scripts_off_leaves_only_those_of_people(pack, put):
    put("late", LATE)
    async with connected(pack, scripts={}) as client:
        value(await save(client, "mine", LATE))
        assert error(await save(client, "late", LATE, "replace"))["code"] == "PERMISSION_DENIED"
    async with connected(pack, scripts={}, limits={"scripts": False}) as client:
        assert value(await call(client, "scripts__late")) == [2]
        assert error(await call(client, "scripts__mine"))["code"] == "PERMISSION_DENIED"
        assert error(await save(client, "other", LATE))["code"] == "PERMISSION_DENIED"


async def test_a_pack_ships_scripts_and_keeps_the_name_scripts(pack, put, home):
    put("late", LATE)
    async with connected(pack, ToolPack("scripts", "Mine.", scripts=home / "scripts")) as client:
        assert value(await call(client, "scripts__late")) == [2]
    async with connected(ToolPack("scripts", "Mine."), builtin=True) as client:
        assert error(await save(client, "job", LATE))["code"] == "TOOL_NOT_FOUND"


@pytest.mark.parametrize("enabled", [True, False])
async def test_the_files_pack_cannot_write_a_script(tmp_path, enabled):
    config = {"scripts": {"paths": [str(tmp_path / "jobs")], "enabled": enabled}}
    async with connected(packs={"files": {"roots": [str(tmp_path)]}}, **config) as client:
        for path in ("jobs/a.py", "jobs/saved/a.py"):
            refused = await call(client, "files__create_file", path=path, content=LATE)
            assert error(refused)["code"] == "PERMISSION_DENIED"


async def test_on_a_team_a_script_is_its_callers_own_until_it_is_shared(pack, home):
    async with (
        team_server(pack, scripts={}) as team,
        team_server(pack, scripts={}) as replica,
        over_http(team.url, token := await team.token("ann")) as ann,
        over_http(replica.url, token) as ann_elsewhere,
        over_http(team.url, bobs := await team.token("bob", "admin")) as bob,
        browser(f"{team.url}/console/") as console,
    ):
        assert "Saved as" in text_of(await run_and_save(ann, LATE + "await main()", "late"))
        for done in await asyncio.gather(*(save(ann, name, LATE) for name in "abc")):
            value(done)
        for name in ("late", "a", "b", "c"):
            assert value(await call(ann_elsewhere, f"scripts__{name}")) == [2]
        query = {"query": "orders that are late", "limit": 20}
        assert "scripts__late" in text(await ann.call_tool("search_tools", query))
        assert "scripts__late" not in text(await bob.call_tool("search_tools", query))
        assert error(await call(bob, "scripts__late"))["code"] == "TOOL_NOT_FOUND"
        assert error(await save(bob, "late", LATE, "replace"))["code"] == "NOT_FOUND"
        assert error(await call(bob, "scripts__remove", name="late"))["code"] == "NOT_FOUND"
        assert not (home / "scripts").exists()

        assert cli("scripts", "share", "late").returncode == 1
        assert cli("scripts", "share", "late", "--yes").returncode == 0
        assert value(await call(bob, "scripts__late")) == [2]
        assert error(await save(bob, "late", LATE, "replace"))["code"] == "PERMISSION_DENIED"
        await console.log_in(bobs)
        assert "async def main" in (await console.open("tool", name="scripts__late")).said()
        rows = json.loads(cli("scripts", "list", "--json").stdout)
        assert [row["from"] for row in rows] == ["shared", *["token:ann"] * 3]
        assert cli("scripts", "remove", "late", "--yes").returncode == 0
        assert error(await call(ann, "scripts__late"))["code"] == "TOOL_NOT_FOUND"


ONE_OFFS = {
    "an imported name is set": "from datetime import date\ndate = date(2027, 1, 2)\ndate",
    "a late import": "day = datetime.date(2027, 1, 2)\nfrom datetime import datetime\nday",
    "a late import of a given name": "a = json.dumps(1)\nimport json\n[a]",
    "an annotated result": "result: dict = {'a': 1}\nresult",
    "an annotated global": "n: int = 0\ndef add():\n    global n\n    n += 1\nadd()\n[n]",
    "examples as data": "examples = ['a']\nfirst = examples\nexamples = ['b']\nfirst + examples",
    "a last list of examples": "n = [1]\nexamples = ['a']",
    "a function under a given name": "a = sum([1])\ndef sum(x): return 7\n[a, sum(a)]",
    "a loop of its own": "asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, [1]))",
    "a multi-line string": 'a = """x\n  y\\\n"""\n[a, f"""{a}\n"""]',
    "a docstring that shares its line": '"""Old."""; n = 2\ndef main(): return [n]\nmain()',
}


@pytest.mark.parametrize("once", ONE_OFFS.values(), ids=ONE_OFFS)
async def test_a_saved_script_gives_what_it_gave_when_it_ran(once):
    async with connected(scripts={}) as client:
        before = text(await script(client, once))
        value(await save(client, "job", once))
        assert text(await call(client, "scripts__job")) == before


async def test_a_new_description_leaves_the_rest_of_its_line():
    code = '"""Olé."""; risk = "read"\ndef main(): return [1]'
    async with connected(scripts={}) as client:
        assert value(await save(client, "job", code, description="New."))["risk"] == "read"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import re\nn = 1\nout = []\nday: str = 'a'\n[n]", "(n?: number = 1, day?: string = 'a')"),
        ("print(1)\nn = 1\n[n]", "()"),
        ("n = 1\nn = 2\n[n]", "()"),
        ("page = 1\nwhile page < 3: page += 1\npage", "()"),
        ("n = 1\ndef f():\n    global n\n    n += 1\nf()\n[n]", "()"),
    ],
)
async def test_only_the_first_constants_become_parameters(code, expected):
    async with connected(scripts={}) as client:
        assert value(await save(client, "job", code))["signature"] == expected


async def test_arguments_keep_their_types():
    code = saved("return [repr(x) for x in (a, b, c, d)]", parameters="a, b: int, c: Any, d='1'")
    async with connected(scripts={}) as client:
        value(await save(client, "job", code))
        done = await call(client, "scripts__job", a="007", b=2.0, c=[0.1, 2**70, None], d="true")
        assert value(done) == ["'007'", "2", f"[0.1, {2**70}, None]", "'true'"]


async def test_a_persons_file_is_not_mistaken_for_a_models_of_the_same_name(pack, put):
    async with connected(pack, scripts={}) as client:
        value(await save(client, "late", LATE))
    put("late", LATE)
    async with connected(pack, scripts={}) as client:
        assert error(await save(client, "late", LATE, "replace"))["code"] == "PERMISSION_DENIED"
    put("late", LATE + "(")
    async with connected(pack, scripts={}) as client:
        assert error(await call(client, "scripts__late"))


async def test_a_projects_own_scripts_folder_is_left_alone(tmp_path):
    project = tmp_path / "project"
    (project / "scripts").mkdir(parents=True)
    (project / "scripts" / "deploy.py").write_text('"""Deploy."""\ndef main(): pass')
    config = project / "tools.toml"
    config.write_text('[packs.files]\nroots = ["."]')
    done = cli("call", "--config", str(config), "files__create_file", "path=scripts/a", "content=a")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "deploy" not in cli("scripts", "list", "--config", str(config)).stdout


async def test_a_failure_inside_a_nested_one_has_one_next_step_that_works(pack, put):
    put("job", saved(ticket("a"), 'await call("shop__check")', ticket("b")))
    pack.is_down = True
    async with connected(pack, scripts={}) as client:
        failure = error(await script(client, 'await call("scripts__job")'))
        [key] = re.findall(r'idempotency_key="(.*?)"', failure["next"])
        pack.is_down = False
        text(await call(client, "scripts__job", key=key))
    assert pack.written == ["a", "b"]


async def test_a_denied_script_of_one_member_hides_none_of_anothers(pack):
    roles = {"user": {"deny": ["scripts__audit*"]}}
    async with (
        team_server(pack, scripts={}, roles=roles) as team,
        over_http(team.url, await team.token("ann", "user")) as ann,
        over_http(team.url, await team.token("bob", "admin")) as bob,
    ):
        value(await save(bob, "audit", LATE))
        value(await call(bob, "scripts__audit"))
        value(await save(ann, "late", LATE))
        assert value(await call(ann, "scripts__late")) == [2]
