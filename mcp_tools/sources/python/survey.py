"""A look through what a function returned, before any copy of it is made."""

from collections import abc
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel

from mcp_tools.errors import ToolError
from mcp_tools.replies import INLINE_BYTES, MAX_RESULT_BYTES, too_large

_SMALL_BYTES = 20_000
_ATOMS = frozenset({int, float, bool, type(None)})


class Survey:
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
        Survey(_SMALL_BYTES).add(value)
    except ToolError:
        return False
    return not isinstance(value, abc.Iterator)


def _parts(value: Any) -> abc.Iterable[Any]:
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, BaseModel):
        sent = (name for name, field in type(value).model_fields.items() if not field.exclude)
        return [{name: getattr(value, name, None) for name in sent}]
    if is_dataclass(value):
        return [{field.name: getattr(value, field.name, None) for field in fields(value)}]
    return ()
