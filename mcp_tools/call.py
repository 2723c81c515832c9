"""One call on its way from a caller to a source."""

import json
import math
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mcp_tools.common.tasks import Slots
from mcp_tools.common.text import digest
from mcp_tools.common.waiting import Waiting
from mcp_tools.secrets import Credentials, secrets_in_arguments
from mcp_tools.tool import Account, Caller, Json, Risk, Tool

if TYPE_CHECKING:
    from mcp.types import (
        ElicitRequestURLParams,
        InputRequest,
        InputResponse,
        InputResponses,
        RequestParamsMeta,
    )

    from mcp_tools.access.approvals import Approval
    from mcp_tools.catalog import Mount, Snapshot
    from mcp_tools.config import Role, SourceConfig

SCRIPT = "script"
"""What a script is called in the log."""


class Channel:
    """The way back to whoever made a call. This one leads nowhere; transports override it."""

    early_answers: "InputResponses | None" = None
    """Answers that came before any question. Only an upstream can judge them."""
    meta: "RequestParamsMeta | None" = None
    """What the client put in its request's `_meta`, apart from the protocol's own entries."""

    async def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Tell the caller how far the call has come."""

    def can_answer(self, question: "InputRequest") -> bool:
        """Whether the client declared the capability that this question needs."""
        return False

    async def ask(self, key: str, question: "InputRequest") -> "InputResponse | None":
        """The client's answer to an upstream's question, or None where it cannot give one."""
        return None

    async def link_completed(self, elicitation_id: str) -> None:
        """Tell the caller that a page which they were asked to open has done its work."""

    async def answered(self) -> bool:
        """Wait while the client has been sent questions in place of a reply. True if it had."""
        return False

    def insists_on_confirming(self, call: "Call") -> bool:
        """Whether this call needs a person's yes, though its tool does not ask for one."""
        return False

    async def invite(self, call: "Call", link: "ElicitRequestURLParams") -> bool | None:
        """Whether a person agreed to open a page of ours, or None where none can say so now."""
        return None

    def carries_a_no(self, call: "Call") -> bool:
        """Whether the request itself holds a person's no, to a question of an earlier round."""
        return False

    async def confirm(self, call: "Call", question: str, token: str) -> bool | None:
        """A person's yes or no, or None where none can be had now. `token` names the request."""
        return None


@dataclass(eq=False)
class Call:
    name: str
    given: Any
    """The arguments as the caller sent them."""
    caller: Caller
    max_risk: Risk = Risk.ADMIN
    idempotency_key: str | None = None
    channel: Channel = field(default_factory=Channel)
    misplaced: tuple[str, ...] = ()
    """Fields that a model put beside `name`, where it should have put them in `arguments`."""
    parent: "Call | None" = None
    """The call or the script that is making this one."""
    is_recheck: bool = False
    """Whether it repeats a script's read, only to see if the result has changed."""

    began: float = field(init=False, default_factory=time.monotonic)
    snapshot: "Snapshot" = field(init=False)
    """The config and the sources that it runs under, fixed once its tool has been found."""
    tool: Tool = field(init=False)
    """Set by the lookup stage."""
    account: Account | None = field(init=False, default=None)
    """Set by the lookup stage, where each caller reaches the source as themselves."""
    arguments: Json = field(init=False)
    """Set by the arguments stage: repaired, and valid."""
    replayed: bool = field(init=False, default=False)
    also_ran_at: float | None = field(init=False, default=None)
    """When the same write last succeeded, if that was just before this one did."""
    approval: "Approval | None" = field(init=False, default=None)
    """Set by the confirmation stage, and spent as the call is sent."""
    deadline: float = field(init=False, default=math.inf)
    """Set by the timeout stage."""
    raise_default_timeout: Callable[[float], None] = field(init=False, repr=False)
    """Set by the timeout stage. Allows this many seconds, unless the config sets a timeout."""
    lacks_an_answer: bool = field(init=False, default=False)
    """Set by the timeout stage, where it is a person and not the source that holds it up."""
    slots: Slots = field(init=False)
    """Set by the concurrency stage."""
    has_nested: bool = field(init=False, default=False)
    """Whether its tool has called another."""
    headers: dict[str, str] = field(init=False, default_factory=dict)
    """Those of an HTTP answer, which a script may need."""
    hidden: list[str] = field(init=False, default_factory=list)
    """The caller's own credentials, which go out with it and must not come back."""
    notes: list[str] = field(init=False, default_factory=list)
    """What the stages have to tell the model, after the result."""
    sent: bool = field(init=False, default=False)
    """Set by the source at the moment from which the call may take effect."""
    _own_secrets: list[str] | None = field(init=False, default=None)

    @classmethod
    def of_script(
        cls, text: str, caller: Caller, max_risk: Risk, key: str | None, channel: Channel
    ) -> "Call":
        script = cls(SCRIPT, {"script": text}, caller, max_risk, key, channel)
        script.tool = Tool(name=SCRIPT, input_schema={}, risk=max_risk)
        return script

    @property
    def is_in_script(self) -> bool:
        return self.parent is not None and not self.parent.tool.pack

    @property
    def was_let_through(self) -> bool:
        """Whether it passed every check, so that a failure is its source's doing."""
        return self.deadline < math.inf

    @property
    def mount(self) -> "Mount":
        return self.snapshot.mounts[self.tool.pack]

    @property
    def credentials(self) -> Credentials:
        """Those that its source may quote: the source's own, and the caller's."""
        return self.mount.credentials.joined_by(self.hidden)

    @property
    def scopes(self) -> "list[tuple[str, Tool | Role | SourceConfig]]":
        """Whose limits it counts against. Narrowest first, so a tool's queue holds up no other."""
        return [
            (f"tool {self.tool.name}", self.tool),
            (f"caller {self.caller.id}", self.snapshot.config.role_of(self.caller)),
            (f"source {self.tool.pack}", self.mount.settings),
        ]

    @property
    def ancestors(self) -> "list[Call]":
        return [self.parent, *self.parent.ancestors] if self.parent else []

    @cached_property
    def opened(self) -> Any:
        """What was given, with JSON strings opened, since a password may be inside one."""
        return _opened(self.given or {})

    @property
    def own_secrets(self) -> list[str]:
        # Not a cached_property, whose lock on Python 3.11 is one for all calls.
        if self._own_secrets is None:
            self._own_secrets = secrets_in_arguments(self.opened)
        return self._own_secrets

    @cached_property
    def waiting(self) -> Waiting:
        """Entered around each wait for a person, which the log leaves out of the call's time."""
        return Waiting(self.parent.waiting if self.parent else None)

    @cached_property
    def attempt(self) -> str:
        """Tells this call from every other, the same call made again included."""
        return secrets.token_hex(8)

    @cached_property
    def intent(self) -> str:
        """The same for the same caller, tool and arguments, even after a credential is rotated."""
        return digest(self.caller.id, self.tool.pack, self.tool.own_name, self.arguments)

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same intent, while the source is unchanged."""
        return digest(self.intent, self.tool.source)


def _opened(value: Any, depth: int = 0) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict) and depth < 8:
        return {name: _opened(item, depth + 1) for name, item in value.items()}
    return value
