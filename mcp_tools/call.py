"""One call: what was asked for, what was admitted, and what has become of it so far."""

import json
import secrets
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Final, Protocol

from mcp_tools.common.exact_json import least_size, looks_like_json
from mcp_tools.common.tasks import QUICK_BYTES, Slots
from mcp_tools.common.text import digest
from mcp_tools.common.waiting import Deadline, Waiting
from mcp_tools.errors import Code, Executed, ToolError
from mcp_tools.secrets import Scrubber
from mcp_tools.tool import Account, Caller, Json, Risk, Tool

if TYPE_CHECKING:
    from mcp.types import (
        ElicitRequestURLParams,
        InputRequest,
        InputResponse,
        InputResponses,
        RequestParamsMeta,
    )

SCRIPT = "script"
"""What a script is called in the log."""


class Channel(Protocol):
    """The way back to whoever made a request."""

    early_answers: "InputResponses | None"
    """Answers that came before any question. Only an upstream can judge them."""
    meta: "RequestParamsMeta | None"
    """What the client put in its request's `_meta`, apart from the protocol's own entries."""
    wants_progress: bool = True
    """If not, `progress` does nothing, and a source need not ask its server for any."""

    @abstractmethod
    async def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Tell the caller how far the call has come."""

    @abstractmethod
    def can_answer(self, question: "InputRequest") -> bool:
        """Whether the client declared the capability that this question needs."""

    @abstractmethod
    async def ask(self, key: str, question: "InputRequest") -> "InputResponse | None":
        """The client's answer to an upstream's question, or None where it cannot give one."""

    @abstractmethod
    async def answered(self) -> bool:
        """Wait while the client has been sent questions in place of a reply. True if it had."""

    @abstractmethod
    async def invite(self, request: "Request", link: "ElicitRequestURLParams") -> bool | None:
        """Whether a person agreed to open a page of ours, or None where none can say so now."""

    @abstractmethod
    async def link_completed(self, elicitation_id: str) -> None:
        """Tell the caller that a page which they were asked to open has done its work."""

    @abstractmethod
    def insists_on_confirming(self, call: "Call") -> bool:
        """Whether this call needs a person's yes, though its tool does not ask for one."""

    @abstractmethod
    def carries_a_no(self, call: "Call") -> bool:
        """Whether the request itself holds a person's no, to a question of an earlier round."""

    @abstractmethod
    async def confirm(self, call: "Call", question: str, token: str) -> bool | None:
        """A person's yes or no, or None where none can be had now. `token` names the approval."""


class Unattended(Channel):
    """The channel of a program, where there is nobody to tell or to ask."""

    early_answers = None
    meta = None

    async def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        pass

    def can_answer(self, question: "InputRequest") -> bool:
        return False

    async def ask(self, key: str, question: "InputRequest") -> "InputResponse | None":
        return None

    async def answered(self) -> bool:
        return False

    async def invite(self, request: "Request", link: "ElicitRequestURLParams") -> bool | None:
        return None

    async def link_completed(self, elicitation_id: str) -> None:
        pass

    def insists_on_confirming(self, call: "Call") -> bool:
        return False

    def carries_a_no(self, call: "Call") -> bool:
        return False

    async def confirm(self, call: "Call", question: str, token: str) -> bool | None:
        return None


@dataclass(eq=False)
class Attempt:
    """What has become of a request so far. It is the only part of a call that changes."""

    waiting: Waiting
    """Entered around each wait for a person, which is not the call's own time."""
    scrubber: Scrubber
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    began: float = field(default_factory=time.monotonic)
    slots: Slots = field(default_factory=Slots)
    """Its places under the concurrency limits, which it lends while it makes calls of its own."""
    notes: list[str] = field(default_factory=list)
    """What the model is told after the result."""
    headers: dict[str, str] = field(default_factory=dict)
    """Those of an HTTP answer, which a script may need."""
    tool: Tool | None = None
    """None until it has been found."""
    has_valid_arguments: bool = False
    """Whether they have passed their check, so that no password is out of its place."""
    reached_source: bool = False
    """Whether it passed every guard, so that a failure is its source's doing."""
    sent: bool = False
    """Whether it may have taken effect."""
    replayed: bool = False
    has_nested: bool = False
    """Whether it has made calls of its own."""
    script_calls: int = 0
    """Those made by all the scripts under it, if it is a root. They share one budget."""
    also_ran_at: float | None = None
    """When the same write last succeeded, if that was just before this one did."""

    def add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


@dataclass(frozen=True, eq=False)
class Request:
    """What a caller asked for, unchecked."""

    name: str
    given: Any
    """The arguments as the caller sent them."""
    caller: Caller
    max_risk: Risk = Risk.ADMIN
    idempotency_key: str | None = None
    channel: Channel = field(default_factory=Unattended)
    parent: "Request | None" = None
    """The call or the script that is making this one."""
    misplaced: tuple[str, ...] = ()
    """Fields that a model put beside `name`, where it should have put them in `arguments`."""
    is_script: bool = False
    """If so, `given` has its text under `script`, and for a saved one, also its `arguments`."""
    is_from_page: bool = False
    """Whether the page of an MCP App made it. Only that may call its server's helpers."""
    is_by_hand: bool = False
    """Whether a person made it in the console, so that it says nothing of a model's search."""
    is_recheck: bool = False
    """Whether it repeats a script's read, only to see if the result has changed."""
    attempt: Attempt = field(init=False, repr=False)

    def __post_init__(self) -> None:
        outer = self.parent.attempt if self.parent else None
        waiting = Waiting(outer.waiting if outer else None)
        scrubber = Scrubber(outer.scrubber if outer else None)
        object.__setattr__(self, "attempt", Attempt(waiting, scrubber))

    @property
    def is_chosen_by_caller(self) -> bool:
        """Whether the caller named this tool, directly or in a script, and no other tool did."""
        return self.parent is None or (self.parent.is_script and not self.parent.is_saved_script)

    @property
    def is_saved_script(self) -> bool:
        return self.is_script and "arguments" in self.given

    @property
    def ancestors(self) -> "list[Request]":
        return [self.parent, *self.parent.ancestors] if self.parent else []

    @property
    def risk(self) -> Risk | None:
        """Its tool's, or a script's ceiling. None while its tool is unknown."""
        if self.is_script:
            return self.max_risk
        return self.attempt.tool.risk if self.attempt.tool else None

    @cached_property
    def is_large(self) -> bool:
        """Whether work on its arguments belongs in a thread, so as to hold up no other call."""
        return least_size(self.given, QUICK_BYTES) > QUICK_BYTES

    @cached_property
    def opened(self) -> Any:
        """What was given, with JSON strings opened, since a password may be inside one."""
        return _opened(self.given or {})


class Call:
    """A request that has been admitted: its tool is allowed, and its arguments are valid.

    A source gets this, and sets `sent` just before the call may take effect.
    """

    def __init__(
        self,
        request: Request,
        tool: Tool,
        arguments: Json,
        *,
        account: Account | None,
        timeout: float,
        has_default_timeout: bool,
    ) -> None:
        self.request: Final = request
        self.name: Final = request.name
        self.caller: Final = request.caller
        self.channel: Final = request.channel
        self.attempt: Final = request.attempt
        self.notes: Final = request.attempt.notes
        self.tool: Final = tool
        self.arguments: Final = arguments
        self.account: Final = account
        """The caller's own, where each caller reaches the source as themselves."""
        self.deadline: Final = Deadline(timeout, request.attempt.waiting)
        self._has_default_timeout: Final = has_default_timeout

    @property
    def sent(self) -> bool:
        return self.attempt.sent

    @sent.setter
    def sent(self, value: bool) -> None:
        self.attempt.sent = value

    def as_script(self, key: str | None) -> Request:
        """The run of the saved script that was admitted. It is this call, so it has its attempt."""
        assert self.tool.script is not None
        text, declared = self.tool.script
        script = replace(
            self.request,
            given={"script": text, "arguments": self.arguments},
            max_risk=declared if self.tool.risk.exceeds(declared) else self.tool.risk,
            idempotency_key=key,
            is_script=True,
        )
        object.__setattr__(script, "attempt", self.attempt)
        return script

    def raise_default_timeout(self, seconds: float) -> None:
        """Allow this many seconds, unless the tool or the config sets a timeout."""
        if self._has_default_timeout:
            self.deadline.allow(seconds)

    @contextmanager
    def in_time(self) -> Iterator[None]:
        """Raise `TIMEOUT` if the block passes the deadline, which all of a call's waits share."""
        with self.deadline.scope() as scope:
            yield
        if not scope.cancelled_caught:
            return
        if self.deadline.lacks_an_answer:
            cause = "finish: its question to the user was not answered in time"
            step = "Call it again when the user is there to answer."
        else:
            cause = f"{'finish' if self.sent else 'start'} within {self.deadline.seconds:g} s"
            step = (
                "Ask for less, or try again later. Whoever runs this gateway can allow more time."
            )
        executed: Executed = "unknown" if self.sent else "no"
        message = f"{self.name} did not {cause}."
        raise ToolError(Code.TIMEOUT, message, next=step, retryable=True, executed=executed)

    @cached_property
    def intents(self) -> list[str]:
        """The same for the same caller, tool and arguments, even after a credential is rotated.

        There is one for each of the tool's names, the present one first, so that what was recorded
        before a rename is found after it.
        """
        tool = self.tool
        return [digest(self.caller.id, tool.pack, own, self.arguments) for own in tool.own_names]

    @cached_property
    def fingerprints(self) -> list[str]:
        """The same for the same intents, while the source and the caller's account stay as is."""
        account = [self.account.id] if self.account and self.account.id else []
        return [digest(intent, self.tool.source, *account) for intent in self.intents]


def _opened(value: Any, depth: int = 0) -> Any:
    if looks_like_json(value):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict) and depth < 8:
        return {name: _opened(item, depth + 1) for name, item in value.items()}
    return value
