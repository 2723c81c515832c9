"""A session is a token, stored under a key that only the browser's cookie holds.

So any replica can check the token anew on each request, and the store alone reveals nothing.
"""

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from cryptography.fernet import Fernet

from mcp_tools.common.text import digest
from mcp_tools.errors import AccessError
from mcp_tools.state import Store
from mcp_tools.tool import Caller

Identify = Callable[[str], Awaitable[Caller]]

_LIFETIME = 12 * 3600
"""Seconds. An idempotency key lasts longer, so a form that is sent again never runs twice."""


@dataclass(frozen=True)
class Sessions:
    store: Store
    identify: Identify

    async def open(self, token: str) -> str:
        """Start a session, and return its cookie. Raises `AccessError`."""
        await self.identify(token)
        cookie = new_cookie()
        sealed = _cipher(cookie).encrypt(token.encode()).decode()
        await self.store.update(_key(cookie), lambda _: sealed, _LIFETIME)
        return cookie

    async def caller(self, cookie: str) -> Caller:
        """Whose session a cookie opens. Raises `AccessError`."""
        if (sealed := await self.store.get(_key(cookie))) is None:
            raise AccessError("There is no such session.")
        return await self.identify(_cipher(cookie).decrypt(sealed).decode())

    async def close(self, cookie: str) -> None:
        await self.store.update(_key(cookie), lambda _: None)


def new_cookie() -> str:
    return secrets.token_urlsafe(32)


def _cipher(cookie: str) -> Fernet:
    return Fernet(f"{cookie}=")


def _key(cookie: str) -> str:
    return f"console:{digest(cookie)}"
