"""Arguments that only their schema tells to be secret, such as `pin: SecretStr`."""

from typing import Any
from weakref import WeakKeyDictionary

from cachetools import cached

from mcp_tools.common.exact_json import parse, scalars
from mcp_tools.schemas.portable import own_names, without_aliases
from mcp_tools.schemas.shape import Shape
from mcp_tools.schemas.walk import MAX_DEPTH
from mcp_tools.secrets import MASK, MIN_PASSWORD_LENGTH
from mcp_tools.tool import Tool

_MAX_PASSWORDS = 100
_PASSWORD = Shape.of({"format": "password"})


def split_passwords(arguments: Any, tool: Tool) -> tuple[Any, list[str]]:
    """The arguments with each password masked, and the passwords long enough to find in a text."""
    if (shape := _shape_with_passwords(tool)) is None:
        return arguments, []
    taken: list[Any] = []
    masked = _masked(without_aliases(arguments, own_names(shape.properties)), shape, taken)
    texts = (str(value) for value in scalars(taken) if type(value) in (str, int))
    return masked, [text for text in texts if len(text) >= MIN_PASSWORD_LENGTH][:_MAX_PASSWORDS]


@cached(WeakKeyDictionary(), key=lambda tool: tool)
def _shape_with_passwords(tool: Tool) -> Shape | None:
    """None if the tool takes no password, so that its arguments need not be walked."""
    return Shape.of(tool.input_schema) if "password" in scalars(tool.input_schema) else None


def _masked(value: Any, shape: Shape, taken: list[Any], depth: int = 0) -> Any:
    """What does not fit the schema is masked whole, since it may be a password in the wrong place.

    Its call is refused, but logged.
    """
    if shape.keyword("format") == "password" or depth > MAX_DEPTH:
        return _taken(value, taken)
    is_json_text = isinstance(value, str) and value.lstrip().startswith(("{", "["))
    if is_json_text and "string" not in shape.types:  # The checker would decode it.
        parsed = parse(value)
        return _masked(parsed.value, shape, taken, depth + 1) if parsed else _taken(value, taken)
    if isinstance(value, dict) and "object" in shape.types:
        return {k: _masked(v, _field(shape, k), taken, depth + 1) for k, v in value.items()}
    if isinstance(value, list | tuple) and "array" in shape.types:
        return [_masked(v, shape.item(i), taken, depth + 1) for i, v in enumerate(value)]
    is_stray_item = shape.item(0).keyword("format") == "password"
    if is_stray_item or isinstance(value, dict | list | tuple):
        return _taken(value, taken)
    return value


def _field(shape: Shape, name: str) -> Shape:
    is_known = name in shape.properties or shape.allows_extras or shape.is_free_form
    return shape.field(name) if is_known else _PASSWORD


def _taken(value: Any, taken: list[Any]) -> str:
    taken.append(value)
    return MASK
