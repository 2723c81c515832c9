"""Slips in a server's results that lose no meaning, mended before the SDK refuses the whole."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import types
from pydantic import BaseModel, ValidationError

from mcp_tools.tool import Json

logger = logging.getLogger(__name__)

_LEFT_OUT_WHEN_EMPTY = {
    "tools/call": "content",
    "tools/list": "tools",
    "prompts/list": "prompts",
    "prompts/get": "messages",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "resources/read": "contents",
}
_ITEMS: dict[str, type[BaseModel]] = {
    "prompts": types.Prompt,
    "resources": types.Resource,
    "resourceTemplates": types.ResourceTemplate,
}


async def mend_slips(message: Any, call_next: Callable[[Any], Awaitable[Json]]) -> Json:
    """Client middleware."""
    result = await call_next(message)
    if message.method == "initialize":
        return _handshake(result)
    field = _LEFT_OUT_WHEN_EMPTY.get(message.method)
    if field is None or result.get("resultType") not in (None, "complete"):
        return result
    # Go and PHP write an empty list as null, and an empty object as a list.
    result = {field: []} | _without_nulls(result)
    if result.get("_meta") == []:
        del result["_meta"]
    if field in _ITEMS and isinstance(result[field], list):
        result[field] = [item for sent in result[field] if (item := _item(sent, _ITEMS[field]))]
    return result


def _handshake(result: Json) -> Json:
    declared, about = _as_object(result.get("capabilities")), _as_object(result.get("serverInfo"))
    return result | {
        "capabilities": {
            name: _as_object(has) for name, has in declared.items() if has is not False
        },
        "serverInfo": {"name": ""} | about | {"version": str(about.get("version", ""))},
    }


def _item(sent: Any, model: type[BaseModel]) -> Json | None:
    """One broken item must not cost the rest of its list."""
    item = _as_object(sent)
    if address := item.get("uri") or item.get("uriTemplate"):
        item.setdefault("name", address)
    try:
        model.model_validate(item)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        logger.warning("Skipped %.200r: its %s is wrong: %s", sent, where, first["msg"])
        return None
    return item


def _as_object(value: Any) -> Json:
    return _without_nulls(value) if isinstance(value, dict) else {}


def _without_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
