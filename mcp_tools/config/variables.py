"""`${VAR}`, `${file:PATH}` and `${caller.…}` in a config's values."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mcp_tools.common.exact_json import map_scalars, scalars
from mcp_tools.common.surroundings import working_folder
from mcp_tools.secrets import named_secrets

_VARIABLE = re.compile(
    r"(?<!\$)\$(?P<escaped>\$++)?\{(?P<name>[^{}](?:(?!:-)[^{}])*+)(?::-(?P<default>[^{}]*+))?\}"
)
_FILE = "file:"
CALLER_ID, CALLER_SECRET = "caller.id", "caller.secret"
_OF_CALLER = {f"${{{name}}}" for name in (CALLER_ID, CALLER_SECRET)}

Files = Mapping[str, str | None]
"""The text of each file that a config names, by its path as written."""


class UnresolvedError(Exception):
    def __init__(self, key: tuple[str | int, ...], cause: str) -> None:
        super().__init__(cause)
        self.key = key


def _look_up(name: str, files: Files) -> str | None:
    if name == "userHome":
        return str(Path.home())
    if name == "cwd":
        return str(working_folder())
    if name.startswith(_FILE):
        return files.get(name.removeprefix(_FILE))
    return os.environ.get(name.removeprefix("env:")) if name.isprintable() else None


def _advice(name: str) -> str:
    if name.startswith(_FILE):
        return "That file is missing, empty, unreadable or not UTF-8."
    if name.startswith("caller."):
        return "Only headers and env can use ${caller.id} and ${caller.secret}."
    if name.startswith(("input:", "workspaceFolder")):
        return "Only an editor can fill it in; write it here."
    return "Set it in the environment, or write it here."


def literal(text: str) -> str:
    """What to write so that `expand` gives back `text`."""
    return _VARIABLE.sub(lambda match: "$" + match[0], text)


def named_files(value: Any) -> Iterator[str]:
    """The paths of every `${file:PATH}`, as they are written."""
    for text in (item for item in scalars(value) if isinstance(item, str)):
        names = (match["name"] for match in _VARIABLE.finditer(text) if not match["escaped"])
        yield from (name.removeprefix(_FILE) for name in names if name.startswith(_FILE))


def with_files_in(folder: Path, value: Any) -> Any:
    """The value with the relative path of each `${file:PATH}` starting at this folder."""

    def moved(match: re.Match[str]) -> str:
        name = match["name"]
        if match["escaped"] or not name.startswith(_FILE) or name.startswith(f"{_FILE}~"):
            return match[0]
        return match[0].replace(name, f"{_FILE}{folder / name.removeprefix(_FILE)}", 1)

    return map_scalars(value, lambda v: _VARIABLE.sub(moved, v) if isinstance(v, str) else v)


def expand(value: Any, key: tuple[str | int, ...] = (), files: Files | None = None) -> Any:
    """Fill in `${VAR}`, `${env:VAR}`, `${file:PATH}` and `${VAR:-default}`; `$${` is a `${`.

    A source's headers and env keep their `${caller.…}`, for `expand_for_caller`.
    """
    may_name_caller = len(key) == 4 and key[2] in ("headers", "env")

    def substitute(match: re.Match[str]) -> str:
        if may_name_caller and _is_of_caller(match):
            return match[0]
        if match["escaped"]:
            return match[0][1:]
        name = match["name"]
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


def caller_variables(texts: Iterable[str]) -> set[str]:
    """Which of `caller.id` and `caller.secret` these texts use."""
    matches = (match for text in texts for match in _VARIABLE.finditer(text))
    return {match["name"] for match in matches if match[0] in _OF_CALLER}


def written_secrets(settings: Any) -> dict[str, str]:
    """The secrets in some settings, each with its name. `${caller.…}` is only the place of one."""
    found = named_secrets(settings)
    return {secret: name for name, secret in found if not caller_variables([secret])}


def expand_for_caller(text: str, id: str, secret: str) -> str:
    """Fill in what `expand` left. What is filled in is not read again."""

    def substitute(match: re.Match[str]) -> str:
        if not _is_of_caller(match):
            return match[0]
        if match["escaped"]:
            return match[0][1:]
        return id if match["name"] == CALLER_ID else secret

    return _VARIABLE.sub(substitute, text)


def _is_of_caller(match: re.Match[str]) -> bool:
    return "$" + match[0].lstrip("$") in _OF_CALLER
