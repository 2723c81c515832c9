"""Turning what a function returned into a tool result, within the limit on size."""

import base64
import re
from collections import abc
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cached_property, partial
from typing import Any, get_args, get_origin

import mcp_types as types
import pydantic_core
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from mcp_tools.common.exact_json import ARRAYS
from mcp_tools.common.text import digest, shorten
from mcp_tools.errors import Code, ToolError
from mcp_tools.replies import (
    BYTES_META,
    INLINE_BYTES,
    IS_JSON_META,
    MAX_RESULT_BYTES,
    json_values,
    text_of,
    too_large,
    without_surrogates,
)
from mcp_tools.schemas import Shape
from mcp_tools.tool import Json

_SMALL_BYTES = 20_000
_ATOMS = frozenset({int, float, bool, type(None)})
_MAX_YIELDED = 1_000_000
_STREAMS = (abc.Iterator, abc.Iterable, abc.Generator, abc.AsyncIterator, abc.AsyncGenerator)
ANY_VALUE: TypeAdapter[Any] = TypeAdapter(Any)
_to_json = partial(pydantic_core.to_json, bytes_mode="base64", inf_nan_mode="strings")
_BLOCKS = get_args(types.ContentBlock)
_MAY_BE_JSON = re.compile(r'\ufeff?\s*([-0-9"{[]|true|false|null|NaN|Infinity)')


class Returns:
    """A function's return type, which checks each value and writes it as a result."""

    def __init__(self, hint: Any) -> None:
        if (get_origin(hint) or hint) in _STREAMS:
            hint = list[next(iter(get_args(hint)), Any)]  # type: ignore[misc]
        self._is_content = any(
            h in (types.CallToolResult, *_BLOCKS) for h in (hint, *get_args(hint))
        )
        self._adapter: TypeAdapter[Any] = TypeAdapter(hint)

    def schema(self) -> Json | None:
        if self._is_content:
            return None
        try:
            return self._adapter.json_schema(mode="serialization") or None
        except PydanticUserError:
            return None

    def result(self, value: Any) -> types.CallToolResult:
        if isinstance(value, abc.Iterator):
            yielded = Yielded()
            for item in value:
                yielded.add(item)
            value = yielded.items
        try:
            survey = _Survey()
            survey.add(value)
            return self._as_result(self._adapter.validate_python(value), survey.files)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, ("result", *first["loc"])))
            raise _invalid(f"does not match its declared type. {where}: {first['msg']}") from None
        except (ValueError, RecursionError) as error:
            raise _invalid(f"cannot be written as JSON: {error}") from None

    def _as_result(self, value: Any, files: list[bytes]) -> types.CallToolResult:
        if isinstance(value, types.CallToolResult):
            if value.is_error:  # As an error, it gets a code, is masked and is logged as a failure.
                message = text_of(value) or "The tool failed."
                raise ToolError(Code.TOOL_ERROR, message, executed="yes")
            structured = json_values(value.structured_content)
            return value.model_copy(update={"structured_content": structured})
        blocks = value if isinstance(value, list) and value else [value]
        if all(isinstance(block, _BLOCKS) for block in blocks):
            return types.CallToolResult(content=blocks)
        block = _as_text(value, files)
        if not block.meta and self._would_be_misread(value):
            block.meta = {IS_JSON_META: not isinstance(value, str)}
        return types.CallToolResult(content=[block])

    def _would_be_misread(self, value: Any) -> bool:
        """Whether a program would take a string for JSON, or the reverse.

        A stored result has no schema, and a date is sent in quotes though it is declared a string.
        """
        if isinstance(value, str):
            return "string" in self._types and _MAY_BE_JSON.match(value) is not None
        return self._types == {"string"}

    @cached_property
    def _types(self) -> frozenset[str]:
        schema = self.schema()
        return Shape.of(schema).types if schema else frozenset()


class Yielded:
    """A generator's items. It is stopped at the first that is past a limit."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self._survey = _Survey()

    def add(self, item: Any) -> None:
        if len(self.items) == _MAX_YIELDED:
            raise _invalid(f"has more than {_MAX_YIELDED:,} items")
        self._survey.add(item)
        self.items.append(item)


class _Survey:
    """Finds the files in a value, and raises as soon as its JSON is sure to be too large."""

    def __init__(self, room: int = MAX_RESULT_BYTES) -> None:
        self.files: list[bytes] = []
        self._room = room

    def add(self, value: Any) -> None:
        with suppress(RecursionError):  # A model's own serializer may cut a cycle short.
            self._add_all((value,))

    def _add_all(self, values: abc.Iterable[Any]) -> None:
        # The commonest types come first and cost no call, since there may be millions.
        for value in values:
            if type(value) in _ATOMS:
                self._room -= len("0,")
            elif isinstance(value, str):
                self._room -= len(value) + len('"",')
            elif isinstance(value, dict):
                self._room -= sum(map(len, map(str, value))) + len('"":') * len(value)
                self._add_all(value.values())
            elif isinstance(value, bytes | bytearray):
                self._room -= len(value)
                if len(value) > INLINE_BYTES:
                    self.files.append(bytes(value))
            else:
                self._room -= len("0,")
                self._add_all(_parts(value))
            if self._room < 0:
                raise too_large()


def is_small(value: Any) -> bool:
    """Whether it is quicker to write it out than to hand it to a thread."""
    try:
        _Survey(_SMALL_BYTES).add(value)
    except ToolError:
        return False
    return not isinstance(value, abc.Iterator)


def _parts(value: Any) -> abc.Iterable[Any]:
    if isinstance(value, ARRAYS):
        return value
    if isinstance(value, BaseModel):
        sent = (name for name, field in type(value).model_fields.items() if not field.exclude)
        return [{name: getattr(value, name, None) for name in sent}]
    if is_dataclass(value):
        return [{field.name: getattr(value, field.name, None) for field in fields(value)}]
    return ()


def _as_text(value: Any, files: list[bytes]) -> types.TextContent:
    """A value as text. Bytes become base64, and `_meta` lists them, so a model gets handles."""
    if isinstance(value, bytes | bytearray):
        files = [bytes(value)]
    if isinstance(value, str):
        data = value.encode(errors="replace")  # A lone surrogate could not be sent.
    else:
        # A model would write its bytes as UTF-8, or fail to, so it is taken apart first.
        plain = ANY_VALUE.dump_python(value, by_alias=True) if files else value
        try:
            data = _to_json(plain)
        except pydantic_core.PydanticSerializationError:
            data = _to_json(without_surrogates(ANY_VALUE.dump_python(value, by_alias=True)))
    if len(data) - sum(map(len, files)) // 3 > MAX_RESULT_BYTES:
        raise too_large()
    digests = [digest(base64.urlsafe_b64encode(file).decode()) for file in files]
    return types.TextContent(text=data.decode(), _meta={BYTES_META: digests} if files else None)


def _invalid(cause: str) -> ToolError:
    return ToolError(
        Code.INVALID_RESULT,
        f"The tool ran, but its result {shorten(cause, 400)}.",
        next="Do not call it again; tell the user that the tool has a fault.",
        executed="yes",
    )
