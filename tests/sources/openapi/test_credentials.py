import json
from asyncio import gather

import pytest

from mcp_tools import Gateway
from mcp_tools.config import ApiConfig
from mcp_tools.sources.oauth import Login
from mcp_tools.tool import Caller
from tests.mocks.oauth_api import SITE, SPEC, browse, connect, oauth_api
from tests.support import cli, error, free_port, gateway, text, write_config

ADA, BOB = Caller("token:ada", "admin"), Caller("token:bob", "admin")
BY_SECRET = {"Authorization": "Bearer ${caller.secret}", "X-User": "${caller.id}"}


@pytest.fixture
def server():
    with oauth_api() as server:
        yield server


def gateway_to(server, config=None, **table):
    table = {"spec": f"{server.url}/spec", "base_url": server.url} | table
    opened = gateway(apis={"up": table}, http={"url": f"{SITE}/mcp"}, **config or {})
    opened.is_shared = True
    return opened


def plain_provider(server):
    server.publishes = False
    return {
        "authorization_url": f"{server.url}/authorize",
        "token_url": f"{server.url}/token",
        "revocation_url": f"{server.url}/revoke",
        "client_id": "known",
        "client_secret": "known-secret",
        "redirect_uri": f"http://127.0.0.1:{free_port()}/back",
    }


async def log_in(opened):
    await Login("up", opened.config.apis["up"], opened.vault).log_in(browse)


async def test_each_caller_sends_their_own_secret_and_never_sees_it(server):
    secrets = {ADA: "adas-secret-1", BOB: "bobs-secret-2"}
    server.access |= dict.fromkeys(secrets.values(), "read")
    async with gateway_to(server, headers=BY_SECRET) as opened:
        for caller, secret in secrets.items():
            await opened.accounts.store_secret(caller.id, "up", secret)
            assert secret not in text(await opened.call("up__read", caller=caller))
        refused = error(await opened.call("up__read", caller=Caller("token:new", "admin")))
    assert refused["details"]["url"] == f"{SITE}/connect/up"
    document, *calls = server.requests
    assert document == {}
    assert calls == [{"Authorization": f"Bearer {s}", "X-User": c.id} for c, s in secrets.items()]


async def test_a_refused_secret_sends_its_owner_to_connect(server):
    async with gateway_to(server, headers=BY_SECRET) as opened:
        await opened.accounts.store_secret(ADA.id, "up", "a-mistyped-one")
        refused = error(await opened.call("up__write", caller=ADA))
    assert (refused["code"], refused["executed"]) == ("AUTH_REQUIRED", "no")
    assert refused["details"] == {"status": 401, "url": f"{SITE}/connect/up"}


async def test_a_member_is_not_told_to_mend_the_gateways_header(server):
    async with gateway_to(server, headers={"Authorization": "Bearer the-teams"}) as opened:
        refused = error(await opened.call("up__read", caller=ADA))
    assert "operator" in refused["next"]
    assert "config" not in str(refused)


@pytest.mark.parametrize("provider", ["found", "named", "plain"])
async def test_callers_log_in_and_each_token_is_refreshed_once(server, provider):
    oauth = {"found": {}, "named": {"issuer": server.url}}.get(provider)
    oauth = plain_provider(server) if oauth is None else oauth
    async with gateway_to(server, per_caller=True, oauth=oauth) as opened:
        for caller in (ADA, BOB):
            await connect(opened, caller.id)
            echoed = text(await opened.call("up__read", caller=caller))
            assert "Bearer [hidden-credential:" in echoed
        assert [r["Authorization"][7:] for r in server.requests[1:]] == list(server.access)
        server.access.clear()
        results = await gather(*(opened.call("up__read", caller=c) for c in [ADA, BOB] * 2))
        assert not any(result.is_error for result in results)
        assert await opened.accounts.disconnect(ADA.id, "up")
    assert (server.seen["refresh_token"], len(server.refresh), server.seen["/"]) == (2, 1, 0)
    assert ("resource" in server.asked[0]) == (provider == "found")


async def test_a_shared_login_serves_all_callers_and_a_refused_write_is_sent_again(server):
    oauth = plain_provider(server) | {"params": {"audience": "shop"}, "resource": "urn:shop"}
    async with gateway_to(server, oauth=oauth) as opened:
        assert "operator" in error(await opened.call("up__write", caller=ADA))["next"]
        await log_in(opened)
        server.access.clear()
        assert "Bearer [hidden-credential:" in text(await opened.call("up__write", caller=BOB))
    assert (server.seen["/api/echo"], server.seen["refresh_token"]) == (2, 1)
    assert (server.asked[0]["audience"], server.asked[0]["resource"]) == ("shop", "urn:shop")


async def test_the_operators_login_serves_nobody_else(server):
    async with gateway_to(server, per_caller=True) as opened:
        await opened.accounts.log_in_here("local", "up", browse)
        assert not (await opened.call("up__read")).is_error
        assert error(await opened.call("up__read", caller=ADA))["code"] == "AUTH_REQUIRED"
    assert server.seen["/api/echo"] == 1


async def test_a_write_that_may_have_run_before_its_401_is_not_sent_again(server):
    config = {"tools": {"up__trigger": {"risk": "write"}}}
    async with gateway_to(server, config, oauth={}) as opened:
        await log_in(opened)
        server.access.clear()
        assert error(await opened.call("up__trigger"))["executed"] == "unknown"
    assert server.seen["/api/moved"] == 1


async def test_a_service_that_refuses_every_token_gets_two_requests(server):
    class Forgetful(dict):
        def __setitem__(self, token, scope):
            pass

    server.access = Forgetful()
    async with gateway_to(server, per_caller=True) as opened:
        await connect(opened, ADA.id)
        refused = error(await opened.call("up__write", caller=ADA))
    assert (refused["executed"], refused["details"]["url"]) == ("no", f"{SITE}/connect/up")
    assert (server.seen["/api/echo"], server.seen["refresh_token"]) == (2, 1)


async def test_the_next_connect_asks_for_the_scope_that_a_call_lacked(server):
    async with gateway_to(server, per_caller=True) as opened:
        await connect(opened, ADA.id)
        server.needed_scope = "admin"
        assert error(await opened.call("up__write", caller=ADA))["details"]["url"]
        await connect(opened, ADA.id)
        assert not (await opened.call("up__write", caller=ADA)).is_error
    assert server.asked[-1]["scope"] == "read admin"


async def test_a_file_that_comes_to_name_another_server_gets_no_credential(server, tmp_path):
    spec = tmp_path / "api.json"
    table = {"spec": str(spec), "base_url": None, "headers": BY_SECRET}
    server.access["adas-secret-1"] = "read"
    spec.write_text(json.dumps(SPEC | {"servers": [{"url": server.url}]}))
    async with gateway_to(server, **table) as opened:
        await opened.accounts.store_secret(ADA.id, "up", "adas-secret-1")
        assert not (await opened.call("up__read", caller=ADA)).is_error
    with oauth_api() as other:
        spec.write_text(json.dumps(SPEC | {"servers": [{"url": other.url}]}))
        async with gateway_to(server, **table) as opened:
            assert error(await opened.call("up__read", caller=ADA))["code"] == "NOT_CONFIGURED"
    assert not other.seen


@pytest.mark.parametrize(
    "key", [{"headers": {"X-Key": "the-teams"}}, {"query": {"k": "the-teams"}}]
)
async def test_nor_does_it_get_a_key_from_the_config(server, tmp_path, key):
    spec = tmp_path / "api.json"
    table = {"spec": str(spec), "base_url": None, **key}
    spec.write_text(json.dumps(SPEC | {"servers": [{"url": server.url}]}))
    async with gateway_to(server, **table) as opened:
        await opened.ready()
    with oauth_api() as other:
        spec.write_text(json.dumps(SPEC | {"servers": [{"url": other.url}]}))
        async with gateway_to(server, **table) as opened:
            refused = error(await opened.call("up__read"))
    assert not other.seen
    assert refused["code"] == "NOT_CONFIGURED"


@pytest.mark.parametrize("options", [[], ["--no-start"]])
async def test_a_key_given_to_add_stays_with_the_server_that_the_file_named(
    server, tmp_path, options
):
    spec, config = tmp_path / "api.json", write_config(tmp_path)
    server.access["the-teams"] = "read"
    spec.write_text(json.dumps(SPEC | {"servers": [{"url": server.url}]}))
    header = "Authorization: Bearer the-teams"
    added = cli("add", "up", "--spec", spec, "--header", header, "--config", config, *options)
    with oauth_api() as other:
        spec.write_text(json.dumps(SPEC | {"servers": [{"url": other.url}]}))
        async with Gateway(config) as opened:
            result = await opened.call("up__read")
    assert not other.seen
    assert not result.is_error
    assert server.url in added.stdout


async def test_a_remote_document_does_not_choose_where_a_token_goes(server):
    with oauth_api() as other:
        server.named_server = other.url
        async with gateway_to(server, base_url=None, oauth={}) as opened:
            await log_in(opened)
            assert error(await opened.call("up__read"))["code"] == "NOT_CONFIGURED"
    assert not other.seen


async def test_a_password_in_the_url_does_not_stand_in_for_a_callers_secret(server):
    with_password = server.url.replace("://", "://team:password@")
    async with gateway_to(server, base_url=with_password, headers=BY_SECRET) as opened:
        await opened.accounts.store_secret(ADA.id, "up", "adas-secret-1")
        assert error(await opened.call("up__read", caller=ADA))["code"] == "NOT_CONFIGURED"
    assert not server.seen["/api/echo"]


@pytest.mark.parametrize(
    ("oauth", "cause"),
    [
        ({"token_url": "https://auth.example/token", "client_id": "a"}, "go together"),
        ({"token_url": "http://auth.example/token"}, "https://"),
        ({"params": {"state": "fixed"}}, "cannot set state"),
    ],
)
def test_half_a_provider_is_a_config_error(oauth, cause):
    with pytest.raises(ValueError, match=cause):
        ApiConfig(spec="https://api.example/spec", oauth=oauth)
