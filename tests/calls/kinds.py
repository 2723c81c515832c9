"""Every way in which a call can be made, for what must hold whichever way it is."""

from contextlib import asynccontextmanager

import pytest
from mcp import Client
from mcp.types import ElicitResult

from mcp_tools import Context, ToolPack
from mcp_tools.server.app import create_server
from tests.support import call, gateway, value

KINDS = ["direct", "nested", "scripted", "replayed", "pending", "confirmed"]
every_kind = pytest.mark.parametrize("kind", KINDS)

relay = ToolPack("relay", "Calls another tool.")


@relay.tool(timeout=20)
async def forward(ctx: Context, name: str, arguments: dict) -> object:
    return await ctx.call(name, arguments)


async def say_yes(*_):
    return ElicitResult(action="accept", content={"confirm": True})


@asynccontextmanager
async def calling(kind, name, *packs, sources=None, **config):
    """A gateway, and `await make(**arguments)`, which calls the tool in this way."""
    if kind == "confirmed":
        config["tools"] = {**config.get("tools", {}), f"{name}*": {"confirm": True}}
    if kind == "pending":
        config["limits"] = {**config.get("limits", {}), "pending_after": 0.01}

    async def make(**arguments):
        if kind == "nested":
            return await call(client, "relay__forward", name=name, arguments=arguments)
        if kind == "scripted":
            script = f"given = {arguments!r}\nawait call({name!r}, given)"
            return await client.call_tool("call_write_tool", {"script": script})
        if kind == "replayed":
            await call(client, name, key="once", **arguments)
            return await call(client, name, key="once", **arguments)
        result = await call(client, name, **arguments)
        while not result.is_error and result.content[0].text.startswith('{"pending"'):
            result = await client.call_tool("read_result", {"handle": value(result)["handle"]})
        return result

    async with (
        gateway(relay, *packs, sources=sources, **config) as opened,
        Client(create_server(opened), elicitation_callback=say_yes) as client,
    ):
        yield opened, make
