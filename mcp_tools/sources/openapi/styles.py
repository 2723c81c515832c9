"""How OpenAPI writes a value into a path, a query, a header or a form."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any
from urllib.parse import quote

from mcp_tools.common.exact_json import compact
from mcp_tools.sources.openapi.operation import Parameter

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
STYLES = {"simple", "label", "matrix", "form", "deepObject", "json", *_DELIMITERS}

_Escape = Callable[[str], str]


def text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else compact(value)


def each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _escape_for(parameter: Parameter) -> _Escape:
    """Only slashes may stay unescaped: a `?`, `&` or `:` could change the request."""
    return partial(quote, safe="/" if parameter.keeps_slashes else "")


def pairs(parameter: Parameter, value: Any) -> list[tuple[str, str]]:
    """The `name=value` pairs of a query, a cookie or a form."""
    name, escape = parameter.name, _escape_for(parameter)
    if parameter.style == "deepObject":
        found = list(bracketed(name, value))
    elif parameter.style == "json" or not parameter.explode:
        return [(escape(name), joined(parameter, value, escape))] if value != [] else []
    elif isinstance(value, dict) and parameter.style != "unstyled":
        found = [(key, v) for key, item in value.items() if item is not None for v in each(item)]
    else:
        found = [(name, item) for item in each(value)]
    return [(escape(key), escape(text(item))) for key, item in found]


def joined(parameter: Parameter, value: Any, escape: _Escape, delimiter: str = ",") -> str:
    """The value as one text. Each item is escaped, so a comma in one stays apart from the rest."""
    if parameter.style == "json":
        return escape(compact(value))
    if parameter.style in _DELIMITERS:
        delimiter = escape(_DELIMITERS[parameter.style])
    if isinstance(value, dict) and parameter.explode:
        return delimiter.join(f"{escape(key)}={escape(text(item))}" for key, item in value.items())
    if isinstance(value, dict):
        value = list(chain.from_iterable(value.items()))
    return delimiter.join(escape(text(item)) for item in each(value))


def vanishes(parameter: Parameter, value: Any) -> bool:
    """Whether it holds a null, or an empty list or object, which `name=value` cannot express."""
    if parameter.style == "json":
        return False
    if not isinstance(value, dict | list):
        return value is None
    if parameter.style == "unstyled":
        return value == []
    items = value.values() if isinstance(value, dict) else value
    return not value or any(vanishes(parameter, item) for item in items)


def in_path(parameter: Parameter, value: Any) -> str:
    if parameter.style == "matrix":
        return "".join(f";{name}={item}" for name, item in pairs(parameter, value))
    if parameter.style == "label":
        delimiter = "." if parameter.explode else ","
        return "." + joined(parameter, value, partial(quote, safe=""), delimiter)
    return joined(parameter, value, _escape_for(parameter))


def bracketed(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from bracketed(f"{name}[{key}]", item)
    elif value is not None:
        yield name, value
