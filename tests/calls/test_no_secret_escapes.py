"""No credential or password is in an error or a log line, or is stored in clear."""

import base64
import json
import logging

import anyio
import pytest
from pydantic import SecretStr

from mcp_tools import Context, ToolError, ToolPack
from mcp_tools.logs import MaskingFormatter
from tests.calls.kinds import calling, every_kind
from tests.scripts.shop import script
from tests.support import call, cli, connected, error, text

CREDENTIAL, PASSWORD, PIN = "cred-7Hq2LmX9vB4z", "pass-Zx81KqW3", "pin-55aa77cc"
PLANTED = [CREDENTIAL, PASSWORD, PIN]
SETTINGS = {"packs": {"bank": {"api_token": CREDENTIAL}}}


def bank():
    pack = ToolPack("bank", "Accounts.")

    @pack.tool()
    async def login(ctx: Context, password: str, code: SecretStr, ending: str) -> str:
        await anyio.sleep(0.05)
        said = f"{ctx.settings['api_token']} {password} {code.get_secret_value()}"
        logging.getLogger("bank").warning("Logging in with %s", said)
        if ending == "refused":
            raise ToolError("REFUSED", f"Not {said}.", next=f"Not {said}.", details={"said": said})
        if ending == "lost":
            raise ToolError("DROPPED", f"Lost {said}.", executed="unknown")
        if ending == "crashed":
            raise RuntimeError(said)
        return f"Welcome, with {ctx.settings['api_token']}."

    pack.tool(name="stored", risk="read")(lambda: {"entry": PASSWORD})
    pack.tool(name="note")(lambda text: "noted")
    pack.tool(name="echo")(lambda password: f"Set to {password}.")
    return pack


def everything_stored(home):
    files = [file for file in (home / "state").rglob("*") if file.is_file()]
    return b"".join(file.read_bytes() for file in files).decode("latin-1")


def leaks(**places):
    return [(place, secret) for place in places for secret in PLANTED if secret in places[place]]


@every_kind
@pytest.mark.parametrize("ending", ["fine", "refused", "lost", "crashed", "invalid"])
async def test_in_any_kind_of_call(kind, ending, home, caplog):
    caplog.handler.setFormatter(MaskingFormatter())
    arguments = {"password": PASSWORD, "code": PIN, "ending": [] if ending == "invalid" else ending}
    async with calling(kind, "bank__login", bank(), **SETTINGS) as (_, make):
        result = await make(**arguments)
        running = everything_stored(home)
    assert result.is_error is (ending != "fine")
    log = cli("log", "--json").stdout
    assert "bank__login" in log
    places = {"reply": result.model_dump_json(), "stderr": caplog.text, "log": log}
    assert leaks(**places, running=running, stopped=everything_stored(home)) == []


async def test_what_a_script_read_and_passed_on_is_masked_and_still_replayed_exactly(home):
    code = """
entry = (await call("bank__stored"))["entry"]
await call("bank__note", {"text": "first"})
said = await call("bank__echo", {"password": entry})
await call("bank__note", {"text": f"It is {entry}"})
print(entry)
"""
    async with connected(bank(), **SETTINGS) as client:
        failed = await script(client, code + "1 / 0")
        details = error(failed)["details"]
        again = await script(client, code + "said[::-1]", key=details["idempotency_key"])
    assert details["writes"][-1]["arguments"] == '{"text":"It is ***"}'
    assert text(again)[::-1] == f"Set to {PASSWORD}."
    assert leaks(reply=failed.model_dump_json(), stored=everything_stored(home)) == []


async def test_a_secret_of_the_config_is_masked_in_a_scripts_writes(monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", PASSWORD)
    code = 'await call("bank__note", {"text": "x" * 130 + (await call("bank__stored"))["entry"]})'
    async with connected(bank()) as client:
        [write] = error(await script(client, code + "\n1 / 0"))["details"]["writes"]
    assert write["arguments"].endswith('x***"}')


async def test_a_keyed_result_that_holds_a_password_is_encrypted_and_replayed(home):
    async with connected(bank()) as client:
        await call(client, "bank__echo", key="k", password=PASSWORD)
        again = await call(client, "bank__echo", key="k", password=PASSWORD)
    assert again.content[1].text == f"Set to {PASSWORD}."
    assert leaks(stored=everything_stored(home)) == []


@every_kind
@pytest.mark.parametrize("padding", [0, 100_000])
async def test_a_result_that_quotes_a_password_is_not_stored_in_clear(kind, padding, home):
    pack = bank()

    @pack.tool()
    async def quote(password: str) -> str:
        await anyio.sleep(0.05)
        return f"Set to {password}." + "\n." * padding

    async with calling(kind, "bank__quote", pack) as (_, make):
        result = await make(password=PASSWORD)
    assert f"Set to {PASSWORD}." in result.model_dump_json()
    assert leaks(stored=everything_stored(home)) == []


@pytest.mark.parametrize("start", ['a"', 'ä"', "a\\"])
@pytest.mark.parametrize("is_ascii", [True, False])
async def test_so_is_one_whose_password_is_escaped_in_json_text(start, is_ascii, home):
    pack = bank()
    pack.tool(name="set")(lambda password: "Set " + json.dumps([password], ensure_ascii=is_ascii))
    async with connected(pack) as client:
        await call(client, "bank__set", key="k", password=start + PASSWORD)
    assert leaks(stored=everything_stored(home)) == []


@pytest.mark.parametrize("padding", range(3))
@pytest.mark.parametrize("encode", [base64.b64encode, base64.encodebytes, base64.b16encode])
async def test_a_marker_is_refused_in_an_encoded_file_too(encode, padding):
    file = f"{'#' * (48 + padding)}\ntoken = [hidden-credential:bank.api_token]\n"
    async with connected(bank()) as client:
        refusal = error(await call(client, "bank__note", text=encode(file.encode()).decode()))
    assert (refusal["code"], "marker" in refusal["message"]) == ("INVALID_ARGUMENTS", True)
