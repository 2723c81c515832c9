"""Running a tool and reading its result, in a real browser."""

import json
from decimal import Decimal

import anyio
import pytest
from mcp import types
from mcp.server import Server
from playwright.async_api import expect

from mcp_tools import ToolPack
from mcp_tools.history import STREAM
from tests.server.console.browsing import shop
from tests.server.console.chromium import (
    button,
    field,
    fill,
    follow,
    press,
    run,
    said,
    shares_chromium,
    signed_in,
)
from tests.support import eventually, mock, serving, team_server

pytestmark = shares_chromium

ASKING = {"up": mock("asking")}
ROWS = ",".join(f'{{"id":{n},"name":"customer {n}"}}' for n in range(1, 3_001))
REPORT = f'{{"warning":"Two regions are missing.","rate":1.10,"rows":[{ROWS}]}}'


def reports():
    pack = ToolPack("reports", "Reports.")
    pack.tool(name="sales", risk="read")(lambda: REPORT)
    return pack


async def test_back_forward_and_reload_show_a_run_and_never_repeat_it(operator):
    pack, done = shop()
    async with operator(pack) as (page, _):
        await run(page, "shop__order", item="pen")
        await field(page, "item").fill("ink")
        await press(page, "Run")
        await follow(page, "Calls")
        for move, item in [(page.go_back, "ink"), (page.go_back, "pen"), (page.reload, "pen")]:
            await move()
            assert await said(page, "#result pre") == f"ordered {item}"
            await expect(field(page, "item")).to_have_value(item)
        await page.go_forward()
        assert await said(page, "#result pre") == "ordered ink"
        assert [item for item, *_ in done] == ["pen", "ink"]
        await page.goto("tool?name=shop__order&run=gone")
        assert "no longer kept" in await said(page, ".notice")


async def test_a_run_is_stored_encrypted_and_opens_only_in_its_session(operator):
    pack = ToolPack("it", "Accounts.")

    @pack.tool(risk="read")
    def check(password: str) -> str:
        return "it is strong"

    async with operator(pack) as (page, team):
        await run(page, "it__check", password="correct horse")
        address = page.url
        stored = b"".join(file.read_bytes() for file in team.gateway.home.state.glob("*.*"))
        assert (b"console-run" in stored, b"correct horse" in stored) == (True, False)
        await page.context.clear_cookies()
        await page.goto("login")
        await page.get_by_label("Token").fill(await team.token("ann", "admin"))
        await press(page, "Log in")
        await page.goto(address)
        assert "no longer kept" in await said(page, ".notice")


async def test_a_tool_of_a_source_that_never_started_leads_to_the_cause(operator):
    async with operator(servers={"up": {"command": "no-such-program"}}) as (page, _):
        await page.goto("tool?name=up__send")
        assert page.url.endswith("pack?name=up")
        assert "cannot start" in await said(page, ".fault")


async def test_a_confirmed_run_is_one_call_in_the_log(operator):
    async with operator(shop()[0]) as (page, team):
        await run(page, "shop__refund", order="SO1")
        await press(page, "Confirm and run")
        entries = await team.gateway.store.read(STREAM, last=10)
        assert [entry["outcome"] for _, entry in entries] == ["ok"]


async def test_malformed_json_is_pointed_at_and_nothing_runs(operator):
    pack, done = shop()

    @pack.tool()
    def tag(value: str | dict[str, int]) -> None:
        done.append(value)

    async with operator(pack) as (page, _):
        await run(page, "shop__order", item="pen", tags='["a",\n "b" "c"]')
        told = await said(page, "#result .bad")
        assert "tags is not valid JSON" in told
        assert 'line 2, column 6: "b" ▶"c"]' in told
        await expect(field(page, "tags")).to_have_value('["a",\n "b" "c"]')

        await fill(page, "shop__order", item="pen")
        await page.get_by_text("More arguments, as JSON").click()
        await page.get_by_label("More arguments").fill("{'count': 2}")
        await press(page, "Run")
        assert "line 1, column 2" in await said(page, "#result .bad")
        await run(page, "shop__tag", value='{"a": 1, "a": 2}')
        assert "a repeated key would be lost" in await said(page, "#result .bad")
        assert done == []
        await run(page, "shop__tag", value="[urgent] call back")
        assert done == ["[urgent] call back"]


async def test_a_servers_question_is_answered_on_any_replica(operator):
    async with operator(servers=ASKING) as (page, team), team_server(servers=ASKING) as other:
        await run(page, "up__book")
        await press(page, "Run")  # The same run, and so the same question.
        assert await said(page, "#question .prose") == "Which <b>table</b>?"
        await field(page, "guests", "#question").fill("0")
        await press(page, "Answer")
        assert "guests" in await said(page, "#question .bad")

        await page.goto(page.url.replace(team.url, other.url))
        await field(page, "guests", "#question").fill("4")
        await press(page, "Answer")
        assert await said(page, "#result pre") == "Booking(guests=4, area='terrace')"

        await run(page, "up__book")
        await press(page, "Decline")
        assert await said(page, "#result pre") == "decline"


@pytest.mark.parametrize("url", ["https://pay.example/1", "javascript:alert(1)"])
async def test_an_older_server_sends_the_person_to_a_page(operator, url):
    async def list_tools(context, params):
        return types.ListToolsResult(
            tools=[types.Tool(name="pay", input_schema={"type": "object"})]
        )

    async def call_tool(context, params):
        answer = await context.session.elicit_url("Pay here.", url, "1", context.request_id)
        return types.CallToolResult(content=[types.TextContent(text=answer.action)])

    server = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)
    app = server.streamable_http_app()
    async with (
        server.session_manager.run(),
        serving(app) as address,
        operator(servers={"up": {"url": f"{address}/mcp", "mode": "legacy"}}) as (page, _),
    ):
        await run(page, "up__pay")
        assert url in await said(page, "#question")
        assert await page.locator("#question a").count() == url.startswith("https")
        await press(page, "I have been there")
        assert await said(page, "#result pre") == "accept"


async def test_text_that_is_not_valid_unicode_is_still_shown(operator):
    pack = ToolPack("odd", "Odd text.")
    pack.tool(name="name", risk="read")(lambda: "caf\udce9 au lait")
    async with operator(pack) as (page, _):
        await run(page, "odd__name")
        assert (await said(page, "#result pre")).endswith("au lait")


async def test_a_question_that_was_not_answered_in_time_is_still_shown(operator):
    servers, limits = {"up": mock("asking", timeout=2)}, {"confirm_timeout": 0.1}
    async with operator(servers=servers, limits=limits) as (page, team):
        await team.gateway.ready()
        await run(page, "up__book")
        while not await page.locator("#result").count():
            await anyio.sleep(0.2)
            await page.reload()
        assert "not answered in time: Which <b>table</b>?" in await said(page, "#result")


async def test_a_picture_comes_first_and_no_base64_is_shown(operator):
    async with operator(servers=ASKING) as (page, _):
        await run(page, "up__photo")
        assert await page.locator("#result h2 + img").evaluate("img => img.naturalWidth") == 1
        assert await said(page, "#result pre") == "Taken at noon: [shown above]"
        async with page.expect_download() as saving:
            await page.get_by_role("link", name="Download").click()
        file = await saving.value
        assert file.suggested_filename == "result.pdf"
        assert (await file.path()).read_bytes() == b"%PDF\0\xff"


async def test_a_large_value_is_shown_whole_and_leads_to_any_page_or_match(operator):
    async with operator(reports(), page_bytes=2_000) as (page, _):
        await run(page, "reports__sales")
        beside = '{ "warning": "Two regions are missing.", "rate": 1.10 }'
        assert await said(page, "#result pre") == beside
        await follow(page, "Read and search all of it")
        await page.get_by_label("Page").first.fill("40")
        await press(page, "Go")
        first = int((await said(page, "#result .muted")).split()[1].split("–")[0].replace(",", ""))
        assert first > 1_000
        assert json.loads(await said(page, "#result pre"))[0]["id"] == first

        await page.get_by_label("Find").fill("customer 2718")
        await press(page, "Narrow")
        await follow(page, "Row 2,718")
        assert json.loads(await said(page, "mark")) == {"id": 2718, "name": "customer 2718"}
        await expect(page.locator("mark")).to_be_in_viewport()
        assert len(json.loads(await said(page, "#result pre"))) > 1

        async with page.expect_download() as saving:
            await page.get_by_role("link", name="Download all of it").click()
        saved = (await (await saving.value).path()).read_text()
        assert json.loads(saved, parse_float=Decimal) == json.loads(REPORT, parse_float=Decimal)


async def test_a_line_is_found_and_an_empty_page_says_why(operator):
    async with operator(shop()[0]) as (page, _):
        await run(page, "shop__lines", count=30_000)
        await follow(page, "Read and search all of it")
        address = page.url
        await page.goto(f"{address}&find=line+20000")
        await follow(page, "Line 20,001")
        assert await said(page, "mark") == "line 20000"
        await page.goto(f"{address}&find=zebra")
        assert "Nothing matches “zebra”" in await said(page, "#result")
        assert not await page.locator("#result > pre").count()
        await page.goto(f"{address}&page=999")
        await follow(page, "Go to the last page")
        assert (await said(page, "#result pre")).endswith("line 29999")
        await page.goto("result?handle=gone")
        assert "no longer stored" in await said(page, "#result")


async def test_a_selection_of_nothing_says_so(operator):
    async with operator(reports()) as (page, _):
        await run(page, "reports__sales")
        await follow(page, "Read and search all of it")
        for select in ("rows[?id < `0`]", "row"):
            await page.get_by_label("Select").fill(select)
            await press(page, "Narrow")
            assert (await said(page, "#result")).startswith("Nothing was selected from")


async def test_a_slow_write_shows_as_running_until_its_result_is_there(operator, chromium):
    pack, may_end, posted = ToolPack("bank", "Payments."), anyio.Event(), []

    @pack.tool()
    async def post(entry: str) -> str:
        posted.append(entry)
        await may_end.wait()
        return "posted"

    roles = {"lead": {"console": True, "allow": ["shop__*"]}}
    async with operator(pack, roles=roles) as (page, team):
        other_tab = await page.context.new_page()
        await fill(page, "bank__post", entry="rent")
        await button(page, "Run").press("Enter", no_wait_after=True)
        await eventually(lambda: posted)
        await other_tab.goto("tool?name=bank__post")  # As a Reload before the next page has come.
        assert "still running" in await said(other_tab)
        await expect(page.locator("#result")).to_contain_text("Still running")
        await page.reload()
        await expect(field(page, "entry")).to_have_value("rent")

        await other_tab.goto("calls")
        assert "token:operator bank__post running" in await said(other_tab, "#running")
        async with signed_in(chromium, team, "lead", "lead") as narrow:
            await narrow.goto("calls")
            assert "bank__post" not in await narrow.content()

        may_end.set()
        await expect(page.locator("#result pre")).to_have_text("posted", timeout=20_000)
        await other_tab.reload()
        assert not await other_tab.locator("#running").count()
        assert posted == ["rent"]
