"""The SDK's OAuth records, kept in our store, and their tokens kept out of logs."""

from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress

from mcp.client.oauth import StoredTokens, StoreKey
from pydantic import ValidationError

from mcp_tools.errors import StoreError
from mcp_tools.logs import hide_in_logs
from mcp_tools.secrets import MIN_LENGTH
from mcp_tools.state import Store

_tokens: defaultdict[str, deque[str]] = defaultdict(lambda: deque(maxlen=12))


def tokens_of(server: str) -> Iterable[str]:
    """The latest tokens of a server's login, which it may quote."""
    return _tokens.get(server, ())


class TokenStore:
    """The SDK builds its lock on `compare_and_set`, so one process at a time spends a refresh
    token, and the others read what it got."""

    def __init__(self, server: str, store: Store) -> None:
        self._tokens = _tokens[server]
        self._store = store
        self._last_seen: str | None = None

    async def get(self, key: StoreKey) -> str | None:
        try:
            value: str | None = await self._store.get(f"oauth:{key}")
        except StoreError:
            if self._last_seen:
                raise
            return None  # Most servers need no login, and must not fail with the store.
        self._see(key, value)
        return value

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        matched = False

        def swap(old: str | None) -> str | None:
            nonlocal matched
            matched = old == expected
            return value if matched else old

        self._see(key, value)
        await self._store.update(f"oauth:{key}", swap, ttl)
        return matched

    def _see(self, key: StoreKey, value: str | None) -> None:
        if key.kind != "tokens" or value is None or value == self._last_seen:
            return
        self._last_seen = value
        with suppress(ValidationError):  # The SDK reports a damaged record.
            if tokens := StoredTokens.model_validate_json(value).tokens:
                secret = tokens.client.client_secret if tokens.client else None
                self._hide(tokens.access_token, tokens.refresh_token, secret)

    def _hide(self, *secrets: str | None) -> None:
        new = {text for text in secrets if text and len(text) >= MIN_LENGTH} - set(self._tokens)
        self._tokens.extend(new)
        hide_in_logs(new, lasting=True)
