import re
from datetime import UTC, date, datetime
from typing import Annotated, Any

from pydantic import Field

from mcp_tools import Code, Context, ToolError
from toolpacks._encoding import Encoding, decode
from toolpacks._limits import Limit, limit_for
from toolpacks.git.changes import patch
from toolpacks.git.process import DIFF_OPTIONS
from toolpacks.git.repository import REVISION_ERRORS, Paths, Repo, Repository, Word, pack

Line = Annotated[int, Field(ge=1, le=100_000_000)]

_SUMMARY = {"commit": "%H", "author": "%an <%ae>", "date": "%aI", "subject": "%s"}
_BLAMED_LINE = re.compile(r"^(\w+) \d+ (\d+).*\n((?:[^\t].*\n)+)\t(.*)\n", re.MULTILINE)


@pack.tool(
    risk="read",
    examples=["show the recent commit history", "which commits touched this file last week"],
    errors=REVISION_ERRORS,
)
def log(
    ctx: Context,
    repo: Repo = ".",
    revision: Word = "HEAD",
    path: Word | None = None,
    author: Word | None = None,
    message: Word | None = None,
    changed_text: Word | None = None,
    since: date | None = None,
    until: date | None = None,
    limit: Limit | None = None,
) -> dict[str, Any]:
    """List commits, newest first, filtered by file, author, message, date or changed text.

    Use it to browse or search history. To see what one of them changed, use show_commit.

    Args:
        revision: A branch, tag or commit to start from; or a range, such as "main..topic" for the
            commits that topic has and main lacks.
        path: Only commits that changed this file or folder, from the top of the repository.
        author: Only commits whose author's name or email holds this text.
        message: Only commits whose message holds this text.
        changed_text: Only commits that added or removed this text in a file.
        since: Only commits made on or after this day, in local time.
        until: Only commits made on or before this day, in local time.
        limit: The most commits to list. If left out, 20, or all in a script.
    """
    limit = limit_for(ctx, limit, default=20)
    repository = Repository(ctx, repo)
    if revision == "HEAD" and not repository.find("HEAD"):
        return {"commits": [], "more": False}
    filters = {
        "--author={}": author,
        "--grep={}": message,
        "-S{}": changed_text,
        "--since={}T00:00:00": since,
        "--until={}T23:59:59": until,
    }
    options = [option.format(value) for option, value in filters.items() if value]
    options += ["--fixed-strings", "--regexp-ignore-case", f"--max-count={limit + 1}"]
    if changed_text:  # Only this looks into files, and so could tell what a private one holds.
        options.append("--no-follow")
        pathspec = repository.pathspec([path] if path else None)
    else:
        pathspec = ["--", *([f":(literal){repository.path(path)}"] if path else [])]
        if path and (repository.top / path).is_file():
            options.append("--follow")
    found = _commits(repository, _SUMMARY, *options, repository.span(revision), *pathspec)
    return {"commits": found[:limit], "more": len(found) > limit}


@pack.tool(
    risk="read",
    examples=["what did commit a1b2c3d change", "show the last commit with its full message"],
    errors=REVISION_ERRORS,
)
def show_commit(
    ctx: Context,
    repo: Repo = ".",
    revision: Word = "HEAD",
    paths: Paths | None = None,
    summary: bool = False,
) -> str:
    """Show one commit: its author, date, whole message and patch.

    A merge is compared with its first parent. To compare any two commits, use diff.

    Args:
        revision: The commit: a hash, a branch, a tag, or such as "HEAD~2".
        paths: Only the changes to these files or folders, from the top of the repository.
        summary: Give only how many lines changed in each file, in place of the patch.
    """
    repository = Repository(ctx, repo)
    commit = repository.commit(revision)
    [found] = _commits(repository, _SUMMARY | {"message": "%B"}, "--max-count=1", commit, "--")
    parent = repository.find(f"{commit}^") or repository.empty_tree()
    changed = patch(repository, [parent, commit], paths, summary)
    header = "commit {commit}\nAuthor: {author}\nDate: {date}\n\n{message}".format(**found)
    return f"{header.rstrip()}\n\n{changed}"


@pack.tool(
    risk="read",
    examples=["what did this file look like in v1.0", "get a deleted file's old contents from git"],
    errors=REVISION_ERRORS
    | {
        "NOT_FOUND": "The commit has no such file.",
        "NOT_TEXT": "The file is binary, or is in another encoding.",
    },
)
def show_file(
    ctx: Context,
    path: Word,
    repo: Repo = ".",
    revision: Word = "HEAD",
    encoding: Encoding = "utf-8",
) -> str:
    """Read a file as it was at a commit, tag or branch, without checking it out.

    Use it for an earlier version. For only what has changed since then, use diff.

    Args:
        path: The file, from the top of the repository.
        revision: The commit: a hash, a branch, a tag, or such as "HEAD~2".
        encoding: For a file with no byte order mark, such as "cp1252" or "shift_jis".
    """
    repository = Repository(ctx, repo)
    blob = f"{repository.commit(revision)}:{repository.path(path)}"
    if repository.ask("cat-file", "-t", blob) != "blob":
        advice = "Give its path from the top of the repository; log shows when it existed."
        raise ToolError(Code.NOT_FOUND, f"{revision} has no file {path}.", next=advice)
    data = repository.raw("cat-file", "blob", blob)
    return decode(data, encoding, name=path, code="NOT_TEXT").text


@pack.tool(
    risk="read",
    examples=["who wrote this line of code", "which commit last changed lines 10 to 20"],
    errors=REVISION_ERRORS,
)
def blame(
    ctx: Context,
    path: Word,
    repo: Repo = ".",
    start_line: Line = 1,
    end_line: Line | None = None,
    revision: Word | None = None,
) -> list[dict[str, Any]]:
    """Show who last changed each line of a file, when, and in which commit.

    Neighbouring lines from one commit are grouped. For every commit to the file, use log.

    Args:
        path: The file, from the top of the repository.
        start_line: The first line, from 1.
        end_line: The last line. Leave it out for the end of the file.
        revision: Blame the file as of this commit. Leave it out for the working file.
    """
    repository = Repository(ctx, repo)
    options = ["--line-porcelain", "--no-textconv", "--no-ignore-revs-file"]
    if start_line > 1 or end_line:
        options.append(f"-L{start_line},{end_line or ''}")
    if revision:
        options.append(repository.commit(revision))
    output = repository.run("blame", *options, "--", repository.path(path))
    groups: list[dict[str, Any]] = []
    for commit, number, header, text in _BLAMED_LINE.findall(output):
        committed = commit if commit.strip("0") else None
        if not groups or groups[-1]["commit"] != committed:
            fields = dict(line.partition(" ")[::2] for line in header.split("\n"))
            about = {
                "author": fields["author"],
                "date": datetime.fromtimestamp(int(fields["author-time"]), UTC),
                "subject": fields["summary"],
            }
            start = {"commit": committed, "start_line": int(number)}
            groups.append(start | (about if committed else {}) | {"lines": []})
        groups[-1]["lines"].append(text.removesuffix("\r"))
    return groups


def _commits(
    repository: Repository, fields: dict[str, str], *arguments: str
) -> list[dict[str, str]]:
    form = f"--format={'%x00'.join(fields.values())}"
    values = repository.run("log", *DIFF_OPTIONS, "-z", form, *arguments).split("\0")[:-1]
    rows = (values[start : start + len(fields)] for start in range(0, len(values), len(fields)))
    return [dict(zip(fields, row, strict=True)) for row in rows]
