import json
import socket
from datetime import timedelta
from functools import partial

import anyio
import httpx2
import pytest
from mcp.shared.exceptions import MCPError
from mcp.types import HEADER_MISMATCH
from starlette.applications import Starlette
from starlette.routing import Mount
from typer.testing import CliRunner

from mcp_tools import Context, ToolPack
from mcp_tools.access.tokens import Tokens
from mcp_tools.cli import app
from mcp_tools.server.http import HttpApp
from mcp_tools.server.http.run import listen
from tests.support import (
    both_eras,
    call,
    error,
    gateway,
    over_http,
    serving,
    team_server,
    text,
    value,
    write_config,
)

notes = ToolPack("notes", "Notes.")
vault = ToolPack("vault", "Secrets.")
disk = ToolPack("disk", "This machine's files.", reaches_host=True)

ROUTES = ["/mcp", "/metrics", "/healthz", "/readyz", "/.well-known/oauth-protected-resource", "/x"]


@notes.tool(risk="read")
def whoami(ctx: Context, repeat: int = 1) -> str:
    return f"{ctx.caller.id} {ctx.caller.role}\n" * repeat


@notes.tool()
def add(ctx: Context) -> str:
    return ctx.caller.id


@vault.tool(risk="read")
@disk.tool(risk="read")
def peek() -> str:
    return "seen"


async def request(url, token=None, method="GET", content=None, **headers):
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    async with httpx2.AsyncClient(verify=False) as client:  # Loading certificates is slow.
        return await client.request(method, url, headers=headers, content=content)


@both_eras
async def test_each_caller_sees_and_calls_what_their_role_allows(mode):
    async with team_server(notes, vault, roles={"reader": {"allow": ["notes__*"]}}) as team:
        ann, bob = await team.token("ann"), await team.token("bob", "reader")
        async with over_http(team.url, ann, mode=mode) as client:
            assert "vault" in client.instructions
            assert text(await call(client, "notes__whoami")) == "token:ann user\n"
            stored = value(await call(client, "notes__whoami", repeat=9_000))["handle"]
            assert text(await call(client, "notes__add", key="k")) == "token:ann"
        async with over_http(team.url, bob, mode=mode) as client:
            assert "notes" in client.instructions
            assert "vault" not in client.instructions + str(await client.list_tools())
            for forbidden in ("vault__peek", "notes__add"):
                assert error(await call(client, forbidden))["code"] == "PERMISSION_DENIED"
            foreign = await client.call_tool("read_result", {"handle": stored})
            assert error(foreign)["code"] == "RESULT_EXPIRED"
        async with over_http(team.url, await team.token("cy"), mode=mode) as client:
            assert text(await call(client, "notes__add", key="k")) == "token:cy"


async def test_a_missing_expired_or_revoked_token_is_refused():
    async with team_server() as team:
        expired, revoked = await team.token("a", lifetime=timedelta()), await team.token("b")
        await Tokens(team.gateway.store).revoke("b")
        for token, cause in {None: "Send a token", expired: "expired", revoked: "revoked"}.items():
            for method in ("POST", "GET", "DELETE"):
                response = await request(f"{team.url}/mcp", token, method)
                assert response.status_code == 401
                assert cause in response.json()["error"]["message"]
        pointer = response.headers["www-authenticate"].split('"')[1]
        assert (await request(pointer)).json()["resource"] == f"{team.url}/mcp"


async def open_session(team, token):
    client = {"name": "t", "version": "1"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    opened = await post(team, token, "initialize", hello)
    return {"mcp-session-id": opened.headers["mcp-session-id"]}


async def post(team, token, method, params, **headers):
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    headers |= {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    return await request(f"{team.url}/mcp", token, "POST", body, **headers)


async def test_a_call_cannot_pass_for_a_search_by_its_headers():
    version = "2026-07-28"
    headers = {"mcp-protocol-version": version, "mcp-method": "tools/call"}
    headers["mcp-name"] = "search_tools"
    meta = {
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    async with team_server(notes) as team:
        send = partial(post, team, await team.token("ann"), "tools/call", **headers)
        found = await send({"name": "search_tools", "arguments": {"pack": "notes"}, "_meta": meta})
        refused = await send({"name": "notes__add", "arguments": {}, "_meta": meta})
    assert "notes__add" in found.json()["result"]["content"][0]["text"]
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, HEADER_MISMATCH)


async def test_a_session_belongs_to_its_caller():
    async with team_server() as team:
        ann, bob = await team.token("ann"), await team.token("bob")
        session = await open_session(team, ann)
        ends = [await request(f"{team.url}/mcp", t, "DELETE", **session) for t in (bob, ann)]
    assert [response.status_code for response in ends] == [404, 200]


async def test_one_session_too_many_ends_that_callers_longest_idle(monkeypatch):
    monkeypatch.setattr("mcp_tools.server.http.guards.MAX_SESSIONS", 2)
    async with team_server() as team:
        ann, bob = await team.token("ann"), await team.token("bob")

        async def ping(token, session):
            return (await post(team, token, "ping", {}, **session)).status_code

        his, used, ended = [await open_session(team, token) for token in (bob, ann, ann)]
        await request(f"{team.url}/mcp", ann, "DELETE", **ended)
        idle = await open_session(team, ann)
        assert await ping(ann, used) == 200
        new = await open_session(team, ann)
        assert [await ping(ann, session) for session in (used, new, idle)] == [200, 200, 404]
        assert await ping(bob, his) == 200


async def test_a_subscriber_has_a_share_and_hears_only_of_what_their_role_sees(monkeypatch):
    monkeypatch.setattr("mcp_tools.server.announcer.MAX_SUBSCRIPTIONS", 1)
    roles = {"reader": {"allow": ["notes__*"]}}
    async with team_server(notes, vault, roles=roles, expose="all") as team:
        await team.gateway.ready()
        catalog, lists = team.gateway.catalog, {"tools_list_changed": True}
        async with (
            over_http(team.url, await team.token("ann")) as ann,
            over_http(team.url, await team.token("bob", "reader")) as bob,
            ann.listen(**lists) as hers,
        ):
            with pytest.raises(MCPError, match="limit reached"):
                await ann.listen(**lists).__aenter__()
            async with bob.listen(**lists) as his:
                monkeypatch.setattr(
                    catalog.mounts["vault"], "source", catalog.mounts["notes"].source
                )
                catalog.mounts["vault"].relist()
                await anext(hers)
                with pytest.raises(TimeoutError), anyio.fail_after(0.1):
                    await anext(his)


async def test_a_client_shows_why_it_was_refused():
    async with (
        team_server(http={"rate": "1/hour"}) as team,
        over_http(team.url, await team.token("ann")) as client,
    ):
        with pytest.raises(MCPError, match="limited to 1"):
            await client.list_tools()


def test_answers_are_not_held_back_for_more_to_send():
    with (
        listen("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


async def test_every_route_checks_host_and_origin():
    http = {
        "url": "https://tools.example.com:443/mcp",
        "allowed_origins": ["https://app.example.com"],
    }
    async with team_server(http=http) as team:
        token = await team.token("root", "admin")

        async def status(route, **headers):
            return (await request(team.url + route, token, **headers)).status_code

        for route in ROUTES:
            assert await status(route, host="localhost.evil.example") == 421
            for origin in ("https://evil.example", "null", "http://localhost:1"):
                assert await status(route, origin=origin) == 403
        assert await status("/metrics", origin="https://tools.example.com") == 200
        assert await status("/metrics", host="Tools.Example.com:443") == 200
        assert await status("/metrics", origin=team.url) == 200
        allowed = await request(f"{team.url}/healthz", origin="https://app.example.com")
        assert allowed.headers["access-control-allow-origin"] == "https://app.example.com"


async def test_body_size_and_request_rate_are_limited():
    async with team_server(http={"max_body_bytes": 100, "rate": "2/hour"}) as team:
        ann, bob = await team.token("ann"), await team.token("bob")
        answers = [
            await request(f"{team.url}/mcp", t, "POST", bytes(101)) for t in (ann, ann, ann, bob)
        ]
        assert [answer.status_code for answer in answers] == [413, 413, 429, 413]
        assert int(answers[2].headers["retry-after"]) > 1_000

        async with httpx2.AsyncClient(headers={"authorization": "Bearer guess"}) as client:
            statuses = {(await client.post(f"{team.url}/mcp")).status_code for _ in range(150)}
        assert statuses == {401, 429}
        assert (await request(f"{team.url}/mcp", bob, "POST", bytes(101))).status_code == 413


@pytest.mark.parametrize(("packs", "is_on"), [({}, False), ({"disk": {}}, True)])
async def test_a_pack_that_reaches_the_host_is_off_until_config_names_it(packs, is_on):
    async with (
        team_server(disk, packs=packs) as team,
        over_http(team.url, await team.token("a")) as client,
    ):
        result = await call(client, "disk__peek")
    assert text(result) == "seen" if is_on else error(result)["code"] == "NOT_CONFIGURED"


async def test_callers_are_not_told_this_machines_paths(tmp_path):
    sources = {
        "servers": {"gone": {"command": str(tmp_path / "gone")}},
        "apis": {"lost": {"spec": str(tmp_path / "lost.json")}},
    }
    async with team_server(**sources) as team, over_http(team.url, await team.token("a")) as client:
        replies = [await call(client, name) for name in ("gone__x", "lost__x")]
        for search in ({"query": ""}, {"query": "x", "pack": "lost"}):
            replies.append(await client.call_tool("search_tools", search))
    for reply in replies:
        assert any(told in reply.content[0].text for told in ("is off", "cannot start"))
        assert tmp_path.name not in reply.content[0].text


async def test_metrics_count_calls_for_a_role_that_may_see_them():
    async with team_server(notes, roles={"monitor": {"allow": [], "metrics": True}}) as team:
        ann = await team.token("ann")
        async with over_http(team.url, ann) as client:
            await call(client, "notes__whoami")
            await call(client, "made_up_name")
        refused = [await request(f"{team.url}/metrics", token) for token in (None, ann)]
        shown = (await request(f"{team.url}/metrics", await team.token("m", "monitor"))).text
    assert [response.status_code for response in refused] == [401, 403]
    assert 'mcp_tools_calls_total{outcome="ok",pack="notes"} 1.0' in shown
    assert 'mcp_tools_source_up{pack="notes"} 1.0' in shown
    assert "made_up_name" not in shown


async def test_it_can_be_mounted_in_another_app():
    tools = HttpApp(gateway(notes))
    site = Starlette(routes=[Mount("/tools", tools)], lifespan=tools.lifespan)
    async with site.router.lifespan_context(site), serving(site) as url:
        token = await Tokens(tools.gateway.store).create("ann", "guest", timedelta(hours=1))
        async with over_http(f"{url}/tools", token) as client:
            assert text(await call(client, "notes__whoami")) == "token:ann guest\n"
        pointer = (await request(f"{url}/tools/mcp")).headers["www-authenticate"].split('"')[1]
        assert (await request(pointer)).json()["resource"] == f"{url}/tools/mcp"


def test_the_token_commands(home):
    def token(line):
        return CliRunner().invoke(app, ["token", *line.split()])

    write_config(home)
    [secret] = token("create ann --role user --expires 2h").stdout.split()
    assert not any(secret.encode() in file.read_bytes() for file in (home / "state").iterdir())
    assert "has a token already" in str(token("create ann").exception)
    assert "Did you mean admin?" in str(token("create b --role amdin").exception)
    [listed] = json.loads(token("list --json").stdout)
    assert (listed["name"], listed["role"], listed["expired"]) == ("ann", "user", False)
    assert [token("revoke ann").exit_code for _ in range(2)] == [0, 1]


async def test_a_trailing_slash_never_leads_out_of_tls():
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "a", "version": "1"},
    }
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    headers = {"host": "tools.example.com", "accept": "application/json, text/event-stream"}
    async with (
        team_server(notes, http={"url": "https://tools.example.com/mcp"}) as team,
        httpx2.AsyncClient(base_url=team.url, headers=headers) as client,
    ):
        assert (await client.post("/mcp/", json=request)).status_code == 401
        token = {"authorization": f"Bearer {await team.token('ann')}"}
        assert "serverInfo" in (await client.post("/mcp/", json=request, headers=token)).text
        moved = await client.get("/healthz/")
    assert moved.headers["location"] == "https://tools.example.com/healthz"
