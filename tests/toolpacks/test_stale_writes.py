"""`files` does not destroy a version of a file that came after the one its caller read."""

import os

import pytest

from mcp_tools import Caller, Context, ToolError
from tests.support import error, text
from tests.toolpacks.rooted import all_rooted, commit, fill, git, isolate_git

FILE = "in/a.csv"
THEIRS = b"name\nAnn\nBob\n"
READ = ("files__read_file", {"path": FILE})
OVERWRITE = ("files__overwrite_file", {"path": FILE, "content": "name\nZoe\n"})
APPEND = ("files__append_to_file", {"path": FILE, "content": "Cy\n"})
EDIT = ("files__edit_file", {"path": FILE, "edits": [{"old_text": "Ann", "new_text": "Al"}]})
AWAY = ("files__move", {"source": "in", "destination": "out"})
BACK = ("files__move", {"source": "out", "destination": "in"})


@pytest.fixture
def root(tmp_path):
    return fill(tmp_path / "root", {FILE: "name\nAnn\n", "b.csv": "name\nBea\n"})


async def succeed(gateway, *calls, **options):
    for call in calls:
        result = await gateway.call(*call, **options)
        assert not result.is_error, text(result)


async def refuse(gateway, call):
    refusal = error(await gateway.call(*call))
    assert (refusal["code"], refusal["executed"]) == ("CONFLICT", "no")


@pytest.mark.parametrize("read", [READ, ("data__preview", {"file": FILE})])
@pytest.mark.parametrize(
    "write",
    [
        OVERWRITE,
        ("files__delete", {"path": FILE}),
        ("files__delete", {"path": "in", "recursive": True}),
    ],
)
async def test_a_changed_file_is_kept_until_it_is_read_again(root, read, write):
    async with all_rooted(root) as gateway:
        await succeed(gateway, read)
        (root / FILE).write_bytes(THEIRS)
        await refuse(gateway, write)
        assert (root / FILE).read_bytes() == THEIRS
        await succeed(gateway, read, write)


async def test_what_a_script_read_counts(root):
    async with all_rooted(root) as gateway:
        assert not (await gateway.run_script(f"await call{READ!r}")).is_error
        (root / FILE).write_bytes(THEIRS)
        with pytest.raises(ToolError, match="CONFLICT"):
            await gateway.run_script(f"await call{OVERWRITE!r}")


@pytest.mark.parametrize("own", [[APPEND], [EDIT], [AWAY, BACK]])
async def test_an_own_change_does_not_excuse_another(root, own):
    async with all_rooted(root) as gateway:
        await succeed(gateway, READ)
        (root / FILE).write_bytes(THEIRS)
        await succeed(gateway, *own)
        await refuse(gateway, OVERWRITE)


async def test_own_changes_and_a_touch_are_no_conflict(root):
    async with all_rooted(root) as gateway:
        await succeed(gateway, READ, APPEND, EDIT, AWAY, BACK, OVERWRITE)
        os.utime(root / FILE, (0, 0))
        await succeed(gateway, OVERWRITE)
        (root / FILE).write_bytes(THEIRS)
        await refuse(gateway, OVERWRITE)


@pytest.mark.parametrize(
    "make",
    [
        ("files__create_file", {"path": FILE, "content": "new"}),
        ("files__copy", {"source": "b.csv", "destination": FILE}),
        ("files__move", {"source": "b.csv", "destination": FILE}),
        ("data__convert", {"file": "b.csv", "output": FILE}),
    ],
)
async def test_an_own_new_file_at_the_path_is_no_conflict(root, make):
    async with all_rooted(root) as gateway:
        await succeed(gateway, READ)
        (root / FILE).unlink()
        await succeed(gateway, make, OVERWRITE)


async def test_an_own_switch_of_branch_is_no_conflict(root, monkeypatch):
    async with all_rooted(root) as gateway:
        isolate_git(monkeypatch)
        commit(root, "First", {})
        git(root, "branch", "old")
        commit(root, "Second", {FILE: THEIRS})
        await succeed(gateway, READ, ("git__switch_branch", {"name": "old"}), OVERWRITE)


async def test_a_file_that_was_never_read_is_overwritten(root):
    async with all_rooted(root) as gateway:
        await succeed(gateway, APPEND)
        (root / FILE).write_bytes(THEIRS)
        await succeed(gateway, OVERWRITE)


async def test_each_caller_has_its_own_reads(root):
    async with all_rooted(root) as gateway:
        await succeed(gateway, READ)
        await succeed(gateway, OVERWRITE, READ, caller=Caller("bob", "owner"))
        await refuse(gateway, OVERWRITE)


async def test_a_recheck_or_a_failed_read_does_not_count(root, monkeypatch):
    async with all_rooted(root) as gateway:
        await succeed(gateway, READ)
        (root / FILE).write_bytes(THEIRS)
        assert (await gateway.call("files__read_file", {"path": FILE, "start_line": 9})).is_error
        assert (
            await gateway.call("data__query", {"sql": "FROM x", "tables": {"t": FILE}})
        ).is_error
        with monkeypatch.context() as patch:
            patch.setattr(Context, "is_recheck", True)
            await succeed(gateway, READ, ("data__preview", {"file": FILE}))
        await refuse(gateway, OVERWRITE)


async def test_a_file_that_is_no_longer_text_can_be_deleted_after_trying_to_read(root):
    async with all_rooted(root) as gateway:
        delete = ("files__delete", {"path": FILE})
        await succeed(gateway, READ)
        (root / FILE).write_bytes(b"\0")
        await refuse(gateway, delete)
        assert error(await gateway.call(*READ))["code"] == "NOT_TEXT"
        await succeed(gateway, delete)
