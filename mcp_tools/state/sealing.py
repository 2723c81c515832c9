"""Records that must come back exactly, and so are encrypted where others would be masked."""

import json
import logging
import re
from functools import partial

from mcp_tools.common.tasks import in_thread_if
from mcp_tools.errors import VaultError
from mcp_tools.secrets import Scrubber
from mcp_tools.state.keys import Key
from mcp_tools.state.vault import Vault

logger = logging.getLogger(__name__)

_PREFIX = "sealed:"
_BLOB_PREFIX = b"aes-gcm:"
_BLOB_HEADER = re.compile(_BLOB_PREFIX + rb"([0-9a-f]{8})")
"""With the key's id. A blob in clear starts with JSON."""
_QUICK_LENGTH = 100_000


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

        return await in_thread_if(_is_large(text), encrypt)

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


class SealedBlobs:
    """The store's blobs, encrypted where there is a key.

    Any result may quote a password, and encrypting a large one is quicker than searching it.
    """

    def __init__(self, vault: Vault) -> None:
        self._vault = vault

    async def put_blob(self, key: str, data: bytes, ttl: float, owner: str) -> None:
        if cipher := await self._cipher():
            encrypted = await in_thread_if(_is_large(data), partial(cipher.encrypt, key, data))
            data = b"".join([_BLOB_PREFIX, cipher.id.encode(), encrypted])
        await self._vault.store.put_blob(key, data, ttl, owner)

    async def get_blob(self, key: str) -> bytes | None:
        """None also if its key is gone."""
        data = await self._vault.store.get_blob(key)
        if data is None or not (header := _BLOB_HEADER.match(data)):
            return data
        if not (cipher := await self._vault.keys.find(header[1].decode())):
            return None
        encrypted = memoryview(data)[header.end() :]
        return await in_thread_if(_is_large(data), partial(cipher.decrypt, key, encrypted))

    async def _cipher(self) -> Key | None:
        if not self._vault.keys.can_seal:
            return None
        try:
            return await self._vault.key_in_use()
        except VaultError as error:
            logger.warning("A result is stored in clear. %s", error)
            return None


def _is_large(data: str | bytes) -> bool:
    return len(data) > _QUICK_LENGTH


async def _holds_secret(text: str, scrubber: Scrubber) -> bool:
    masked: str = await in_thread_if(_is_large(text), lambda: scrubber.mask(text))
    return masked != text
