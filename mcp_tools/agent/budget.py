"""What one run may spend, what it has spent, and whether it is still getting anywhere."""

from collections.abc import Sequence
from dataclasses import dataclass

import anyio

from mcp_tools.agent.trace import Reason
from mcp_tools.agent.turn import Answer
from mcp_tools.common.text import digest
from mcp_tools.errors import Code, ToolError
from mcp_tools.replies import text_of

_IDLE_TURNS = 10
"""A run ends after this many turns in a row with no new call or result. A few may be polling."""
_FAILING_TURNS = 3
"""It ends sooner where the repeated calls also fail."""


@dataclass(frozen=True)
class Budget:
    turns: int = 20
    """Responses of the model, the last one included."""
    calls: int = 60
    tokens: int = 500_000
    """Input and output over all turns. It is checked after each, so the last may exceed it."""
    seconds: float = 600
    last_turn_seconds: float = 60
    """Extra time for the closing answer, once `seconds` have passed."""


def budget_exceeded(what: str, *, was_running: bool = False) -> ToolError:
    outcome = "The call was stopped, and may have taken effect." if was_running else "Not run."
    return ToolError(
        Code.BUDGET_EXCEEDED,
        f"The budget for {what} is spent. {outcome}",
        next="Call no more tools. Answer with what you have, and say what is left undone.",
        executed="unknown" if was_running else "no",
    )


class Spending:
    """Counts a run's turns, calls and tokens against its budget, and notices repetition."""

    def __init__(self, budget: Budget) -> None:
        self.deadline = anyio.current_time() + budget.seconds
        self.tokens = 0
        self._budget = budget
        self._turns = self._calls = self._idle_turns = self._failing_turns = 0
        self._seen: set[str] = set()

    def count_turn(self, tokens: int) -> None:
        self._turns += 1
        self.tokens += tokens

    def count_answers(self, answers: Sequence[Answer]) -> None:
        self._calls += len(answers)
        outcomes = {
            digest(call.name, call.arguments, text_of(result))
            for call, result in answers
            if not result.is_error
            or result.structured_content["error"]["code"] != Code.LOOP_DETECTED
        }
        is_idle = outcomes <= self._seen
        is_failing = is_idle and all(result.is_error for _, result in answers)
        self._idle_turns = self._idle_turns + 1 if is_idle else 0
        self._failing_turns = self._failing_turns + 1 if is_failing else 0
        self._seen |= outcomes

    def allowance(self) -> tuple[int, Reason]:
        """How many more calls may run, and which budget stops any beyond them."""
        if self.tokens >= self._budget.tokens:
            return 0, Reason.TOKENS
        return max(0, self._budget.calls - self._calls), Reason.CALLS

    def reason_to_end(self) -> Reason | None:
        """Why the next turn must be the last, if it must."""
        budget = self._budget
        reasons = {
            Reason.TIME: anyio.current_time() >= self.deadline,
            Reason.TOKENS: self.tokens >= budget.tokens,
            Reason.CALLS: self._calls > budget.calls,
            Reason.LOOP: self._idle_turns >= _IDLE_TURNS or self._failing_turns >= _FAILING_TURNS,
            Reason.TURNS: self._turns + 1 >= budget.turns,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)
