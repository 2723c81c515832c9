"""Whether the stored credentials are encrypted, and whether the key to them is at hand."""

import os
from collections.abc import Iterator
from functools import partial

from mcp_tools.common.text import counted
from mcp_tools.config import Config
from mcp_tools.doctor.report import Finding, Level
from mcp_tools.errors import StoreError
from mcp_tools.state import Vault
from mcp_tools.state.keys import Keyring
from mcp_tools.state.vault import Survey, settle_if_needed, survey

_SUBJECT = "key"


async def check_encryption(vault: Vault, config: Config) -> list[Finding]:
    unfinished = await _finish_encrypting(vault)
    try:
        found = await survey(vault)
    except StoreError as error:
        file = vault.keys.file
        fix = f"Restore {file}. If it is lost, move it aside and run this again." if file else ""
        return [Finding(Level.BROKEN, _SUBJECT, str(error), fix)]
    if found.locked:
        return [_locked(found, vault.keys, config)]
    if not vault.keys.can_seal:
        return [_no_key(found, config)]
    return [_summary(found, vault.keys), *unfinished, *_warnings(found, vault.keys, config)]


async def _finish_encrypting(vault: Vault) -> list[Finding]:
    """Do what every start does, so that only what that cannot fix is reported."""
    try:
        await settle_if_needed(vault)
    except StoreError as error:
        message = f"The store's files may hold logins in clear or under an earlier key. {error}"
        return [Finding(Level.WARNING, _SUBJECT, message, "Every start tries again.")]
    return []


def _locked(found: Survey, keys: Keyring, config: Config) -> Finding:
    ids = ", ".join(sorted(set(found.locked.values())))
    message = (
        f"{counted(len(found.locked), 'record')} cannot be opened without the key {ids}. "
        f"Keys at hand: {', '.join(keys.known) or 'none'}."
    )
    restore = f", or restore {keys.file}" if keys.file else ""
    fix = (
        f"Give it as [state] key or in old_keys{restore}. If it is lost for good, run "
        f"`{config.command('key', 'reset')}`, and everyone logs in again."
    )
    return Finding(Level.BROKEN, _SUBJECT, message, fix)


def _no_key(found: Survey, config: Config) -> Finding:
    sources = [*config.servers.values(), *config.apis.values()]
    is_needed = any(source.enabled and source.credential_kind for source in sources)
    message = "[state] key is not set, so no new login or secret can be stored."
    if found.clear:
        message += f" In clear: {counted(len(found.clear), 'record')}."
    elif not is_needed:
        return Finding(Level.OK, _SUBJECT, f"{message} Results are stored in clear.")
    fix = "Make one with `mcp-tools key new`, and give it to every replica as [state] key."
    return Finding(Level.BROKEN if is_needed else Level.WARNING, _SUBJECT, message, fix)


def _summary(found: Survey, keys: Keyring) -> Finding:
    where = f"[state] key ({keys.configured.id})" if keys.configured else keys.file
    counts = [f"{counted(n, 'record')} under the key {id}" for id, n in found.by_key.items()]
    stored = "No credential is stored"
    if counts:
        stored = f"Encrypted: {', '.join(counts)}"
    return Finding(Level.OK, _SUBJECT, f"{stored}. The key's place is {where}.")


def _warnings(found: Survey, keys: Keyring, config: Config) -> Iterator[Finding]:
    warning = partial(Finding, Level.WARNING, _SUBJECT)
    rotate = f"`{config.command('key', 'rotate')}`"
    wanted = keys.configured.id if keys.configured else found.key_in_use
    if {found.key_in_use, *found.by_key} - {wanted, None}:
        fix = f"Once every running gateway has the new key, run {rotate}."
        message = f"The change to the key {wanted} is not complete: an earlier one is needed."
        yield warning(message, fix)
    if found.clear:
        yield warning(f"In clear: {counted(len(found.clear), 'record')}.", f"Run {rotate}.")
    if found.damaged:
        yield warning(
            f"Damaged, or not written by a gateway, and so ignored: {', '.join(found.damaged)}.",
            "Their owners must connect again. Check who else can write to the store.",
        )
    file = keys.file
    if file and os.name == "posix" and file.exists() and file.stat().st_mode & 0o077:
        yield warning(f"{file} is open to other users.", "Give it the mode 600.")
