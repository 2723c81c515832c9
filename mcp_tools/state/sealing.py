"""Records that must come back exactly, and so are encrypted where others would be masked."""

import json

from mcp_tools.common.tasks import in_thread_if
from mcp_tools.errors import VaultError
from mcp_tools.secrets import Scrubber
from mcp_tools.state.vault import Vault

_PREFIX = "sealed:"
_QUICK_CHARACTERS = 100_000


class Sealer:
    """Turns JSON text into what may be stored, and back."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault

    async def seal(self, name: str, text: str, scrubber: Scrubber) -> str | None:
        """Encrypted for this record's name. With no key, it is kept only if it holds no secret."""
        try:
            key = await self._vault.key_in_use()
        except VaultError:
            return None if await _holds_secret(text, scrubber) else text

        def encrypt() -> str:
            return _PREFIX + json.dumps(key.seal(name, text, None))

        return await in_thread_if(len(text) > _QUICK_CHARACTERS, encrypt)

    async def seal_if_secret(self, name: str, text: str, scrubber: Scrubber) -> str | None:
        """For a record whose secrets are all known by now."""
        if await _holds_secret(text, scrubber):
            return await self.seal(name, text, scrubber)
        return text

    async def open(self, name: str, stored: str | bytes | None) -> str | None:
        """None if there is nothing, or its key is gone."""
        text = stored.decode() if isinstance(stored, bytes) else stored
        if text is None or not text.startswith(_PREFIX):
            return text
        try:
            opened: str | None = await self._vault.open(name, json.loads(text[len(_PREFIX) :]))
        except VaultError:
            return None
        return opened


async def _holds_secret(text: str, scrubber: Scrubber) -> bool:
    masked: str = await in_thread_if(len(text) > _QUICK_CHARACTERS, lambda: scrubber.mask(text))
    return masked != text
