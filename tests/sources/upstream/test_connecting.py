"""Finding out how a server speaks, and noticing that it has forgotten us."""

import pytest

from tests.mocks.wayward import wayward
from tests.support import error, gateway, text


def rpc_error(message, code=-32000):
    return {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}


def gateway_to(server, **table):
    return gateway(servers={"up": {"url": server.url, "timeout": 20, **table}})


both_logins = pytest.mark.parametrize(
    "headers", [{}, {"Authorization": "Bearer abc"}], ids=["oauth", "header"]
)


@both_logins
@pytest.mark.parametrize(
    ("style", "no_session"),
    [
        ("json", (401, "Unauthorized: Session not found")),
        ("json", (401, "")),
        ("json", (403, "Forbidden")),
        ("json", (400, rpc_error("Bad Request"))),
        ("json", (410, "")),
        ("json", (422, "Unexpected message, expect initialize request")),
        ("sse", (401, "Session not found")),
    ],
)
async def test_a_write_that_a_lost_session_refused_runs_once_in_a_new_one(
    style, no_session, headers
):
    with wayward(style) as server:
        server.no_session = no_session
        async with gateway_to(server, headers=headers) as opened:
            assert text(await opened.call("up__read")) == "ok"
            server.sessions.clear()
            assert text(await opened.call("up__write")) == "ok"
    assert (server.count("initialize"), server.count("tools/call")) == (2, 2)


@pytest.mark.parametrize(
    "no_session",
    [(500, "Oops"), (503, "No transport found for sessionId"), (200, rpc_error("Session expired"))],
)
@pytest.mark.parametrize("tool", ["read", "write"])
async def test_without_a_plain_refusal_a_read_is_sent_again_and_a_write_is_not(no_session, tool):
    with wayward() as server:
        server.no_session = no_session
        async with gateway_to(server) as opened:
            await opened.ready()
            server.sessions.clear()
            if tool == "write":
                assert error(await opened.call("up__write"))["code"] == "OUTCOME_UNKNOWN"
            assert text(await opened.call("up__read")) == "ok"
    assert server.count("tools/call") == 1


@pytest.mark.parametrize("status", [200, 400, 404])
async def test_a_tool_s_own_talk_of_sessions_does_not_end_ours(status):
    with wayward() as server:
        server.refusals["tools/call"] = (status, rpc_error("Invalid session_id", -32602))
        async with gateway_to(server) as opened:
            assert error(await opened.call("up__write"))["message"] == "Invalid session_id"
    assert server.count("initialize") == 1


@both_logins
@pytest.mark.parametrize("status", [0, 401, 403, 429, 500, 502])
async def test_a_server_that_refuses_only_the_probe_is_reached(status, headers):
    with wayward() as server:
        server.refusals["server/discover"] = (status, "Blocked")
        async with gateway_to(server, headers=headers) as opened:
            assert text(await opened.call("up__read")) == "ok"


@pytest.mark.parametrize(
    "wrong_post", [(405, ""), (404, "<pre>Cannot POST /mcp</pre>"), (400, ""), (200, "<p>Hi"), None]
)
async def test_the_older_transport_is_found_at_any_path(wrong_post):
    with wayward("sse") as server:
        server.wrong_post = wrong_post
        async with gateway_to(server, startup_timeout=20) as opened:
            assert text(await opened.call("up__read")) == "ok"


async def test_the_newer_transport_is_found_at_the_older_one_s_path():
    with wayward() as server:
        async with gateway_to(server, url=server.url.replace("/mcp", "/sse")) as opened:
            assert text(await opened.call("up__read")) == "ok"


async def test_where_no_transport_works_the_first_refusal_is_reported():
    with wayward() as server:
        server.refusals["initialize"] = (404, "No workspace has this address")
        async with gateway_to(server) as opened:
            assert (
                "No workspace has this address" in error(await opened.call("up__read"))["message"]
            )


@both_logins
@pytest.mark.parametrize("style", ["json", "sse"])
@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (403, "Your plan lacks it", "AUTH_REQUIRED"),
        (403, rpc_error("Your plan lacks it"), "AUTH_REQUIRED"),
        (401, {"detail": "Your plan lacks it"}, "AUTH_REQUIRED"),
        (402, "<style>p{}</style><p>Your plan <b>lacks</b> it</p>", "TOOL_ERROR"),
        (429, "Your plan lacks it", "RATE_LIMITED"),
    ],
)
async def test_a_refused_call_has_the_server_s_words(style, status, body, code, headers):
    with wayward(style) as server:
        server.refusals["tools/call"] = (status, body)
        async with gateway_to(server, headers=headers) as opened:
            refused = error(await opened.call("up__write"))
    assert (refused["code"], refused["executed"]) == (code, "no")
    assert "Your plan lacks it" in refused["message"]
    assert server.count("initialize") == 1


async def test_a_server_is_reached_through_a_proxy_whose_failure_is_named(monkeypatch):
    with wayward() as proxy:
        address = proxy.url.removesuffix("/mcp")
        for name, value in {"http_proxy": address, "no_proxy": ""}.items():
            monkeypatch.setenv(name, value)
        async with gateway_to(proxy, url="http://mcp.invalid/mcp") as opened:
            assert text(await opened.call("up__read")) == "ok"
            proxy.refusals["tools/call"] = (502, "")
            assert f"the proxy {address}" in error(await opened.call("up__write"))["message"]
    assert {headers["Host"] for headers in proxy.headers_seen} == {"mcp.invalid"}
