"""The value that a program gets from a tool's result.

The tool's output schema decides wherever it can, so that the shape never depends on the data.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from mcp.types import CallToolResult, ContentBlock

from mcp_tools.common.exact_json import dump, may_round, number, parse
from mcp_tools.replies import BYTES_META, IS_JSON_META, split_note
from mcp_tools.results.blocks import decoded, encoded, origin_of, shown_text
from mcp_tools.schemas import Shape
from mcp_tools.tool import Json, Tool

WRAPPER_KEYS = ("content", "result", "text")

# Checks JSON without keeping its value. Having a hook in Python also lets other threads run.
_CHECKER = json.JSONDecoder(object_pairs_hook=lambda _: None, parse_float=bool)


class Unparsed(NamedTuple):
    """Text that has yet to be read: it stands for its JSON value, or for itself if it has none."""

    text: str


def value_of(result: CallToolResult, tool: Tool | None) -> Any:
    """A JSON value, with a `Decimal` for each number that a float would round, or else bytes."""
    value = unparsed_value(result, tool)
    if not isinstance(value, Unparsed):
        return value
    parsed = parse(value.text)
    return parsed.value if parsed else value.text


def json_of(result: CallToolResult, tool: Tool | None) -> str | bytes:
    """`value_of` as JSON text, or else bytes. Text that is that JSON already is not copied."""
    value = unparsed_value(result, tool)
    if isinstance(value, Unparsed):
        return _as_json(value.text)
    return value if isinstance(value, bytes) else dump(value)


def unparsed_value(result: CallToolResult, tool: Tool | None) -> Any:
    """`value_of`, with an `Unparsed` in place of a value that has yet to be read from text."""
    data, _ = split_note(result)
    if media := only_media(data):
        return media_value(media)
    return value_in(data, texts_of(data), tool.output_schema if tool else None)


def value_in(data: CallToolResult, texts: list[str], schema: Json | None = None) -> Any:
    """The value in a result's structured content or texts. Stored results follow this rule too."""
    if data.structured_content is not None:
        value = unwrapped(data.structured_content, texts, schema)
        # Many servers round the numbers in structured content, and keep them whole in the text.
        if len(texts) == 1 and not isinstance(value, str) and may_round(texts[0]):
            return Unparsed(texts[0]) if _is_json_of(value, texts[0]) else value
        return value
    if _is_string(data, schema):
        return "\n".join(texts)
    if len(texts) == 1:
        return Unparsed(texts[0])
    return Unparsed("[" + ",".join(map(_as_json, texts)) + "]")


def left_out(result: CallToolResult) -> list[Json]:
    """The images, audio and files that the value lacks, since the result has text as well."""
    data, _ = split_note(result)
    media = _media(data.content)
    return media if len(media) < len(data.content) else []


def texts_of(result: CallToolResult) -> list[str]:
    """The text of each block that has any. Among several, a resource's URI goes above its text."""
    found = [(origin_of(block), shown_text(block)) for block in result.content]
    texts = [(uri, text) for uri, text in found if text is not None]
    if len(texts) == 1:
        return [texts[0][1]]
    return [f"{dump({'uri': uri})}\n{text}" if uri else text for uri, text in texts]


def unwrapped(structured: Any, texts: list[str], schema: Json | None = None) -> Any:
    """Structured content, out of the object that a server put around it because MCP wants one."""
    if not (isinstance(structured, dict) and len(structured) == 1):
        return structured
    [(key, inner)] = structured.items()
    if key not in WRAPPER_KEYS:
        return structured
    if len(texts) == 1 and inner in (texts[0], [{"type": "text", "text": texts[0]}]):
        return texts[0]
    if schema:
        # A model whose one field is `result` can have the same schema, but its text is all of it.
        is_whole = len(texts) == 1 and _is_json_of(structured, texts[0])
        is_wrapper = declares_wrapper(schema) and not is_whole
    elif len(texts) == 1 and _is_json_of(inner, texts[0]):
        is_wrapper = True
    else:
        is_wrapper = key == "result" and (not texts or _lists(inner, texts))
    return inner if is_wrapper else structured


def declares_wrapper(schema: Json) -> bool:
    """Whether this is the `{"result": …}` in which a Python server sends all but an object."""
    match schema:
        case {"x-fastmcp-wrap-result": True}:
            return True
        case {"title": str(title)} if not title.endswith("Output"):
            return False  # It is a model's own schema.
        case {"properties": dict(fields), "required": ["result"]}:
            # A TypeScript server wraps nothing, and its schemas say whether they take other fields.
            return len(fields) == 1 and "additionalProperties" not in schema
    return False


def _is_string(data: CallToolResult, schema: Json | None) -> bool:
    """Whether the tool says that its text is a string, even if it reads as JSON."""
    meta = (data.content[0].meta if len(data.content) == 1 else None) or {}
    if IS_JSON_META in meta:
        return not meta[IS_JSON_META]
    with suppress(AttributeError, TypeError):  # An output schema is not checked, and may be broken.
        return bool(BYTES_META not in meta and schema and Shape.of(schema).types == {"string"})
    return False


def _as_json(text: str) -> str:
    """The text itself if it is JSON, or else a JSON string of it."""
    unmarked = text.removeprefix("\ufeff")
    try:
        _CHECKER.decode(unmarked)
    except (ValueError, RecursionError):
        return dump(text)
    return unmarked


def _is_json_of(value: Any, text: str) -> bool:
    """Whether the text is this value as JSON, but for digits that the value has lost."""
    if isinstance(value, dict) and not text.lstrip("\ufeff \t\r\n").startswith("{"):
        return False  # This spares parsing a long array.
    for read in (float, number):
        parsed = parse(text, read)
        if parsed and parsed.value == value:
            return True
    return False


def _lists(value: Any, texts: list[str]) -> bool:
    """Whether the texts are the value as the Python SDK sends it: a block for each item."""
    items = list(_items(value))
    if len(items) != len(texts):
        return False
    pairs = zip(items, texts, strict=True)
    return all(item == text or _is_json_of(item, text) for item, text in pairs)


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _items(item)
    elif value is not None:
        yield value


def only_media(result: CallToolResult) -> list[Json]:
    """The images, audio and files of a result that has no text. They are then its value."""
    data, _ = split_note(result)
    return _media(data.content) if all(map(encoded, data.content)) else []


def media_value(media: list[Json]) -> Any:
    """Several as a list, an image as its dict, and any other as bytes."""
    if len(media) > 1:
        return media
    if media[0]["type"] == "image":
        return media[0]
    return decoded(media[0]["mimeType"], media[0]["data"])[1]


def _media(blocks: list[ContentBlock]) -> list[Json]:
    media = []
    for block in blocks:
        if found := encoded(block):
            media.append({"type": block.type, "mimeType": found[0], "data": found[1]})
            if uri := origin_of(block):
                media[-1]["uri"] = uri
    return media
