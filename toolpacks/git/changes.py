from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from mcp_tools import Code, Context, ToolError
from toolpacks._limits import optional
from toolpacks._roots import printable
from toolpacks.git.process import DIFF_OPTIONS
from toolpacks.git.repository import (
    FILTER_ERRORS,
    REPO_ERRORS,
    REVISION_ERRORS,
    Paths,
    Repo,
    Repository,
    Word,
    pack,
)

_VERBS = {"M": "modified", "A": "added", "D": "deleted", "T": "type changed"}
_MAX_LEFT_OUT = 200  # Each is named on git's command line.
_SUMMARY = ["--stat=10000", "--stat-graph-width=100"]  # So wide that no path is shortened.
_UNDER_WAY = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisect",
}


class Change(NamedTuple):
    """A line of git's short status."""

    staged: str
    unstaged: str
    name: str

    @property
    def is_conflict(self) -> bool:
        letters = self.staged + self.unstaged
        return "U" in letters or letters in ("AA", "DD")


def changes(
    repository: Repository, paths: Sequence[str] | None = None, untracked: str = "all"
) -> list[Change]:
    options = ["--no-renames", "--ignore-submodules=dirty", f"--untracked-files={untracked}"]
    lines = repository.names("status", "--porcelain", "-z", *options, *repository.pathspec(paths))
    found = (Change(line[0], line[1], line[3:]) for line in lines)
    return [change for change in found if not repository.is_private(change.name)]


def patch(
    repository: Repository,
    compared: Sequence[str],
    paths: Sequence[str] | None,
    summary: bool,
    context_lines: int = 3,
    without: Sequence[str] = (),
) -> str:
    # A hard link to a private file can have any name.
    names = repository.changed(*compared, *repository.pathspec(paths))
    pathspec = repository.pathspec(paths, without=[*without, *filter(repository.is_private, names)])
    form = _SUMMARY if summary else [f"--unified={context_lines}"]
    return repository.run("diff", *DIFF_OPTIONS, "--find-renames", *form, *compared, *pathspec)


@pack.tool(
    risk="read",
    examples=["do I have uncommitted changes", "which branch am I on and what is staged"],
    errors=REPO_ERRORS,
)
def status(ctx: Context, repo: Repo = ".") -> dict[str, Any]:
    """Show the current branch, and which files are staged, modified, untracked or in conflict.

    Use it to see where a working tree stands. For the changed lines themselves, use diff.
    """
    repository = Repository(ctx, repo)
    found = changes(repository, untracked="all" if ctx.wants_all else "normal")
    tracked = [change for change in found if change.staged != "?" and not change.is_conflict]
    unstaged = {change.name: change.unstaged for change in tracked if change.unstaged != " "}
    unsure = repository.filtered([name for name, letter in unstaged.items() if letter == "M"])
    for name in unsure:
        del unstaged[name]
    answer: dict[str, Any] = {
        "repo": repository.roots.name(repository.top),
        "branch": repository.branch(),
        "commit": repository.find("HEAD"),
        "staged": {printable(c.name): _VERBS[c.staged] for c in tracked if c.staged != " "},
        "unstaged": {printable(name): _VERBS[letter] for name, letter in unstaged.items()},
        "untracked": [printable(change.name) for change in found if change.staged == "?"],
        "conflicts": [printable(change.name) for change in found if change.is_conflict],
    }
    if counts := repository.ask("rev-list", "--left-right", "--count", "HEAD...@{upstream}", "--"):
        answer["ahead"], answer["behind"] = map(int, counts.split())
    for marker, operation in _UNDER_WAY.items():
        if (repository.git_dir / marker).exists():
            answer.setdefault("in_progress", operation)
    note = _not_compared(unsure) if unsure else ""
    return answer | optional(ctx, not_compared=list(map(printable, unsure)), note=note)


@pack.tool(
    risk="read",
    examples=["what lines have I changed since the last commit", "compare my branch with main"],
    errors=REVISION_ERRORS | FILTER_ERRORS,
)
def diff(
    ctx: Context,
    repo: Repo = ".",
    revision: Word | None = None,
    staged: bool = False,
    paths: Paths | None = None,
    summary: bool = False,
    context_lines: Annotated[int, Field(ge=0, le=1_000)] = 3,
) -> str:
    """Show changed lines as a patch: unstaged or staged changes, or between branches or commits.

    Untracked files are not in it; status lists them. For what one commit did, use show_commit.

    Args:
        revision: A commit to compare the files with, such as "HEAD" for all uncommitted changes.
            Or a range: "v1..v2" compares the two, and "main...topic" shows what topic added.
            Leave it out for the changes that are not staged.
        staged: Show what is staged for the next commit, in place of the working files.
        paths: Only these files or folders, from the top of the repository.
        summary: Give only how many lines changed in each file.
        context_lines: How many unchanged lines to show around each change.
    """
    if staged and ".." in (revision or ""):
        raise ToolError(Code.INVALID_ARGUMENTS, "Give staged or a range, not both.")
    repository = Repository(ctx, repo)
    compared = ["--cached"] if staged else []
    if revision:
        compared.append(repository.span(revision))
    unsure = []
    if not staged and ".." not in (revision or ""):
        names = repository.changed("--diff-filter=d", *compared, *repository.pathspec(paths))
        unsure = repository.filtered([name for name in names if not repository.is_private(name)])
    if unsure and ctx.wants_all:
        advice = "Give paths that need none. status lists the others in not_compared."
        raise ToolError("FILTER_NEEDED", _not_compared(unsure), next=advice)
    if len(unsure) > _MAX_LEFT_OUT:
        raise ToolError(Code.TOO_LARGE, _not_compared(unsure), next="Give paths that need none.")
    found = patch(repository, compared, paths, summary, context_lines, without=unsure)
    if unsure:
        return found + _not_compared(unsure)
    return found if found or ctx.wants_all else "No differences."


def _not_compared(names: Sequence[str]) -> str:
    """What a reply says of files that have a filter.

    Without it they would seem changed even where they are not.
    """
    listed = ", ".join(map(printable, names[:20])) + (", …" if len(names) > 20 else "")
    return f"These may have changed, but comparing them needs a filter, and none is run: {listed}"
