"""Fields beside a meta-tool's own: a client's bookkeeping, such as `toolCallId`, or a slip."""

import json
from collections.abc import Collection
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from mcp_tools.tool import Json


def meant_field(key: str, fields: Collection[str]) -> str | None:
    """The field that `key` misspells or abbreviates, as `args`, `q` and `key` do."""
    key = key[:200].lower()
    abbreviated = (field for field in fields if key in (field[0], *field.split("_")))
    return next(iter([*abbreviated, *get_close_matches(key, fields, n=1)]), None)


def without_extras(arguments: Any, fields: Collection[str]) -> Any:
    """Without what a client has added. A near miss stays, so that it is refused and named."""
    if not isinstance(arguments, dict):
        return arguments
    return {
        key: value
        for key, value in arguments.items()
        if key in fields
        or any(meant_field(name.rpartition(".")[2], fields) for name in names_within({key: value}))
    }


def names_within(extras: Json) -> tuple[str, ...]:
    """Their names, and as `params.limit`, those inside any that may wrap the real arguments."""
    names = []
    for key, value in extras.items():
        if isinstance(value, str) and value.lstrip().startswith("{"):
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
        inner = value if isinstance(value, dict) else ()
        names += [key, *(f"{key}.{name}" for name in inner)]
    return tuple(names)
