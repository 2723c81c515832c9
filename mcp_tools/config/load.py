"""From a file to a `Config`, at the start and again whenever it changes."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from os.path import expanduser
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcp_tools.config.base import Origin, located, validate
from mcp_tools.config.config import Config
from mcp_tools.config.entries import from_client_json
from mcp_tools.config.examples import ANY_FILE, UserExamples, user_files
from mcp_tools.config.file import parse_document, parse_json, read_text
from mcp_tools.config.home import Home
from mcp_tools.config.sources import SOURCE_SECTIONS
from mcp_tools.config.variables import Files, UnresolvedError, expand, named_files, written_secrets
from mcp_tools.errors import ConfigError
from mcp_tools.secrets import Secrets
from mcp_tools.tool import Json

if TYPE_CHECKING:
    from mcp_tools.config.include import Included

_NO_ENV_FILE = "this file is not read. Put its variables under env."
_NEED_A_RESTART = ("state", "search", "http.sessions", "http.max_body_bytes")
_UNREAD = "https://unread.invalid"
"""Stands for a secret file's text. It passes for a URL, a path or a token."""

Stamps = dict[Path, object]
_Secrets = Mapping[Path, str | None]


def stamps(paths: Iterable[Path]) -> Stamps:
    """For each file, a value that changes when it is written, replaced or removed.

    A path named `ANY_FILE` stands for all the examples files of its folder, so a new one is seen.
    """
    found: Stamps = dict.fromkeys(paths)
    for path in found:
        with suppress(OSError, ValueError):
            if path.name == ANY_FILE:
                found[path] = stamps(user_files(path.parent))
                continue
            status = path.stat()
            found[path] = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return found


def load_config(file: Path | str | None = None) -> Config:
    """Read `file`, or else the user's own config if there is one."""
    return ConfigFile(file).load()


class ConfigFile:
    """A config's file, which can be read again.

    Args:
        path: None is the user's own config, which need not exist.
        roots: Folders for the packs that work on files, beside those that the file gives them.
        home: Where the copies of included files are, in place of the user's folders.
    """

    def __init__(
        self, path: Path | str | None = None, roots: Sequence[Path] = (), home: Home | None = None
    ) -> None:
        self.path = Path(path).expanduser().absolute() if path else Home.default().config_file
        self.stamps: Stamps = {}
        """Of the config and the files that it names, from just before they were last read."""
        self._is_optional = not path
        self._roots = roots
        self._home = home

    def twin(self) -> "ConfigFile":
        """Another reader of the file. What it reads does not count as seen by this one."""
        return ConfigFile(self.path, self._roots, self._home)

    def load(self) -> Config:
        self.stamps = stamps([self.path, self.path.with_name(ANY_FILE)])
        if self._is_optional and not self.path.exists():
            config = Config().with_roots(self._roots)
        else:
            config = self.load_text(read_text(self.path))
        return config.with_examples(UserExamples().read_again(self.path.parent))

    def reload(self, running: Config) -> tuple[Config, list[str]]:
        """The config that a running server can take, and what of the files is not in it."""
        self.stamps = stamps([self.path, self.path.with_name(ANY_FILE), *running.named_files])
        config, problems = self._reload_settings(running)
        examples = running.examples.read_again(self.path.parent)
        config = config.with_examples(examples)
        return config, [*problems, *config.notices]

    def _reload_settings(self, running: Config) -> tuple[Config, list[str]]:
        if running.file is None and not self.path.exists():
            return running, []
        if not (text := read_text(self.path)).lstrip("\ufeff").strip():
            raise ConfigError(f"{self.path}: it is empty. For no settings, leave a comment in it.")
        config, problems = self._config(text, running.secret_files)
        for key in _NEED_A_RESTART:
            kept = attrgetter(key)(running)
            if attrgetter(key)(config) != kept:
                config = _with_value(config, key, kept)
                problems.append(f"{self.path}: the change to {key} needs a restart.")
        return config, problems

    def load_text(self, text: str) -> Config:
        """The config that the file would give if it held this text."""
        return self._config(text, {})[0]

    def included(self, text: str, trying: Mapping[str, str] | None = None) -> "Included | None":
        """What the file would include if it held this text, and some URLs the texts in `trying`."""
        document = _parse(text, self.path)
        return self._gather(text, document, trying or {}, {})

    def included_sources(self, text: str) -> dict[str, tuple[str, Json]]:
        """The section and table of each included source. An edit must not merge with one."""
        included = self.included(text)
        if included and included.missing:
            raise ConfigError(included.refusal(self.load_text(text).command("update")))
        return included.sources if included else {}

    def build(self, included: "Included", *, is_trusted: bool) -> Config:
        """The config that these files give.

        Files that nobody has accepted are only checked: no path that they name is touched.
        """
        if is_trusted:
            return self._build(included.document(), included, {})[0]
        document = included.document()
        own = self._secret_paths(included.own.document)
        files = {n: _read_secret(own[n]) if n in own else _UNREAD for n in named_files(document)}
        try:
            return self._validate(document, included, files, {})
        except ConfigError as error:  # It may quote a variable that the file has chosen.
            known = [*written_secrets(os.environ), *filter(None, map(_read_secret, own.values()))]
            raise ConfigError(Secrets(known).mask(str(error))) from None

    def _config(self, text: str, earlier: _Secrets) -> tuple[Config, list[str]]:
        document = _parse(text, self.path)
        included = self._gather(text, document, {}, earlier)
        return self._build(included.document() if included else document, included, earlier)

    def _gather(
        self, text: str, document: Json, trying: Mapping[str, str], earlier: _Secrets
    ) -> "Included | None":
        if "include" not in document:
            return None
        from mcp_tools.config.include import Copies, Part, gather

        written = {"include": document["include"]}
        paths = self._secret_paths(written)
        files = {name: _read_secret(path) or earlier.get(path) for name, path in paths.items()}
        entries = _filled(written, files, self.path)["include"]
        copies = Copies(self.path, (self._home or Home.default()).state, self._watch)
        return gather(Part(self.path, text, document), entries, copies, trying, self._watch)

    def _watch(self, path: Path) -> None:
        self.stamps |= stamps([path])

    def _secret_paths(self, document: Json) -> dict[str, Path]:
        paths = {name: self.path.parent / expanduser(name) for name in named_files(document)}  # noqa: PTH111
        self.stamps |= stamps(paths.values())
        return paths

    def _build(
        self, document: Json, included: "Included | None", earlier: _Secrets
    ) -> tuple[Config, list[str]]:
        paths = self._secret_paths(document)
        read = {path: _read_secret(path) for path in paths.values()}
        secrets = {path: secret or earlier.get(path) for path, secret in read.items()}
        problems = [
            f"{path} is missing, empty or unreadable, so its last value is still used."
            for path in secrets
            if secrets[path] != read[path]
        ]
        files = {name: secrets[path] for name, path in paths.items()}
        config = self._validate(document, included, files, secrets)
        self.stamps = stamps(config.named_files) | self.stamps
        return config.with_roots(self._roots), problems

    def _validate(
        self, document: Json, included: "Included | None", files: Files, secrets: _Secrets
    ) -> Config:
        origin = included.origin if included else None
        unresolved = _set_aside_unresolved(document, origin or self.path, files)
        return validate(
            Config,
            _filled(document, files, origin or self.path),
            self.path,
            origin=origin,
            included=included,
            unresolved=unresolved,
            secret_files=secrets,
        )


def _filled(document: Json, files: Files, file: Origin | Path) -> Any:
    try:
        return expand(document, files=files)
    except UnresolvedError as error:
        raise ConfigError(located(file, error.key, str(error))) from None


def _with_value(table: Any, key: str, value: object) -> Any:
    name, _, rest = key.partition(".")
    value = _with_value(getattr(table, name), rest, value) if rest else value
    return table.model_copy(update={name: value})


def _read_secret(path: Path) -> str | None:
    """A secret file's text, without the line end that editors and `echo` add."""
    with suppress(ConfigError, ValueError):
        return read_text(path).removeprefix("\ufeff").strip("\r\n") or None
    return None


def _parse(text: str, file: Path) -> Json:
    if file.suffix.lower() in (".json", ".jsonc"):
        return parse_document(text, file, lambda text: from_client_json(parse_json(text), file))
    return parse_document(text, file)


def _set_aside_unresolved(document: Json, file: Origin | Path, files: Files) -> dict[str, str]:
    """Take out each source with an unset variable: one missing token must not stop the rest."""
    unresolved = {}
    for section in SOURCE_SECTIONS:
        tables = document.get(section)
        if not isinstance(tables, dict):
            continue
        for name, table in list(tables.items()):
            try:
                expand(table, (section, name), files)
                if section == "servers" and isinstance(table, dict):
                    _check_startable(name, table, files)
            except UnresolvedError as error:
                del tables[name]
                if not isinstance(table, dict) or table.get("enabled", True):
                    unresolved[name] = located(file, error.key, str(error))
    return unresolved


def _check_startable(name: str, server: Json, files: Files) -> None:
    if "envFile" in server:
        raise UnresolvedError(("servers", name, "envFile"), _NO_ENV_FILE)
    # Editors pass an unset variable as an empty one.
    for key, usable in (("command", r"."), ("url", r"https?://")):
        written = server.get(key)
        filled = expand(written, files=files)
        if isinstance(filled, str) and filled != written and not re.match(usable, filled):
            cause = f"its variables do not make a {key}. Set them, or write it here."
            raise UnresolvedError(("servers", name, key), cause)
