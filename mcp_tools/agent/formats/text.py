"""Formats that write calls as text, for models and servers that have no `tools` field."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import ClassVar

from mcp import types

from mcp_tools.agent.formats.base import json_object, text_and_images
from mcp_tools.agent.formats.openai_chat import OpenAIChat
from mcp_tools.agent.formats.syntax import LINE_START, Cursor, MalformedCallError, Parsed, Syntax
from mcp_tools.agent.turn import Answer, ToolCall, Turn
from mcp_tools.common.exact_json import compact, spaced
from mcp_tools.tool import Json

# Text that a server turns into control tokens. Every family's is here, since the format does not
# say which model is behind it.
_CONTROL = (
    r"<(?=[|\uff5c]\S|\w++\|>|/?(?:tool_call|tool_response|tools|arg_key|arg_value|think|function"
    r"|parameter|s|sop|eop|bos|eos|start_of_turn|end_of_turn|SPECIAL_\d+)>|function=|parameter=)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS|TOOL_CONTENT|CALL_ID"
    r"|ARGS|THINK|IMG|IMG_BREAK|IMG_END|PREFIX|MIDDLE|SUFFIX|[gs]?MASK)\])"
)
_DEMANDS = {"auto": "", "required": "Your next message must call a tool."}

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


class TextFormat(OpenAIChat, Syntax):
    """Chat Completions, with the tools, calls and results all in the messages' text."""

    markers: ClassVar[str] = "(?!)"
    """A pattern for the format's own markers. `escape` defuses each match's last character."""
    result_form: ClassVar[str] = "<tool_response>\n{}\n</tool_response>"
    how_to_answer: ClassVar[str] = "When you need no tool, answer in plain words."
    after_results: ClassVar[str] = "If this is enough, answer the user in plain words."
    """Follows the results. Without it, a small model answers them by repeating its call."""
    allows_parallel: ClassVar[bool] = True

    def definition(self, tool: types.Tool, *, strict: bool) -> Json:
        return super().definition(tool, strict=False)

    def choice(self, choice: str, *, parallel: bool) -> Json:
        return {}

    def system(self, system: str, tools: list[Json], choice: str, *, parallel: bool) -> str:
        if not tools:
            return system
        if choice == "none":
            return _paragraphs(system, f"You cannot call a tool now. {self.how_to_answer}")
        listing = "\n".join(self.escape(compact(tool)) for tool in tools)
        how_many = (
            "Calls that do not depend on each other may follow one another."
            if parallel and self.allows_parallel
            else "Make one call at a time."
        )
        return _paragraphs(
            system,
            f"These are your tools:\n<tools>\n{listing}\n</tools>",
            f"To call a tool, end your message with:\n{self.example()}",
            f"{how_many} Then stop: the results come in the next message, in order. "
            + self.how_to_answer,
            _DEMANDS.get(choice, f"Your next message must call {choice}."),
        )

    def request(
        self, system: str, messages: list[Json], tools: list[Json], choice: str, *, parallel: bool
    ) -> Json:
        prompt = self.system(system, tools, choice, parallel=parallel)
        joined: list[Json] = [{"role": "system", "content": prompt}]
        # Mistral's templates refuse two messages in a row from one side.
        for _, group in groupby(messages, lambda message: message["role"]):
            run = list(group)
            joined.append(run[0] | {"content": _paragraphs(*(each["content"] for each in run))})
        return {"messages": joined, **self.choice(choice, parallel=parallel)}

    def read(self, response: Json) -> Turn:
        turn = super().read(response)
        if turn.calls:  # The server has taken them out of the text, unasked.
            return replace(turn, messages=self.assistant(turn.text, turn.calls))
        text, calls, end = self.parse(turn.text)
        message = turn.messages[0] | {"content": turn.text[:end]}
        return replace(turn, text=text, calls=calls, messages=[message])

    def assistant(self, text: str, calls: Sequence[ToolCall]) -> list[Json]:
        written = [self.write(call.name, json_object(call.arguments)) for call in calls]
        return [{"role": "assistant", "content": "\n".join([self.escape(text), *written]).strip()}]

    def results(self, answers: Sequence[Answer]) -> list[Json]:
        texts = (self.result_form.format(self.escape(_shown(result))) for _, result in answers)
        return [self.user("\n".join([*texts, self.after_results]))] if answers else []

    def escape(self, text: str) -> str:
        """Defuse call markers and control tokens, so that an echoed result cannot become a call.

        It uses JSON's own escapes, so JSON text keeps its meaning.
        """
        for pattern in (_CONTROL, self.markers):
            text = re.sub(pattern, lambda m: f"{m[0][:-1]}\\u{ord(m[0][-1]):04x}", text)
        return text


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _shown(result: types.CallToolResult) -> str:
    text, images = text_and_images(result)
    return f"{text}\n[Images cannot be shown to you.]" if images else text


class JsonCalls(TextFormat):
    """Calls as JSON objects, bare or in a code fence."""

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
    """One JSON object, perhaps after Llama's token."""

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
    """Calls after Mistral's token. A server may drop control tokens, so they are optional."""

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


def _label(words: str) -> str:
    """A pattern for a label such as "Action:", which chat models often make bold."""
    return rf"(?:\*\*)?(?:{words})(?:\*\*)?:(?:\*\*)?"


class ReAct(TextFormat):
    """Thought, Action, Action Input and Observation, and at last a Final Answer."""

    opener = LINE_START + _label("Action|Action Input|Observation")
    next_opener = _label("Action")
    closer = rf"\Z|{_label('Observation')}"
    answer_opener = LINE_START + _label("Final Answer")
    markers = r"(?:Thought|Action|Action Input|Observation|Final Answer)(?:\*\*)?:"
    result_form = "Observation: {}"
    how_to_answer = 'When you know the answer, write "Final Answer:" and then the answer.'
    after_results = "If this is enough, give your Final Answer."
    allows_parallel = False

    def choice(self, choice: str, *, parallel: bool) -> Json:
        """Stop before an invented observation. This only saves tokens: parsing drops it too."""
        return {"stop": ["\nObservation:"]}

    def parse(self, text: str) -> Parsed:
        parsed = super().parse(text)
        return parsed._replace(text=parsed.text.removeprefix("Thought:").lstrip())

    def take(self, cursor: Cursor) -> list[ToolCall]:
        if not cursor.take(self.next_opener):
            raise MalformedCallError(
                "it must begin with Action, and only a tool writes Observation"
            )
        name = cursor.name()
        if not cursor.take(_label("Action Input")):
            raise MalformedCallError("Action Input must follow the tool's name")
        is_fenced = cursor.take("```(?:json)?")
        call = cursor.json_arguments(name)
        if is_fenced:
            cursor.expect("```")
        return [call]

    def write(self, name: str, arguments: Json) -> str:
        written = self.escape(spaced(arguments))
        return f"Action: {name}\nAction Input: {written}"

    def example(self) -> str:
        return f"Thought: why you need it\n{super().example()}"


class Hermes(TextFormat):
    """JSON in <tool_call> tags."""

    def write(self, name: str, arguments: Json) -> str:
        call = spaced({"name": name, "arguments": arguments})
        return f"<tool_call>\n{self.escape(call)}\n</tool_call>"


class Glm(TextFormat):
    """A <tool_call> with each argument in tags of its own."""

    def write(self, name: str, arguments: Json) -> str:
        pairs = "".join(
            f"<arg_key>{self._bare(key)}</arg_key>\n<arg_value>{self._bare(value)}</arg_value>\n"
            for key, value in arguments.items()
        )
        return f"<tool_call>{name}\n{pairs}</tool_call>"

    def _bare(self, value: object) -> str:
        text = value if isinstance(value, str) else spaced(value)
        return self.escape(text)


TEXT_FORMATS: dict[str, TextFormat] = {
    "hermes": Hermes(),
    "glm": Glm(),
    "llama": Llama(),
    "mistral": Mistral(),
    "json": JsonCalls(),
    "react": ReAct(),
}
