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
_KEY = "token:"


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

    async def create(self, name: str, role: str, lifetime: timedelta) -> str:
        if not re.fullmatch(r"\w[\w.@+-]{0,99}", name):
            raise McpToolsError("A token's name is up to 100 letters, digits and . @ + - _")
        if any(token.name == name and not token.has_expired for token in await self.all()):
            raise McpToolsError(f"{name} has a token already. Revoke it, or use another name.")
        now = datetime.now(UTC)
        times = (moment.isoformat(timespec="seconds") for moment in (now, now + lifetime))
        token, secret = Token(name, role, *times), TOKEN_PREFIX + secrets.token_urlsafe(32)
        await self._store.update(_KEY + digest(secret), lambda _: asdict(token))
        return secret

    async def all(self) -> list[Token]:
        found = (Token(**record) for record in (await self._store.scan(_KEY)).values())
        return sorted(found, key=lambda token: (token.name, token.created))

    async def revoke(self, name: str) -> None:
        records = await self._store.scan(_KEY)
        if not (keys := [key for key, record in records.items() if record["name"] == name]):
            near = did_you_mean(name, (record["name"] for record in records.values()))
            raise McpToolsError(f"There is no token named {name}.{near}")
        for key in keys:
            await self._store.update(key, lambda _: None)

    async def identify(self, secret: str) -> Caller:
        if (record := await self._store.get(_KEY + digest(secret))) is None:
            raise AccessError("The token is unknown, or has been revoked.")
        if (token := Token(**record)).has_expired:
            raise AccessError("The token has expired.")
        return Caller(f"token:{token.name}", token.role)
