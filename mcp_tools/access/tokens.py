"""Tokens that an operator hands out. Only their hashes are stored."""

import re
import secrets
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta

from mcp_tools.common.text import did_you_mean, digest
from mcp_tools.errors import AccessError, McpToolsError
from mcp_tools.state import Store
from mcp_tools.tool import Caller

TOKEN_PREFIX = "mcpt_"
CALLER_PREFIX = "token:"
_KEY = "token:"
_NAME_KEY = "token-name:"
"""Marks a name as used. It outlives the token, as the name's keys, results and approvals do."""


@dataclass(frozen=True)
class Token:
    name: str
    role: str
    created: str
    expires: str

    @property
    def has_expired(self) -> bool:
        return datetime.fromisoformat(self.expires) <= datetime.now(UTC)


class Tokens:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def create(
        self, name: str, role: str, lifetime: timedelta, *, same_person: bool = False
    ) -> str:
        """Make a token and return its secret. A name is used again only for the `same_person`."""
        if not re.fullmatch(r"\w[\w.@+-]{0,99}", name):
            raise McpToolsError("A token's name is up to 100 letters, digits and . @ + - _")
        earlier = [token for token in await self.all() if token.name == name]
        if not all(token.has_expired for token in earlier):
            raise McpToolsError(f"{name} has a token already. Revoke it, or use another name.")

        def claim(is_taken: bool | None) -> bool:
            if (is_taken or earlier) and not same_person:
                raise McpToolsError(
                    f"{name} has had a token, and a new one would inherit its keys, results and "
                    "approvals. For the same person, add --same-person. Otherwise use another name."
                )
            return True

        await self._store.update(_NAME_KEY + name, claim)
        now = datetime.now(UTC)
        created = now.isoformat(timespec="seconds")
        expires = (now + lifetime).isoformat(timespec="seconds")
        token = Token(name, role, created, expires)
        secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
        await self._store.update(_KEY + digest(secret), lambda _: asdict(token))
        return secret

    async def all(self) -> list[Token]:
        found = (Token(**record) for record in (await self._store.scan(_KEY)).values())
        return sorted(found, key=lambda token: (token.name, token.created))

    async def set_role(self, name: str, role: str) -> None:
        for key in await self._keys_of(name):
            # One that was revoked meanwhile must stay so.
            await self._store.update(key, lambda record: record and record | {"role": role})

    async def revoke(self, name: str) -> None:
        keys = await self._keys_of(name)
        await self._store.update(_NAME_KEY + name, lambda _: True)
        for key in keys:
            await self._store.update(key, lambda _: None)

    async def is_revoked(self, caller_id: str) -> bool:
        """Whether this caller once had a token, and now has none."""
        name = caller_id.removeprefix(CALLER_PREFIX)
        if name == caller_id or not await self._store.get(_NAME_KEY + name):
            return False
        return all(token.name != name for token in await self.all())

    async def identify(self, secret: str) -> Caller:
        record = await self._store.get(_KEY + digest(secret))
        if record is None:
            raise AccessError("The token is unknown, or has been revoked.")
        token = Token(**record)
        if token.has_expired:
            raise AccessError("The token has expired.")
        return Caller(CALLER_PREFIX + token.name, token.role)

    async def _keys_of(self, name: str) -> list[str]:
        records = await self._store.scan(_KEY)
        keys = [key for key, record in records.items() if record["name"] == name]
        if not keys:
            near = did_you_mean(name, (record["name"] for record in records.values()))
            raise McpToolsError(f"There is no token named {name}.{near}")
        return keys
