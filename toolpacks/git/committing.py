import os
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import Field

from mcp_tools import Code, Context, ToolError
from toolpacks._limits import optional
from toolpacks._roots import LOCK_ERRORS, printable
from toolpacks.git.changes import changes
from toolpacks.git.repository import (
    FILTER_ERRORS,
    REPO_ERRORS,
    Paths,
    Repo,
    Repository,
    changing,
    pack,
)

_COMMIT_HOOKS = (
    *("pre-commit", "prepare-commit-msg", "commit-msg"),
    *("reference-transaction", "post-commit"),
)


@pack.tool(
    risk="write",
    examples=["git add these files", "stage all my changes for the next commit"],
    errors=REPO_ERRORS | LOCK_ERRORS | FILTER_ERRORS | {"NOT_FOUND": "A path matches nothing."},
)
def stage(ctx: Context, paths: Paths, repo: Repo = ".") -> dict[str, Any]:
    """Add new, changed and deleted files to the index, like git add. Ignored files are left out.

    Use it to choose what the next commit records. To take a file back out, use unstage.

    Args:
        paths: Files or folders, from the top of the repository; not globs. ["."] is everything.
    """
    with changing(ctx, repo) as repository:
        found = changes(repository, paths)
        known = {
            str(p) for c in found for p in (PurePosixPath(c.name), *PurePosixPath(c.name).parents)
        }
        for path in paths:
            if repository.path(path) not in known and not os.path.lexists(repository.top / path):
                raise ToolError(Code.NOT_FOUND, f"{path} matches nothing.", next="See status.")
        # A name that ends in a slash is another repository.
        pending = [c for c in found if c.unstaged != " " and not c.name.endswith("/")]
        gone = [c.name for c in pending if c.unstaged == "D" and not c.is_conflict]
        present = [c.name for c in pending if c.unstaged != "D" or c.is_conflict]
        repository.refuse_filtered(present)
        # Not `git add`, which runs git in each submodule, under that submodule's config.
        repository.names("update-index", "--force-remove", "-z", "--stdin", given=gone)
        options = ["--add", "--remove", "--replace", "-z", "--stdin"]
        repository.names("update-index", *options, given=present)
        note = "" if pending else "These paths are unchanged, already staged, or ignored."
        return {"staged": [printable(change.name) for change in pending]} | optional(ctx, note=note)


@pack.tool(
    risk="write",
    examples=["undo git add for this file", "remove everything from the staging area"],
    errors=REPO_ERRORS | LOCK_ERRORS,
)
def unstage(ctx: Context, paths: Paths, repo: Repo = ".") -> dict[str, Any]:
    """Take files out of the index, so that the next commit leaves their changes out.

    The working files stay as they are. It is the reverse of stage.

    Args:
        paths: Files or folders, from the top of the repository; not globs. ["."] is everything.
    """
    with changing(ctx, repo) as repository:
        found = changes(repository, paths, untracked="no")
        names = [change.name for change in found if change.staged != " " and not change.is_conflict]
        if names:
            options = ["--quiet", "--pathspec-from-file=-", "--pathspec-file-nul"]
            repository.names("reset", *options, given=(f":(literal){name}" for name in names))
        return {"unstaged": list(map(printable, names))}


@pack.tool(
    risk="write",
    examples=[
        "commit the staged changes with this message",
        "save my work as a new git commit",
        "check in these changes",
    ],
    errors=REPO_ERRORS
    | LOCK_ERRORS
    | {
        "NOTHING_STAGED": "The index has no changes.",
        "WOULD_SKIP_HOOKS": "The repository has commit hooks or signs, and skip_hooks is false.",
        "CONFLICT": "A merge has conflicts left, or changes stashed until its end.",
    },
)
def commit(
    ctx: Context,
    message: Annotated[str, Field(min_length=1, max_length=100_000)],
    repo: Repo = ".",
    skip_hooks: bool = False,
) -> dict[str, Any]:
    """Record the staged changes as a new commit on the current branch. Nothing is pushed.

    Call stage first. It never runs hooks or signs, so it refuses where the repository expects that.

    Args:
        message: A short subject line; then, if needed, a blank line and a body.
        skip_hooks: Commit without the repository's hooks and signature. Only if the user agrees.
    """
    with changing(ctx, repo) as repository:
        names = _ready(repository)
        skipped = repository.skipped_hooks(*_COMMIT_HOOKS)
        if repository.signs_commits():
            skipped.append("signature")
        if skipped and not skip_hooks:
            raise ToolError(
                "WOULD_SKIP_HOOKS",
                f"The commit would skip the repository's {', '.join(skipped)}. "
                "Nothing was committed.",
                next="Ask the user to commit it themselves, or whether to set skip_hooks.",
                details={"skipped": skipped},
            )
        # With --allow-empty, git never falls back on a status, which would enter submodules.
        options = ["--quiet", "--no-status", "--allow-empty", "--cleanup=whitespace", "--file=-"]
        repository.raw("commit", *options, stdin=message.encode(errors="replace"))
        answer = {
            "commit": repository.commit("HEAD"),
            "branch": repository.branch(),
            "files": list(map(printable, names)),
        }
        return answer | optional(ctx, skipped=skipped)


def _ready(repository: Repository) -> list[str]:
    """The staged files, if they can be committed."""
    if repository.names("ls-files", "--unmerged", "-z"):
        raise ToolError(Code.CONFLICT, "Files are in conflict.", next="Fix them, and stage them.")
    if repository.ask("rev-parse", "--verify", "-q", "MERGE_AUTOSTASH"):
        message = "Ending this merge would apply a stash, which may run a merge driver."
        raise ToolError(Code.CONFLICT, message, next="Ask the user to commit it.")
    names = repository.changed("--cached", "--")
    if any(map(repository.is_private, names)):
        message = "The gateway's own config or state is staged."
        raise ToolError(Code.PERMISSION_DENIED, message, next="Ask the user to unstage it.")
    if not names and not (repository.git_dir / "MERGE_HEAD").exists():
        raise ToolError("NOTHING_STAGED", "Nothing is staged.", next="Call stage first.")
    return names
