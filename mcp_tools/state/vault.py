"""Keeps credentials encrypted in the store, and encrypts them anew after an upgrade or a rotation.

Each record changes in one atomic step, and only if it is still as it was read. So a rotation can
run beside other processes, and can be killed and run again.
"""

import logging
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import anyio

from mcp_tools.errors import StoreError, VaultError
from mcp_tools.state.keys import Key, Keyring, KeySettings, Sealed, is_sealed
from mcp_tools.state.sqlite import SqliteStore
from mcp_tools.state.store import Change, Store

logger = logging.getLogger(__name__)

_ONCE_CLEAR = "oauth:"
"""Version 0.1 stored these records in clear, so here a value in clear is accepted."""
PREFIXES = (_ONCE_CLEAR, "account:")
"""Where the vault's records are, so that a rotation finds them all."""
_NO_SECRET = "oauth:challenge/"
"""What a server asks of a login. It is read and written without the vault."""
KEY_IN_USE = "vault:key"
"""The record that names the key with which every process encrypts. A replica that starts with a
new key goes on with this one, so it writes nothing that the others cannot read."""

_SETTLED = "vault:settled"
"""Names the key in use, once every record is under it and the store's files hold nothing older."""
_FIRST_RETRY_SECONDS = 5
_PENDING_LOGIN_SECONDS = 3600


class Folders(Protocol):
    @property
    def key_file(self) -> Path: ...


# A store's update cannot await, so these end it, and it is tried again once the key is at hand.
class _KeyToSealError(Exception):
    pass


class _KeyToOpenError(Exception):
    def __init__(self, id: str) -> None:
        self.id = id


class Vault:
    """`Store`'s `get`, `update` and `scan`, on values that are encrypted.

    A missing or wrong key raises `VaultError`, and nothing is written. A record that was tampered
    with counts as absent, so that its owner can connect again.
    """

    def __init__(self, store: Store, settings: KeySettings, home: Folders) -> None:
        self.store = store
        self.keys = Keyring(settings, home.key_file if isinstance(store, SqliteStore) else None)
        self._reported: set[str] = set()

    async def get(self, key: str) -> Any:
        return await self.open(key, await self.store.get(key))

    async def scan(self, prefix: str) -> dict[str, Any]:
        stored = await self.store.scan(prefix)
        opened = {name: await self.open(name, value) for name, value in stored.items()}
        return {name: value for name, value in opened.items() if value is not None}

    async def update(self, key: str, change: Change, ttl: float | None = None) -> Any:
        if not key.startswith(PREFIXES):
            raise ValueError(f"A vault's record starts with one of {PREFIXES}, unlike {key!r}.")
        sealer: Key | VaultError | None = self.keys.known.get(await self.store.get(KEY_IN_USE))
        new = None

        def change_sealed(stored: Any) -> Any:
            nonlocal new
            new = change(self._open(key, stored))
            if new is None:
                return None
            if new == self._open(key, stored):
                return stored
            return _to_store(key, stored, new, ttl, sealer)

        while True:
            try:
                written = await self.store.update(key, change_sealed, ttl)
            except _KeyToOpenError as needed:
                await self.keys.require(needed.id)
            except _KeyToSealError:
                sealer = await self._key_or_refusal()
            else:
                await self._follow_rotation(key, written)
                return new

    async def open(self, name: str, stored: Any) -> Any:
        """The value of a record as the store has it."""
        try:
            return self._open(name, stored)
        except _KeyToOpenError as needed:
            await self.keys.require(needed.id)
            return self._open(name, stored)

    async def records(self) -> dict[str, Any]:
        """The vault's records, as the store has them."""
        found: dict[str, Any] = {}
        for prefix in PREFIXES:
            found |= await self.store.scan(prefix)
        return {name: stored for name, stored in found.items() if not name.startswith(_NO_SECRET)}

    async def key_in_use(self) -> Key:
        """The key to encrypt with. Another is taken up only if nothing stored is lost by that."""
        while True:
            id = await self.store.get(KEY_IN_USE)
            if id and (key := await self.keys.find(id)):
                return key
            for stored in filter(is_sealed, (await self.records()).values()):
                await self.keys.require(stored["key_id"])
            newest = (await self.keys.newest()).id
            await self._replace(KEY_IN_USE, id, newest)
            # A first key leaves nothing to encrypt anew, so the next start need not scrub.
            await self._replace(_SETTLED, {"key_id": None}, {"key_id": newest})

    async def reseal(self, name: str, stored: Any, key: Key, ttl: float | None) -> None:
        """Encrypt a record anew, unless it has changed since it was read."""
        if (value := await self.open(name, stored)) is not None:
            await self._replace(name, stored, key.seal(name, value, ttl), ttl)

    async def _key_or_refusal(self) -> Key | VaultError:
        try:
            return await self.key_in_use()
        except VaultError as refusal:
            return refusal

    async def _follow_rotation(self, name: str, written: Any) -> None:
        """Encrypt a record anew if the key in use changed while it was being written."""
        with suppress(StoreError):  # The write itself has succeeded.
            if is_sealed(written) and await self.store.get(KEY_IN_USE) != written["key_id"]:
                await self.reseal(name, written, await self.key_in_use(), _seconds_left(written))

    async def _replace(self, name: str, old: Any, new: Any, ttl: float | None = None) -> None:
        await self.store.update(name, lambda found: new if found == old else found, ttl)

    def _open(self, name: str, stored: Any) -> Any:
        if stored is None or _is_clear(name, stored):
            return stored
        value = None
        if is_sealed(stored):
            key = self.keys.known.get(stored["key_id"])
            if not key:
                raise _KeyToOpenError(stored["key_id"])
            value = key.open(name, stored)
        if value is None and name not in self._reported:
            self._reported.add(name)
            logger.warning("The record %r is ignored: it is damaged, or was put there.", name)
        return value


def _to_store(
    name: str, stored: Any, new: Any, ttl: float | None, sealer: Key | VaultError | None
) -> Any:
    if isinstance(sealer, Key):
        return sealer.seal(name, new, ttl)
    if sealer and _is_clear(name, stored):
        return new  # Otherwise a refresh would spend the login and lose what it got.
    raise sealer or _KeyToSealError()


def _is_clear(name: str, stored: Any) -> bool:
    return stored is not None and name.startswith(_ONCE_CLEAR) and not is_sealed(stored)


def _seconds_left(sealed: Sealed) -> float | None:
    expires = sealed.get("expires")
    return None if expires is None else expires - time.time()


@runtime_checkable
class Scrubbable(Protocol):
    """What the built-in stores can do beyond `Store`."""

    async def seconds_left(self, key: str) -> float | None: ...

    async def scrub(self) -> None: ...


@dataclass
class Survey:
    """The names or numbers of the vault's records, by what opens them."""

    key_in_use: str | None
    by_key: Counter[str] = field(default_factory=Counter)
    locked: dict[str, str] = field(default_factory=dict)
    """The records whose key this process lacks, each with that key's id."""
    clear: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)


async def survey(vault: Vault) -> Survey:
    found = Survey(await vault.store.get(KEY_IN_USE))
    for name, stored in (await vault.records()).items():
        if _is_clear(name, stored):
            found.clear.append(name)
        elif is_sealed(stored) and not await vault.keys.find(stored["key_id"]):
            found.locked[name] = stored["key_id"]
        elif await vault.open(name, stored) is None:
            found.damaged.append(name)
        else:
            found.by_key[stored["key_id"]] += 1
    return found


async def encrypt_old_logins(vault: Vault) -> None:
    """Encrypt what 0.1 stored in clear, and finish a rotation that was cut short.

    It never raises: whoever needs the store or the key is told, and `doctor` says what is left.
    """
    for attempt in count():
        try:
            # Not cancelled, so that even a short command leaves nothing in clear.
            with anyio.CancelScope(shield=True):
                await settle_if_needed(vault)
            await _remind_of_rotation(vault)
            return
        except StoreError as error:
            logger.debug("Stored logins are not known to be encrypted: %s", error)
        except Exception:
            logger.exception("Stored logins are not known to be encrypted")
            return
        await anyio.sleep(_FIRST_RETRY_SECONDS * 2**attempt)


async def settle_if_needed(vault: Vault) -> None:
    """Bring every record under the key in use, unless that is known to be done."""
    if not vault.keys.can_seal:
        return
    if await vault.store.get(_SETTLED) != {"key_id": await vault.store.get(KEY_IN_USE)}:
        await _settle(vault)


async def rotate(vault: Vault) -> None:
    """Encrypt everything with the config's key or, without one, with a key that is made now."""
    for id in (await survey(vault)).locked.values():
        await vault.keys.require(id)
    key = vault.keys.configured or await vault.keys.make()
    await vault.store.update(KEY_IN_USE, lambda _: key.id)
    await _settle(vault)


async def delete_locked(vault: Vault, locked: dict[str, str]) -> None:
    """Give up these records of a `Survey`, unless they have been encrypted anew since."""
    for name, id in locked.items():

        def delete(stored: Any, id: str = id) -> Any:
            return None if is_sealed(stored) and stored["key_id"] == id else stored

        await vault.store.update(name, delete)


async def _remind_of_rotation(vault: Vault) -> None:
    if (key := vault.keys.configured) and await vault.store.get(KEY_IN_USE) not in (None, key.id):
        logger.info("[state] key is not the key in use. `mcp-tools key status` says what to do.")


async def _settle(vault: Vault) -> None:
    await vault.store.update(_SETTLED, lambda _: None)
    while await _reseal_stale(vault):
        pass
    settled = {"key_id": await vault.store.get(KEY_IN_USE)}
    if isinstance(vault.store, Scrubbable):
        await vault.store.scrub()  # Even with no record: a deleted login may never be revoked.
    await vault.store.update(_SETTLED, lambda _: settled)


async def _reseal_stale(vault: Vault) -> bool:
    """Encrypt anew each record that is in clear or under an earlier key. False if none was."""
    records = await vault.records()
    if not records:
        return False
    key = await vault.key_in_use()  # After the scan, so that no record goes back to an older key.
    stale = {
        name: stored
        for name, stored in records.items()
        if not (is_sealed(stored) and stored["key_id"] == key.id)
        and await vault.open(name, stored) is not None
    }
    for name, stored in stale.items():
        await vault.reseal(name, stored, key, await _lifetime(vault.store, name, stored))
    return bool(stale)


async def _lifetime(store: Store, name: str, stored: Any) -> float | None:
    if is_sealed(stored):
        return _seconds_left(stored)
    if isinstance(store, Scrubbable):
        return await store.seconds_left(name)
    return _PENDING_LOGIN_SECONDS if name.startswith("oauth:pending_authorization/") else None
