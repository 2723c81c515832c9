"""The shape of a result: its keys and types, without its values.

Few tools declare what they return, so it is learned from each caller's last result.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import anyio
import anyio.to_thread
import pydantic_core
from mcp.types import CallToolResult

from mcp_tools.common.exact_json import dump, looks_like_json
from mcp_tools.common.tasks import WriteBehind
from mcp_tools.common.text import digest, shorten
from mcp_tools.errors import StoreError
from mcp_tools.results.blocks import weight
from mcp_tools.results.paging import size
from mcp_tools.results.value import WRAPPER_KEYS, Unparsed, declares_wrapper, unparsed_value
from mcp_tools.schemas.shape import TYPE_NAMES, Shape
from mcp_tools.state import Store
from mcp_tools.state.store import syncing_later
from mcp_tools.tool import Caller, Json, Tool

_SAMPLED_ITEMS = 50
_SAMPLED_CHARACTERS = 200_000
_WEIGHED_BYTES = 200
_MOST_FIELDS = 100
_FIELDS_THAT_FIT = 30
_DEEPEST = 5
_MEMORY_SECONDS = 30 * 24 * 3600
_LEARNING_SECONDS = 1
_READING_SECONDS = 0.5
"""A search does without a shape rather than wait for a store that hangs."""
_FIELD_NAME = re.compile(r"[^\W\d][\w -]{0,39}|[$@_]\w+")
_MEDIA = {"type", "data", "mimeType"}
_NAMES = TYPE_NAMES | {bytes: "bytes", type(...): "{…}"}


def shape_of(value: Any, limit: int = 500) -> str:
    """A value's shape, as deep as fits: `{total: integer, rows: [{note?: string|null}]}`."""
    for depth in range(_DEEPEST, 1, -1):
        if size(text := _shape([value], depth)) <= limit:
            return text
    return shorten(text, limit)


def _shape(values: Sequence[Any], depth: int) -> str:
    """One shape for all the values that stand in the same place."""
    objects = [value for value in values if isinstance(value, dict)]
    arrays = [value for value in values if isinstance(value, list)]
    parts = [_object(objects, depth)] if objects else []
    if arrays:
        items = list(islice(chain.from_iterable(arrays), _SAMPLED_ITEMS))
        parts.append(f"[{_shape(items, depth - 1) if depth > 0 else '…'}]")
    found = {type(value) for value in values} - {dict, list}
    return "|".join([*parts, *dict.fromkeys(_NAMES[kind] for kind in _NAMES if kind in found)])


def _object(objects: list[Json], depth: int) -> str:
    keys = list(dict.fromkeys(islice(chain.from_iterable(objects), 100 * _SAMPLED_ITEMS)))
    if depth <= 0 and keys:
        return "{…}"
    if sum(not _FIELD_NAME.fullmatch(key) for key in keys) > len(keys) / 2:
        # The keys are data, such as ids or dates.
        every = chain.from_iterable(item.values() for item in objects)
        return f"{{…: {_shape(list(islice(every, _SAMPLED_ITEMS)), depth - 1)}}}"
    fields = []
    for key in keys[:_MOST_FIELDS]:
        values = [item[key] for item in objects if key in item]
        name = key if _FIELD_NAME.fullmatch(key) else dump(key)
        fields.append(f"{name}{'?' * (len(values) < len(objects))}: {_shape(values, depth - 1)}")
    return f"{{{', '.join(fields)}}}"


def declared_shape(tool: Tool) -> str | None:
    """The shape in a tool's output schema, unless that is just "some text" or "some object"."""
    if not tool.output_schema:
        return tool.returns
    with suppress(AttributeError, TypeError):  # An output schema is not checked, and may be broken.
        shape = Shape.of(tool.output_schema)
        if len(shape.properties) == 1 and shape.properties.keys() <= set(WRAPPER_KEYS):
            [inner] = shape.properties.values()
            if not (inner.properties or inner.item(0).properties):
                return None
            if "content" in shape.properties and inner.item(0).properties.keys() >= _MEDIA:
                return None  # It describes the content blocks, and a script gets what they hold.
            if declares_wrapper(tool.output_schema):
                shape = inner
        return shape_of_schema(shape)
    return None


def shape_of_schema(shape: Shape) -> str | None:
    """A schema's shape, or None if that is just "some object" or "some list"."""
    text = shape_of(_example(shape))
    return None if text in ("{}", "[{}]", "[]", "null", "[null]") else text


def _example(shape: Shape, depth: int = _DEEPEST, used: int = 0) -> Any:
    """A value of the schema's shape. An inner object that has no room stands as `...`.

    `used` counts the fields of the objects around it.
    """
    if shape.properties:
        total = used + len(shape.properties)
        if depth <= 0 or (used and total > _FIELDS_THAT_FIT):
            return ...
        fields = islice(shape.properties.items(), _MOST_FIELDS)
        return {name: _example(field, depth - 1, total) for name, field in fields}
    if shape.types - {"null"} == {"array"}:
        return [_example(shape.item(0), depth - 1, used)] if depth > 0 else []
    samples = {"object": {}, "string": "", "number": 0.5, "integer": 0, "boolean": True}
    return next((sample for kind, sample in samples.items() if kind in shape.types), None)


class Shapes:
    """Learns the shapes of results. It works a moment later and in a thread, so no call waits."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unlearned: dict[tuple[str, ...], tuple[CallToolResult, Tool]] = {}
        """The largest result of each caller and tool since the last were learned."""
        self._being_learned: dict[tuple[str, ...], tuple[CallToolResult, Tool]] = {}
        self._queue: WriteBehind[object] = WriteBehind(self._write, delay=_LEARNING_SECONDS)

    def note(self, caller: Caller, tool: Tool, result: CallToolResult) -> None:
        whose = _whose(caller, tool)
        earlier = self._unlearned.get(whose)
        if earlier is None:
            self._queue.add(whose)
        elif weight(result, _WEIGHED_BYTES) < weight(earlier[0], _WEIGHED_BYTES):
            return  # The last page of a list is often empty, and would show nothing of its rows.
        self._unlearned[whose] = result, tool

    async def last(self, caller: Caller, tool: Tool) -> str | None:
        """The shape of this caller's last result. It reads the store once, and writes nothing."""
        whose = _whose(caller, tool)
        noted = self._unlearned.get(whose) or self._being_learned.get(whose)
        stored: str | None = None
        with anyio.move_on_after(_READING_SECONDS), suppress(StoreError):
            stored = await self._store.get(_key(*whose))
        if not noted:
            return stored
        return _keeping(await anyio.to_thread.run_sync(shape_of_result, *noted))(stored)

    async def keep_learning(self) -> None:
        await self._queue.run()

    async def learn(self) -> None:
        await self._queue.flush()

    async def _write(self, _: object) -> None:
        results, self._unlearned = self._unlearned, {}
        self._being_learned = results
        try:
            shapes = await anyio.to_thread.run_sync(
                lambda: [shape_of_result(*noted) for noted in results.values()]
            )
            with syncing_later():
                for whose, shape in zip(results, shapes, strict=True):
                    await self._store.update(_key(*whose), _keeping(shape), _MEMORY_SECONDS)
        finally:
            self._being_learned = {}


def _keeping(shape: str) -> Callable[[str | None], str]:
    """An update to this shape, unless it has an empty list where the known one shows its rows."""
    return lambda known: known if known and "[]" in shape and "[]" not in known else shape


def _whose(caller: Caller, tool: Tool) -> tuple[str, ...]:
    """What a shape is kept under. A saved script's text counts, since it may be replaced."""
    return caller.id, tool.pack, tool.own_name, *([tool.script.text] if tool.script else [])


def _key(*whose: str) -> str:
    return f"shape:{digest(*whose)}"


def shape_of_result(result: CallToolResult, tool: Tool) -> str:
    value = unparsed_value(result, tool)
    if isinstance(value, Unparsed):
        return _shape_of_json(value.text) or "string"
    if looks_like_json(value):
        inside = _shape_of_json(value)
        return f"string of JSON: {inside}" if inside else "string"
    return shape_of(value)


def _shape_of_json(text: str) -> str | None:
    """The shape of a JSON text, judged by its start. None if it is not JSON."""
    start = text[:_SAMPLED_CHARACTERS].removeprefix("\ufeff")
    try:
        sample = pydantic_core.from_json(start, allow_partial=len(text) > _SAMPLED_CHARACTERS)
    except (ValueError, TypeError):  # The latter is for a lone surrogate.
        return None
    return shape_of(sample)
