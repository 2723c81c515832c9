import asyncio
import json
from datetime import timedelta

import pytest
from pydantic import ValidationError

from mcp_tools import Config
from mcp_tools.access.tokens import Tokens
from tests.mocks.openid import CLIENT
from tests.server.console.browsing import browser, filled, shop
from tests.server.console.organisation import (
    answer_of,
    expire_tokens,
    go,
    log_in_at_issuer,
    organisation,
    way_to_issuer,
)
from tests.support import call, eventually, over_http, text


def console(org):
    return browser(f"{org.url}/console/")


async def test_a_person_is_the_caller_that_their_client_is_and_returns_to_their_page():
    async with organisation(shop()[0]) as org, console(org) as ann:
        page = await log_in_at_issuer(ann, "tool", name="shop__whoami")
        assert page.url == f"{org.url}/console/tool?name=shop__whoami"
        assert "ann@example.com · admin" in page.said("header")
        async with over_http(org.url, org.issuer.access_token("ann", f"{org.url}/mcp")) as client:
            assert text(await call(client, "shop__whoami")) == "jwt:ann admin"
        assert "jwt:ann admin" in (await ann.send(page)).said("#result")

        [asked] = org.issuer.asked
        assert (asked["redirect_uri"], asked["p"]) == (f"{org.url}/logged-in", "1")
        stored = json.dumps(await org.gateway.store.scan(""))
        secrets = [*org.issuer.issued, ann.client.cookies["mcp_tools_console"]]
        assert [secret for secret in secrets if secret in stored] == []


async def test_a_token_can_still_be_pasted():
    async with organisation() as org, console(org) as visitor:
        token = await Tokens(org.gateway.store).create("a", "admin", timedelta(hours=1))
        page = await visitor.send(await visitor.open("packs"), {"token": token})
        assert page.url == f"{org.url}/console/packs"


async def test_a_login_leads_to_no_other_site():
    async with organisation() as org:
        host = org.issuer.url.removeprefix("http://")
        elsewhere = [start + host for start in ("//", "http://", "/\\", "\t//", "../../")]
        for page in [*elsewhere, "x" * 2_000]:
            async with console(org) as ann:
                leaving = await ann.open("login", at="issuer", next=page)
                assert (await ann.follow(leaving, "#onward")).url == f"{org.url}/console/"
                assert (await ann.open("login", next=page)).url == f"{org.url}/console/"


async def test_a_login_works_only_in_the_browser_that_began_it():
    async with organisation() as org, console(org) as ann, console(org) as other:
        await other.open()
        answer = await answer_of(ann, await way_to_issuer(ann, await ann.open()))
        assert "begun in another browser" in (await go(other, answer)).said()
        assert await org.gateway.store.scan("console:") == {}

        # Nor is a stolen code of use in a login of the thief's own.
        own = await answer_of(other, await way_to_issuer(other, await other.open()))
        mixed = answer.partition("&state=")[0] + "&state=" + own.partition("&state=")[2]
        assert "has expired, or has been used" in (await go(other, mixed)).said()
        assert await org.gateway.store.scan("console:") == {}


async def test_logins_in_two_tabs_both_lead_in():
    async with organisation() as org, console(org) as ann:
        tabs = [await way_to_issuer(ann, await ann.open()) for _ in range(2)]
        assert [(await go(ann, url)).said("h1") for url in tabs] == ["Overview", "Overview"]


@pytest.mark.parametrize(
    ("fault", "jwt", "cause"),
    [
        ({"id_claims": {"nonce": "other"}}, {}, "belongs to another login"),
        ({"id_claims": {"aud": "other"}}, {}, "another audience"),
        ({"person": None}, {}, "did not log you in: <b>No</b> such person"),
        ({"person": "ben"}, {}, "role user may not use the console. Your connections need no"),
        ({"person": "stranger"}, {}, "No value of the token's groups claim"),
        ({"is_down": True}, {}, "cannot be reached"),
        ({}, {"client_secret": "mistyped"}, "refused this server (invalid_client)"),
        ({}, {"login_params": {}}, "gave no JWT for this server"),
    ],
)
async def test_a_login_that_fails_says_why_and_can_be_tried_again(fault, jwt, cause, caplog):
    async with organisation(jwt=jwt) as org, console(org) as visitor:
        vars(org.issuer).update(fault)
        page = await log_in_at_issuer(visitor, "packs")
        assert cause in page.said()
        assert page.select_one("#issuer [name=next]")["value"] == "packs"
        assert await org.gateway.store.scan("console:") == {}
        secrets = [*org.issuer.issued, CLIENT["client_secret"]]
        assert [secret for secret in secrets if secret in caplog.text + str(page)] == []


@pytest.mark.parametrize(
    ("issuer", "jwt"),
    [
        ({"auth_methods": ["client_secret_post"]}, {}),
        ({"auth_methods": ["none"], "client": {"client_id": "pages:1"}}, {"client_secret": None}),
        ({}, {"audience": "api://tools", "login_params": {"audience": "api://tools"}}),
    ],
    ids=["secret in the form", "public client", "audience parameter"],
)
async def test_issuers_that_want_to_be_asked_in_other_ways(issuer, jwt):
    async with organisation(jwt=jwt) as org, console(org) as ann:
        vars(org.issuer).update(issuer)
        assert (await log_in_at_issuer(ann)).said("h1") == "Overview"


async def test_after_logging_out_the_issuer_is_made_to_ask_who_it_is():
    async with organisation() as org, console(org) as ann:
        page = await ann.send(await log_in_at_issuer(ann), form="header form")
        assert "has ended" not in page.said()
        await go(ann, await way_to_issuer(ann, page))
        assert [asked.get("prompt") for asked in org.issuer.asked] == [None, "login"]


async def test_a_token_is_renewed_once_for_many_requests_on_both_replicas(monkeypatch):
    async with organisation() as org, console(org) as ann:
        await log_in_at_issuer(ann)
        for renewals in (1, 2):
            expire_tokens(monkeypatch, org.issuer)
            pages = await asyncio.gather(*(ann.open() for _ in range(6)))
            assert {page.said("h1") for page in pages} == {"Overview"}
            assert org.issuer.renewals == renewals


async def test_renewing_does_not_lengthen_a_session(monkeypatch):
    monkeypatch.setattr("mcp_tools.server.console.login._LIFETIME", 2)
    async with organisation() as org, console(org) as ann:
        await log_in_at_issuer(ann)

        async def has_ended():
            expire_tokens(monkeypatch, org.issuer)
            return "Your session has ended" in (await ann.open()).said()

        await eventually(has_ended)


async def test_a_session_follows_what_the_issuer_allows(monkeypatch):
    async with organisation() as org, console(org) as ann:
        await log_in_at_issuer(ann)
        expire_tokens(monkeypatch, org.issuer)
        org.issuer.is_down = True
        assert (await ann.open()).status == 503
        org.issuer.is_down = False
        assert (await ann.open()).said("h1") == "Overview"

        expire_tokens(monkeypatch, org.issuer)
        org.issuer.refresh_tokens.clear()
        for _ in range(2):
            assert (await ann.open()).said("h1") == "Going to log in"
        assert org.issuer.renewals == 2

        await ann.follow(await ann.open(), "#onward")
        expire_tokens(monkeypatch, org.issuer)
        org.issuer.groups["ann"] = ["staff"]
        assert (await ann.open()).said("h1") == "Log in"


@pytest.mark.parametrize(("returns", "orders"), [("ann", 1), ("colleague", 0)])
async def test_without_a_refresh_token_the_issuer_is_visited_and_only_ones_own_forms_go_on(
    monkeypatch, returns, orders
):
    pack, done = shop()
    async with organisation(pack) as org, console(org) as visitor:
        org.issuer.gives_refresh_tokens = False
        org.issuer.groups["colleague"] = ["ops"]
        form = await log_in_at_issuer(visitor, "tool", name="shop__order")
        expire_tokens(monkeypatch, org.issuer)
        assert "nothing was done" in (await visitor.send(form, filled(item="pen"))).said()

        org.issuer.person = returns
        page = await visitor.follow(await visitor.open("packs"), "#onward")
        assert page.url == f"{org.url}/console/packs"
        await visitor.send(form, filled(item="pen"))
        assert len(done) == orders


@pytest.mark.parametrize(
    ("table", "cause"),
    [({"client_id": "a"}, "needs a url"), ({"client_secret": "a"}, "need a client_id")],
)
def test_half_a_client_is_refused(table, cause):
    jwt = {"issuer": "https://id.example.com", "audience": "a", "roles": {"ops": "admin"}}
    with pytest.raises(ValidationError, match=cause):
        Config.model_validate({"http": {"jwt": jwt | table}})
