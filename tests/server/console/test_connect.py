import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from mcp_tools.access.tokens import Tokens
from mcp_tools.server.local_console import LocalConsole
from mcp_tools.tool import Caller
from tests.mocks.remote import remote
from tests.server.console.browsing import MARKUP, browser
from tests.server.console.organisation import answer_of, go, log_in_at_issuer, organisation
from tests.support import (
    both_eras,
    call,
    error,
    eventually,
    gateway,
    over_http,
    serving,
    team_server,
)

SECRET = "a-key-that-only-ann-has"


@pytest.fixture
def forge():
    """The table of a server that takes each caller's secret."""
    with remote() as server:
        headers = {"Authorization": "token ${caller.secret}"}
        yield {"url": f"{server.url}/mcp?key=hidden", "headers": headers, "description": MARKUP}


@asynccontextmanager
async def member(org, person):
    async with browser(f"{org.url}/connect/") as visitor:
        org.issuer.person = person
        await log_in_at_issuer(visitor)
        yield visitor


@asynccontextmanager
async def with_wiki(registered=False):
    with remote(protected=True) as wiki:
        client = {"issuer": wiki.url, "client_id": "known", "client_secret": "known-secret"}
        table = {
            "url": f"{wiki.url}/mcp",
            "per_caller": True,
            "oauth": client if registered else {},
        }
        async with organisation(servers={"wiki": table}) as org:
            org.wiki = wiki
            yield org


async def begin(visitor, name="wiki"):
    """Press Connect, and return the address at the source's issuer."""
    leaving = await visitor.send(await visitor.open(name), form="#connect")
    return leaving.select_one("#onward")["href"]


async def connected(org):
    return [person for person in ("ann", "ben") if await org.gateway.accounts.of(f"jwt:{person}")]


async def test_a_member_follows_a_link_pastes_a_secret_and_disconnects(forge, caplog):
    caplog.set_level("INFO")
    async with organisation(servers={"forge": forge}) as org, browser(f"{org.url}/connect/") as ben:
        org.issuer.person = "ben"
        page = await log_in_at_issuer(ben, "forge")
        assert page.url == org.gateway.accounts.address("forge")
        assert "logged in as ben@example.com (jwt:ben)" in page.said()
        assert f"goes only to {forge['url'].partition('/mcp')[0]} ." in page.said()
        assert (page.select("script, img"), "alert(1)" in page.said()) == ([], True)

        done = await ben.send(page, {"secret": f" {SECRET}\n"}, form="#connect")
        assert "key for forge is saved" in done.said()
        assert (await org.gateway.accounts.of("jwt:ben"))["forge"].secret == SECRET
        assert await connected(org) == ["ben"]
        assert SECRET not in f"{done.url} {done} {await ben.open('forge')} {caplog.text}"

        assert "forge is not connected" in (await ben.send(done)).said()
        assert await connected(org) == []


async def test_a_form_that_is_forged_outdated_or_empty_stores_nothing(forge):
    faults = {
        "not from your session": {"csrf": "other"},
        "has changed since": {"shown": "https://earlier.example"},
        "Connect forge": {"secret": " "},
    }
    async with organisation(servers={"forge": forge}) as org, member(org, "ben") as ben:
        for cause, fields in faults.items():
            page = await ben.send(await ben.open("forge"), {"secret": SECRET} | fields, "#connect")
            assert (page.status >= 400, cause in page.said()) == (True, True)
            assert SECRET not in str(page)
        assert await connected(org) == []


async def test_a_member_sees_only_the_personal_sources_of_their_role(forge):
    servers = {"login": forge, "hr": forge, "shared": {"url": forge["url"], "lazy": True}}
    roles = {"narrow": {"allow": ["login__get*", "shared__*"]}}
    async with (
        organisation(servers=servers, roles=roles, jwt={"roles": {"staff": "narrow"}}) as org,
        member(org, "ben") as ben,
    ):
        listing = await ben.open()
        assert [card.h2.text.split()[0] for card in listing.select("section")] == ["login"]
        page = await ben.follow(listing, "section a")
        assert page.said("h1") == "Connect login"
        for name in ("hr", "shared", "missing"):
            assert (await ben.open(name)).status == 404
            page.select_one("#connect")["action"] = name
            assert (await ben.send(page, {"secret": SECRET}, "#connect")).status == 404
        assert await connected(org) == []


async def test_a_members_session_does_not_open_the_console():
    async with organisation() as org, member(org, "ben") as ben:
        assert "role user may not use the console" in (await go(ben, f"{org.url}/console/")).said()


async def test_not_you_leads_to_the_same_page_as_somebody_else(forge):
    async with organisation(servers={"forge": forge}) as org, member(org, "ann") as visitor:
        page = await visitor.send(await visitor.open("forge"), form="#who")
        token = await Tokens(org.gateway.store).create("sam", "guest", timedelta(hours=1))
        page = await visitor.send(page, {"token": token})
        assert page.said("h1") == "Connect forge"
        assert "token:sam" in page.said("#who")


@pytest.mark.parametrize("registered", [False, True], ids=["dynamic client", "registered client"])
async def test_a_member_connects_by_oauth_across_replicas(registered):
    async with with_wiki(registered) as org, member(org, "ben") as ben:
        page = await go(ben, await begin(ben))
        assert "wiki is connected" in page.said()
        assert page.url == f"{org.url}/connect/?changed=wiki"
        assert await connected(org) == ["ben"]


async def test_a_link_made_for_one_person_does_nothing_for_another():
    async with with_wiki() as org, member(org, "ann") as ann, member(org, "ben") as ben:
        assert "somebody else began it" in (await go(ben, await begin(ann))).said()

        callback = await answer_of(ann, await begin(ann))
        page = await go(ben, callback)
        assert "somebody else began it" in page.said()
        assert (await ben.follow(page, "main a")).said("h1") == "Your connections"
        async with browser(ann.base) as stranger:
            assert (await go(stranger, callback)).url == f"{ann.base}_login"
        async with member(org, "ann") as elsewhere:
            assert (await go(elsewhere, callback)).status == 400
        assert (await connected(org), org.wiki.seen["authorization_code"]) == ([], 0)


async def test_a_login_is_not_begun_at_an_address_that_it_would_not_come_back_to():
    async with with_wiki() as org, member(org, "ben") as ben:
        page = await ben.open("wiki")
        alias = f"localhost:{page.url.port}"
        cookie = f"mcp_tools_console={ben.client.cookies['mcp_tools_console']}"
        headers = {"host": alias, "origin": f"http://{alias}", "cookie": cookie}
        page = await ben.send(page, form="#connect", **headers)
        assert f"so connect at {org.url}/connect/wiki" in page.said()


async def test_a_login_that_can_no_longer_be_refreshed_shows_as_expired():
    async with with_wiki() as org, member(org, "ben") as ben:
        org.wiki.lifetime = 1
        await go(ben, await begin(ben))
        org.wiki.refresh.clear()

        async def shows_as_expired():
            await org.gateway.call("wiki__read", {}, caller=Caller("jwt:ben", "user"))
            return "wiki expired" in (await ben.open()).said()

        await eventually(shows_as_expired)
        org.wiki.lifetime = 3600
        assert "wiki connected" in (await go(ben, await begin(ben))).said()


@both_eras
async def test_without_a_url_each_members_link_has_the_address_that_they_used(forge, mode):
    async def link_for(client):
        return error(await call(client, "forge__read"))["details"]["url"]

    async with team_server(servers={"forge": forge}) as team:
        alias = team.url.replace("127.0.0.1", "localhost")
        async with (
            over_http(team.url, await team.token("ann"), mode=mode) as ann,
            over_http(alias, await team.token("ben"), mode=mode) as ben,
        ):
            links = await asyncio.gather(*map(link_for, [ben, ann] * 5))
    assert links == [f"{alias}/connect/forge", f"{team.url}/connect/forge"] * 5


async def test_the_local_console_has_the_page_too():
    with remote(protected=True) as wiki:
        async with gateway(servers={"wiki": {"url": f"{wiki.url}/mcp", "per_caller": True}}) as own:
            console = LocalConsole(own)
            async with serving(console.app()) as url, browser(url) as owner:
                folder = console.login_path.removesuffix(console.login_path.split("/")[-1])
                assert (await owner.open(f"{folder}connect/")).said("h1") == "Log in"
                page = await owner.follow(await owner.open(console.login_path), "[href*=connect]")
                owner.base = str(page.url)
                assert "wiki is connected" in (await go(owner, await begin(owner))).said()
                assert list(await own.accounts.of("local")) == ["wiki"]


async def test_a_server_that_only_members_connect_to_is_neither_up_nor_down(forge):
    async with team_server(servers={"forge": forge}) as team, browser(team.url) as scraper:
        await team.gateway.catalog.wait()
        headers = {"authorization": f"Bearer {await team.token('monitor', 'admin')}"}
        metrics = (await scraper.client.get(f"{team.url}/metrics", headers=headers)).text
        assert ("mcp_tools_source_up" in metrics, 'pack="forge"' in metrics) == (True, False)
