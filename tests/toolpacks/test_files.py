import base64
import codecs
import errno
import hashlib
import os
import stat
from functools import partial
from pathlib import Path

import anyio
import pytest

from tests.support import error
from tests.toolpacks.rooted import contents, fill, posix_only, rooted
from toolpacks import _atomic
from toolpacks.files import disk, pack, walking

TREE = {
    "notes.md": "one\ntwo\nTODO three\nfour\n",
    "src/app.py": "# todo: a.b\n",
    "src/ui/view.tsx": "axb\n" * 10,
    "node_modules/lib/index.js": "TODO\n",
}
SAVED = {
    "unix": (b"", "utf-8", "\n"),
    "windows": (b"", "utf-8", "\r\n"),
    "old mac": (b"", "utf-8", "\r"),
    "notepad": (codecs.BOM_UTF8, "utf-8", "\r\n"),
    "powershell": (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
    "big-endian": (codecs.BOM_UTF16_BE, "utf-16-be", "\n"),
    "ansi": (b"", "cp1252", "\r\n"),
}


@pytest.fixture
def root(tmp_path):
    return fill(tmp_path / "root", TREE)


def paths(answer):
    return [entry["path"] for entry in answer.get("entries", answer.get("matches"))]


def swap(old, new, **more):
    return {"old_text": old, "new_text": new, **more}


def test_what_can_lose_content_is_destructive():
    risks = {name: declared.traits["risk"] for name, declared in pack.declarations.items()}
    destructive = {name for name, risk in risks.items() if risk == "destructive"}
    assert destructive == {"edit_file", "overwrite_file", "delete"}
    writing = {name for name, risk in risks.items() if risk == "write"}
    assert writing == {"create_file", "append_to_file", "create_folder", "copy", "move"}


async def test_read_file(root):
    fill(root, {"empty": "", "data.bin": b"\0\1", "ansi.txt": "café".encode("cp1252")})
    with (root / "huge").open("wb") as file:
        file.truncate(disk.MAX_BYTES + 1)
    async with rooted(pack, root) as tools:
        read = partial(tools.text, "read_file", path="notes.md")
        assert await read() == TREE["notes.md"]
        assert await read(start_line=2, line_count=1) == "two\n"
        assert await read(start_line=-2) == "TODO three\nfour\n"
        assert await read(path="empty") == ""
        assert await tools.code("read_file", path="notes.md", start_line=5) == "INVALID_ARGUMENTS"
        for path, code in {
            "absent": "NOT_FOUND",
            "src": "WRONG_KIND",
            "data.bin": "NOT_TEXT",
            "ansi.txt": "NOT_TEXT",
            "huge": "TOO_LARGE",
        }.items():
            assert await tools.code("read_file", path=path) == code


async def test_view_image(root):
    fill(root, {"misnamed.jpg": b"GIF89a\1\0\1\0"})
    async with rooted(pack, root) as tools:
        [image] = (await tools.result("view_image", path="misnamed.jpg")).content
        assert await tools.code("view_image", path="notes.md") == "NOT_IMAGE"
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/gif", b"GIF89a\1\0\1\0")


async def test_list_folder_and_file_info(root):
    os.utime(root / "notes.md", (0, 86_400))
    notes = {"path": "notes.md", "kind": "file", "bytes": 24}
    notes["modified"] = "1970-01-02T00:00:00+00:00"
    async with rooted(pack, root) as tools:
        assert (await tools.json("list_folder"))["entries"][1] == notes
        tree = await tools.json("list_folder", depth=2)
        assert paths(tree) == ["node_modules", "notes.md", "src", "src/app.py", "src/ui"]
        cut = await tools.json("list_folder", depth=9, limit=3)
        assert (paths(cut), cut["more"]) == (["node_modules", "notes.md", "src"], True)
        info = await tools.json("file_info", path="notes.md", checksum=True)
        folder = await tools.json("file_info", path="src")
    assert info.items() >= notes.items()
    assert info["sha256"] == hashlib.sha256(TREE["notes.md"].encode()).hexdigest()
    assert (folder["files"], folder["bytes"]) == (2, 52)


async def test_find_files(root):
    os.utime(root / "src/app.py", (0, 4_000_000_000))
    async with rooted(pack, root) as tools:
        for glob, expected in {
            "*.PY": ["src/app.py"],
            "src/*": ["src/app.py", "src/ui"],
            "src/**/*.{py,tsx}": ["src/app.py", "src/ui/view.tsx"],
            "[!a-m]????.md": ["notes.md"],
            "*.js": [],
        }.items():
            assert paths(await tools.json("find_files", glob=glob)) == expected
        assert (await tools.json("find_files", glob="*.js", include_generated=True))["total"] == 1
        assert paths(await tools.json("find_files", order="newest", limit=1)) == ["src/app.py"]
        assert paths(await tools.json("find_files", order="largest"))[0] == "src/ui/view.tsx"


async def test_search_text(root):
    fill(root, {"data.bin": b"\0TODO", "min.js": "x" * 9_000 + "needle" + "x" * 9_000})
    async with rooted(pack, root) as tools:
        search = partial(tools.json, "search_text")
        found = await search(query="todo")
        assert paths(found) == ["notes.md", "src/app.py"]
        assert found["not_searched"] == {"total": 1, "first": {"data.bin": "NOT_TEXT"}}
        assert (await search(query="TODO", ignore_case=False, context_lines=1))["matches"] == [
            {
                "path": "notes.md",
                "line": 3,
                "text": "TODO three",
                "before": ["two"],
                "after": ["four"],
            }
        ]
        assert paths(await search(query="a.b")) == ["src/app.py"]
        cut = await search(query="^a.b$", is_regex=True, glob="*.tsx", limit=2)
        assert ([match["line"] for match in cut["matches"]], cut["more"]) == ([1, 2], True)
        [long] = (await search(query="needle", path="min.js"))["matches"]
    assert "needle" in long["text"]
    assert len(long["text"]) < 500


async def test_a_search_says_when_a_files_encoding_could_hide_a_match(root):
    fill(root, {"ansi.txt": "café au lait".encode("cp1252")})
    async with rooted(pack, root) as tools:
        assert paths(await tools.json("search_text", query="lait")) == ["ansi.txt"]
        unsure = await tools.json("search_text", query="café")
    assert unsure["not_searched"]["first"] == {"ansi.txt": "NOT_TEXT"}


async def test_an_accent_is_found_however_it_is_stored(root):
    fill(root, {"cafe\u0301.txt": "cafe\u0301"})
    async with rooted(pack, root) as tools:
        assert (await tools.json("find_files", glob="café.*"))["total"] == 1
        assert len((await tools.json("search_text", query="café"))["matches"]) == 1


async def test_a_bad_or_runaway_pattern_is_an_error(root, monkeypatch):
    monkeypatch.setattr(walking, "SEARCH_SECONDS", 0.2)
    fill(root, {"as": "a" * 100 + "!"})
    async with rooted(pack, root) as tools:
        code = partial(tools.code, "search_text", is_regex=True)
        assert await code(query="(") == "INVALID_PATTERN"
        for query in ("(a{600}){600}", "(?x)(a{600}) #)\n{600}", "(a{600})(?#){600}"):
            assert await code(query=query) == "TOO_LARGE"
        assert await code(query="^(a|aa)+$") == "TIMEOUT"


@pytest.mark.parametrize("saved", SAVED)
async def test_a_file_is_read_and_kept_as_it_was_saved(root, saved):
    bom, encoding, end = SAVED[saved]
    file = root / "menu.txt"
    arguments = {"path": file.name} | ({} if bom else {"encoding": encoding})

    def as_saved(text):
        return bom + text.replace("\n", end).encode(encoding)

    file.write_bytes(as_saved("tea\ncafé\ncake"))
    async with rooted(pack, root) as tools:
        assert await tools.text("read_file", line_count=2, **arguments) == f"tea{end}café{end}"
        [match] = (await tools.json("search_text", query="CAFÉ", **arguments))["matches"]
        assert (match["line"], match["text"]) == (2, "café")
        await tools.json("edit_file", edits=[swap("tea\ncafé", "thé\n\\1\ncafé")], **arguments)
        await tools.json("append_to_file", content="pie\n", **arguments)
        assert file.read_bytes() == as_saved("thé\n\\1\ncafé\ncake\npie\n")
        await tools.json("overwrite_file", content="crème\n", **arguments)
        assert file.read_bytes() == as_saved("crème\n")


async def test_edits_are_all_or_nothing_and_touch_nothing_else(root):
    fill(root, {"mixed": "aaa\r\nb\nb\r\n"})
    async with rooted(pack, root) as tools:
        code = partial(tools.code, "edit_file", path="mixed")
        assert await code(edits=[swap("aaa", "x"), swap("z", "y")]) == "NO_MATCH"
        assert await code(edits=[swap("b", "c")]) == "AMBIGUOUS_MATCH"
        assert await code(edits=[swap("aa", "c")]) == "AMBIGUOUS_MATCH"
        assert await code(edits=[swap("aaa", "茶")], encoding="cp1252") == "NOT_TEXT"
        assert await code(edits=[swap("a", "a" * 5_000, replace_all=True)] * 9) == "TOO_LARGE"
        edits = [swap("b", "c", replace_all=True), swap("aaa", "b")]
        assert (await tools.json("edit_file", path="mixed", edits=edits))["replacements"] == [2, 1]
    assert (root / "mixed").read_bytes() == b"b\r\nc\nc\r\n"


async def test_edits_at_the_same_time_are_all_kept(root):
    fill(root, {"list": "".join(f"<{n}>" for n in range(12))})
    async with rooted(pack, root) as tools, anyio.create_task_group() as group:
        for n in range(12):
            edits = [swap(f"<{n}>", "x")]
            group.start_soon(partial(tools.json, "edit_file", path="list", edits=edits))
    assert (root / "list").read_text() == "x" * 12


@posix_only
async def test_an_edit_keeps_the_mode_and_a_link_to_the_file(root):
    (root / "src/app.py").chmod(0o750)
    (root / "link").symlink_to("src/app.py")
    async with rooted(pack, root) as tools:
        await tools.json("edit_file", path="link", edits=[swap("todo", "done")])
    assert (root / "link").is_symlink()
    assert (root / "src/app.py").read_text() == "# done: a.b\n"
    assert stat.S_IMODE((root / "src/app.py").stat().st_mode) == 0o750


async def test_a_failed_write_leaves_no_trace(root, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(root), sorted(root.iterdir())
    async with rooted(pack, root) as tools:
        monkeypatch.setattr(os, "fsync", full)
        assert await tools.code("overwrite_file", path="notes.md", content="x") == "FILE_ERROR"
        assert await tools.code("create_file", path="new.md", content="x") == "FILE_ERROR"
    assert (contents(root), sorted(root.iterdir())) == before


async def test_create_copy_move_and_delete(tmp_path):
    root = fill(tmp_path / "root", {})
    async with rooted(pack, root) as tools:
        created = await tools.json("create_file", path="a/b/茶.txt", content="茶\n")
        assert created == {"created": "a/b/茶.txt", "bytes": 4}
        assert (await tools.json("create_folder", path="a/empty"))["created"]
        assert not (await tools.json("create_folder", path="a/b"))["created"]
        await tools.json("copy", source="a", destination="c/d")
        await tools.json("copy", source="a/b/茶.txt", destination="tea.txt")
        await tools.json("move", source="c/d", destination="e/f")
        await tools.json("move", source="tea.txt", destination="c/tea.txt")
        assert await tools.code("move", source="a", destination="a/b/a") == "INVALID_ARGUMENTS"
        assert await tools.code("copy", source="gone", destination="x") == "NOT_FOUND"
        assert await tools.code("overwrite_file", path="gone", content="") == "NOT_FOUND"
        assert await tools.code("delete", path="a") == "NOT_EMPTY"
        await tools.json("delete", path="a", recursive=True)
        await tools.json("delete", path="e/f/empty")
    assert contents(root) == dict.fromkeys(["c/tea.txt", "e/f/b/茶.txt"], "茶\n".encode())


async def test_a_write_tool_refuses_a_target_that_exists(root):
    (root / "empty").mkdir()
    before = contents(root)
    async with rooted(pack, root) as tools:
        assert await tools.code("create_folder", path="notes.md") == "CONFLICT"
        for target in ("notes.md", "empty"):
            assert await tools.code("create_file", path=target, content="x") == "CONFLICT"
            for tool in ("copy", "move"):
                for source in ("src", "src/app.py"):
                    assert await tools.code(tool, source=source, destination=target) == "CONFLICT"
    assert contents(root) == before


async def test_a_move_onto_its_own_hard_link_is_a_conflict(tmp_path):
    root = fill(tmp_path / "root", {"a.txt": "a"})
    (root / "b.txt").hardlink_to(root / "a.txt")
    async with rooted(pack, root) as tools:
        assert await tools.code("move", source="a.txt", destination="b.txt") == "CONFLICT"


async def test_a_move_to_another_disk(root, monkeypatch):
    def rename_on_one_disk(source, target, rename=_atomic.rename_new):
        if source == root / "src":
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        rename(source, target)

    monkeypatch.setattr(_atomic, "rename_new", rename_on_one_disk)
    before = contents(root / "src")
    async with rooted(pack, root) as tools:
        await tools.json("move", source="src", destination="far")
    assert contents(root / "far") == before
    assert not (root / "src").exists()


@posix_only
async def test_a_pipe_never_hangs_a_call(root):
    os.mkfifo(root / "src/pipe")
    async with rooted(pack, root) as tools:
        for tool, arguments in {
            "read_file": {},
            "view_image": {},
            "list_folder": {},
            "file_info": {"checksum": True},
            "search_text": {"query": "x"},
            "append_to_file": {"content": "x"},
            "overwrite_file": {"content": "x"},
            "edit_file": {"edits": [swap("a", "b")]},
        }.items():
            assert await tools.code(tool, path="src/pipe", **arguments) == "WRONG_KIND"
        for source in ("src/pipe", "src"):
            assert await tools.code("copy", source=source, destination="copy") == "WRONG_KIND"
        assert paths(await tools.json("search_text", query="todo", path="src")) == ["src/app.py"]
    assert not (root / "copy").exists()


@pytest.mark.parametrize(
    ("before", "old", "new", "count", "after"),
    [
        ("a\r\nb\r\n", "\r\n", "\n", 2, "a\nb\n"),
        ("a\r\nb\r\n", "a\r\nb\r\n", "a\nb\n", 1, "a\nb\n"),
        ("a\r\nb\r\n", "\r", "", 2, "a\nb\n"),
        ("a\nb\r\nc\n", "\n", "\r\n", 2, "a\r\nb\r\nc\r\n"),
        ("a\rb\r", "\r", "\n", 2, "a\nb\n"),
        ("a\nb\n", "b", "50%\r100%", 1, "a\n50%\r100%\n"),
        ("a\r\nb\r\n", "a\r\nb", "a\nc", 1, "a\r\nc\r\n"),
        ('h\r\n"x\ny"\r\nz', "x\ny", "x\nw", 1, 'h\r\n"x\nw"\r\nz'),
        ('h\r\n"x\ny"\r\nz', "z", "z\nq", 1, 'h\r\n"x\ny"\r\nz\r\nq'),
        ('h\r\n"x\ny"\r\nz', "z", '"p\nq"\r\n', 1, 'h\r\n"x\ny"\r\n"p\nq"\r\n'),
    ],
)
async def test_an_edit_changes_the_line_ends_that_it_means_to(root, before, old, new, count, after):
    fill(root, {"f": before})
    async with rooted(pack, root) as tools:
        done = await tools.json("edit_file", path="f", edits=[swap(old, new, replace_all=True)])
    assert (done["replacements"], (root / "f").read_bytes()) == ([count], after.encode())


async def test_a_change_of_line_ends_that_is_not_made_fails(root):
    fill(root, {"unix": "a\n", "windows": "a\r\n"})
    async with rooted(pack, root) as tools:
        assert await tools.code("edit_file", path="unix", edits=[swap("\r\n", "\n")]) == "NO_MATCH"
        assert await tools.code("overwrite_file", path="windows", content="a\n") == "NO_CHANGE"


async def test_what_another_program_saves_during_an_edit_is_kept(root, monkeypatch):
    async with rooted(pack, root) as tools:
        monkeypatch.setattr(disk, "sync", lambda _: (root / "notes.md").write_text("theirs"))
        assert (
            await tools.code("edit_file", path="notes.md", edits=[swap("one", "1")]) == "CONFLICT"
        )
    assert (root / "notes.md").read_text() == "theirs"


@pytest.mark.parametrize(
    ("encoding", "codec", "words"),
    [("cp1250", "cp1250", "Łódź"), ("gbk", "gbk", "朱镕基"), ("shift_jis", "cp932", "①髙橋")],
)
async def test_the_error_for_another_encoding_settles_it(root, encoding, codec, words):
    fill(root, {"f": f"name\n{words}\n".encode(codec)})
    async with rooted(pack, root) as tools:
        refusal = error(await tools.result("read_file", path="f"))
        assert refusal["details"]["readings"][encoding] == words
        assert await tools.text("read_file", path="f", encoding=encoding) == f"name\n{words}\n"
        assert await tools.code("read_file", path="f", encoding="hex") == "INVALID_ARGUMENTS"


async def test_the_encoding_setting_is_every_tools_default(root):
    tables = {"files": {"roots": [str(root)], "encoding": "windows-1251"}}
    async with rooted(pack, root, packs=tables) as tools:
        await tools.json("create_file", path="f", content="чай\n")
        await tools.json("overwrite_file", path="f", content="чай\nсок\n")
        await tools.json("append_to_file", path="f", content="хлеб\n")
        await tools.json("edit_file", path="f", edits=[swap("сок", "квас")])
        assert await tools.text("read_file", path="f") == "чай\nквас\nхлеб\n"
        assert paths(await tools.json("search_text", query="квас")) == ["f"]
        await tools.json("create_file", path="marked", content="чай", encoding="utf-8-sig")
        assert await tools.text("read_file", path="marked") == "чай"
    assert (root / "f").read_bytes() == "чай\nквас\nхлеб\n".encode("cp1251")
    assert (root / "marked").read_bytes() == "чай".encode("utf-8-sig")


async def test_an_edit_keeps_the_bytes_of_other_lines(root):
    fill(root, {"f": b"\xfb\xfc\r\nold\r\n"})  # As Windows writes 髙.
    async with rooted(pack, root) as tools:
        await tools.json("edit_file", path="f", edits=[swap("old", "new")], encoding="shift_jis")
    assert (root / "f").read_bytes() == b"\xfb\xfc\r\nnew\r\n"


async def test_a_folder_that_cannot_be_entered_is_named(root, monkeypatch):
    def iterdir(folder, real=Path.iterdir):
        if folder.name == "ui":  # A mode would not stop root.
            raise PermissionError
        return real(folder)

    expected = {"total": 1, "first": {"src/ui": "PERMISSION_DENIED"}}
    async with rooted(pack, root) as tools:
        monkeypatch.setattr(Path, "iterdir", iterdir)
        for tool, arguments in {
            "file_info": {},
            "find_files": {},
            "list_folder": {"depth": 5},
            "search_text": {"query": "axb"},
        }.items():
            assert (await tools.json(tool, path="src", **arguments))["not_searched"] == expected
