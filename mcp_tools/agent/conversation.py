"""A run's history, kept so that another model, on another API, can take it over."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mcp_tools.agent.formats import find_format
from mcp_tools.agent.formats.content import accepted_name
from mcp_tools.agent.model import Model
from mcp_tools.agent.turn import Answer, ToolCall, Turn
from mcp_tools.common.text import digest
from mcp_tools.tool import Json


class Exchange(NamedTuple):
    model: Model
    turn: Turn
    answers: Sequence[Answer]


def messages_for(model: Model, history: Sequence[str | Exchange]) -> list[Json]:
    """The history as messages for this model.

    Its own turns go back unchanged. Another model's are reduced to their text and calls, since an
    API refuses reasoning that it did not write.
    """
    format = find_format(model.format)
    messages: list[Json] = []
    for place, entry in enumerate(history):
        if isinstance(entry, str):
            messages.append(format.user(entry))
        elif entry.model is model:
            messages += [*entry.turn.messages, *format.results(entry.answers)]
        else:
            answers = [Answer(_portable(call, place), result) for call, result in entry.answers]
            messages += format.assistant(entry.turn.text, [answer.call for answer in answers])
            messages += format.results(answers)
    return messages


def _portable(call: ToolCall, place: int) -> ToolCall:
    """The call with an id and a name that every API takes."""
    return replace(call, id=f"call_{digest(place, call.id)[:24]}", name=accepted_name(call.name))
