from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from mcp_tools import Code, Context, ToolError
from toolpacks._limits import optional
from toolpacks._roots import LOCK_ERRORS
from toolpacks._versions import own_change
from toolpacks.git.repository import (
    FILTER_ERRORS,
    REPO_ERRORS,
    REVISION_ERRORS,
    Repo,
    Repository,
    Word,
    changing,
    pack,
)

_NAME_ERRORS = {"INVALID_BRANCH": "Git does not allow the name for a branch."}
_NAMESPACES = {"local": "refs/heads", "remote": "refs/remotes", "tags": "refs/tags"}
_FIELDS = {
    "name": "%(refname:lstrip=2)",
    # An annotated tag is an object of its own, which points at the commit.
    "commit": "%(if)%(*objectname)%(then)%(*objectname)%(else)%(objectname)%(end)",
    "date": "%(creatordate:iso-strict)",
    "subject": "%(subject)",
    "upstream": "%(upstream:short)",
    "tracking": "%(upstream:track,nobracket)",
}


@pack.tool(
    risk="read",
    examples=["what branches does this repository have", "list the release tags"],
    errors=REPO_ERRORS,
)
def list_branches(
    ctx: Context, repo: Repo = ".", kind: Literal["local", "remote", "tags"] = "local"
) -> dict[str, Any]:
    """List branches or tags, newest first, with the last commit of each.

    A local branch also shows how far it is from its upstream. For one branch's commits, use log.

    Args:
        kind: Local branches, remote branches as of the last fetch, or tags.
    """
    repository = Repository(ctx, repo)
    form = f"--format={'%00'.join(_FIELDS.values())}"
    lines = repository.run("for-each-ref", "--sort=-creatordate", form, _NAMESPACES[kind])
    rows = (zip(_FIELDS, line.split("\0"), strict=True) for line in lines.split("\n")[:-1])
    found = [{field: value for field, value in row if value} for row in rows]
    return {"current": repository.branch(), "tags" if kind == "tags" else "branches": found}


@pack.tool(
    risk="write",
    examples=["start a new feature branch", "make a branch from the v2.0 tag"],
    errors=REVISION_ERRORS
    | LOCK_ERRORS
    | _NAME_ERRORS
    | {"CONFLICT": "The branch already exists."},
)
def create_branch(
    ctx: Context, name: Word, repo: Repo = ".", start: Word = "HEAD"
) -> dict[str, Any]:
    """Create a new branch at a commit, and stay on the current one.

    To work on it, call switch_branch next.

    Args:
        name: The new branch, such as "fix/login".
        start: The commit, tag or branch where it starts, such as "origin/main".
    """
    with changing(ctx, repo) as repository:
        if _tip(repository, name):
            raise ToolError(Code.CONFLICT, f"The branch {name} already exists.")
        commit = repository.commit(start)
        repository.run("branch", "--no-track", "--", name, commit)
        return {"created": name, "commit": commit} | _skipped(ctx, repository)


@pack.tool(
    risk="write",
    examples=["check out the main branch", "go back to my feature branch"],
    errors=REVISION_ERRORS | LOCK_ERRORS | _NAME_ERRORS | FILTER_ERRORS,
)
def switch_branch(ctx: Context, name: Word, repo: Repo = ".") -> dict[str, Any]:
    """Check out an existing local branch, and update the working files to match it.

    It refuses if uncommitted work would be lost. For a new or remote branch, call create_branch
    first.

    Args:
        name: The local branch.
    """
    with changing(ctx, repo) as repository:
        if not (tip := _tip(repository, name)):
            advice = "See list_branches, or make it with create_branch."
            raise ToolError("UNKNOWN_REVISION", f"There is no local branch {name}.", next=advice)
        # Without an index, as after a clone with no checkout, git writes every file.
        current = repository.find("HEAD") if (repository.git_dir / "index").exists() else None
        names = repository.changed(current or repository.empty_tree(), tip, "--")
        for changed in names:
            repository.roots.writable(repository.top / changed, follow=False)
        repository.refuse_filtered(names)
        with TemporaryDirectory() as folder:  # The new branch may bring attributes of its own.
            index = Path(folder, "index")
            repository.raw("read-tree", tip, index=index)
            repository.refuse_filtered(names, index)
        with own_change(ctx, repository.top):
            repository.run("switch", "--quiet", "--no-guess", "--no-overwrite-ignore", "--", name)
        return {"branch": name, "commit": tip} | _skipped(ctx, repository, "post-checkout")


def _tip(repository: Repository, name: str) -> str | None:
    ref = f"refs/heads/{name}"
    is_special = name.startswith("-") or name in ("HEAD", "@")
    if is_special or repository.ask("check-ref-format", ref) is None:
        advice = "Use letters, digits, - and /, and start with a letter."
        raise ToolError("INVALID_BRANCH", f"{name!r} cannot name a branch.", next=advice)
    return repository.ask("show-ref", "--verify", "--hash", ref)


def _skipped(ctx: Context, repository: Repository, *events: str) -> dict[str, Any]:
    return optional(ctx, skipped=repository.skipped_hooks("reference-transaction", *events))
