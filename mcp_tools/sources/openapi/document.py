"""An OpenAPI document: what it says of its service, its references, and its operations' names."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from pydantic import TypeAdapter

from mcp_tools.common.text import digest
from mcp_tools.schemas.walk import resolve
from mcp_tools.sources.openapi.parsing import MAX_BYTES, DocumentError, Parts, parse
from mcp_tools.tool import Json

_MAX_REFERENCES_IN_A_ROW = 20

is_true = TypeAdapter(bool).validate_python
"""People also write a flag as `no` or `"false"`."""

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")


class Document:
    def __init__(self, data: bytes, parts: Parts) -> None:
        root = parse(data)
        if not isinstance(root, dict) or not re.match(r"2|3\.", _version(root)):
            raise DocumentError("it has no `openapi: 3.x` or `swagger: 2.0` at its top")
        self.root: Json = parts.join(root)
        self.is_swagger = _version(root).startswith("2")
        self._parts = parts
        # A file may stand for a whole section, and references then lead through that section.
        self._spell_out(self.root)
        self._spell_out(self.root.get("components") or {})

    @property
    def summary(self) -> str:
        info = self.root.get("info") or {}
        return str(info.get("description") or info.get("title") or "").strip()[:500]

    @property
    def credentials(self) -> set[tuple[str, str]]:
        """The place and lower-case name of each parameter that carries an API key."""
        components = self.root.get("components") or {}
        schemes = self.root.get("securityDefinitions") or components.get("securitySchemes") or {}
        keys = (scheme for scheme in map(self.follow, schemes.values()) if "in" in scheme)
        return {(key["in"], str(key.get("name")).lower()) for key in keys}

    def server(self, origin: str) -> str:
        """The service's address. `origin` is the document's own URL, if it has one."""
        if self.is_swagger:
            url = self.root.get("basePath") or "/"
            if host := self.root.get("host"):
                schemes = self.root.get("schemes") or [origin.partition(":")[0] or "https"]
                url = f"{'https' if 'https' in schemes else schemes[0]}://{host}{url}"
        else:
            server: Json = next(iter(self.root.get("servers") or ()), {})
            url = server.get("url", "/")
            for name, variable in (server.get("variables") or {}).items():
                url = url.replace(f"{{{name}}}", str(variable.get("default", "")))
        return str(urljoin(origin, url))

    def target(self, reference: str) -> Any:
        if (found := resolve(self.root, reference)) is None:
            raise DocumentError(f"it refers to {self._parts.explain_missing(reference)}")
        return found

    def follow(self, value: Any) -> Json:
        """The object itself, or the one that it refers to."""
        for _ in range(_MAX_REFERENCES_IN_A_ROW):
            if not isinstance(value, dict):
                return {}
            if "$ref" not in value:
                return value
            value = self.target(value["$ref"]) | {k: v for k, v in value.items() if k != "$ref"}
        raise DocumentError("its references go round in a circle")

    def all_of(self, schema: Any) -> list[Json]:
        """A schema, and each that it takes in through `$ref` and `allOf`."""
        found: dict[int, Json] = {}
        waiting = [schema]
        for part in waiting:
            if isinstance(part, dict) and id(part) not in found:
                found[id(part)] = part
                waiting += [resolve(self.root, str(part.get("$ref"))), *(part.get("allOf") or ())]
        return list(found.values())

    def _spell_out(self, sections: Json) -> None:
        for name, section in sections.items():
            with suppress(DocumentError):  # It is reported where it is needed.
                if isinstance(section, dict) and "$ref" in section:
                    sections[name] = self.follow(section)


def _version(root: Json) -> str:
    return str(root.get("openapi") or root.get("swagger"))


def read_document(file: Path) -> Document:
    """A document on disk, with its parts. Raises `OSError` or `DocumentError`."""
    return Document(_read(file), Parts(file.name, partial(_read_part, file.parent)))


def _read(path: Path) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise DocumentError(f"it is larger than {MAX_BYTES // 2**20} MiB")
    return path.read_bytes()


def _read_part(folder: Path, name: str) -> bytes:
    try:
        path = (folder / name).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise DocumentError("it is a link that leads out of the document's folder")
        return _read(path)
    except OSError as error:
        raise DocumentError(error.strerror) from None


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    item: Json
    """What the operations on this path share."""
    declared: Json

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def slug(self) -> str:
        return "_".join([self.method.lower(), *re.findall(r"[^\W_]+", self.path)])

    @property
    def given_name(self) -> str:
        """The name that the document gives it, before any clash is settled."""
        return str(self.declared.get("operationId") or self.slug)

    def matches(self, name: str, patterns: Iterable[str]) -> bool:
        tags = (f"tag:{tag}" for tag in self.declared.get("tags") or ())
        spellings = [name, self.given_name, str(self), *tags]
        return any(fnmatchcase(spelt, pattern) for pattern in patterns for spelt in spellings)


def named_routes(document: Document, skipped: dict[str, str]) -> dict[str, Route]:
    """The operations, each under a name that does not depend on their order."""
    routes: list[Route] = []
    for path, shared in document.follow(document.root.get("paths")).items():
        if not path.startswith("x-"):
            routes += _routes_of(path, shared, document, skipped)

    names = [route.given_name for route in routes]
    names = _told_apart(names, [route.slug for route in routes])
    names = _told_apart(names, [digest(str(route))[:6] for route in routes])
    return dict(zip(names, routes, strict=True))


def _told_apart(names: list[str], suffixes: list[str]) -> list[str]:
    """The names, with its suffix on each that is repeated."""
    uses = Counter(names)
    return [
        name if uses[name] == 1 or name == suffix else f"{name}_{suffix}"
        for name, suffix in zip(names, suffixes, strict=True)
    ]


def _routes_of(
    path: str, shared: Any, document: Document, skipped: dict[str, str]
) -> Iterator[Route]:
    def follow(value: Any, name: str) -> Json | None:
        try:
            return document.follow(value)
        except DocumentError as error:
            skipped[name] = str(error)
            return None

    if not path.startswith("/"):
        skipped[path] = "its path does not start with /"
    elif item := follow(shared, path):
        for method in (method for method in _METHODS if isinstance(item.get(method), dict)):
            if (declared := follow(item[method], f"{method.upper()} {path}")) is not None:
                yield Route(method.upper(), path, item, declared)
