"""An OpenAPI document: parsing its text, and following its references."""

import json
import re
from collections.abc import Iterator
from typing import Any, ClassVar
from urllib.parse import urljoin

import yaml
from pydantic import TypeAdapter

from mcp_tools.schemas.walk import resolve
from mcp_tools.tool import Json

_MAX_REFERENCES_IN_A_ROW = 20
_BUNDLE = "join the files first, such as with `redocly bundle`"

is_true = TypeAdapter(bool).validate_python
"""People also write a flag as `no` or `"false"`."""


class DocumentError(ValueError):
    """A document, or one operation in it, that cannot be used."""


class Document:
    def __init__(self, data: bytes) -> None:
        root = _parse(data)
        if not isinstance(root, dict) or not re.match(r"2|3\.", _version(root)):
            raise DocumentError("it has no `openapi: 3.x` or `swagger: 2.0` at its top")
        self.root: Json = root
        self.is_swagger = _version(root).startswith("2")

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
        if not reference.startswith("#"):
            raise DocumentError(f"it refers to another file, {reference}; {_BUNDLE}")
        if (found := resolve(self.root, reference)) is None:
            raise DocumentError(f"it refers to {reference}, which is not in the document")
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


def _version(root: Json) -> str:
    return str(root.get("openapi") or root.get("swagger"))


def _parse(data: bytes) -> Any:
    try:
        if data[:200].lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{"):
            return json.loads(data)
        return _spelt_out(yaml.load(data, _Yaml12), iter(range(10_000 + len(data))))
    except RecursionError:
        raise DocumentError("it is nested too deeply") from None
    except (ValueError, yaml.YAMLError) as error:
        raise DocumentError(" ".join(str(error).split())) from None


def _spelt_out(value: Any, allowance: Iterator[int]) -> Any:
    """A copy with string keys and YAML's aliases expanded.

    Its size is limited, since a few aliases can stand for billions of values.
    """
    if next(allowance, None) is None:
        raise ValueError("its YAML aliases expand to more than one value a byte")
    if isinstance(value, dict):
        return {
            key if isinstance(key, str) else json.dumps(key): _spelt_out(item, allowance)
            for key, item in value.items()
        }
    return [_spelt_out(item, allowance) for item in value] if isinstance(value, list) else value


class _Yaml12(yaml.CSafeLoader):
    """A loader for YAML 1.2, as OpenAPI requires: `no`, `on`, `010` and `2024-01-01` are text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for _tag, _pattern in {
    "null": r"null|Null|NULL|~|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9]\d*)",
    "float": r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?",
    "merge": r"<<",
}.items():
    _Yaml12.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)
