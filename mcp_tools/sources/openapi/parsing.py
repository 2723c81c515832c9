"""From the bytes of a JSON or YAML file to plain values."""

import json
import re
from collections.abc import Iterator
from typing import Any, ClassVar

import yaml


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
