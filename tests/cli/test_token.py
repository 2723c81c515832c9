"""`token role`, and whose a token's name is."""

from datetime import timedelta

import anyio
import pytest

from mcp_tools import ToolPack
from tests.support import both_eras, call, cli, error, over_http, team_server, text

till = ToolPack("till", "")


@till.tool(risk="write")
def pay() -> str:
    return "paid"


@both_eras
async def test_a_new_role_holds_in_an_open_session(mode):
    async with (
        team_server(till) as team,
        over_http(team.url, await team.token("ann", "guest"), mode=mode) as client,
    ):
        assert cli("token", "role", "ann", "user").returncode == 0
        assert text(await call(client, "till__pay")) == "paid"
        cli("token", "role", "ann", "guest")
        assert error(await call(client, "till__pay"))["code"] == "PERMISSION_DENIED"


async def test_a_subscriber_is_told_of_its_new_role(monkeypatch):
    monkeypatch.setattr("mcp_tools.server.announcer._TOKEN_SECONDS", 0.05)
    async with team_server(till, pinned=["till__pay"]) as team:
        await team.gateway.catalog.wait()
        async with (
            over_http(team.url, await team.token("ann"), cache=None) as client,
            client.listen(tools_list_changed=True) as events,
        ):
            assert "till__pay" in [tool.name for tool in (await client.list_tools()).tools]
            cli("token", "role", "ann", "guest")
            with anyio.fail_after(30):
                await anext(events)
            assert "till__pay" not in [tool.name for tool in (await client.list_tools()).tools]


@pytest.mark.parametrize(
    ("name", "role", "cause"),
    [("anne", "user", "Did you mean ann"), ("ann", "owner", "no role named owner")],
)
def test_an_unknown_name_or_role_is_refused(name, role, cause):
    cli("token", "create", "ann")
    assert cause in cli("token", "role", name, role).stderr


async def test_a_name_is_used_again_only_for_the_same_person():
    async with team_server() as team:
        await team.token("expired", lifetime=timedelta())
        await team.token("revoked")
    cli("token", "revoke", "revoked")
    for name in ("expired", "revoked"):
        assert "would inherit" in cli("token", "create", name).stderr
        assert cli("token", "create", name, "--same-person").stdout.startswith("mcpt_")
