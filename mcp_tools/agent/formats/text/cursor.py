"""A place in a model's text that only moves forward, which keeps parsing linear."""

import json
import re
from dataclasses import dataclass
from typing import Any

from mcp_tools.agent.turn import ToolCall, new_call_id
from mcp_tools.common.exact_json import number

_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder(parse_float=number)
_CALL_KEYS = {"name", "arguments", "parameters", "id", "type"}


class MalformedCallError(Exception):
    """A call that cannot be read. The message tells the model why."""


@dataclass
class Cursor:
    text: str
    at: int

    def sees(self, pattern: str) -> re.Match[str] | None:
        """Match the pattern after any white space, without moving past the match."""
        self._skip_space()
        return re.compile(pattern).match(self.text, self.at)

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := self.sees(pattern):
            self.at = found.end()
        return found

    def expect(self, literal: str) -> None:
        if not self.take(re.escape(literal)):
            raise MalformedCallError(f"{literal} is missing")

    def name(self) -> str:
        if not (found := self.take(r"[\w.-]+")):
            raise MalformedCallError("the tool's name is missing")
        return found[0]

    def until(self, literal: str) -> str:
        """The text as it stands, up to `literal`, which is stepped over."""
        start, end = self.at, self.text.find(literal, self.at)
        if end < 0:
            raise MalformedCallError(f"{literal} is missing")
        self.at = end + len(literal)
        return self.text[start:end]

    def json(self) -> Any:
        self._skip_space()
        try:
            value, self.at = _DECODER.raw_decode(self.text, self.at)
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise MalformedCallError(f"its JSON is not valid ({error})") from None
        return value

    def json_calls(self) -> list[ToolCall]:
        """Read an object with a name and arguments, or a list of them."""
        value = self.json()
        return [_json_call(each) for each in (value if value and type(value) is list else [value])]

    def json_arguments(self, name: str) -> ToolCall:
        if not self.sees(r"\{"):
            raise MalformedCallError("the arguments must be one JSON object")
        return new_call(name, self.json())

    def _skip_space(self) -> None:
        if space := _SPACE.match(self.text, self.at):
            self.at = space.end()


def new_call(name: str, arguments: Any) -> ToolCall:
    return ToolCall(new_call_id(), name, arguments)


def _json_call(value: Any) -> ToolCall:
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise MalformedCallError('it must be an object with a "name"')
    # An unknown key may be a misplaced argument, and the tool must not run without it.
    if value.keys() - _CALL_KEYS or value.keys() >= {"arguments", "parameters"}:
        raise MalformedCallError("it must have only a name and one object of arguments")
    return new_call(value["name"], value.get("arguments", value.get("parameters", {})))
