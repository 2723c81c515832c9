"""A call belongs to the account that its caller had connected."""

from contextlib import asynccontextmanager

from mcp import types

from mcp_tools import Caller, Context, ToolPack
from tests.catalog.test_personal import ANN, OWN_HEADERS, connect
from tests.mocks.personal import notes_over_http
from tests.support import both_eras, error, gateway, over_http, team_server, text, value


@asynccontextmanager
async def with_a_work_account():
    pack = ToolPack("mail", "")

    @pack.tool(name="send_with_a_yes", confirm=True)
    @pack.tool()
    def send(ctx: Context) -> str:
        return f"sent from {ctx.secret[:4]}"

    async with gateway(pack, packs={"mail": {"per_caller": True}}) as opened:
        await opened.accounts.store_secret("ann", "mail", "work-account-1")
        yield opened


async def test_a_key_is_not_replayed_under_another_account():
    async with with_a_work_account() as opened:
        ann = {"caller": Caller("ann", "user"), "idempotency_key": "k"}
        assert text(await opened.call("mail__send", **ann)) == "sent from work"
        await opened.accounts.store_secret("ann", "mail", "home-account-2")
        assert error(await opened.call("mail__send", **ann))["code"] == "IDEMPOTENCY_CONFLICT"


async def test_a_yes_does_not_pass_to_another_account():
    async with with_a_work_account() as opened:
        ann = Caller("ann", "user")
        await opened.call("mail__send_with_a_yes", caller=ann)
        await opened.approvals.decide(*await opened.approvals.waiting(), True)
        await opened.accounts.store_secret("ann", "mail", "home-account-2")
        again = await opened.call("mail__send_with_a_yes", caller=ann)
        assert error(again)["code"] == "CONFIRMATION_REQUIRED"


@both_eras
async def test_a_script_invites_its_caller_to_connect(mode):
    asked = []

    async def open_the_page(_, params):
        asked.append(params.url)
        await connect(team.gateway, ANN)
        return types.ElicitResult(action="accept")

    with notes_over_http() as remote:
        async with (
            team_server(servers={"notes": {"url": remote.url, "headers": OWN_HEADERS}}) as team,
            over_http(
                team.url, await team.token("ann"), mode=mode, elicitation_callback=open_the_page
            ) as ann,
        ):
            result = await ann.call_tool("call_write_tool", {"script": 'await call("notes__add")'})
    assert (value(result)["person"], asked) == ("ann", [f"{team.url}/connect/notes"])
