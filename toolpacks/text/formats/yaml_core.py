"""YAML by the rules of 1.2. PyYAML's own are 1.1's, where NO is false and 1:30 is 90."""

import re
from collections.abc import Callable
from typing import Any

import yaml

from mcp_tools import ToolError
from toolpacks._json import exact_float, lossy, unique_keys
from toolpacks._limits import check_size

_MAX_ALIASED = 100_000

_TAG = "tag:yaml.org,2002:"
# A whole number with a leading zero is octal to some and decimal to others, so it stays text.
_SCALARS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "null": (r"~|null|Null|NULL|", lambda _: None),
    "bool": (r"true|True|TRUE|false|False|FALSE", lambda text: text.lower() == "true"),
    "int": (r"[-+]?(0|[1-9][0-9]*)|0o[0-7]+|0x[0-9a-fA-F]+", lambda text: int(text, 0)),
    "float": (
        r"(?=.*[.eE])[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"
        r"|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
        lambda text: exact_float(text.replace(".", "") if text[-1].isalpha() else text),
    ),
    "merge": (r"<<", str),
}


class _Loader(yaml.BaseLoader):
    """Only composes nodes, so it can build no object."""


class _Dumper(yaml.SafeDumper):
    """Quotes each string that either version of YAML would take for something else."""


for _kind, (_pattern, _) in _SCALARS.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(_TAG + _kind, re.compile(rf"({_pattern})\Z"), None)
_Dumper.add_implicit_resolver(_TAG + "int", re.compile(r"[-+]?[0-9]+\Z"), None)
_Dumper.add_implicit_resolver(_TAG + "bool", re.compile(r"[yYnN]\Z"), None)
# Unquoted, these would be folded as line breaks.
_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        _TAG + "str", text, '"' if re.search("[\x85\u2028\u2029]", text) else None
    ),
)


def read_yaml(text: str, notes: list[str]) -> Any:
    builder = _Builder()
    try:
        documents = [builder.build(node) for node in yaml.compose_all(text, _Loader)]
    except yaml.YAMLError as error:
        raise ValueError(str(error).replace('in "<unicode string>", ', "at ")) from None
    if len(documents) > 1:
        notes.append(f"The {len(documents)} YAML documents became one list.")
        return documents
    return documents[0] if documents else None


def write_yaml(data: Any, indent: int) -> str:
    return yaml.dump(data, Dumper=_Dumper, indent=indent, allow_unicode=True, sort_keys=False)


class _Builder:
    """Turns nodes into values, and counts what aliases add."""

    def __init__(self) -> None:
        self._seen: set[yaml.Node] = set()
        self._aliased = 0
        self._characters = 0

    def build(self, node: yaml.Node) -> Any:
        self._count(node)
        kind = node.tag.removeprefix(_TAG)
        match node:
            case yaml.MappingNode() if kind == "map":
                return self._mapping(node)
            case yaml.SequenceNode() if kind == "seq":
                return [self.build(item) for item in node.value]
            case yaml.ScalarNode() if kind in ("str", "timestamp"):
                return node.value
            case yaml.ScalarNode() if kind in _SCALARS:
                pattern, convert = _SCALARS[kind]
                if not re.fullmatch(
                    f"{pattern}|[-+]?[0-9]+" if kind == "float" else pattern, node.value
                ):
                    raise ValueError(f"the value on {_line(node)} is not a {kind}")
                return convert(node.value)
        raise lossy(
            f"The tag {node.tag} on {_line(node)} would be lost.", "Write it as plain data."
        )

    def _mapping(self, node: yaml.MappingNode) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own = []
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise lossy(f"The key on {_line(key)} is not text.", "Put it in quotes.")
            self.build(key)
            value = self.build(item)
            if key.tag != _TAG + "merge":
                own.append((key.value, value))
                continue
            for defaults in value if isinstance(value, list) else [value]:
                if not isinstance(defaults, dict):
                    raise ValueError(f"<< on {_line(key)} must merge mappings")
                merged |= {name: defaults[name] for name in defaults if name not in merged}
        return merged | unique_keys(own)

    def _count(self, node: yaml.Node) -> None:
        self._aliased += node in self._seen
        self._seen.add(node)
        self._characters += len(node.value)
        check_size(self._characters)
        if self._aliased > _MAX_ALIASED:
            raise ToolError(
                "TOO_LARGE",
                f"The YAML's aliases expand to more than {_MAX_ALIASED:,} values.",
                next="Remove the aliases that repeat other aliases.",
            )


def _line(node: yaml.Node) -> str:
    return f"line {node.start_mark.line + 1}"
