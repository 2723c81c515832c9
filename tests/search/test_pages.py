"""The console's pages of searches, in a real browser, after real clients have searched."""

import pytest

from mcp_tools.tool import Caller
from tests.server.console.browsing import MARKUP, shop
from tests.server.console.chromium import follow, press, run, said, shares_chromium, signed_in
from tests.support import call, over_http, scripted, value

pytestmark = [pytest.mark.slow, shares_chromium]


async def search(client, query, **options):
    return value(await client.call_tool("search_tools", {"query": query, **options}))


async def texts(page, selector):
    return [" ".join(text.split()) for text in await page.locator(selector).all_inner_texts()]


async def test_an_operators_run_is_not_the_outcome_of_their_search(operator):
    async with operator(shop()[0]) as (page, team):
        await team.gateway.search("numbered lines", caller=Caller("token:operator", "admin"))
        await run(page, "shop__lines", count=1)
        await page.goto("searches")
        assert await texts(page, ".log td:last-child") == ["no call"]


async def test_a_failed_call_and_a_tool_that_was_no_hit_are_told_from_no_call(operator):
    async with operator(shop()[0]) as (page, team):
        async with over_http(team.url, await team.token("ann", "admin")) as client:
            await search(client, "numbered lines")
            assert (await call(client, "shop__lines", count="many")).is_error
            await search(client, "my identity")
            await call(client, "shop__whoami")
            for _ in range(2):
                await search(client, "jazz")
        await page.goto("searches")
        assert await texts(page, ".log td:last-child") == [
            "no call",
            "no call",
            "called, not among the hits shop__whoami",
            "called, failed hit 1 shop__lines",
        ]
        assert await texts(page, "#misses .ranked a") == ["my identity", "jazz"]
        assert [await said(page, tile) for tile in ("#rate", "#unlisted", "#missed")] == [
            "50%",
            "1",
            "2",
        ]
        await follow(page, "Called, not among the hits")
        assert await texts(page, ".log .wide a") == ["my identity"]


async def test_a_logged_search_shows_what_its_caller_got(operator, tmp_path):
    servers = {"up": scripted(tmp_path, {"name": "refund_status", "description": "Of an order."})}
    async with operator(shop()[0], servers=servers, search={}) as (page, team):
        await team.gateway.ready()
        async with over_http(team.url, await team.token("ann", "guest")) as client:
            got = await search(client, f"refund {MARKUP}", pack="shop")
        assert got["weak"]
        for place in (".log", "#misses"):
            await page.goto("searches")
            async with page.expect_navigation():
                await page.locator(f"{place} a").first.click()
            assert await texts(page, ".hit a") == [hit["name"] for hit in got["tools"]]
            assert "Weak matches" in await said(page)
            assert "token:ann" in await said(page)
            assert not await page.locator("main img, main script").count()
        await press(page, "Search")
        hits = await texts(page, ".hit a")
        assert hits[0] == "shop__refund"
        assert "up__refund_status" not in hits


async def test_a_logged_search_is_shown_only_to_its_caller_and_admins(operator, chromium):
    async with operator(shop()[0], roles={"lead": {"console": True}}) as (page, team):
        async with over_http(team.url, await team.token("ann")) as client:
            await search(client, "a private order")
        await page.goto("searches")
        await follow(page, "a private order")
        async with signed_in(chromium, team, "bo", "lead") as other:
            assert (await other.goto(page.url)).status == 404
            assert "private" not in await other.content()
