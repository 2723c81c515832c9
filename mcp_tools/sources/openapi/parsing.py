"""From the bytes of a JSON or YAML file to plain values."""

import json
import re
from collections.abc import Iterator
from typing import Any, ClassVar

import yaml

_TAG = "tag:yaml.org,2002:"
_VALUE_KEYWORDS = ("enum", "const", "default", "example", "examples")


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
