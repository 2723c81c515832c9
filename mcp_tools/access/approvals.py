"""Requests for a person's yes, and the answers to them.

waiting ──yes──▶ approved ◀──▶ spent     spent as its call is sent; given back if it was not
   └────────────────┴────────────┴──no──▶ declined, for as long as a request would stand
"""

import json
import re
import secrets
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self, TypedDict

from mcp_tools.call import Call
from mcp_tools.common.exact_json import compact, loads
from mcp_tools.common.tasks import in_thread_if
from mcp_tools.common.text import spelt
from mcp_tools.schemas import Shape
from mcp_tools.secrets import MASK, MIN_LENGTH, is_secret_argument, secrets_in_arguments
from mcp_tools.state import Store
from mcp_tools.state.sealing import Sealer
from mcp_tools.tool import Json

_PASSWORD = re.compile(r"pass|pw", re.IGNORECASE)
_FLAG = re.compile(r"--?[\w.-]+")
_COULD_BE_CODE = re.compile(r"[\s;|&<>()`]")
_AFTER_A_LABEL = r"""(?:[=:]|\b(?i:bearer|basic|token)|--[\w-]{1,100}) ?["']?"""
"""Where a short secret is hidden. Elsewhere, `postgres` may be the name of a database."""
_UNMISTAKABLE = 20
"""A secret this long is hidden wherever it stands in its text."""

_PREFIX = "approval:"
_ID_LENGTH = 10
_EVENTS_KEPT = 6

State = Literal["waiting", "approved", "spent", "declined"]
Verdict = Literal["approved", "declined", "withdrawn"]
Act = Verdict | Literal["sent"]
_STATE_AFTER: dict[Act, State] = {"approved": "approved", "sent": "spent"}


def concealed(value: Any, shape: Shape, names: tuple[str, ...] = ()) -> Any:
    """A copy with each secret replaced by its length. `names` are the keys that lead to it.

    All else is left for a person to judge. The log hides more: whole objects, and a secret's text
    wherever it recurs. Here that would let a caller hide what a call does, by naming it a password.
    """
    match value:
        case dict():
            return {
                key: concealed(item, shape.field(key), (*names, _label(key, value)))
                for key, item in value.items()
            }
        case list():
            return [
                concealed(item, shape.item(index), (*names, *_flag(before, item)))
                for index, (before, item) in enumerate(pairwise([None, *value]))
            ]
        case bool() | float() | None:
            return value
    if shape.keyword("format") == "password" or any(_is_secret(name, value) for name in names):
        return _mask(str(value))
    return _within(value) if isinstance(value, str) else value


def _label(key: str, table: dict[str, Any]) -> str:
    """What a value is called, as in {"name": "DB_PASSWORD", "value": "…"}."""
    return str(table.get("name", table.get("key", key))) if key == "value" else key


def _flag(before: object, item: object) -> list[str]:
    """The flag whose value an item of a command line is, if any."""
    is_value = _FLAG.fullmatch(str(before)) and not str(item).startswith("--")
    return [str(before).lstrip("-")] if is_value else []


def _is_secret(name: str, value: object) -> bool:
    """Whether to hide a value. A short one, as in `token: "USDC"`, only if named a password."""
    could_be_a_token = isinstance(value, str) and len(value) >= MIN_LENGTH
    return is_secret_argument(name, value) and (could_be_a_token or bool(_PASSWORD.search(name)))


def _within(text: str) -> str:
    """A URL, a command or a document, without the secrets that it labels as such."""
    is_json = text.lstrip().startswith("{")
    for secret in sorted(secrets_in_arguments(text), key=len, reverse=True):
        if is_json or not _COULD_BE_CODE.search(secret):
            label = _AFTER_A_LABEL if len(secret) < _UNMISTAKABLE else ""
            text = re.sub(f"({label}){re.escape(secret)}", rf"\1{_mask(secret)}", text)
    return text


def _mask(secret: str) -> str:
    return f"{MASK} ({len(secret):,} characters)"


class Answer(NamedTuple):
    verdict: Verdict | None
    """None if it changed nothing, as the second of two equal answers does."""
    is_in_time: bool
    """Whether it could still decide if the call runs."""


class Event(TypedDict):
    act: Act
    by: str
    at: float


@dataclass(frozen=True)
class Approval:
    id: str
    """Short, for a person to type. The model sees it, and it comes again when the call does."""
    token: str
    """Ties a yes to this very request. The model never sees it."""
    fingerprint: str
    caller: str
    tool: str
    risk: str
    arguments: Json
    expires: float
    state: State = "waiting"
    history: list[Event] = field(default_factory=list)
    """The latest events of this call, oldest first, with those of its earlier requests."""
    input_schema: Json = field(default_factory=dict)
    """It may mark a password, and whoever approves may not have the tool in their catalog."""
    masked: Json | None = None
    """Where the arguments hold a secret, what the record has in their place."""
    sealed: str | None = None
    """The exact arguments, encrypted, if they are masked and there was a key."""

    @property
    def question(self) -> str:
        """The exact call, with every invisible character spelt out."""
        shown = json.dumps(self.arguments, ensure_ascii=False, indent=2)
        return spelt(
            f"Run {self.tool} ({self.risk}) for {self.caller}, with these arguments?\n{shown}"
        )

    @property
    def is_open(self) -> bool:
        """Whether an answer can still decide if its call runs."""
        return self.state in ("waiting", "approved")

    def without_secrets(self) -> Self:
        """A copy with its secrets concealed, to show to someone other than its caller."""
        return replace(self, arguments=concealed(self.arguments, Shape.of(self.input_schema)))

    def after(self, event: Event) -> Self:
        history = [*self.history, event][-_EVENTS_KEPT:]
        return replace(self, state=_STATE_AFTER.get(event["act"], "declined"), history=history)

    def to_record(self) -> Json:
        return asdict(replace(self, arguments=self.masked) if self.masked else self)


class Approvals:
    def __init__(self, store: Store, sealer: Sealer, how_to_approve: Callable[[str], str]) -> None:
        self.how_to_approve = how_to_approve
        """For an id, what to ask the user to do."""
        self.expiry = 900.0
        """Seconds for which a new request stands."""
        self._store = store
        self._sealer = sealer

    async def request(self, call: Call) -> Approval:
        """The request that stands for this very call, or a new one."""
        fingerprint = await self._fingerprint(call)
        new = Approval(
            id=fingerprint[:_ID_LENGTH],
            token=secrets.token_urlsafe(24),
            fingerprint=fingerprint,
            caller=call.caller.id,
            tool=call.tool.name,
            risk=call.tool.risk,
            arguments=call.arguments,
            expires=time.time() + self.expiry,
            input_schema=call.tool.input_schema,
        )
        new = await self._protected(new, call)

        def keep_or_open(old: Approval | None) -> Approval:
            if old is None or old.fingerprint != new.fingerprint:
                return new
            return replace(new, history=old.history) if old.state == "spent" else old

        standing = keep_or_open(await self._change(new, keep_or_open))
        return replace(standing, arguments=call.arguments)

    async def decide(self, approval: Approval, approved: bool) -> bool:
        """Record the answer of the call's own caller. False if it came too late."""
        return (await self.answer(approval, approved, approval.caller)).is_in_time

    async def answer(self, approval: Approval, approved: bool, by: str) -> Answer:
        """A yes settles this request and no other. A no settles whichever stands for the call."""
        now = time.time()
        if approved:
            state = await self._advance(approval, "waiting", Event(act="approved", by=by, at=now))
            verdict: Verdict | None = "approved" if state == "waiting" else None
            return Answer(verdict, is_in_time=state in ("waiting", "approved"))

        def decline(old: Approval | None) -> Approval | None:
            refusal = _no_to(old)
            if refusal is None:
                return old
            declined = (old or approval).after(Event(act=refusal, by=by, at=now))
            return replace(declined, expires=now + self.expiry)

        old = await self._change(approval, decline)
        return Answer(_no_to(old), is_in_time=old is not None and old.is_open)

    async def spend(self, approval: Approval) -> Event | None:
        """Use up an approval. Of several calls that hold it, only one gets a receipt."""
        receipt = Event(act="sent", by=approval.caller, at=time.time())
        state = await self._advance(approval, "approved", receipt)
        return receipt if state == "approved" else None

    async def give_back(self, approval: Approval, receipt: Event) -> None:
        """Undo a `spend` whose call was not sent, unless it was answered or spent again since."""

        def restore(old: Approval | None) -> Approval | None:
            return approval if old and old.history[-1:] == [receipt] else old

        await self._change(approval, restore)

    async def recent(self) -> list[Approval]:
        """Every request that has not expired, oldest first."""
        found = map(_unexpired, (await self._store.scan(_PREFIX)).values())
        opened = [await self._opened(approval) for approval in found if approval]
        return sorted(opened, key=lambda approval: approval.expires)

    async def waiting(self) -> list[Approval]:
        return [approval for approval in await self.recent() if approval.state == "waiting"]

    async def _fingerprint(self, call: Call) -> str:
        """The call's present one, unless a request stands from before its tool was renamed."""
        present, *earlier = call.fingerprints
        for fingerprint in call.fingerprints if earlier else ():
            if _unexpired(await self._store.get(_PREFIX + fingerprint[:_ID_LENGTH])):
                return fingerprint
        return present

    async def _protected(self, approval: Approval, call: Call) -> Approval:
        """The approval with `masked` and `sealed` set, if its arguments hold a secret."""
        scrubber, is_large = call.attempt.scrubber, call.request.is_large
        shown = (await in_thread_if(is_large, approval.without_secrets)).arguments
        masked = await in_thread_if(is_large, lambda: scrubber.mask(shown))
        if masked == approval.arguments:
            return approval
        sealed = await self._sealer.seal(_PREFIX + approval.id, compact(call.arguments), scrubber)
        if not await self._sealer.has_lasting_key():
            # In another process a person must judge by this copy, so a caller may hide no more.
            masked = scrubber.configured.mask(scrubber.credentials.mask(shown))
        return replace(approval, masked=masked, sealed=sealed)

    async def _opened(self, approval: Approval) -> Approval:
        exact = await self._sealer.open(_PREFIX + approval.id, approval.sealed)
        return replace(approval, arguments=loads(exact)) if exact else approval

    async def _advance(self, approval: Approval, before: State, event: Event) -> State | None:
        """Act on this very request if it is in that state. Returns the state that it was in."""

        def state_of(old: Approval | None) -> State | None:
            return old.state if old and old.token == approval.token else None

        def advance(old: Approval | None) -> Approval | None:
            return old.after(event) if old and state_of(old) == before else old

        return state_of(await self._change(approval, advance))

    async def _change(
        self, approval: Approval, change: Callable[[Approval | None], Approval | None]
    ) -> Approval | None:
        """Change the record of this approval's call in one step, and return it as it was."""
        old = None

        def change_record(record: Json | None) -> Json | None:
            nonlocal old
            old = _unexpired(record)
            new = change(old)
            return new.to_record() if new else None

        ttl = max(self.expiry, approval.expires - time.time())
        await self._store.update(_PREFIX + approval.id, change_record, ttl)
        return old


def _no_to(approval: Approval | None) -> Verdict | None:
    """What a no does to this request: it withdraws a yes, and changes nothing after a no."""
    state = approval.state if approval else "waiting"
    if state == "declined":
        return None
    return "withdrawn" if state == "approved" else "declined"


def _unexpired(record: Json | None) -> Approval | None:
    return Approval(**record) if record and record["expires"] > time.time() else None
