import anyio
import pytest

from mcp_tools.call import Request
from tests.mocks.remote import remote
from tests.support import error, gateway, text

every_transport = pytest.mark.parametrize(
    ("path", "mode"),
    [("/mcp", "auto"), ("/mcp", "legacy"), ("/sse", "auto")],
    ids=["modern", "legacy", "sse"],
)


def gateway_to(server, path, mode="auto", **table):
    return gateway(servers={"up": {"url": server.url + path, "mode": mode, **table}})


@every_transport
async def test_a_5_mb_event_is_delivered_and_no_login_is_looked_for(path, mode):
    with remote() as server:
        async with gateway_to(server, path, mode) as opened:
            result = await opened.run(Request("up__read", {"size": 5_000_000}, opened.caller))
    assert text(result) == "x" * 5_000_000
    assert {seen for seen in server.seen if seen.startswith("/")} <= {path, "/messages"}


@every_transport
async def test_a_refused_header_is_auth_required(path, mode):
    with remote(protected=True) as server:
        server.access["configured"] = "read"
        headers = {"authorization": "Bearer configured"}
        async with gateway_to(server, path, mode, headers=headers) as opened:
            assert text(await opened.call("up__read")) == "x"
            server.access.clear()
            refused = error(await opened.call("up__write"))
    assert (refused["code"], refused["executed"]) == ("AUTH_REQUIRED", "no")
    assert "headers of [servers.up]" in refused["next"]


@every_transport
async def test_a_dropped_write_is_in_doubt_and_the_next_call_reconnects(path, mode):
    with remote() as server:
        async with gateway_to(server, path, mode) as opened:
            dropped = error(await opened.call("up__write", {"then": "drop"}))
            assert text(await opened.call("up__read")) == "x"
    assert (dropped["code"], dropped["executed"]) == ("OUTCOME_UNKNOWN", "unknown")
    assert server.seen["write"] == 1


@every_transport
async def test_a_write_whose_reply_cannot_be_resumed_is_in_doubt(path, mode):
    with remote() as server:
        async with gateway_to(server, path, mode) as opened:
            assert error(await opened.call("up__write", {"then": "die"}))["executed"] == "unknown"
    assert server.seen["write"] == 1


@pytest.mark.parametrize(
    ("path", "mode", "no_session"),
    [
        ("/mcp", "auto", None),
        ("/mcp", "legacy", (404, {})),
        ("/mcp", "legacy", (400, {"error": "Bad Request: No valid session ID provided"})),
        ("/sse", "auto", None),
    ],
)
async def test_a_write_to_a_server_that_lost_its_session_runs_once(path, mode, no_session):
    with remote() as server:
        server.no_session = no_session
        async with gateway_to(server, path, mode) as opened:
            assert text(await opened.call("up__read")) == "x"
            lost, server.sessions = server.sessions, {}
            assert text(await opened.call("up__write")) == "x"
        server.sessions |= lost
    assert server.seen["write"] == 1


async def test_an_sse_stream_that_ends_while_idle_is_opened_again():
    with remote() as server:
        async with gateway_to(server, "/sse") as opened:
            assert text(await opened.call("up__read")) == "x"
            server.restart()
            assert text(await opened.call("up__read")) == "x"
    assert server.seen["/sse"] == 2


@every_transport
@pytest.mark.parametrize("status", [500, 502])
async def test_a_server_error_is_in_doubt_and_fails_one_call_only(path, mode, status):
    with remote() as server:
        async with gateway_to(server, path, mode) as opened:
            assert text(await opened.call("up__read")) == "x"
            server.status = status
            with anyio.fail_after(30):
                assert error(await opened.call("up__write"))["executed"] == "unknown"
            server.status = None
            assert text(await opened.call("up__read")) == "x"
