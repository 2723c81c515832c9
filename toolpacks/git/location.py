"""Finding a repository, and checking that all of it is inside the roots."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mcp_tools import Code, ToolError
from toolpacks._roots import Roots
from toolpacks.git.process import SETTINGS, GitError, run_git

_NEVER_OPENED = ("hooks", "modules", "lfs", "annex")


class Location(NamedTuple):
    top: Path
    git_dir: Path
    common_dir: Path


def locate(roots: Roots, given: str) -> Location:
    question = ["--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir"]
    try:
        answer = run_git(roots.readable(given), ["rev-parse", *question], SETTINGS)
    except GitError as error:
        raise ToolError(
            "NOT_A_REPOSITORY",
            f"{given} is not in a git work tree: {error.message}",
            next="Set repo to the repository's folder.",
        ) from None
    if len(lines := answer.splitlines()) != len(Location._fields):
        raise ToolError("NOT_A_REPOSITORY", "The repository's path has a line break in it.")
    try:
        found = Location(*(roots.readable(os.fsdecode(line)) for line in lines))
        for folder in {found.git_dir, found.common_dir}:
            _check_store(roots, folder, set())
    except ToolError:
        raise ToolError(
            Code.PERMISSION_DENIED,
            f"A part of the repository at {given} is outside the roots, or links out of .git.",
            next="Ask the user for a root that holds the whole work tree and its git folder.",
        ) from None
    return found


def _check_store(roots: Roots, store: Path, seen: set[Path]) -> None:
    """Links and alternates make git read and write elsewhere."""
    seen.add(store)
    for reference in _references(store):
        if not roots.in_git_dir(target := roots.readable(reference)):
            raise ToolError(Code.PERMISSION_DENIED, "A link leads out of the git folder.")
        if target not in seen:
            _check_store(roots, target, seen)


def _references(store: Path) -> Iterator[Path]:
    waiting = [store] if store.is_dir() else []
    while waiting:
        folder = waiting.pop()
        with os.scandir(folder) as entries:
            for entry in entries:
                if folder == store and entry.name in _NEVER_OPENED:
                    continue
                if entry.is_symlink():
                    yield Path(entry)
                elif entry.is_dir():
                    waiting.append(Path(entry))
                if entry.name == "info" and (alternates := Path(entry, "alternates")).is_file():
                    yield from _alternates(alternates, folder)


def _alternates(file: Path, objects: Path) -> Iterator[Path]:
    for line in os.fsdecode(file.read_bytes()).split("\n"):
        if line.startswith('"'):
            raise ToolError(Code.PERMISSION_DENIED, "A quoted alternate cannot be checked.")
        if line and not line.startswith("#"):
            yield objects / line
