"""A script gets all of a result, or an error. A model gets a part, and is told."""

import pytest

from mcp_tools import ToolError
from tests.support import value
from tests.toolpacks.rooted import all_rooted, commit, fill, git, isolate_git

ROWS = "k,v\n" + "".join(f"{n},{n // 2}\n" for n in range(500))
QUERY = {"sql": "FROM t", "tables": {"t": "a.csv"}}
COMPARE = {"old": "one.csv", "new": "a.csv", "key": ["k"]}


@pytest.fixture
def root(tmp_path):
    return fill(tmp_path / "root", {"a.csv": ROWS, "one.csv": "k,v\n0,0\n"})


@pytest.fixture
def script(root):
    async def script(tool, arguments, expression):
        """The value of an expression in which `r` is the tool's result."""
        text = f"r = await call({tool!r}, {arguments!r})\n[{expression}]"
        async with all_rooted(root) as gateway:
            return value(await gateway.run_script(text))[0]

    return script


@pytest.fixture
def refusal(root):
    async def refusal(tool, arguments):
        async with all_rooted(root) as gateway:
            with pytest.raises(ToolError) as caught:
                await gateway.run_script(f"await call({tool!r}, {arguments!r})\n1")
        return caught.value.to_dict()

    return refusal


async def test_a_script_sums_every_row(root, script):
    assert await script("data__query", QUERY, "sum(row[0] for row in r['rows'])") == sum(range(500))
    async with all_rooted(root) as gateway:
        reply = value(await gateway.call("data__query", QUERY))
    assert (len(reply["rows"]), reply["truncated"]) == (200, True)


@pytest.mark.parametrize(
    ("tool", "arguments", "items", "count"),
    [
        ("data__query", QUERY | {"sql": "FROM range(12000)"}, "r['rows']", 12_000),
        ("data__preview", {"file": "a.csv"}, "r['rows']", 500),
        ("data__profile", {"file": "a.csv"}, "r['columns'][1]['top']", 250),
        ("data__compare", COMPARE, "r['added']['rows']", 499),
        ("files__search_text", {"query": ",", "path": "a.csv"}, "r['matches']", 501),
        ("text__regex_find", {"text": ROWS, "pattern": ","}, "r['matches']", 501),
    ],
)
async def test_only_a_limit_that_the_script_gives_applies(script, tool, arguments, items, count):
    assert await script(tool, arguments, f"len({items})") == count
    assert await script(tool, arguments | {"limit": 3}, f"len({items})") == 3
    assert await script(tool, arguments | {"limit": 60_000}, f"len({items})") == count


async def test_every_file_is_listed(script, root):
    fill(root / "many", {f"{n}.bin": b"\0" for n in range(1_001)})
    for tool in ("files__list_folder", "files__find_files"):
        assert await script(tool, {"path": "many"}, "len(r['entries'])") == 1_001
        assert await script(tool, {"path": "many", "limit": 3}, "len(r['entries'])") == 3
    search = {"path": "many", "query": "é"}
    assert await script("files__search_text", search, "len(r['not_searched']['first'])") == 1_001


async def test_long_lines_are_whole(script, root):
    fill(root, {"long.txt": f"{'a' * 900}\n{'b' * 900}needle\n"})
    lengths = "[(len(m['before'][0]), len(m['text'])) for m in r['matches']]"
    search = {"query": "needle", "context_lines": 1}
    assert await script("files__search_text", search, lengths) == [[900, 906]]


async def test_large_rows_are_whole_up_to_the_limit_on_results(script, refusal):
    sql = "SELECT repeat('x', 1000000) FROM range({})"
    assert await script("data__query", QUERY | {"sql": sql.format(9)}, "len(r['rows'])") == 9
    found = await refusal("data__query", QUERY | {"sql": sql.format(70)})
    assert found["code"] == "TOO_LARGE"
    assert "limit" in found["next"]


async def test_a_file_that_cannot_be_searched_is_an_error(script, refusal, root):
    fill(root, {"new.txt": "Zoë", "old.txt": "Zoë".encode("cp1252")})
    found = await refusal("files__search_text", {"query": "Zoë"})
    assert (found["code"], "old.txt" in found["message"]) == ("INCOMPLETE", True)
    search = {"query": "Zoë", "skip_unreadable": True}
    assert await script("files__search_text", search, "len(r['matches'])") == 1


async def test_every_problem_and_mode_is_given(script):
    arguments = {"text": str([1] * 150), "schema": {"items": {"type": "string"}}}
    assert await script("text__validate_json", arguments, "len(r['problems'])") == 150
    arguments = {"text": str([1] * 300), "schema": {"type": "string"}}
    message = await script("text__validate_json", arguments, "r['problems'][0]['message']")
    assert message.endswith('is not of type "string"')
    assert await script("math__statistics", {"numbers": [*range(12)] * 2}, "len(r['modes'])") == 12


async def test_git_gives_every_commit_and_name(script, root, monkeypatch):
    isolate_git(monkeypatch)
    name = f"{'folder/' * 30}a.txt"
    for number in range(21):
        commit(root, "Change", {name: str(number)})
    assert await script("git__log", {}, "len(r['commits'])") == 21
    assert await script("git__log", {"limit": 2}, "(len(r['commits']), r['more'])") == [2, True]
    assert name in await script("git__show_commit", {"summary": True}, "r")
    assert await script("git__diff", {}, "r") == ""
    fill(root, {"new/a": "", "new/b": ""})
    assert await script("git__status", {}, "r['untracked']") == ["new/a", "new/b"]


async def test_a_diff_that_would_leave_out_a_file_is_an_error(script, refusal, root, monkeypatch):
    isolate_git(monkeypatch)
    commit(root, "First", {".gitattributes": "a.csv filter=lfs"})
    git(root, "config", "filter.lfs.clean", "cat")
    fill(root, {"a.csv": "changed", "one.csv": "changed"})
    assert (await refusal("git__diff", {}))["code"] == "FILTER_NEEDED"
    assert "+changed" in await script("git__diff", {"paths": ["one.csv"]}, "r")


@pytest.mark.parametrize(
    ("tool", "arguments", "key", "empty"),
    [
        ("data__query", QUERY | {"sql": "FROM t WHERE k < 0"}, "notes", []),
        ("files__find_files", {}, "not_searched", {"total": 0, "first": {}}),
        ("git__status", {}, "not_compared", []),
        ("git__create_branch", {"name": "new"}, "skipped", []),
        (
            "text__convert_format",
            {"text": "1", "from_format": "json", "to_format": "json"},
            "notes",
            [],
        ),
    ],
)
async def test_an_empty_field_is_there(script, root, monkeypatch, tool, arguments, key, empty):
    isolate_git(monkeypatch)
    commit(root, "First", {})
    assert await script(tool, arguments, f"r[{key!r}]") == empty
