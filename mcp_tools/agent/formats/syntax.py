"""Finds the calls in a model's text, and tells them from thoughts, examples and the answer."""

import json
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from mcp_tools.agent.turn import ToolCall, new_call_id
from mcp_tools.common.exact_json import number
from mcp_tools.tool import Json

_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder(parse_float=number)
_CALL_KEYS = {"name", "arguments", "parameters", "id", "type"}

LINE_START = r"^[ \t]*+"

_TAG = "<tool_call>"
_THOUGHT_START = r"<think>|\[THINK\]"
_THOUGHT_END = re.compile(r"</think>|\[/THINK\]")
_QUOTED = r"(?<!`)`++[^`\n]++`++|^>.*"
_CLOSING_FENCE = re.compile(rf"{LINE_START}(`++|~++)[ \t\r]*+$", re.MULTILINE)
_TO_SHOW = "To show an example, put it in a ```text fence."


class MalformedCallError(Exception):
    """A call that cannot be read. The message tells the model why."""


@dataclass
class Cursor:
    """A position in a model's text. It only moves forward, which keeps parsing linear."""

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
        found = self.take(r"[\w.-]+")
        if not found:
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
        values = value if value and isinstance(value, list) else [value]
        return [_json_call(each) for each in values]

    def json_arguments(self, name: str) -> ToolCall:
        if not self.sees(r"\{"):
            raise MalformedCallError("the arguments must be one JSON object")
        return _new_call(name, self.json())

    def _skip_space(self) -> None:
        if space := _SPACE.match(self.text, self.at):
            self.at = space.end()


def _new_call(name: str, arguments: Any) -> ToolCall:
    return ToolCall(new_call_id(), name, arguments)


def _json_call(value: Any) -> ToolCall:
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise MalformedCallError('it must be an object with a "name"')
    # An unknown key may be a misplaced argument, and the tool must not run without it.
    if value.keys() - _CALL_KEYS or value.keys() >= {"arguments", "parameters"}:
        raise MalformedCallError("it must have only a name and one object of arguments")
    return _new_call(value["name"], value.get("arguments", value.get("parameters", {})))


class Parsed(NamedTuple):
    text: str
    """What a person should read: the message without its thoughts and calls."""
    calls: list[ToolCall]
    end: int
    """Where the calls end. The model made up what follows, so it is left out of the history."""


class Syntax(ABC):
    """Finds the calls in a message. They must come last, and either all of them run or none.

    Every syntax reads <tool_call>: a model that was trained on it writes it, whatever it is asked.
    """

    opener: ClassVar[str] = _TAG
    """The pattern that a message's first call begins with."""
    next_opener: ClassVar[str] = _TAG
    """The pattern that each further call begins with."""
    closer: ClassVar[str] = r"\Z"
    """The pattern for what may follow the last call."""
    answer_opener: ClassVar[str] = "(?!)"
    """The pattern that begins the final answer, in which nothing is a call."""

    def take(self, cursor: Cursor) -> list[ToolCall]:
        """Read from an opener to the end of its calls. Raises `MalformedCallError`."""
        return _take_tagged(cursor)

    @abstractmethod
    def write(self, name: str, arguments: Json) -> str: ...

    def example(self) -> str:
        return self.write("TOOL_NAME", {"PARAMETER": "VALUE"})

    def parse(self, text: str) -> Parsed:
        start = at = _after_thought(text, 0) if re.match(rf"\s*(?:{_THOUGHT_START})", text) else 0
        while found := self._landmarks.search(text, at):
            at = found.end()
            match found.lastgroup:
                case "answer":
                    return Parsed(text[at:].strip(), [], len(text))
                case "fence":
                    at = _after_fence(found["fence"], text, at)
                case "thought":
                    at = _after_thought(text, at)
                case "thought_end":
                    # Some templates open the thought themselves, so only its end is in the text.
                    start = start or at
                case "call":
                    cursor = Cursor(text, found.start())
                    calls, problem = self._calls(cursor)
                    if not problem and not cursor.sees(self.closer):
                        if not start and (closed := _THOUGHT_END.search(text, cursor.at)):
                            start = at = closed.end()
                            continue
                        problem = f"Not run: text follows the call, which must be last. {_TO_SHOW}"
                    calls = [replace(call, problem=problem) for call in calls]
                    end = len(text) if problem else cursor.at
                    return Parsed(text[start : found.start()].strip(), calls, end)
        return Parsed(text[start:].strip(), [], len(text))

    def _calls(self, cursor: Cursor) -> tuple[list[ToolCall], str | None]:
        """Read calls up to the first malformed one. What follows it may be part of an argument."""
        calls: list[ToolCall] = []
        while not calls or cursor.sees(f"{_TAG}|{self.next_opener}"):
            began = cursor.at
            try:
                calls += _take_tagged(cursor) if cursor.sees(_TAG) else self.take(cursor)
            except MalformedCallError as error:
                problem = f"Not run: a call in this message is malformed: {error}. {_TO_SHOW}"
                return [*calls, _new_call("", cursor.text[began:])], problem
        return calls, None

    @cached_property
    def _landmarks(self) -> re.Pattern[str]:
        patterns = (
            f"(?P<answer>{self.answer_opener})",
            f"(?P<call>{_TAG}|{self.opener})",
            rf"{LINE_START}(?P<fence>`{{3,}}+(?!.*`)|~{{3,}})",
            f"(?P<thought>{_THOUGHT_START})",
            f"(?P<thought_end>{_THOUGHT_END.pattern})",
            _QUOTED,
        )
        return re.compile("|".join(patterns), re.MULTILINE)


def _after_thought(text: str, at: int) -> int:
    closed = _THOUGHT_END.search(text, at)
    return closed.end() if closed else len(text)


def _after_fence(fence: str, text: str, at: int) -> int:
    closers = _CLOSING_FENCE.finditer(text, at)
    return next((found.end() for found in closers if found[1].startswith(fence)), len(text))


def _take_tagged(cursor: Cursor) -> list[ToolCall]:
    """Read a <tool_call>, whose body is JSON, or Qwen3-Coder's tags, or GLM's.

    Values in tags stay text: only the tool's schema says whether 7 is a number, and the gateway
    decodes by it.
    """
    cursor.expect(_TAG)
    if cursor.sees(r"[{\[]"):
        calls = cursor.json_calls()
    elif cursor.take("<function="):
        calls = [_qwen_coder_call(cursor)]
    else:
        calls = [_glm_call(cursor)]
    cursor.expect("</tool_call>")
    return calls


def _qwen_coder_call(cursor: Cursor) -> ToolCall:
    name, pairs = cursor.name(), []
    cursor.expect(">")
    while cursor.take("<parameter="):
        key, value = cursor.until(">"), cursor.until("</parameter>")
        # The template adds one line break at each end. Any others belong to the value.
        pairs.append((key, value.removeprefix("\n").removesuffix("\n")))
    cursor.expect("</function>")
    return _new_call(name, _distinct(pairs, "<parameter="))


def _glm_call(cursor: Cursor) -> ToolCall:
    name, pairs = cursor.name(), []
    while cursor.take("<arg_key>"):
        key = cursor.until("</arg_key>")
        cursor.expect("<arg_value>")
        pairs.append((key, cursor.until("</arg_value>")))
    return _new_call(name, _distinct(pairs, "<arg_key>"))


def _distinct(pairs: list[tuple[str, str]], key_tag: str) -> Json:
    if any(key_tag in value for _, value in pairs):
        raise MalformedCallError("a value is not closed before the next begins")
    arguments = dict(pairs)
    if len(arguments) < len(pairs):
        raise MalformedCallError("an argument is given twice")
    return arguments
