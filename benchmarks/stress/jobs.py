"""Jobs that come in any size. Each sets itself up, and does the measured work inside `meter`."""

import json
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, aclosing
from dataclasses import dataclass
from pathlib import Path
from random import Random

import anyio
import tomlkit
from mcp.types import CallToolResult, TextContent

from mcp_tools import Config, Gateway
from mcp_tools.call import Call
from mcp_tools.replies import text_of
from mcp_tools.server.app import create_server
from mcp_tools.sources import Listing
from mcp_tools.state import open_store
from mcp_tools.tool import Caller, Json, Risk, Tool

Meter = AbstractContextManager[object]

_PLAIN: Json = {"builtin": False, "search": {"strategy": "keyword"}}
_SCHEMA = {"type": "object", "properties": {"rows": {"type": "integer"}, "id": {"type": "string"}}}
_WORDS = ["".join(Random(n).choices("abcdefghiklmnoprstu", k=7)) for n in range(5_000)]
_UPSTREAM = Path(__file__).with_name("upstream.py")


@dataclass(frozen=True)
class _Made:
    """A source of made-up tools, each of which returns as many rows as it is asked for."""

    tools: int
    delay: float = 0

    async def list(self) -> Listing:
        await anyio.sleep(self.delay)
        words = Random(self.delay)
        return Listing(
            [
                Tool(
                    name=f"tool{n}",
                    description=" ".join(words.choices(_WORDS, k=20)),
                    input_schema=_SCHEMA,
                    risk=Risk.WRITE,
                )
                for n in range(self.tools)
            ]
        )

    async def call(self, call: Call) -> CallToolResult:
        rows = [
            {"id": f"R{n}", "note": f"{_WORDS[n % len(_WORDS)]} " * 9}
            for n in range(call.arguments.get("rows", 1))
        ]
        return CallToolResult(content=[TextContent(text=json.dumps(rows))])


def _gateway(home: Path, sizes: Sequence[int] = (2,), **config: object) -> Gateway:
    """Its sources answer one after another, as real ones do."""
    sources = {f"pack{n}": _Made(count, delay=n / 100) for n, count in enumerate(sizes)}
    return Gateway(Config.model_validate(_PLAIN | config), sources=sources, home=home)


async def _start(gateway: Gateway) -> None:
    create_server(gateway)  # It watches the catalog, to tell clients of changes.
    gateway.start()
    await gateway.ready()
    if down := [pack.error for pack in gateway.catalog.mounts.values() if pack.error]:
        raise down[0]


def _ok(result: CallToolResult) -> str:
    if result.is_error:
        raise RuntimeError(text_of(result))
    return text_of(result)


async def catalog(size: int, home: Path, meter: Meter) -> None:
    async with _gateway(home, [50] * (size // 50), pinned=["pack0__*"]) as gateway:
        with meter:
            await _start(gateway)
            for word in _WORDS[:20]:
                await gateway.search(word)


async def upstreams(size: int, home: Path, meter: Meter) -> None:
    table = {"command": sys.executable, "args": ["-S", str(_UPSTREAM), "50"], "mode": "legacy"}
    async with _gateway(home, [], servers={f"up{n}": table for n in range(size)}) as gateway:
        with meter:
            await _start(gateway)
            for n in range(size):
                _ok(await gateway.call(f"up{n}__tool0"))


async def result(size: int, home: Path, meter: Meter) -> None:
    async with _gateway(home) as gateway:
        with meter:
            first = _ok(await gateway.call("pack0__tool0", {"rows": size}))
            header = json.loads(first.partition("\n")[0])
            for page in range(header["pages"]):
                _ok(await gateway.read_result(header["handle"], page=page + 1))
            _ok(await gateway.read_result(header["handle"], find="R1"))
            _ok(await gateway.read_result(header["handle"], select="[?id!='R1'].id"))


async def callers(size: int, home: Path, meter: Meter) -> None:
    async def work(caller: Caller) -> None:
        await gateway.search(_WORDS[0], caller=caller)
        _ok(await gateway.call("pack0__tool0", caller=caller))
        _ok(await gateway.call("pack0__tool1", {"id": "R0"}, caller=caller, idempotency_key="k"))

    guarded = {"pack0__tool1": {"ids_from": {"id": ["tool0"]}}}
    async with _gateway(home, tools=guarded, limits={"rate": "60/minute"}) as gateway:
        await _start(gateway)
        with meter:
            async with anyio.create_task_group() as tasks:
                for n in range(size):
                    tasks.start_soon(work, Caller(f"caller{n}", "user"))


async def config(size: int, home: Path, meter: Meter) -> None:
    packs = [f"pack{n}" for n in range(size)]
    tables = {
        "pinned": [f"{pack}__tool0" for pack in packs],
        "tools": {f"{pack}__tool{n}*": {"timeout": 9} for pack in packs for n in range(3)},
        "roles": {pack: {"allow": [f"{pack}__*"], "max_risk": "write"} for pack in packs},
    }
    (file := home / "config.toml").write_text(tomlkit.dumps(_PLAIN | tables), encoding="utf-8")
    sources = {pack: _Made(10, delay=n / 100) for n, pack in enumerate(packs)}
    with meter:
        async with Gateway(file, sources=sources, home=home) as gateway:
            await _start(gateway)
            for pack in packs[:20]:
                await gateway.search(_WORDS[0], caller=Caller(pack, pack))
                _ok(await gateway.call(f"{pack}__tool0", caller=Caller(pack, pack)))


async def state(size: int, home: Path, meter: Meter) -> None:
    async with aclosing(open_store(None, home)) as store:
        with meter:
            for n in range(size):
                await store.put_blob(f"blob:{n}", bytes(5_000), ttl=3_600)
                await store.update(f"record:{n}", lambda _: {"done": True}, ttl=3_600)
                await store.append("log", [{"call": n}])
            for n in range(size):
                if not (await store.get_blob(f"blob:{n}") and await store.get(f"record:{n}")):
                    raise RuntimeError(f"Entry {n} was lost.")
