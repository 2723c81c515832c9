import json
import signal
import subprocess
import sys
from datetime import timedelta

import anyio
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from mcp_tools.access.tokens import Tokens
from mcp_tools.server.http import HttpApp
from tests.server.console.browsing import browser, filled, logged_in, shop
from tests.support import COMMAND, eventually, gateway, serving, team_server, write_config

PAGES = ["", "packs", "pack", "tool", "search", "calls", "approvals", "result"]


def is_login(page):
    return page.said("h1") == "Log in"


async def test_nothing_shows_or_runs_without_a_login():
    pack, done = shop()
    async with team_server(pack) as team, browser(f"{team.url}/console/") as visitor:
        for path in PAGES:
            page = await visitor.open(path, name="shop__order")
            assert is_login(page)
        page.select_one("form")["action"] = "tool?name=shop__order"
        assert is_login(await visitor.send(page, filled(item="pen") | {"key": "k"}))
        assert done == []


async def test_only_a_good_token_of_a_console_role_logs_in():
    async with team_server() as team, browser(f"{team.url}/console/") as visitor:
        assert "unknown" in (await visitor.log_in("mcpt_é")).said()
        assert "role user may not" in (await visitor.log_in(await team.token("a"))).said()
        token = await team.token("b", "admin")
        page = await visitor.log_in(f" {token}\n")
        assert page.said("h1") == "Overview"

        cookie = page.response.history[0].headers["set-cookie"]
        assert set(cookie.split("; ")[1:]) == {"HttpOnly", "Path=/", "SameSite=lax"}
        assert "frame-ancestors 'none'" in page.response.headers["content-security-policy"]
        stored = json.dumps(await team.gateway.store.scan(""))
        assert token not in stored
        assert visitor.client.cookies["mcp_tools_console"] not in stored


async def test_the_cookie_is_secure_behind_a_proxy_that_ends_tls():
    async with team_server() as team, browser(f"{team.url}/console/") as visitor:
        origin = team.url.replace("http:", "https:")
        page = await visitor.log_in(await team.token("a", "admin"), origin=origin)
        assert "Secure" in page.response.history[0].headers["set-cookie"]


async def test_a_session_holds_on_another_replica_until_its_token_is_revoked():
    async with logged_in() as visitor, team_server() as other:
        visitor.base = f"{other.url}/console/"
        assert not is_login(await visitor.open())
        tokens = Tokens(visitor.team.gateway.store)
        await tokens.revoke("operator")
        await tokens.create("operator", "admin", timedelta(hours=1), same_person=True)
        assert is_login(await visitor.open())


async def test_a_session_ends_with_its_token():
    async with logged_in() as visitor:
        store = visitor.team.gateway.store
        (key,) = await store.scan("token:")
        await store.update(key, lambda token: token | {"expires": token["created"]})
        assert is_login(await visitor.open())


async def test_logging_out_ends_the_session_on_the_server():
    async with logged_in() as visitor:
        assert is_login(await visitor.send(await visitor.open(), form="header form"))
        assert await visitor.team.gateway.store.scan("console:") == {}


async def test_a_second_click_on_log_in_leads_in_too():
    async with team_server() as team, browser(f"{team.url}/console/") as visitor:
        form, token = await visitor.open("login"), await team.token("operator", "admin")
        for _ in range(2):
            assert (await visitor.send(form, {"token": token})).said("h1") == "Overview"


async def test_every_post_needs_the_sessions_own_csrf_token():
    pack, done = shop()
    async with logged_in(pack) as visitor, browser(visitor.base) as other:
        foreign = (await other.open("login")).select_one("[name=csrf]")["value"]
        for path in ("tool?name=shop__order", "approvals", "logout"):
            for csrf in ({}, {"csrf": foreign}, {"csrf": "é"}):
                form = filled(item="pen") | {"key": "k"} | csrf
                response = await visitor.client.post(visitor.base + path, data=form)
                assert response.status_code == 403
                assert "not from your session" in response.text
        forged = {"token": await visitor.team.token("other", "admin"), "csrf": "é"}
        assert (await other.client.post(other.base + "login", data=forged)).status_code == 403
        await visitor.client.post(visitor.base + "login", data=forged)
        assert "token:operator" in (await visitor.open()).said("header")
        page = await visitor.open("tool", name="shop__order")
        sent = await visitor.send(page, filled(item="pen"), origin="https://other.example")
        assert (sent.status, done) == (403, [])


async def test_bodies_and_requests_are_limited():
    pack, done = shop()
    async with logged_in(pack, http={"max_body_bytes": 2_000, "rate": "6/hour"}) as visitor:
        assert (await visitor.run("shop__order", item="x" * 2_000)).status == 413
        assert [(await visitor.open()).status for _ in range(4)] == [200, 200, 200, 429]
        assert done == []
        async with browser(visitor.base) as stranger:
            assert 429 in [(await stranger.open("login")).status for _ in range(7)]


async def test_it_works_under_a_prefix():
    app = HttpApp(gateway(shop()[0]))
    site = Starlette(routes=[Mount("/tools/v1", app)])
    async with app.lifespan(), serving(site) as url, browser(f"{url}/tools/v1/console") as visitor:
        token = await Tokens(app.gateway.store).create("a", "admin", timedelta(hours=1))
        page = await visitor.send(await visitor.open(), {"token": token})
        assert (await visitor.follow(page, "[rel=stylesheet]")).status == 200
        page = await visitor.follow(await visitor.follow(page, "td a"), "td a")
        assert "token:a admin" in (await visitor.send(page)).said("#result")
        assert {cookie.path for cookie in visitor.client.cookies.jar} == {"/tools/v1"}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
async def test_the_command_prints_a_link_that_works_once_and_shares_local_state(tmp_path):
    pack, done = shop()
    command = [*COMMAND, "console", "--no-browser", "--config", str(write_config(tmp_path))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = (await anyio.to_thread.run_sync(process.stdout.readline)).strip()
            assert link.startswith("http://127.0.0.1:")
            base, _, login = link.partition("login")
            async with gateway(pack) as local, browser(base) as owner, browser(base) as late:
                assert is_login(await late.open("login", code="wrong"))
                assert "local · owner" in (await owner.open(f"login{login}")).said("header")
                assert "has been used" in (await late.open(f"login{login}")).said()
                assert is_login(await late.open())
                rebound = await owner.client.get(base, headers={"host": "other.example"})
                assert rebound.status_code == 421

                await local.call("shop__refund", {"order": "SO1"})
                await owner.send(await owner.open("approvals"), {"answer": "approved"})
                await local.call("shop__refund", {"order": "SO1"})
                assert done == ["SO1"]
            process.send_signal(signal.SIGINT)
            await eventually(lambda: process.poll() is not None)
            assert process.returncode == 0
        finally:
            process.kill()
