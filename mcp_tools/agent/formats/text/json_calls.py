"""Calls as JSON objects: bare, fenced, or after Llama's or Mistral's token."""

from mcp_tools.agent.formats.text.base import TextFormat
from mcp_tools.agent.formats.text.cursor import Cursor
from mcp_tools.agent.formats.text.syntax import LINE_START
from mcp_tools.agent.turn import ToolCall
from mcp_tools.common.exact_json import spaced
from mcp_tools.tool import Json

# Loose enough for Python's quotes, and for a call inside a JSON string.
_GAP = r"(?:\s|\\++[nrt])*+"
_QUOTE = r"""\\*+["']"""
_KEY_END = rf"{_QUOTE}{_GAP}:"
_FIELD = rf"{_QUOTE}(?:name|type|id){_KEY_END}[^,{{]*+,{_GAP}"
_CALL = (
    rf"\{{{_GAP}(?:(?:{_FIELD}){{0,3}}+{_QUOTE}a(?=rguments{_KEY_END})"
    rf"|(?:{_FIELD}){{1,3}}+{_QUOTE}p(?=arameters{_KEY_END}))"
)
"""The start of a call, as opposed to other JSON: it has the key "arguments" or "parameters".

The match ends at that key's first letter, which is the character that `escape` replaces.
"""
_FENCE = r"```(?:json|tool_call)?"
_JSON_OPENER = rf"(?:{_FENCE}\s*+)?(?:\[\s*+)?{_CALL}"


class JsonCalls(TextFormat):
    opener = LINE_START + _JSON_OPENER
    next_opener = _JSON_OPENER
    markers = _CALL

    def take(self, cursor: Cursor) -> list[ToolCall]:
        is_fenced = cursor.take(_FENCE)
        calls = cursor.json_calls()
        while cursor.take(rf";?\s*+(?={_CALL})"):
            calls += cursor.json_calls()
        if is_fenced:
            cursor.expect("```")
        return calls

    def write(self, name: str, arguments: Json) -> str:
        return f"```json\n{self._object(name, 'arguments', arguments)}\n```"

    def _object(self, name: str, key: str, arguments: Json) -> str:
        written = self.escape(spaced(arguments))
        return f'{{"name": "{name}", "{key}": {written}}}'


class Llama(JsonCalls):
    _TOKEN = r"<\|python_tag\|>"

    opener = f"{_TOKEN}|{JsonCalls.opener}"
    next_opener = f"{_TOKEN}|{_JSON_OPENER}"
    allows_parallel = False

    def take(self, cursor: Cursor) -> list[ToolCall]:
        cursor.take(self._TOKEN)
        return super().take(cursor)

    def write(self, name: str, arguments: Json) -> str:
        return self._object(name, "parameters", arguments)


class Mistral(JsonCalls):
    """A server may drop control tokens from the text, so each form is also read without them."""

    _TOKEN = r"\[TOOL_CALLS\]"
    _NAMED = r'[\w.-]++\{(?=["}])'

    opener = f"{_TOKEN}|^{_NAMED}|{JsonCalls.opener}"
    next_opener = f"{_TOKEN}|{_NAMED}|{_JSON_OPENER}"
    markers = f"{_CALL}|(?m:^){_NAMED}"
    result_form = "[TOOL_RESULTS]{}[/TOOL_RESULTS]"

    def take(self, cursor: Cursor) -> list[ToolCall]:
        cursor.take(self._TOKEN)
        if not cursor.sees(r"\w"):
            return super().take(cursor)
        name = cursor.name()
        cursor.take(r"\[CALL_ID\]\w*")
        cursor.take(r"\[ARGS\]")
        return [cursor.json_arguments(name)]

    def write(self, name: str, arguments: Json) -> str:
        return f"[TOOL_CALLS][{self._object(name, 'arguments', arguments)}]"
