"""Arguments that only their schema tells to be secret, such as `pin: SecretStr`."""

from typing import Any
from weakref import WeakKeyDictionary

from cachetools import cached

from mcp_tools.common.exact_json import compact, parse, scalars
from mcp_tools.schemas.portable import own_names, without_aliases
from mcp_tools.schemas.shape import Shape
from mcp_tools.schemas.walk import MAX_DEPTH
from mcp_tools.secrets import MASK, MIN_PASSWORD_LENGTH
from mcp_tools.tool import Tool

_MAX_PASSWORDS = 100


def split_passwords(arguments: Any, tool: Tool) -> tuple[Any, list[str]]:
    """The arguments with each password masked, and the passwords long enough to find in a text."""
    if (shape := _shape_with_passwords(tool)) is None:
        return arguments, []
    taken: list[Any] = []
    masked = _masked(without_aliases(arguments, own_names(shape.properties)), shape, taken)
    texts = (str(value) for value in scalars(taken) if type(value) in (str, int))
    return masked, [text for text in texts if len(text) >= MIN_PASSWORD_LENGTH][:_MAX_PASSWORDS]


def mask_misplaced(arguments: Any, tool: Tool) -> Any:
    """Unchecked arguments, with all masked that has no place in the schema and may be a password.

    They come from `split_passwords`, which has bounded their depth.
    """
    shape = _shape_with_passwords(tool)
    return _in_place(arguments, shape) if shape else arguments


@cached(WeakKeyDictionary(), key=lambda tool: tool)
def _shape_with_passwords(tool: Tool) -> Shape | None:
    """None if the tool takes no password, so that its arguments need not be walked."""
    has_any = '"format":"password"' in compact(tool.input_schema)
    return Shape.of(tool.input_schema) if has_any else None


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
        case str() if "string" not in shape.types and value.lstrip().startswith(("{", "[")):
            if parsed := parse(value):  # The checker would decode it.
                return _masked(parsed.value, shape, taken, depth + 1)
            taken.append(value)  # Broken JSON may hold a password that cannot be found.
            return MASK
    # One item in place of a list, which the call is refused for.
    is_stray_item = shape.item(0).keyword("format") == "password"
    return _masked(value, shape.item(0), taken) if is_stray_item else value


def _in_place(value: Any, shape: Shape) -> Any:
    match value:
        case dict() if "object" in shape.types:
            takes_any = shape.allows_extras or shape.is_free_form
            known = value.keys() if takes_any else value.keys() & shape.properties.keys()
            fields = {name: _in_place(value[name], shape.field(name)) for name in known}
            return dict.fromkeys(value, MASK) | fields
        case list() if "array" in shape.types:
            return [_in_place(item, shape.item(index)) for index, item in enumerate(value)]
        case dict() | list():
            return MASK
    takes_a_scalar = shape.types - {"object", "array", "null"}
    return value if takes_a_scalar else MASK
