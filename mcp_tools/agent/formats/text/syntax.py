"""Which part of a message is calls, and which is thought, example or answer."""

import re
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, NamedTuple

from mcp_tools.agent.formats.text.cursor import Cursor, MalformedCallError, new_call
from mcp_tools.agent.turn import ToolCall
from mcp_tools.tool import Json

LINE_START = r"^[ \t]*+"

_THOUGHT_START = r"<think>|\[THINK\]"
_THOUGHT_END = re.compile(r"</think>|\[/THINK\]")
_QUOTED = r"(?<!`)`++[^`\n]++`++|^>.*"
_CLOSING_FENCE = re.compile(rf"{LINE_START}(`++|~++)[ \t\r]*+$", re.MULTILINE)
_TO_SHOW = "To show an example, put it in a ```text fence."


_TAG = "<tool_call>"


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
                return [*calls, new_call("", cursor.text[began:])], problem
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
    return new_call(name, _distinct(pairs, "<parameter="))


def _glm_call(cursor: Cursor) -> ToolCall:
    name, pairs = cursor.name(), []
    while cursor.take("<arg_key>"):
        key = cursor.until("</arg_key>")
        cursor.expect("<arg_value>")
        pairs.append((key, cursor.until("</arg_value>")))
    return new_call(name, _distinct(pairs, "<arg_key>"))


def _distinct(pairs: list[tuple[str, str]], key_tag: str) -> Json:
    if any(key_tag in value for _, value in pairs):
        raise MalformedCallError("a value is not closed before the next begins")
    if len(arguments := dict(pairs)) < len(pairs):
        raise MalformedCallError("an argument is given twice")
    return arguments
