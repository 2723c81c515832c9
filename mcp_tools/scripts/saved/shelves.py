"""Where the scripts that a model saves are kept: in a folder, or in the store.

Each change is made whole or not at all. `add` returns False if the name is taken, and `replace` and
`remove` if there is no such script.
"""

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio.to_thread

from mcp_tools.common.files import replace_file
from mcp_tools.errors import Code, StoreError, ToolError
from mcp_tools.state import Store

SAVED_FOLDER = "saved"
"""Inside the first folder. Apart from a person's files, none of which a model can then replace."""
EVERYONE = "shared"
"""The owner of the scripts that an operator has shared. No caller has this id."""
MAX_SCRIPTS = 200
"""For each caller, in the store."""

_INDEX = "saved-scripts:"
_TEXT = "saved-script:"

Index = dict[str, str]


class FolderShelf:
    """A file for each script. The names must have been checked."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def add(self, name: str, text: str) -> bool:
        return await self._change(self._add, name, text)

    async def replace(self, name: str, text: str) -> bool:
        return await self._change(self._replace, name, text)

    async def remove(self, name: str) -> bool:
        return await self._change(self._remove, name)

    async def _change(self, change: Callable[..., bool], name: str, *text: str) -> bool:
        try:
            return await anyio.to_thread.run_sync(change, self._folder / f"{name}.py", *text)
        except OSError as error:
            raise ToolError(
                Code.TOOL_ERROR,
                f"{self._folder} cannot be written: {error.strerror}.",
                next="Ask the user to put a writable folder first in [scripts] paths.",
            ) from None

    def _add(self, file: Path, text: str) -> bool:
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            file.touch(exist_ok=False)  # Of two processes, only one gets the name.
        except FileExistsError:
            return False
        try:
            replace_file(file, text.encode())
        except OSError:
            file.unlink()
            raise
        return True

    def _replace(self, file: Path, text: str) -> bool:
        if not os.path.lexists(file):
            return False
        replace_file(file, text.encode())
        return True

    def _remove(self, file: Path) -> bool:
        try:
            file.unlink()
        except FileNotFoundError:
            return False
        return True


class StoreShelf:
    """One owner's scripts: a record for each text, and a small index that every search reads.

    They are not encrypted, so a lost key loses none. A text with a known secret is never saved.
    """

    def __init__(self, store: Store, owner: str) -> None:
        self._store = store
        self._key = _INDEX + owner
        self._is_limited = owner != EVERYONE

    async def index(self) -> Index:
        """For each name, the id of its text. A new text gets a new id."""
        return await self._store.get(self._key) or {}

    async def text(self, id: str) -> str | None:
        """None if it has been replaced or removed since the index was read."""
        text: str | None = await self._store.get(_TEXT + id)
        return text

    async def add(self, name: str, text: str) -> bool:
        return await self._set(name, text, lambda old: old is None)

    async def replace(self, name: str, text: str) -> bool:
        return await self._set(name, text, lambda old: old is not None)

    async def remove(self, name: str, id: str | None = None) -> bool:
        """With an `id`, only if the script is still that text."""
        return await self._set(name, None, lambda old: old is not None and id in (None, old))

    async def _set(
        self, name: str, text: str | None, is_expected: Callable[[str | None], bool]
    ) -> bool:
        """The text is stored before the index names it, so a kill at any point loses nothing."""
        id = secrets.token_hex(16)
        old: str | None = None

        def change(index: Index | None) -> Index | None:
            nonlocal old
            others = dict(index or {})
            if others.get(name) == id:  # The store is trying again, and the first try had worked.
                return index
            old = others.pop(name, None)
            if not is_expected(old):
                return index
            if text is None:
                return others or None
            if self._is_limited and len(others) >= MAX_SCRIPTS:
                raise ToolError(
                    Code.TOO_LARGE,
                    f"You have {MAX_SCRIPTS} saved scripts, which is the limit.",
                    next="Ask the user which one to remove.",
                )
            return others | {name: id}

        if text is not None:
            await self._store.update(_TEXT + id, lambda _: text)
        try:
            await self._store.update(self._key, change)
        except ToolError:
            await self._drop(id)
            raise
        has_changed = is_expected(old)
        await self._drop(old if has_changed else id)
        return has_changed

    async def _drop(self, id: str | None) -> None:
        if id:
            with suppress(StoreError):  # No index names it, so it only takes up room.
                await self._store.update(_TEXT + id, lambda _: None)


Shelf = FolderShelf | StoreShelf


async def indexes(store: Store) -> dict[str, Index]:
    """Every owner's index."""
    found = await store.scan(_INDEX)
    return {key.removeprefix(_INDEX): found[key] for key in sorted(found)}
