"""Equal tool lists are held once, and old ones go."""

import json

from mcp_tools.tool import Caller
from tests.support import gateway, scripted, value

TOOL = {"name": "read", "description": "A description that is stored once."}


async def copies_in(store):
    return json.dumps(await store.scan("")).count(TOOL["description"])


async def test_callers_with_equal_tools_share_one_list(tmp_path):
    servers = {"up": scripted(tmp_path, TOOL, table={"env": {"KEY": "${caller.secret}"}})}
    callers = [Caller(f"token:{name}", "user") for name in ("ann", "bob", "eve")]
    async with gateway(servers=servers) as opened:
        for caller in callers:
            await opened.accounts.store_secret(caller.id, "up", f"secret-of-{caller.id}")
            assert value(await opened.call("up__read", caller=caller))["name"] == "read"
        mounts = [own for caller in callers for own in opened.catalog.personal.of(caller)]
        assert await copies_in(opened.store) == 1
        assert len({id(own.listing.tools) for own in mounts}) == 1
        assert len({id(own.offered.tools) for own in mounts}) == 1

    scripted(tmp_path, crash=True)
    async with gateway(servers=servers) as opened:
        assert (await opened.search("stored", caller=callers[1]))["tools"][0]["name"] == "up__read"


async def test_a_secret_that_rotates_leaves_no_growing_trail_of_lists(tmp_path):
    for number in range(6):
        table = scripted(tmp_path, TOOL, table={"env": {"TOKEN": f"rotating-{number}"}})
        async with gateway(servers={"up": table}) as opened:
            await opened.ready()
            assert await copies_in(opened.store) <= 3
