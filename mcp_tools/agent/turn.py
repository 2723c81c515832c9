"""The record of a run, whatever the model's API: its turns, their calls, and why it ended."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from mcp.types import CallToolResult

from mcp_tools.replies import text_of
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
    """What a model said in one response."""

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


class Reason(StrEnum):
    """Why a run ended."""

    ANSWERED = "answered"
    TURNS = "turns"
    CALLS = "calls"
    TOKENS = "tokens"
    TIME = "time"
    LOOP = "loop"
    REFUSAL = "refusal"
    OUTPUT_LIMIT = "output_limit"
    MODEL_FAILED = "model_failed"


@dataclass(frozen=True)
class ModelStep:
    """One request to a model: its turn, or why there is none."""

    model: str
    turn: Turn | None
    seconds: float
    error: str | None = None

    def to_dict(self) -> Json:
        outcome: Json = {"error": self.error}
        if self.turn:
            outcome = {"text": self.turn.text, "stop": self.turn.stop, "tokens": self.turn.tokens}
        return {"model": self.model, **outcome, "seconds": self.seconds}


@dataclass(frozen=True)
class CallStep:
    """One tool call, and its result."""

    call: ToolCall
    result: CallToolResult
    seconds: float

    @property
    def error(self) -> Json | None:
        return self.result.structured_content["error"] if self.result.is_error else None

    def to_dict(self) -> Json:
        outcome = {"error": self.error} if self.error else {"result": text_of(self.result)}
        call = {"id": self.call.id, "tool": self.call.name, "arguments": self.call.arguments}
        return {**call, **outcome, "seconds": self.seconds}


Step = ModelStep | CallStep


@dataclass(frozen=True)
class Run:
    answer: str
    """Partial, or empty, unless the reason is `ANSWERED`."""
    reason: Reason
    steps: list[Step]
    tokens: int

    def to_dict(self) -> Json:
        steps = [step.to_dict() for step in self.steps]
        return {"answer": self.answer, "reason": self.reason, "tokens": self.tokens, "steps": steps}
