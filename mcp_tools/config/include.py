"""`include`: gathering the files of a config, and merging them.

Nothing here uses the network. A remote file is read from the copy that a person has accepted, which
is kept with the state.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import fsencode
from os.path import expanduser, realpath
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

from pydantic import BaseModel, TypeAdapter, ValidationError

from mcp_tools.common.text import did_you_mean, digest, without_login
from mcp_tools.config.file import parse_document, read_text
from mcp_tools.config.packages import is_path
from mcp_tools.config.sources import SOURCE_SECTIONS
from mcp_tools.config.team import secure_url
from mcp_tools.config.variables import literal, with_files_in
from mcp_tools.errors import ConfigError
from mcp_tools.tool import Json

SHARED_KEYS = (*SOURCE_SECTIONS, "skills", "scripts", "tools", "roles", "role", "include")
"""All that an included file may hold."""
MAX_FILES = 32

_SERVED = (*SOURCE_SECTIONS, "skills", "scripts", "tools", "pinned")
_PATH_KEYS = {
    "packs": ("path", "roots"),
    "servers": ("cwd",),
    "apis": ("spec",),
    "skills": ("paths",),
    "scripts": ("paths",),
}

Place = Path | str
"""A local file, or a URL."""


class Copy(BaseModel):
    text: str
    accepted: float
    is_narrowed: bool = False
    """Whether it came in by itself, as a narrower form of one that a person accepted."""
    checked: float
    waiting: str = ""
    """The version and the keys of a change that needs a person's yes."""
    problem: str = ""
    """Why the last check found nothing that could be used."""


_ALL = TypeAdapter(dict[str, Copy])

Watch = Callable[[Path], None]
"""Is given each file just before it is read, so that a running gateway can follow it."""


class Copies:
    """A config's copies. They share a file, so that a yes to several is saved in one step."""

    def __init__(self, config: Path, state: Path, watch: Watch) -> None:
        # The config itself may be a link that is pointed elsewhere at each deployment.
        name = digest(config.parent.resolve(), config.name)[:16]
        self.file = state / "includes" / f"{name}.json"
        self._watch = watch

    @cached_property
    def _copies(self) -> dict[str, Copy]:
        self._watch(self.file)
        try:
            return _ALL.validate_json(self.file.read_bytes())
        except (FileNotFoundError, ValidationError):
            return {}  # Calls are then refused, until the files are accepted again.

    def get(self, url: str) -> Copy | None:
        return self._copies.get(_key(url))

    def put(self, url: str, copy: Copy) -> None:
        self._copies[_key(url)] = copy

    def to_json(self) -> str:
        return _ALL.dump_json(self._copies).decode()


def _key(url: str) -> str:
    """A digest, since a query may hold a token. Rotating the URL's password does not change it."""
    return digest(without_login(url))


@dataclass(frozen=True)
class Part:
    """One of the files that make a config."""

    place: Place
    text: str = field(repr=False)
    document: Json = field(repr=False, compare=False)

    @property
    def name(self) -> str:
        return name_of(self.place)

    @property
    def version(self) -> str:
        """The start of the file's SHA-256, which its publisher can compare with their own."""
        return hashlib.sha256(self.text.encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Included:
    """A config's own file, with all that it includes."""

    parts: Sequence[Part]
    """A later one wins."""
    own: Part
    missing: Sequence[str] = field(repr=False)
    """The URLs that have no accepted copy."""
    copies: Copies = field(repr=False, compare=False)

    @property
    def local_files(self) -> list[Path]:
        return [part.place for part in self.parts if isinstance(part.place, Path)]

    @property
    def urls(self) -> list[str]:
        remote = (part.place for part in self.parts if isinstance(part.place, str))
        return [*remote, *self.missing]

    @property
    def sources(self) -> dict[str, tuple[str, Json]]:
        """The section and table of each source that the included files mention."""
        shared = merged(self.parts)
        return {
            name: (section, table)
            for section in SOURCE_SECTIONS
            for name, table in shared.get(section, {}).items()
        }

    def refusal(self, update: str) -> str:
        """Why a config that lacks a file serves nothing. `update` is the command to run."""
        names = ", ".join(map(name_of, self.missing))
        return f"The config includes {names}, of which no copy has been accepted. Run: {update}"

    def notices(self, update: str) -> list[str]:
        """What a person should hear of the remote files."""
        notices = [self.refusal(update)] if self.missing else []
        for url in self.urls:
            copy = self.copies.get(url)
            if copy and copy.problem:
                notices.append(f"The accepted copy of {name_of(url)} stays. {copy.problem}")
            if copy and copy.waiting:
                notices.append(f"A change to {name_of(url)} waits for a yes. Run: {update}")
        return notices

    def document(self) -> Json:
        """All the files as one. It has no source while one is missing, which may hold guards."""
        if self.missing:
            own = {key: value for key, value in self.own.document.items() if key not in _SERVED}
            return own | {"builtin": False}
        whole = merged([*self.parts, self.own])
        for section in ("servers", "apis"):
            if isinstance(tables := whole.get(section), dict):
                # One file may turn off a source that no other has, or has any longer.
                whole[section] = {n: t for n, t in tables.items() if t != {"enabled": False}}
        return whole

    def tool_keys(self) -> Sequence[tuple[str, set[str]]]:
        """Each file's `[tools]` globs in order, with the keys that it sets.

        A glob that two files have is there twice. In one place, it would carry the keys of one
        file past the tables that are meant to override them.
        """
        parts = () if self.missing else (*self.parts, self.own)
        tables = (table for part in parts for table in part.document.get("tools", {}).items())
        return [(glob, set(table)) for glob, table in tables]

    def origin(self, key: Sequence[str | int]) -> str:
        """The name of the file that sets a key, or else the nearest table around it."""
        latest_first = reversed([*self.parts, self.own])
        return max(latest_first, key=lambda part: _depth(part.document, key)).name


def gather(
    own: Part, entries: object, copies: Copies, trying: Mapping[str, str], watch: Watch
) -> Included:
    """Follow a config's `include` entries, and those of the files that they name.

    Args:
        trying: Texts to read in place of the accepted ones, by URL.
    """
    parts: list[Part] = []
    missing: list[str] = []
    seen: set[str] = set()

    def read(place: Place) -> str | None:
        if isinstance(place, Path):
            watch(place)
            return read_text(place)
        copy = copies.get(place)
        return trying.get(place, copy.text if copy else None)

    def follow(chain: list[Place], entries: object) -> None:
        for place in _places(entries, chain[-1]):
            if _identity(place) in map(_identity, chain):
                circle = " includes ".join(map(name_of, [*chain, place]))
                raise ConfigError(f"A file includes itself: {circle}.")
            if _identity(place) in seen:
                continue
            seen.add(_identity(place))
            if len(seen) > MAX_FILES:
                raise ConfigError(f"{own.name}: it includes more than {MAX_FILES} files.")
            text = read(place)
            if text is None:
                missing.append(str(place))
                continue
            document = parse_included(text, place)
            if "${" in str(document.get("include")):
                # Otherwise a fetch would send the variable out, before anyone had said yes.
                raise ConfigError(f"{name_of(place)}: include: only the config may use variables.")
            follow([*chain, place], document.get("include", []))
            parts.append(Part(place, text, document))

    follow([own.place], entries)
    return Included(parts, own, missing, copies)


def merged(parts: Iterable[Part]) -> Json:
    """Their tables, merged key by key into new ones. Any other value replaces the one before."""
    whole: Json = {}
    for part in parts:
        _merge(whole, part.document)
    return whole


def parse_included(text: str, place: Place) -> Json:
    name = name_of(place)
    document = parse_document(text, name)
    # A local file of comments is a placeholder. An empty one is half saved.
    if not document and (isinstance(place, str) or "#" not in text):
        raise ConfigError(f"{name}: it is empty.")
    for key, value in document.items():
        if key not in SHARED_KEYS:
            hint = did_you_mean(key, SHARED_KEYS) or f" It may hold: {', '.join(SHARED_KEYS)}."
            raise ConfigError(f"{name}: {key}: an included file cannot set this.{hint}")
        if not all(isinstance(table, dict) for table in _tables(key, value)):
            raise ConfigError(f"{name}: {key}: write it as in the config, with tables.")
    if isinstance(place, Path):
        document = _with_paths_in(place.parent, document)
    return document


def name_of(place: Place) -> str:
    """What a file is called in messages. A URL's login and query may be secrets."""
    return without_login(place).partition("?")[0] if isinstance(place, str) else str(place)


def _places(entries: object, parent: Place) -> list[Place]:
    try:
        if not isinstance(entries, list) or not all(isinstance(e, str) and e for e in entries):
            raise ValueError('write a list of URLs and paths, as in ["team.toml"]')
        return [_place(entry, parent) for entry in entries]
    except ValueError as error:
        raise ConfigError(f"{name_of(parent)}: include: {error}") from None


def _place(entry: str, parent: Place) -> Place:
    if not entry.isprintable():
        raise ValueError("an entry holds a control character")
    if isinstance(parent, str):
        url = urljoin(parent, entry)
        if urlsplit(without_login(url))[:2] != urlsplit(without_login(parent))[:2]:
            raise ValueError("a remote file may include only files of its own site")
        return url
    if "://" in entry:
        secure_url(without_login(entry))
        return entry
    fsencode(entry)  # Raises for a name that this locale cannot write.
    return parent.parent / expanduser(entry)  # noqa: PTH111 (never raises)


def _identity(place: Place) -> str:
    return without_login(place) if isinstance(place, str) else realpath(place)


def _merge(whole: Json, later: Json) -> None:
    for key, value in later.items():
        if isinstance(value, dict):
            if not isinstance(whole.get(key), dict):
                whole[key] = {}
            _merge(whole[key], value)
        else:
            whole[key] = value


def _depth(value: Any, key: Sequence[str | int]) -> int:
    """How many of a key's parts are in a document."""
    if key and isinstance(value, dict) and key[0] in value:
        return 1 + _depth(value[key[0]], key[1:])
    return 0


def _tables(section: str, value: Any) -> list[Any]:
    """What should be the tables under a top-level key."""
    if section in ("role", "include"):
        return []
    if section in ("skills", "scripts") or not isinstance(value, dict):
        return [value]
    return list(value.values())


def _with_paths_in(folder: Path, document: Json) -> Any:
    """The document with its relative paths starting at its own folder, and not the config's."""
    start = Path(literal(str(folder)))

    def moved(path: object) -> object:
        if isinstance(path, list):
            return [moved(each) for each in path]
        if not isinstance(path, str) or re.match(r"~|\$\{|\w+://", path):
            return path
        return str(start / path)

    for section, keys in _PATH_KEYS.items():
        for table in _tables(section, document.get(section, {})):
            if section == "servers" and "command" in table:
                table.setdefault("cwd", ".")
            if section == "packs" and is_path(str(table.get("package", ""))):
                table["package"] = moved(table["package"])
            table |= {key: moved(table[key]) for key in keys if key in table}
    return with_files_in(folder, document)
