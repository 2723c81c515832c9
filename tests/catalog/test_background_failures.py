"""A failure in the background of a source ends only its own job."""

from mcp_tools.catalog import personal
from mcp_tools.sources.upstream import UpstreamSource
from mcp_tools.tool import Caller
from tests.mocks.personal import key_of
from tests.support import eventually, gateway, mock, scripted, value


async def fail(*_):
    raise RuntimeError("Planted.")


async def test_a_source_whose_recall_raises_is_still_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(UpstreamSource, "recall", fail)
    async with gateway(servers={"up": scripted(tmp_path, "read")}) as opened:
        assert value(await opened.call("up__read"))["name"] == "read"


async def test_a_task_that_a_source_starts_fails_alone(tmp_path, caplog):
    async with gateway(servers={"up": scripted(tmp_path, "read")}) as opened:
        await opened.ready()
        opened.catalog.mounts["up"].source._host.start_soon(fail)
        await eventually(lambda: "Planted." in caplog.text)
        assert value(await opened.call("up__read"))["name"] == "read"


async def test_a_callers_mounts_are_watched_after_a_failure(monkeypatch, caplog):
    monkeypatch.setattr(personal, "_WATCH_SECONDS", 0.05)
    ann = Caller("token:ann", "user")
    async with gateway(servers={"notes": mock("personal", env={"KEY": "${caller.secret}"})}) as g:
        await g.accounts.store_secret(ann.id, "notes", key_of("ann"))
        await g.call("notes__whoami", caller=ann)
        g.accounts.of = fail
        await eventually(lambda: "Planted." in caplog.text)
        g.accounts.of = lambda _: nothing()
        await eventually(lambda: not g.catalog.personal.of(ann), timeout=5)


async def nothing():
    return {}
