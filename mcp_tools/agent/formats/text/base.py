"""What the text formats share: Chat Completions, with everything in the messages' text."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import ClassVar

from mcp import types

from mcp_tools.agent.formats.content import text_and_images
from mcp_tools.agent.formats.openai_chat import OpenAIChat
from mcp_tools.agent.formats.text.syntax import Syntax
from mcp_tools.agent.turn import Answer, ToolCall, Turn
from mcp_tools.replies import compact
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


class TextFormat(OpenAIChat, Syntax):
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
        prompt = {
            "role": "system",
            "content": self.system(system, tools, choice, parallel=parallel),
        }
        # Mistral's templates refuse two messages in a row from one side.
        alternating = [
            run[0] | {"content": _paragraphs(*(message["content"] for message in run))}
            for _, group in groupby(messages, lambda message: message["role"])
            for run in [list(group)]
        ]
        return {"messages": [prompt, *alternating], **self.choice(choice, parallel=parallel)}

    def read(self, response: Json) -> Turn:
        turn = super().read(response)
        if turn.calls:  # The server has taken them out of the text, unasked.
            return replace(turn, messages=self.assistant(turn.text, turn.calls))
        text, calls, end = self.parse(turn.text)
        message = turn.messages[0] | {"content": turn.text[:end]}
        return replace(turn, text=text, calls=calls, messages=[message])

    def assistant(self, text: str, calls: Sequence[ToolCall]) -> list[Json]:
        written = [self.write(call.name, _as_object(call.arguments)) for call in calls]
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


def _as_object(arguments: object) -> Json:
    """The arguments as an object, or an empty one: such a call did not run, as its result says."""
    with suppress(ValueError, RecursionError):
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    return arguments if isinstance(arguments, dict) else {}
