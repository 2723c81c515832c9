"""A document's operations, each under a name that does not depend on their order."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from mcp_tools.common.text import digest
from mcp_tools.sources.openapi.document import Document
from mcp_tools.sources.openapi.parsing import DocumentError
from mcp_tools.tool import Json

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")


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
    routes: list[Route] = []
    for path, shared in document.follow(document.root.get("paths")).items():
        if not path.startswith("x-"):
            routes += _routes_of(path, shared, document, skipped)

    names = [route.given_name for route in routes]
    for distinguish in (lambda route: route.slug, lambda route: digest(str(route))[:6]):
        uses = Counter(names)
        names = [
            name
            if uses[name] == 1 or name == distinguish(route)
            else f"{name}_{distinguish(route)}"
            for name, route in zip(names, routes, strict=True)
        ]
    return dict(zip(names, routes, strict=True))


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
