"""A result past the cap is refused, whatever its source, and the source goes on working."""

import itertools
from collections.abc import AsyncIterator, Iterator

import pytest

from mcp_tools import ToolPack
from mcp_tools.sources import responses
from mcp_tools.sources.upstream import messages
from tests.results.reading import ADA, result_of
from tests.support import error, gateway, text

CAP = 64 * 2**20
PADDED = '{"content":[{"type":"text","text":"xPAD"}]}'
MEBIBYTE = "x" * 2**20


def assert_refused(result):
    found = error(result)
    assert (found["code"], found["executed"], found["retryable"]) == ("TOO_LARGE", "yes", False)
    assert "64 MiB" in found["message"]


async def test_an_upstreams_reply_fails_its_own_call_only(upstream, remote, monkeypatch):
    for module in (responses, messages):
        monkeypatch.setattr(module, "MAX_RESULT_BYTES", 100_000)
    is_legacy = upstream["up"]["mode"] == "legacy"
    async with gateway(servers=upstream) as opened:
        told = {"result": PADDED, "pad": 2_000_000, "id_last": is_legacy}
        assert_refused(await opened.call("up__say", told))
        assert text(await opened.call("up__say", {"result": PADDED})) == "x"
    assert remote.calls == (2 if "url" in upstream["up"] else 0)


async def test_a_declared_length_is_refused_without_the_body(api):
    async with gateway(apis=api(b"", content_length=200_000_000)) as opened:
        assert_refused(await opened.call("api__file"))


async def test_a_packs_value_is_refused_before_it_is_written_out():
    pack, taken = ToolPack("p", "Floods."), itertools.count()

    @pack.tool(risk="read")
    async def terabyte() -> list[str]:
        return [MEBIBYTE] * 1_000_000

    @pack.tool(risk="read")
    def wide() -> str:
        return "中" * (CAP // 3 + 1)

    @pack.tool(risk="read")
    def endless() -> Iterator[str]:
        while next(taken) < 1_000:
            yield MEBIBYTE

    @pack.tool(risk="read")
    async def waiting() -> AsyncIterator[str]:
        while next(taken) < 1_000:
            yield MEBIBYTE

    async with gateway(pack) as opened:
        for name in ("endless", "waiting", "wide", "terabyte"):
            assert_refused(await opened.call(f"p__{name}"))
    assert next(taken) == 2 * 64


async def test_a_source_of_ones_own_has_the_same_cap(results):
    assert_refused(await results.fit(result_of(*[MEBIBYTE] * 65), ADA))


async def stream(data, step):
    for at in range(0, len(data), step):
        yield data[at : at + step]


@pytest.mark.parametrize("step", [1, 7, 400])
@pytest.mark.parametrize(
    ("message", "id"),
    [
        (b'{"jsonrpc": "2.0", "id": 7, "result": {"a": "PAD", "id": 9}}', b"7"),
        (b'{"result":{"id":9,"a":"PAD"},"jsonrpc":"2.0","id":"a-7"}', b'"a-7"'),
        (b'{"error":{"message":"PAD"},"id":7,"jsonrpc":"2.0"}', b"7"),
        (b'{"jsonrpc":"2.0","method":"notifications/message","params":{"a":"PAD","id":9}}', None),
        (b'{"method":"roots/list","params":{"a":"PAD"},"jsonrpc":"2.0","id":9}', None),
    ],
)
async def test_only_a_reply_is_replaced_by_an_error(monkeypatch, message, id, step):
    monkeypatch.setattr(messages, "MAX_RESULT_BYTES", 1_000)
    data = b"before\n\n" + message.replace(b"PAD", b"x" * 3_000) + b"\n\nafter\n\n"
    before, *errors, after = [found async for found in messages.split(stream(data, step), b"\n\n")]
    assert (before, after) == (b"before", b"after")
    assert [b'"id":%b,"error"' % id in found for found in errors] == [True] * bool(id)


async def test_a_message_with_no_end_is_given_up(monkeypatch):
    monkeypatch.setattr(messages, "MAX_RESULT_BYTES", 1_000)
    monkeypatch.setattr(messages, "MAX_SKIPPED_BYTES", 5_000)
    with pytest.raises(messages.EndlessMessageError):
        await anext(messages.split(stream(b"x" * 10_000, 400), b"\n"))
