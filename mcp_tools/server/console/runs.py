"""A run from the console goes on in the background, and has an address of its own.

So Back and Reload only look at it, and any replica can show it or take an answer to its question.
What is stored of it may hold a password, so it is encrypted under the session's cookie.
"""

import base64
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anyio
from cryptography.fernet import Fernet
from mcp.types import CallToolResult

from mcp_tools.common.text import digest
from mcp_tools.errors import Code
from mcp_tools.replies import dump_result, failure, load_result
from mcp_tools.results.pending import interrupted
from mcp_tools.server.console.output import Output
from mcp_tools.server.console.visit import Visit
from mcp_tools.state.claim import POLL_SECONDS, has_lapsed, new_lease
from mcp_tools.tool import Json

_KEPT_SECONDS = 12 * 3600


@dataclass(frozen=True)
class Run:
    """A run as it stands, for a page."""

    form: dict[str, str]
    key: str
    """Its idempotency key."""
    began: float
    output: Output | None
    """None while it is running."""
    question: Json | None
    """The server's question, until a person has answered it."""
    confirmation: Json | None

    @property
    def open_question(self) -> Json | None:
        return None if self.output else self.question


class RunRecord:
    """One run in the store: a small state that changes, and blobs for its form and its result."""

    def __init__(self, visit: Visit, tool: str, id: str) -> None:
        self._store = visit.gateway.store
        self._owner = visit.caller.id
        self._name = f"console-run:{digest(visit.cookie, tool, id)}"
        secret = bytes.fromhex(digest("run", visit.cookie))
        self._cipher = Fernet(base64.urlsafe_b64encode(secret))

    async def begin(self, form: dict[str, str], key: str) -> bool:
        """False if this run is under way already, as after a double click."""
        fresh = {"key": key, "began": time.time(), "lease": new_lease()}
        await self._put("form", json.dumps(form))
        return await self._change(lambda old: old if _is_running(old) else fresh) == fresh

    async def renew(self) -> None:
        await self.note(lease=new_lease())

    async def note(self, **fields: Any) -> None:
        await self._change(lambda old: old | fields)

    async def end(self, result: CallToolResult, confirmation: Json | None) -> None:
        await self._put("result", dump_result(result))
        await self._put("confirmation", json.dumps(confirmation))
        await self.note(has_ended=True)

    async def answer(self, form: dict[str, str]) -> None:
        """Only the first answer to the question that is open is taken."""

        def take(old: Json) -> Json:
            is_open = _is_running(old) and _open_question(old).get("id") == form.get("question", "")
            return old | {"answer": form} if is_open else old

        await self._change(take)

    async def state(self) -> Json:
        return self._opened(await self._store.get(self._name))

    async def wait(self, seconds: float) -> Run | None:
        """The run, once it has ended or has a question, or after so long. None if it is gone."""
        deadline = anyio.current_time() + seconds
        while _is_running(state := await self.state()) and not _open_question(state):
            if anyio.current_time() > deadline:
                break
            await anyio.sleep(POLL_SECONDS)
        if not state or (form := await self._get("form")) is None:
            return None
        output = confirmation = None
        if state.get("has_ended"):
            if (result := await self._get("result")) is None:
                return None
            output = Output.of(load_result(result))
            confirmation = json.loads(await self._get("confirmation") or "null")
        elif has_lapsed(state["lease"]):
            # Under its own code, the page would offer a retry, for which there is no key.
            output = Output.of(failure(interrupted().but(code=Code.INTERNAL)))
        question = _open_question(state) or None
        return Run(json.loads(form), state["key"], state["began"], output, question, confirmation)

    async def _change(self, change: Callable[[Json], Json]) -> Json:
        def change_sealed(sealed: str | None) -> str | None:
            new = change(old := self._opened(sealed))
            return sealed if new == old else self._cipher.encrypt(json.dumps(new).encode()).decode()

        return self._opened(await self._store.update(self._name, change_sealed, _KEPT_SECONDS))

    def _opened(self, sealed: str | None) -> Json:
        state: Json = json.loads(self._cipher.decrypt(sealed)) if sealed else {}
        return state

    async def _put(self, part: str, text: str) -> None:
        sealed = self._cipher.encrypt(text.encode())
        await self._store.put_blob(f"{self._name}:{part}", sealed, _KEPT_SECONDS, self._owner)

    async def _get(self, part: str) -> str | None:
        sealed = await self._store.get_blob(f"{self._name}:{part}")
        return self._cipher.decrypt(sealed).decode() if sealed else None


def _is_running(state: Json) -> bool:
    return bool(state) and not state.get("has_ended") and not has_lapsed(state["lease"])


def _open_question(state: Json) -> Json:
    return {} if state.get("answer") else state.get("question") or {}
