"""A browser has one session, for the console and for the connections."""

import pytest

from tests.server.console.chromium import press, said, shares_chromium
from tests.support import team_server

pytestmark = shares_chromium

AREAS = ("console/", "connect/")


@pytest.fixture
def browser_at(chromium):
    return lambda team: chromium.new_context(base_url=f"{team.url}/")


async def tab_at(browser, path):
    page = await browser.new_page()
    await page.goto(path)
    return page


async def log_in(page, token):
    await page.get_by_label("Token").fill(token)
    await press(page, "Log in")


@pytest.mark.parametrize("area", AREAS)
async def test_logging_out_of_one_area_logs_out_of_both(browser_at, area):
    async with team_server() as team, await browser_at(team) as browser:
        token = await team.token("ann", "admin")
        tabs = {path: await tab_at(browser, path) for path in AREAS}
        for tab in tabs.values():
            await log_in(tab, token)
        await press(tabs[area], "Log out")
        for path, tab in tabs.items():
            await tab.goto(path)
            assert await said(tab, "h1") == "Log in"


@pytest.mark.parametrize("area", AREAS)
async def test_the_last_token_that_was_given_has_the_session(browser_at, area):
    async with team_server() as team, await browser_at(team) as browser:
        first, second = await tab_at(browser, "console/"), await tab_at(browser, area)
        await log_in(first, await team.token("ann", "admin"))
        await log_in(second, await team.token("ben", "admin"))
        await first.reload()
        for tab in (first, second):
            assert "token:ben" in await said(tab, "header")
        assert len(await team.gateway.store.scan("console:")) == 1


async def test_a_member_who_logs_in_ends_the_operators_session(browser_at):
    async with team_server() as team, await browser_at(team) as browser:
        console, connect = [await tab_at(browser, path) for path in AREAS]
        await log_in(console, await team.token("ann", "admin"))
        await log_in(connect, await team.token("ben", "user"))
        await console.reload()
        assert "The role user may not use the console" in await said(console)
        await connect.reload()
        assert "token:ben" in await said(connect, "header")
