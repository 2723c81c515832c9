"""A document that is split over files, joined into one."""

import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote, unquote

from mcp_tools.sources.openapi.parsing import DocumentError, parse
from mcp_tools.sources.openapi.transfer import MAX_BYTES
from mcp_tools.tool import Json

MAX_FILES = 20_000
_SECTION = "x-parts"
_INTO_A_PART = re.compile(rf"#/{_SECTION}/([^/]*)(.*)", re.DOTALL)
_ABSOLUTE = re.compile(r"[a-z][a-z\d+.-]*:|/", re.IGNORECASE)


class Parts:
    """The files that a document refers to, at or below its own folder.

    Args:
        main: The name of the document's own file.
        read: Gives a file by its path from that folder. Raises `DocumentError`.
    """

    def __init__(self, main: str, read: Callable[[str], bytes]) -> None:
        self._main = main
        self._read = read
        self._problems: dict[str, str] = {}

    def join(self, root: Json) -> Json:
        """The document with its parts inside it, so that every reference is a local one."""
        contents: Json = {}
        waiting, size = list(self._localize(root, self._main)), 0
        for path in waiting:
            if path in contents or path in self._problems:
                continue
            try:
                data = self._read(_permitted(path))
                size += len(data)
                contents[path] = parse(data)
            except DocumentError as error:
                self._problems[path] = str(error)
            else:
                waiting += self._localize(contents[path], path)
            if size > MAX_BYTES or len(contents) + len(self._problems) > MAX_FILES:
                limits = f"{MAX_BYTES // 2**20} MiB or {MAX_FILES:,} files"
                raise DocumentError(f"its parts come to more than {limits}")
        return root | {_SECTION: contents}

    def explain_missing(self, reference: str) -> str:
        """A reference that leads nowhere, as its author would know it, and the cause."""
        if not (match := _INTO_A_PART.fullmatch(reference)):
            return f"{reference}, which is not in the document"
        path = _path_in(match[1])
        if path in self._problems:
            return f"another file, {path}, which cannot be used: {self._problems[path]}"
        return f"#{match[2]}, which is not in {path}"

    def _localize(self, content: Any, own_path: str) -> Iterator[str]:
        """Point a file's references into the joined document. Yields the files that they need."""
        for holder in _reference_holders(content):
            file, _, pointer = holder["$ref"].partition("#")
            path = _relative_to(own_path, unquote(file))
            if path == self._main:
                holder["$ref"] = f"#{pointer}"
            else:
                step = quote(path.replace("~", "~0").replace("/", "~1"))
                holder["$ref"] = f"#/{_SECTION}/{step}{pointer}"
                yield path


def short_name(reference: str) -> str:
    """The last step of a reference. For a whole file, that is its name without the extension."""
    if (match := _INTO_A_PART.fullmatch(reference)) and not match[2]:
        return posixpath.splitext(posixpath.basename(_path_in(match[1])))[0]
    return reference.rpartition("/")[2]


def _path_in(step: str) -> str:
    return unquote(step).replace("~1", "/").replace("~0", "~")


def _relative_to(own_path: str, file: str) -> str:
    file = file.replace("\\", "/")
    if not file or _ABSOLUTE.match(file):
        return file or own_path
    return posixpath.normpath(posixpath.join(posixpath.dirname(own_path), file))


def _permitted(path: str) -> str:
    """What is read is shown to a model, so a document must not be able to name just any file."""
    if _ABSOLUTE.match(path) or path.partition("/")[0] == "..":
        raise DocumentError(
            "it is not below the document's folder. Join them, such as with `redocly bundle`"
        )
    if "/." in f"/{path}" or not path.lower().endswith((".json", ".yaml", ".yml")):
        raise DocumentError("only .json, .yaml and .yml files that are not hidden are read")
    return path


def _reference_holders(content: Any) -> Iterator[Json]:
    waiting = [content]
    for value in waiting:
        if isinstance(value, dict):
            if isinstance(value.get("$ref"), str):
                yield value
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value
