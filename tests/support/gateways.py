"""Gateways, and real clients of them: in this process, on stdio and over HTTP."""

import asyncio
import os
from contextlib import asynccontextmanager, nullcontext
from datetime import timedelta
from types import SimpleNamespace

import pytest
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.client.oauth import BearerAuth

from mcp_tools import Config, Gateway
from mcp_tools.access.tokens import Tokens
from mcp_tools.server.app import create_server
from mcp_tools.server.http import HttpApp
from mcp_tools.server.http.run import listen
from tests.support.configs import QUICK
from tests.support.processes import COMMAND

both_eras = pytest.mark.parametrize("mode", ["auto", "legacy"], ids=["modern", "legacy"])


def gateway(*packs, sources=None, **config):
    return Gateway(Config.model_validate(QUICK | config), packs=packs, sources=sources)


@asynccontextmanager
async def connected(*packs, client=None, **config):
    """The official client, connected in this process to a gateway with these packs and config."""
    async with (
        gateway(*packs, **config) as opened,
        Client(create_server(opened), **client or {}) as session,
    ):
        yield session


def over_stdio(config_file, *options, env=None, **client):
    """The official client, connected to a real server process."""
    arguments = [*COMMAND[1:], "serve", "--config", str(config_file), *options]
    server = StdioServerParameters(
        command=COMMAND[0], args=arguments, env={**os.environ, **(env or {})}
    )
    return Client(server, **client)


def over_http(url, token, **client):
    return Client(f"{url}/mcp", auth=BearerAuth(token), **client)


def call(client, name, /, key=None, **arguments):
    """Call a tool as a model does, through a meta-tool."""
    request = {"name": name, "arguments": arguments} | ({"idempotency_key": key} if key else {})
    return client.call_tool("call_destructive_tool", request)


@asynccontextmanager
async def serving(app):
    """The URL of an ASGI app, served on loopback in this process. Its lifespan is not entered."""
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=1
    )
    server = uvicorn.Server(config)
    server.capture_signals = nullcontext
    with listen("127.0.0.1", 0) as listener:
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await running


@asynccontextmanager
async def team_server(*packs, file=None, **config):
    """A gateway over HTTP in this process: its `url`, `gateway`, and `await token(name, role)`."""
    app = HttpApp(Gateway(file, packs=packs) if file else gateway(*packs, **config))
    async with app.lifespan(), serving(app) as url:

        def token(name, role="user", lifetime=timedelta(hours=1)):
            return Tokens(app.gateway.store).create(name, role, lifetime)

        yield SimpleNamespace(url=url, gateway=app.gateway, token=token)
