"""`${VAR}` and `${file:PATH}` in a config's values."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

_VARIABLE = re.compile(
    r"(?<!\$)\$(?P<escaped>\$++)?\{(?P<name>[^{}](?:(?!:-)[^{}])*+)(?::-(?P<default>[^{}]*+))?\}"
)
_FILE = "file:"

Files = Mapping[str, str | None]
"""The text of each file that a config names, by its path as written."""


class UnresolvedError(Exception):
    def __init__(self, key: tuple[str | int, ...], cause: str) -> None:
        super().__init__(cause)
        self.key = key


def _look_up(name: str, files: Files) -> str | None:
    if name.startswith(_FILE):
        return files.get(name.removeprefix(_FILE))
    return os.environ.get(name.removeprefix("env:")) if name.isprintable() else None


def _advice(name: str) -> str:
    if name.startswith(_FILE):
        return "That file is missing, empty, unreadable or not UTF-8."
    if name.startswith(("input:", "workspaceFolder")):
        return "Only an editor can fill it in; write it here."
    return "Set it in the environment, or write it here."


def literal(text: str) -> str:
    """What to write so that `expand` gives back `text`."""
    return _VARIABLE.sub(lambda match: "$" + match[0], text)


def named_files(value: Any) -> Iterator[str]:
    """The paths of every `${file:PATH}`, as they are written."""
    if isinstance(value, str):
        names = (match["name"] for match in _VARIABLE.finditer(value) if not match["escaped"])
        yield from (name.removeprefix(_FILE) for name in names if name.startswith(_FILE))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from named_files(item)


def expand(value: Any, key: tuple[str | int, ...] = (), files: Files | None = None) -> Any:
    """Fill in `${VAR}`, `${env:VAR}`, `${file:PATH}` and `${VAR:-default}`; `$${` is a `${`."""

    def substitute(match: re.Match[str]) -> str:
        if match["escaped"]:
            return match[0][1:]
        name = match["name"]
        if name == "userHome":
            return str(Path.home())
        if name == "cwd":
            return str(Path.cwd())
        found = _look_up(name, files or {})
        if match["default"] is not None:
            return found or match["default"]
        if found is None:
            raise UnresolvedError(key, f"${{{name}}} has no value. {_advice(name)}")
        return found

    match value:
        case str():
            return _VARIABLE.sub(substitute, value)
        case list():
            return [expand(item, (*key, index), files) for index, item in enumerate(value)]
        case dict():
            return {name: expand(item, (*key, name), files) for name, item in value.items()}
    return value
