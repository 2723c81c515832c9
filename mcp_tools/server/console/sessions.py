"""A session is a token, stored under a key that only the browser's cookie holds.

So any replica can check the token anew on each request, and the store alone reveals nothing.
"""

import json
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import anyio
from cryptography.fernet import Fernet

from mcp_tools.access.openid import Grant, OpenIdClient
from mcp_tools.common.text import digest
from mcp_tools.errors import AccessError
from mcp_tools.state import Store
from mcp_tools.tool import Caller, Json

Identify = Callable[[str], Awaitable[Caller]]

_LIFETIME = 12 * 3600
"""Seconds. An idempotency key lasts longer, so a form that is sent again never runs twice."""
_RENEWAL_SECONDS = 20
"""How long other requests wait for the one that renews a token, whose replica may have died."""


class LapsedError(AccessError):
    """A session's token has expired, and only a visit to the issuer can bring another."""


@dataclass(frozen=True)
class Sessions:
    """The sessions, as one area sees them: `identify` refuses those who may not use that area.

    A pasted token is stored as its sealed text. A login at the issuer is a record with the
    `sealed` grant, whose `caller` it is, when it `ends`, and until when it is `held` for a renewal.
    """

    store: Store
    identify: Identify
    openid: OpenIdClient | None = None

    async def open(self, token: str, cookie: str) -> str:
        """Start a session with a pasted token, in place of that of `cookie`.

        Returns its cookie. A session of the same token goes on, so that its open forms still work.
        Raises `AccessError`.
        """
        await self.identify(token)
        record = await self.store.get(self._key(cookie))
        if isinstance(record, str) and _cipher(cookie).decrypt(record).decode() == token:
            return cookie
        await self.close(cookie)
        cookie = secrets.token_urlsafe(32)
        sealed = _cipher(cookie).encrypt(token.encode()).decode()
        await self.store.update(self._key(cookie), lambda _: sealed, _LIFETIME)
        return cookie

    async def open_granted(self, grant: Grant, cookie: str) -> str:
        """The same after a login at the issuer.

        A lapsed session of the same person goes on, so that the forms in their tabs still work.
        """
        caller = await self.identify(grant.token)
        record = await self.store.get(self._key(cookie))
        if isinstance(record, dict) and record["caller"] == caller.id:
            await self._replace_grant(cookie, record, grant)
            return cookie
        await self.close(cookie)
        cookie = secrets.token_urlsafe(32)
        new = {"sealed": _seal(cookie, grant), "caller": caller.id, "ends": time.time() + _LIFETIME}
        await self.store.update(self._key(cookie), lambda _: new, _LIFETIME)
        return cookie

    async def member(self, cookie: str) -> tuple[Caller, str]:
        """Whose session a cookie opens, and the issuer's name for them. Raises `AccessError`."""
        while isinstance(record := await self.store.get(self._key(cookie)), dict):
            grant = Grant(**json.loads(_cipher(cookie).decrypt(record["sealed"])))
            if caller := await self._holder(grant) or await self._renew(cookie, record, grant):
                # A call may outlast this token, and is then checked against the next.
                return replace(caller, check=lambda: self._caller(cookie)), grant.name
            await anyio.sleep(0.05)
        if record is None:
            raise AccessError("There is no such session.")
        return await self.identify(_cipher(cookie).decrypt(record).decode()), ""

    async def close(self, cookie: str) -> None:
        await self.store.update(self._key(cookie), lambda _: None)

    async def _caller(self, cookie: str) -> Caller:
        caller, _ = await self.member(cookie)
        return caller

    async def _holder(self, grant: Grant) -> Caller | None:
        """Whose token it is, or None if it needs renewing."""
        try:
            return await self.identify(grant.token)
        except AccessError as error:
            if error.status != 401:
                raise
            return None

    async def _renew(self, cookie: str, record: Json, grant: Grant) -> Caller | None:
        """Get a new token, and say whose it is. None means that another request is at it."""
        if not (self.openid and grant.refresh_token):
            raise LapsedError("Your session has ended.")
        with anyio.CancelScope(shield=True):
            if not await self._hold(cookie, record):
                return None
            try:
                grant = await self.openid.renew(grant)
            except AccessError as error:
                if error.status == 503:
                    raise
                grant = replace(grant, refresh_token=None)
                raise LapsedError("Your session has ended.") from None
            finally:
                await self._replace_grant(cookie, record, grant)
        return await self.identify(grant.token)

    async def _hold(self, cookie: str, seen: Json) -> bool:
        """Take the right to renew. An issuer ends the login if a refresh token is used twice."""
        if seen.get("held", 0) > time.time():
            return False
        held = seen | {"held": time.time() + _RENEWAL_SECONDS, "by": secrets.token_hex(8)}
        return bool(await self._change(cookie, seen, lambda r: held if r == seen else r) == held)

    async def _replace_grant(self, cookie: str, seen: Json, grant: Grant) -> None:
        changes = {"sealed": _seal(cookie, grant), "held": 0}
        # A session that was closed meanwhile must stay so.
        await self._change(cookie, seen, lambda record: record and record | changes)

    async def _change(self, cookie: str, seen: Json, change: Callable[[Any], Any]) -> Any:
        """Update a record, and leave its end where it is."""
        seconds_left = max(seen["ends"] - time.time(), 0.01)
        return await self.store.update(self._key(cookie), change, seconds_left)

    def _key(self, cookie: str) -> str:
        return f"console:{digest(cookie)}"


def _seal(cookie: str, grant: Grant) -> str:
    return _cipher(cookie).encrypt(json.dumps(asdict(grant)).encode()).decode()


def _cipher(cookie: str) -> Fernet:
    return Fernet(f"{cookie}=")
