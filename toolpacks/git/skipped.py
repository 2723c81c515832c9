"""What the user's own git would have run, and these tools do not."""

import os
from collections.abc import Sequence
from pathlib import Path

from mcp_tools import ToolError
from toolpacks.git.repository import Repository

FILTER_ERRORS = {"FILTER_NEEDED": "A file needs a filter such as Git LFS, and none is ever run."}


def hooks(repository: Repository, *events: str) -> list[str]:
    """The events, among these, for which a hook is installed."""
    config = repository.config
    chosen = config.get("core.hookspath", repository.common_dir / "hooks")
    folder = repository.top / os.path.expanduser(chosen)  # noqa: PTH111
    configured = {value for key, value in config.items() if key.startswith("hook.")}
    return [event for event in events if event in configured or os.access(folder / event, os.X_OK)]


def signs_commits(repository: Repository) -> bool:
    value = repository.config.get("commit.gpgsign", "")
    return value.lower() not in ("", "false", "no", "off", "0")


def filtered(repository: Repository, names: Sequence[str], index: Path | None = None) -> list[str]:
    """The files that go through a filter: by the attributes in an index, or in the work tree."""
    drivers = {
        key.removeprefix("filter.").rpartition(".")[0]
        for key, value in repository.config.items()
        if key.startswith("filter.") and key.endswith((".clean", ".smudge", ".process")) and value
    }
    if not drivers or not names:
        return []
    command = ["check-attr", *(["--cached"] if index else []), "-z", "--stdin", "filter"]
    fields = repository.names(*command, given=names, index=index)
    return [name for name, used in zip(fields[::3], fields[2::3], strict=True) if used in drivers]


def refuse_filtered(
    repository: Repository, names: Sequence[str], index: Path | None = None
) -> None:
    if found := filtered(repository, names, index):
        raise ToolError(
            "FILTER_NEEDED",
            f"{len(found)} of the files, such as {found[0]!r}, must go through a filter, and no "
            "filter is run here. They would get the wrong contents, so nothing was changed.",
            next="Ask the user to do this with their own git.",
        )
