"""From a document's JSON or YAML files, of which there may be several, to one plain value."""

import json
import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Any, ClassVar
from urllib.parse import quote, unquote

import yaml

from mcp_tools.tool import Json

_TAG = "tag:yaml.org,2002:"
_VALUE_KEYWORDS = ("enum", "const", "default", "example", "examples")

MAX_BYTES = 64 * 2**20
"""The largest document, and the most that its parts may come to."""
_MAX_FILES = 20_000
_SECTION = "x-parts"
_INTO_A_PART = re.compile(rf"#/{_SECTION}/([^/]*)(.*)", re.DOTALL)
_ABSOLUTE = re.compile(r"[a-z][a-z\d+.-]*:|/", re.IGNORECASE)


class DocumentError(ValueError):
    """A document, or one operation in it, that cannot be used."""


def parse(data: bytes) -> Any:
    try:
        if data[:200].lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{"):
            return json.loads(data)
        return _spelt_out(yaml.load(data, _Yaml12), iter(range(10_000 + len(data))))
    except RecursionError:
        raise DocumentError("it is nested too deeply") from None
    except (ValueError, yaml.YAMLError) as error:
        raise DocumentError(" ".join(str(error).split())) from None


def _spelt_out(value: Any, allowance: Iterator[int]) -> Any:
    """A copy with YAML's aliases expanded.

    Its size is limited, since a few aliases can stand for billions of values.
    """
    if next(allowance, None) is None:
        raise ValueError("its YAML aliases expand to more than one value a byte")
    if isinstance(value, dict):
        return {key: _spelt_out(item, allowance) for key, item in value.items()}
    return [_spelt_out(item, allowance) for item in value] if isinstance(value, list) else value


class _Yaml12(yaml.CSafeLoader):
    """A loader for YAML 1.2, as OpenAPI requires: `no`, `on`, `010` and `2024-01-01` are text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Read as text the keys, and the values declared to be text, so that `1.10` is not 1.1."""
        if not isinstance(node, yaml.MappingNode):
            raise ValueError("a value that is tagged as a mapping is not one")
        self.flatten_mapping(node)
        is_text = _declares_text(node)
        pairs = []
        for key, value in node.value:
            if is_text and key.value in _VALUE_KEYWORDS:
                value = _as_text(value)
            elif key.value == "variables" and isinstance(value, yaml.MappingNode):
                for _, variable in value.value:
                    _make_default_text(variable)
            pairs.append((_text_node(key), value))
        return super().construct_mapping(yaml.MappingNode(node.tag, pairs), deep)


def _declares_text(schema: yaml.MappingNode) -> bool:
    """Whether it is the schema of a string, or of an array of strings."""
    fields = {key.value: value for key, value in schema.value if isinstance(key.value, str)}
    if "type" not in fields:
        return False
    declared = fields["type"]
    nodes = declared.value if isinstance(declared, yaml.SequenceNode) else [declared]
    types = [node.value for node in nodes if node.value != "null"]
    if types == ["array"] and isinstance(fields.get("items"), yaml.MappingNode):
        return _declares_text(fields["items"])
    return types == ["string"]


def _make_default_text(variable: yaml.Node) -> None:
    """A server's variable is text, though it has no `type` to say so."""
    if isinstance(variable, yaml.MappingNode):
        for place, (key, value) in enumerate(variable.value):
            if key.value == "default":
                variable.value[place] = key, _as_item(value)


def _as_text(node: yaml.Node) -> yaml.Node:
    """A scalar, or the scalars of a list, as written. It copies, since an alias may share it."""
    if isinstance(node, yaml.SequenceNode):
        return yaml.SequenceNode(node.tag, [_as_item(item) for item in node.value])
    return _as_item(node)


def _as_item(node: yaml.Node) -> yaml.Node:
    return node if node.tag == f"{_TAG}null" else _text_node(node)


def _text_node(node: yaml.Node) -> yaml.Node:
    return yaml.ScalarNode(f"{_TAG}str", node.value) if isinstance(node, yaml.ScalarNode) else node


for _tag, _pattern in {
    "null": r"null|Null|NULL|~|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9]\d*)",
    "float": r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?",
    "merge": r"<<",
}.items():
    _Yaml12.add_implicit_resolver(_TAG + _tag, re.compile(f"({_pattern})$"), None)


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
            if size > MAX_BYTES or len(contents) + len(self._problems) > _MAX_FILES:
                limits = f"{MAX_BYTES // 2**20} MiB or {_MAX_FILES:,} files"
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
    """The path, if a document may refer to it. Few may, since a model is shown what is read."""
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
