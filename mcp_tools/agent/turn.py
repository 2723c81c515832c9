"""What a model said in one response, whatever its API."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from mcp.types import CallToolResult

from mcp_tools.tool import Json


class Stop(StrEnum):
    """Why a response ended. Calls run only after `COMPLETE`."""

    COMPLETE = "complete"
    REFUSAL = "refusal"
    OUTPUT_LIMIT = "output_limit"
    CUT = "cut"


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: Any
    """As the model wrote them: an object, or text that should be JSON."""
    problem: str | None = None
    """Why it is not a call that can be run. The model is told this."""


@dataclass(frozen=True)
class Turn:
    text: str
    calls: Sequence[ToolCall]
    stop: Stop
    messages: Sequence[Json]
    """The response, whole, as it goes back into the conversation."""
    tokens: int | None = None
    """Input and output together, where the API says."""


class Answer(NamedTuple):
    call: ToolCall
    result: CallToolResult


def new_call_id() -> str:
    """For a call that came without one."""
    return f"call_{secrets.token_hex(8)}"
