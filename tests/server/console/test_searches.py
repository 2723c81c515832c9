import time

from mcp_tools.search.log import LoggedSearch
from mcp_tools.tool import Caller
from tests.server.console.browsing import MARKUP, logged_in, shop

DAY = 86_400
SHOWN = ["shop__lines", "shop__whoami"]


def sought(query, called=None, days_ago=0, caller="ann"):
    at = time.time() - days_ago * DAY
    return LoggedSearch(at, caller, query, SHOWN, called={called: at} if called else {})


async def test_the_page_counts_charts_and_filters_searches():
    async with logged_in(shop()[0]) as visitor:
        await visitor.team.gateway.searcher.log.write(
            [
                sought("long ago", "shop__lines", days_ago=60),
                sought("who am I", "shop__whoami", days_ago=2),
                sought("who am I", "shop__whoami"),
                sought("some lines", "shop__lines"),
                sought(MARKUP),
            ]
        )
        page = await visitor.open("searches")
        missed = await visitor.open("searches", outcome="missed")
        longer = await visitor.open("searches", window="90d", query="LONG")
    assert [page.said(tile) for tile in ("#searches", "#rate", "#missed")] == ["4", "33%", "1"]
    assert [dot["cy"] for dot in page.select(".chart circle")] == ["100.0%", "50.0%"]
    assert len(page.select(".chart .trend")) == 1
    assert "hit 2 shop__whoami" in page.said(".log")
    assert MARKUP in page.said("#misses")
    assert not page.select("main img, main script")
    assert [cell.get_text(strip=True) for cell in missed.select(".log .wide")] == [MARKUP]
    assert [cell.get_text(strip=True) for cell in longer.select(".log .wide")] == ["long ago"]


async def test_only_an_admin_sees_the_queries_of_others():
    async with logged_in(shop()[0], role="lead", roles={"lead": {"console": True}}) as visitor:
        gateway = visitor.team.gateway
        await gateway.search("my own query", caller=Caller("token:operator", "lead"))
        await gateway.search("a private matter", caller=Caller("token:ann", "lead"))
        page = await visitor.open("searches")
    assert page.said("#searches") == "1"
    assert "my own query" in page.said()
    assert "private" not in page.response.text


async def test_the_used_signal_shows_with_the_others_and_a_trial_search_is_not_logged():
    async with logged_in(shop()[0], search={}) as visitor:
        gateway = visitor.team.gateway
        await gateway.searcher.log.write([sought("my name", "shop__whoami", 0, "token:operator")])
        await gateway.ready()
        page = await visitor.open("search", q="my name")
        assert (await visitor.open("searches")).said("#searches") == "1"
    assert "shop__whoami" in page.said(".hit")
    assert "used +0." in page.said(".hit .signals")
