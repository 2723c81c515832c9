"""The pack, and the `Repository` through which a caller's arguments reach git.

The tools run no hook, filter or signing program, so it also finds those that the user's own git
would have run.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import Field

from mcp_tools import Code, Context, ToolError, ToolPack
from toolpacks._roots import Roots, RootSettings, locked
from toolpacks.git.process import DIFF_OPTIONS, SETTINGS, GitError, disarming, run_git

pack = ToolPack(
    "git",
    "Local git repositories: status, log, diff, blame, branches, staging and commits.",
    settings=RootSettings,
    reaches_host=True,
)

Repo = Annotated[
    str, Field(description="A folder of the repository: absolute, or relative to the first root.")
]
Word = Annotated[str, Field(min_length=1, max_length=1_000)]
Paths = Annotated[list[Word], Field(min_length=1, max_length=200)]

REPO_ERRORS = {
    "NOT_A_REPOSITORY": "The folder is not in a git work tree.",
    "PERMISSION_DENIED": "The repository or a path is outside the roots, or is reserved.",
    "GIT_FAILED": "Git refused; the message is its own.",
    "TOO_LARGE": "Git's output is over 20 MB.",
}
REVISION_ERRORS = REPO_ERRORS | {"UNKNOWN_REVISION": "No commit, branch or tag has that name."}
FILTER_ERRORS = {"FILTER_NEEDED": "A file needs a filter such as Git LFS, and none is ever run."}

_NEVER_OPENED = ("hooks", "modules", "lfs", "annex")
_FILTER_STEPS = (".clean", ".smudge", ".process")


class Repository:
    def __init__(self, ctx: Context, given: str) -> None:
        self.roots = Roots(ctx)
        self.top, self.git_dir, self._common_dir = _locate(self.roots, given)
        self._settings: dict[str, str] = {}
        entries = (entry.partition("\n") for entry in self.names("config", "--list", "-z"))
        self._config = {key: value if has_value else "true" for key, has_value, value in entries}
        """As the user's own git would see it."""
        self._settings = disarming(self._config)

    def raw(self, *arguments: str, stdin: bytes = b"", index: Path | None = None) -> bytes:
        variables = {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(self.top)}
        if index:
            variables["GIT_INDEX_FILE"] = str(index)
        return run_git(self.top, arguments, self._settings, stdin=stdin, variables=variables)

    def run(self, *arguments: str) -> str:
        return self.raw(*arguments).decode(errors="replace")

    def names(
        self, *arguments: str, given: Iterable[str] = (), index: Path | None = None
    ) -> list[str]:
        """Run a command whose input and output are lists, with a null after each item."""
        stdin = b"".join(os.fsencode(name) + b"\0" for name in given)
        return os.fsdecode(self.raw(*arguments, stdin=stdin, index=index)).split("\0")[:-1]

    def ask(self, *arguments: str) -> str | None:
        """Run a command whose failure means no."""
        try:
            return self.run(*arguments).removesuffix("\n")
        except GitError:
            return None

    def find(self, revision: str) -> str | None:
        """A revision's commit hash, or None. Git cannot mistake a hash for an option or a file."""
        return self.ask("rev-parse", "--verify", "-q", "--end-of-options", f"{revision}^{{commit}}")

    def commit(self, revision: str) -> str:
        found = self.find(revision)
        if not found or not found.isalnum():
            raise ToolError(
                "UNKNOWN_REVISION",
                f"{revision!r} does not name a commit.",
                next="Find a name with list_branches, or a hash with log.",
            )
        return found

    def span(self, revisions: str) -> str:
        """A commit, or a range such as main..topic, in hashes."""
        if ends := re.fullmatch(r"(.*?)(\.{2,3})(.*)", revisions):
            return self.commit(ends[1] or "HEAD") + ends[2] + self.commit(ends[3] or "HEAD")
        return self.commit(revisions)

    def empty_tree(self) -> str:
        return self.run("hash-object", "-t", "tree", "--stdin").strip()

    def branch(self) -> str | None:
        return self.run("branch", "--show-current").strip() or None

    def path(self, given: str) -> str:
        """A path as git names it: from the top of the work tree."""
        path = self.roots.readable(self.top / given, follow=False)
        if not path.is_relative_to(self.top):
            raise ToolError(Code.PERMISSION_DENIED, f"{given} is outside the repository.")
        name = path.relative_to(self.top).as_posix()
        if name in self._former_private_names:
            message = f"{given} is an earlier name of the gateway's or a client's config."
            raise ToolError(Code.PERMISSION_DENIED, message)
        return name

    def pathspec(self, paths: Sequence[str] | None, without: Iterable[str] = ()) -> list[str]:
        """The end of a command line that means these paths, less the gateway's private ones."""
        private = [path.as_posix() for path in self.roots.private_under(self.top)]
        private += self._former_private_names
        return [
            "--",
            *(f":(literal){self.path(path)}" for path in paths or ()),
            *(f":(exclude,literal,icase){name}" for name in (*private, *without)),
        ]

    def is_private(self, name: str) -> bool:
        return self.roots.hides(self.top / name)

    def changed(self, *compared: str) -> list[str]:
        return self.names("diff", *DIFF_OPTIONS, "--name-only", "--no-renames", "-z", *compared)

    def skipped_hooks(self, *events: str) -> list[str]:
        """The hooks that the user's own git would run for these events, as a reply names them."""
        chosen = self._config.get("core.hookspath", self._common_dir / "hooks")
        folder = self.top / os.path.expanduser(chosen)  # noqa: PTH111
        configured = {value for key, value in self._config.items() if key.startswith("hook.")}
        return [
            f"{event} hook"
            for event in events
            if event in configured or os.access(folder / event, os.X_OK)
        ]

    def signs_commits(self) -> bool:
        value = self._config.get("commit.gpgsign", "")
        return value.lower() not in ("", "false", "no", "off", "0")

    def filtered(self, names: Sequence[str], index: Path | None = None) -> list[str]:
        """The files that go through a filter, by the attributes in an index or the work tree."""
        drivers = {
            key.removeprefix("filter.").rpartition(".")[0]
            for key, value in self._config.items()
            if key.startswith("filter.") and key.endswith(_FILTER_STEPS) and value
        }
        if not drivers or not names:
            return []
        command = ["check-attr", *(["--cached"] if index else []), "-z", "--stdin", "filter"]
        fields = self.names(*command, given=names, index=index)
        filters = zip(fields[::3], fields[2::3], strict=True)
        return [name for name, driver in filters if driver in drivers]

    def refuse_filtered(self, names: Sequence[str], index: Path | None = None) -> None:
        if found := self.filtered(names, index):
            raise ToolError(
                "FILTER_NEEDED",
                f"{len(found)} of the files, such as {found[0]!r}, must go through a filter, and "
                "no filter is run here. They would get the wrong contents, so nothing was changed.",
                next="Ask the user to do this with their own git.",
            )

    @cached_property
    def _former_private_names(self) -> set[str]:
        """What tracked private files were called before a rename. History has them there too."""
        private = [p for p in self.roots.private_under(self.top) if (self.top / p).is_file()]
        if not private or not self.find("HEAD"):
            return set()
        tracked = self.names(
            "ls-files", "-z", "--", *(f":(literal){p.as_posix()}" for p in private)
        )
        options = [*DIFF_OPTIONS, "--follow", "--name-only", "--format=", "-z", "HEAD", "--"]
        names = (
            name for file in tracked for name in self.names("log", *options, f":(literal){file}")
        )
        return {name for name in names if name and not os.path.lexists(self.top / name)}


@contextmanager
def changing(ctx: Context, given: str) -> Iterator[Repository]:
    """A repository that no other call changes between this one's checks and its last command."""
    with locked(Roots(ctx).folders):
        yield Repository(ctx, given)


def _locate(roots: Roots, given: str) -> tuple[Path, Path, Path]:
    """The top of the work tree, its git folder, and the one that linked work trees share."""
    question = ["--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir"]
    try:
        answer = run_git(roots.readable(given), ["rev-parse", *question], SETTINGS)
    except GitError as error:
        raise ToolError(
            "NOT_A_REPOSITORY",
            f"{given} is not in a git work tree: {error.message}",
            next="Set repo to the repository's folder.",
        ) from None
    lines = answer.splitlines()
    if len(lines) != 3:
        raise ToolError("NOT_A_REPOSITORY", "The repository's path has a line break in it.")
    try:
        top, git_dir, common_dir = (roots.readable(os.fsdecode(line)) for line in lines)
        for folder in {git_dir, common_dir}:
            _check_store(roots, folder, set())
    except ToolError:
        raise ToolError(
            Code.PERMISSION_DENIED,
            f"A part of the repository at {given} is outside the roots, or links out of .git.",
            next="Ask the user for a root that holds the whole work tree and its git folder.",
        ) from None
    return top, git_dir, common_dir


def _check_store(roots: Roots, store: Path, seen: set[Path]) -> None:
    """Refuse a .git folder whose links or alternates lead git outside the roots."""
    seen.add(store)
    for reference in _references(store):
        target = roots.readable(reference)
        if not roots.in_git_dir(target):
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
