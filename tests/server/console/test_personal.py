"""The console, where each caller reaches a source as themselves."""

import anyio

from mcp_tools import Caller
from tests.mocks.personal import key_of, notes_over_http
from tests.server.console.chromium import follow, press, said, shares_chromium
from tests.support import gateway, mock

pytestmark = shares_chromium

NOTES = {"notes": mock("personal", env={"KEY": "${caller.secret}"})}
ANN = Caller("token:ann", "user")


async def search_then_call(gateway, caller, query, tool):
    await gateway.accounts.store_secret(caller.id, "notes", key_of(caller.id.partition(":")[2]))
    await gateway.catalog.view(caller, patience=None)
    await gateway.search(query, caller=caller)
    assert not (await gateway.call(tool, caller=caller)).is_error


async def test_another_persons_tools_show_only_as_the_calls_that_were_made(operator):
    async with operator(servers=NOTES) as (page, team):
        await search_then_call(team.gateway, ANN, "private diary", "notes__whoami")
        paths = ["./", "packs", "pack?name=notes", "search?q=projects", "searches", "approvals"]
        for path in [*paths, "changes?name=notes", "tool?name=notes__projects", "calls"]:
            await page.goto(path)
            shown = await page.content()
            assert [trace for trace in ("diary_of", "annland") if trace in shown] == [], path
        await follow(page, "notes__whoami")
        assert "Connect yours" in await said(page)


async def test_the_overview_shows_the_visitors_own_connection(operator):
    async with operator(servers=NOTES) as (page, team):
        await page.goto("./")
        assert await said(page, "#sources .badge") == "not connected"
        await team.gateway.accounts.store_secret("token:operator", "notes", key_of("operator"))
        await team.gateway.catalog.view(Caller("token:operator", "admin"), patience=None)
        await page.goto("./")
        assert await said(page, "#sources .badge") == "ready"


async def test_a_narrow_role_sees_its_own_tools_among_its_searches(operator):
    roles = {"lead": {"console": True, "allow": ["notes__*"]}}
    async with operator(servers=NOTES, roles=roles, role="lead") as (page, team):
        lead = Caller("token:operator", "lead")
        await search_then_call(team.gateway, lead, "private diary", "notes__diary_of_operator")
        await page.goto("searches")
        assert (await said(page, ".log")).count("notes__diary_of_operator") == 2


async def test_a_key_is_saved_until_it_has_worked_or_been_refused(operator):
    me = Caller("token:operator", "admin")

    async def paste(key):
        await page.goto("../connect/notes")
        await page.get_by_label("Your key").fill(key)
        await press(page, "Connect")
        await anyio.sleep(1)  # An account's age may be known only to the second.

    async def status():
        await page.goto("../connect/notes")
        notice = await said(page, ".notice")
        await page.goto("../connect/")
        badge = await said(page, ".badge")
        assert badge in notice
        return badge

    async def call_elsewhere():
        async with gateway(servers=servers) as other:
            await other.call("notes__whoami", caller=me)

    with notes_over_http() as notes:
        headers = {"Authorization": "Bearer ${caller.secret}"}
        servers = {"notes": {"url": f"{notes.url}/mcp", "headers": headers}}
        async with operator(servers=servers) as (page, team):
            await paste("a-wrong-key")
            assert "connected" not in await said(page, ".notice")
            assert await status() == "saved"
            await team.gateway.search("notes", caller=me)  # Only the listing is refused.
            await team.gateway.catalog.view(me, patience=None)
            assert await status() == "refused"

            await paste(key_of("operator"))
            assert await status() == "saved"
            await call_elsewhere()
            assert await status() == "connected"
            notes.statuses[key_of("operator")] = 401
            await call_elsewhere()
            assert await status() == "refused"
