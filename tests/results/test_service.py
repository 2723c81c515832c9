import json
import time
from contextlib import closing

import pytest

from mcp_tools.errors import ToolError
from mcp_tools.replies import failure
from mcp_tools.results import Results, storage
from mcp_tools.state import SqliteStore
from mcp_tools.tool import Caller
from tests.results.reading import ADA, BUDGET, LOG, read_all, result_of, split, stored

HUGE_ERROR = ToolError(
    "TOOL_ERROR",
    f'开始 "{LOG}" the cause',
    next="Fix it.",
    executed="unknown",
    details={"body": "x" * 50_000, "retry_after": 3},
)


@pytest.fixture
def full_store(tmp_path):
    with closing(SqliteStore(tmp_path / "full.db", max_blob_bytes=10)) as store:
        yield store


async def refusal(read):
    with pytest.raises(ToolError) as caught:
        await read
    return caught.value


def error_of(reply, budget=BUDGET):
    [block] = reply.content
    assert reply.is_error
    assert len(block.text.encode()) <= budget
    assert json.loads(block.text) == reply.structured_content
    return ToolError(**reply.structured_content["error"])


async def test_a_handle_survives_a_restart(results, tmp_path):
    handle = await stored(results, result_of(LOG))
    with closing(SqliteStore(tmp_path / "state.db")) as reopened:
        assert "".join((await read_all(Results(reopened), handle))[1]) == LOG


async def test_another_callers_handle_looks_like_an_unknown_one(results):
    handle = await stored(results, result_of(LOG))
    foreign = await refusal(results.read(handle, Caller("bob")))
    assert foreign.code == "RESULT_EXPIRED"
    for unknown in ("r_" + "0" * 32, "", "\ud800"):
        assert (await refusal(results.read(unknown, ADA))).to_dict() == foreign.to_dict()


async def test_a_handle_expires_in_memory_and_in_the_store(results, store, monkeypatch):
    handle = await stored(results, result_of(LOG))
    tomorrow = time.time() + 24 * 3600 + 1
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    for reader in (results, Results(store)):
        assert (await refusal(reader.read(handle, ADA))).code == "RESULT_EXPIRED"


async def test_a_record_in_another_format_counts_as_expired(results, store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 99)
        handle = await stored(results, result_of(LOG))
    assert (await refusal(Results(store).read(handle, ADA))).code == "RESULT_EXPIRED"


@pytest.mark.parametrize(
    ("value", "expected"), [(None, "a b"), ('{"content":"a b"}', "a b"), ('{"n":1}', {"n": 1})]
)
async def test_a_record_of_an_earlier_release_gives_its_value(results, store, value, expected):
    handle = "r_" + "1" * 32
    record = {"version": 1, "expires": time.time() + 60, "text": "a b", "value": value}
    data = json.dumps(record | {"differs": False, "front": {}}).encode()
    await store.put_blob(f"result:{handle}:{ADA.id}", data, 60)
    assert await results.value(handle, ADA) == expected


@pytest.mark.parametrize("page", [0, -1, 7])
async def test_a_page_that_is_not_there_names_the_range(results, page):
    error = await refusal(results.read(await stored(results, result_of(LOG)), ADA, page=page))
    assert (error.code, error.details) == ("INVALID_ARGUMENTS", {"pages": 6})
    assert "1 to 6" in error.next


async def test_turning_pages_reads_the_store_once(results, store, monkeypatch):
    handle = await stored(results, result_of(LOG))
    keys, get_blob = [], store.get_blob
    monkeypatch.setattr(store, "get_blob", lambda key: keys.append(key) or get_blob(key))
    await read_all(Results(store), handle)
    assert len(keys) == 1


async def test_a_result_that_left_the_cache_is_still_read(results):
    handles = [await stored(results, result_of(f"{n}\n{LOG}")) for n in range(20)]
    assert split(await results.read(handles[0], ADA))[1].startswith("0\n")


@pytest.mark.parametrize("budget", [1_000, BUDGET])
async def test_a_huge_error_stays_an_error_object_with_a_handle(store, budget):
    results = Results(store, budget)
    error = error_of(await results.fit(failure(HUGE_ERROR), ADA), budget)
    assert (error.code, error.next, error.executed) == ("TOOL_ERROR", "Fix it.", "unknown")
    assert error.message.startswith("开始")
    assert error.message.endswith("the cause")
    assert error.details["retry_after"] == 3
    _, pages = await read_all(results, error.details["handle"], budget)
    assert json.loads("".join(pages)) == {"error": HUGE_ERROR.to_dict()}


async def test_any_other_huge_failure_is_paged_and_stays_a_failure(results):
    reply = await results.fit(result_of(LOG, is_error=True), ADA)
    assert reply.is_error
    assert LOG.startswith(split(reply)[1])


async def test_a_result_that_cannot_be_stored_says_that_the_tool_ran(full_store):
    error = error_of(await Results(full_store).fit(result_of(LOG), ADA))
    assert (error.code, error.executed, error.retryable) == ("TOO_LARGE", "yes", False)
    assert LOG[:500] in error.message
    assert "handle" not in error.details


async def test_an_error_that_cannot_be_stored_keeps_its_code(full_store):
    error = error_of(await Results(full_store).fit(failure(HUGE_ERROR), ADA))
    assert (error.code, error.executed) == ("TOOL_ERROR", "unknown")
    assert "handle" not in error.details


async def test_an_unreadable_store_is_not_called_expiry(tmp_path):
    (tmp_path / "file").touch()
    with closing(SqliteStore(tmp_path / "file" / "state.db")) as broken:
        error = await refusal(Results(broken).read("r_" + "0" * 32, ADA))
    assert (error.code, error.retryable) == ("SOURCE_UNAVAILABLE", True)
