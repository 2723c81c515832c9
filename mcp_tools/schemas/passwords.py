"""Arguments that only their schema tells to be secret, such as `pin: SecretStr`."""

from typing import Any
from weakref import WeakKeyDictionary

from cachetools import cached

from mcp_tools.common.exact_json import compact, looks_like_json, parse, scalars
from mcp_tools.schemas.portable import own_names, without_aliases
from mcp_tools.schemas.shape import Shape
from mcp_tools.schemas.walk import MAX_DEPTH
from mcp_tools.secrets import MASK, MIN_PASSWORD_LENGTH
from mcp_tools.tool import Json, Tool

_MAX_PASSWORDS = 100


def takes_a_password(schema: Json) -> bool:
    """Whether it names one anywhere, since a `$ref` may point outside the usual keywords."""
    return '"format":"password"' in compact(schema)


def split_passwords(arguments: Any, tool: Tool) -> tuple[Any, list[str]]:
    """The arguments with each password masked, and the passwords long enough to find in a text."""
    if (shape := _shape_with_passwords(tool)) is None:
        return arguments, []
    taken: list[Any] = []
    masked = _masked(without_aliases(arguments, own_names(shape.properties)), shape, taken)
    return masked, _findable(taken)


def split_misplaced(arguments: Any, tool: Tool) -> tuple[Any, list[str]]:
    """Mask each value that has no place in the schema, since it may be a password, and list them.

    It takes what `split_passwords` gives, for arguments that have not passed their check.
    """
    if (shape := _shape_with_passwords(tool)) is None:
        return arguments, []
    taken: list[Any] = []
    masked = _without_misplaced(arguments, shape, taken)
    return masked, _findable(taken)


def _findable(taken: list[Any]) -> list[str]:
    texts = (str(value) for value in scalars(taken) if type(value) in (str, int))
    return [text for text in texts if len(text) >= MIN_PASSWORD_LENGTH][:_MAX_PASSWORDS]


@cached(WeakKeyDictionary(), key=lambda tool: tool)
def _shape_with_passwords(tool: Tool) -> Shape | None:
    """None if the tool takes no password, so that its arguments need not be walked."""
    return Shape.of(tool.input_schema) if takes_a_password(tool.input_schema) else None


def _masked(value: Any, shape: Shape, taken: list[Any], depth: int = 0) -> Any:
    """A copy of the value with each password masked, and added to `taken`."""
    if shape.keyword("format") == "password" or depth > MAX_DEPTH:
        taken.append(value)
        return MASK
    match value:
        case dict() if "object" not in shape.types:  # It may be one item in place of a list.
            return _masked(value, shape.item(0), taken, depth + 1)
        case dict():
            return {k: _masked(v, shape.field(k), taken, depth + 1) for k, v in value.items()}
        case list() | tuple():
            return [_masked(v, shape.item(i), taken, depth + 1) for i, v in enumerate(value)]
        case str() if "string" not in shape.types and looks_like_json(value):
            if parsed := parse(value):  # The checker would decode it.
                return _masked(parsed.value, shape, taken, depth + 1)
            taken.append(value)  # Broken JSON may hold a password that cannot be found.
            return MASK
    # One item in place of a list, which the call is refused for.
    is_stray_item = shape.item(0).keyword("format") == "password"
    return _masked(value, shape.item(0), taken) if is_stray_item else value


def _without_misplaced(value: Any, shape: Shape | None, taken: list[Any]) -> Any:
    """A copy with each misplaced value masked, and added to `taken`.

    The value of an unknown field has no shape.
    """
    types = shape.types if shape else frozenset()
    if shape and isinstance(value, dict) and "object" in types:
        takes_any = shape.allows_extras or shape.is_free_form
        field = shape.field if takes_any else shape.properties.get
        return {name: _without_misplaced(item, field(name), taken) for name, item in value.items()}
    if shape and isinstance(value, list) and "array" in types:
        return [_without_misplaced(item, shape.item(i), taken) for i, item in enumerate(value)]
    takes_a_scalar = types - {"object", "array", "null"}
    if value is None or (takes_a_scalar and not isinstance(value, dict | list)):
        return value
    taken.append(value)
    return MASK
