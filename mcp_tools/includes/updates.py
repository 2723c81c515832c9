"""Checking a config's remote files, daily or at a person's command, and saving what is accepted.

Nothing here applies a config. Each running gateway follows the file of copies, and reloads.
"""

import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress

import anyio
import httpx2
from filelock import AsyncFileLock

from mcp_tools.common.files import replace_file
from mcp_tools.common.http import http_client, origin_of
from mcp_tools.common.tasks import Chore, Chores
from mcp_tools.common.text import enumerate_within, spelt
from mcp_tools.config import Config, ConfigFile
from mcp_tools.config.file import read_text
from mcp_tools.config.include import Copy, Included, Part, name_of
from mcp_tools.config.team import secure_url
from mcp_tools.config.variables import written_secrets
from mcp_tools.errors import ConfigError
from mcp_tools.includes.changes import Change, changes, only_narrows
from mcp_tools.secrets import Secrets
from mcp_tools.sources.configured import recipes

CHECK_SECONDS = 24 * 3600
RETRY_SECONDS = 3600
MAX_BYTES = 2**20
_FETCH_SECONDS = 30


class Update:
    """One check of a config's remote files: `check` it, and then perhaps `accept` what waits."""

    def __init__(self, file: ConfigFile) -> None:
        self.waiting: dict[str, str] = {}
        """The texts that need a person's yes, by URL."""
        self._problems: dict[str, str] = {}
        self._narrowed: list[str] = []
        self._file = file
        self._text = read_text(file.path)
        self._in_force = self._with({})

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(self._problems.values()))

    @property
    def due(self) -> float:
        """When the next check is. Only files with a copy have one: the first is a person's."""
        now = time.time()
        times = (
            copy.checked + (RETRY_SECONDS if copy.problem else CHECK_SECONDS)
            if copy.checked <= now  # Otherwise the clock has been set back.
            else now
            for copy in self._copies().values()
        )
        return min(times, default=now + CHECK_SECONDS)

    async def check(self, *, only_if_due: bool = False) -> None:
        """Fetch every file, save each change that only narrows, and note the others."""
        async with self._alone():
            self._in_force = self._with({})  # Another gateway may have just checked.
            if only_if_due and self.due > time.time():
                return
            await self._fetch_all()
            for url in list(self.waiting):
                with suppress(ConfigError):  # It may be sound together with the others.
                    self._take_if_narrower(url)
            try:
                self._file.build(self._proposed(), is_trusted=False)
            except ConfigError as error:
                self._problems |= dict.fromkeys(self.waiting, str(error))
                self.waiting.clear()
            self._note_outcome()

    def report(self) -> Iterator[str]:
        """What has been applied, and which files are unchanged."""
        yield from self._narrowed
        for part in self._in_force.parts:
            if part.place not in self.waiting and part.place not in self._problems:
                yield f"{part.name} is up to date, at version {part.version}."

    def question(self) -> str:
        lines = []
        for part, found in self._changes():
            lines += [f"{part.name}, version {part.version}:", *_lines(found), ""]
        warning = "An included file can run programs as you, and send your secrets anywhere."
        return "\n".join([*lines, f"{warning} Accept this?"])

    def configs(self) -> tuple[Config, Config]:
        """The config in force and the proposed one. It reads secret files, so it follows a yes."""
        proposed = self._file.build(self._proposed(), is_trusted=True)
        try:
            return self._file.build(self._in_force, is_trusted=True), proposed
        except ConfigError:  # It is valid only with the change, so nothing is in force.
            return Config(), proposed

    async def accept(self) -> None:
        """Save exactly the texts that `question` showed."""
        async with self._alone():
            shown, self._text = self._in_force, read_text(self._file.path)
            self._in_force = self._with({})
            if (self._in_force.parts, self._in_force.missing) != (shown.parts, shown.missing):
                raise ConfigError("An included file has changed meanwhile. Run this again.")
            self._require_servable(self._proposed())
            for url, text in self.waiting.items():
                self._keep(url, text, is_narrowed=False)
            self._save()

    async def _fetch_all(self) -> None:
        """Fetch the files, and those that their new versions include."""
        tried: set[str] = set()
        while url := next((u for u in self._with(self.waiting).urls[::-1] if u not in tried), None):
            tried.add(url)
            try:
                text, copy = await _fetch(url), self._in_force.copies.get(url)
                self._with({**self.waiting, url: text})
            except ConfigError as error:
                self._problems[url] = str(error)
                continue
            if not copy or text != copy.text or url not in self._in_force.urls:
                self.waiting[url] = text

    def _take_if_narrower(self, url: str) -> None:
        after = self._with({url: self.waiting[url]})
        old, new = _part(self._in_force, url), _part(after, url)
        if old and new and not after.missing and only_narrows(old, new, self._in_force, after):
            self._require_servable(after)
            self._keep(url, self.waiting.pop(url), is_narrowed=True)
            self._save()
            self._in_force = self._with({})
            lines = _lines(changes(old.document, new.document))
            self._narrowed.append(f"Applied, since it only narrows {new.name}:")
            self._narrowed += Secrets(written_secrets(old.document)).mask(lines)

    def _proposed(self) -> Included:
        """The config's files with every waiting text. Raises if one could not be fetched."""
        proposed = self._with(self.waiting)
        at_hand = {part.place for part in self._in_force.parts} | self.waiting.keys()
        for url in proposed.urls:
            if url not in at_hand:
                raise ConfigError(self._problems[url])
        return proposed

    def _changes(self) -> Iterator[tuple[Part, list[Change]]]:
        for part in self._with(self.waiting).parts:
            if isinstance(part.place, str) and part.place in self.waiting:
                old = _part(self._in_force, part.place)
                yield part, changes(old.document if old else {}, part.document)

    def _note_outcome(self) -> None:
        waiting = {
            part.place: f"version {part.version}, {enumerate_within((c.name for c in found), 300)}"
            for part, found in self._changes()
        }
        for url, copy in self._copies().items():
            copy.checked, copy.problem = time.time(), spelt(self._problems.get(url, ""))
            if url in waiting or not copy.problem:
                copy.waiting = waiting.get(url, "")
        self._save()

    def _require_servable(self, included: Included) -> None:
        recipes(self._file.build(included, is_trusted=True), (), {})

    def _with(self, texts: Mapping[str, str]) -> Included:
        included = self._file.included(self._text, texts)
        if included is None:
            raise ConfigError(f"{self._file.path} includes no file. Put include above any table.")
        return included

    def _copies(self) -> dict[str, Copy]:
        found = {url: self._in_force.copies.get(url) for url in self._in_force.urls}
        return {url: copy for url, copy in found.items() if copy}

    def _keep(self, url: str, text: str, *, is_narrowed: bool) -> None:
        now = time.time()
        copy = Copy(text=text, accepted=now, checked=now, is_narrowed=is_narrowed)
        self._in_force.copies.put(url, copy)

    def _save(self) -> None:
        replace_file(self._in_force.copies.file, self._in_force.copies.to_json().encode())

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        """Gateways and commands take turns, so that none saves an older copy over a newer one."""
        file = self._in_force.copies.file
        for folder in (file.parent.parent, file.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        async with AsyncFileLock(file.with_suffix(".lock")):
            yield


async def check_daily(file: ConfigFile, chores: Chores) -> None:
    """Check whenever that is due, and sleep until then."""

    async def loop(chore: Chore) -> None:
        while True:
            due = time.time() + RETRY_SECONDS
            with suppress(ConfigError):  # The config is broken, which its reload reports.
                update = Update(file.twin())
                await update.check(only_if_due=True)
                due = update.due
            # A timer stops while the machine sleeps, so a request also has the clock read.
            while (left := due - time.time()) > 0:
                with anyio.move_on_after(left):
                    await chore.rest()

    await chores.run(loop, patience=0)


def _part(included: Included, url: str) -> Part | None:
    return next((part for part in included.parts if part.place == url), None)


def _lines(found: list[Change]) -> list[str]:
    return [f"  {line}" for change in found for line in change.lines()]


async def _fetch(url: str) -> str:
    """The text at a URL. Raises `ConfigError`."""
    try:
        with anyio.fail_after(_FETCH_SECONDS):
            return (await _download(url)).decode()
    except TimeoutError:
        cause = f"it did not arrive within {_FETCH_SECONDS} s"
    except UnicodeDecodeError:
        cause = "not UTF-8 text"
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, OSError) as error:
        cause = f"it cannot be fetched: {str(error).rstrip('.') or type(error).__name__}"
    raise ConfigError(f"{name_of(url)}: {cause}.")


async def _download(url: str) -> bytes:
    async def require_secure(request: httpx2.Request) -> None:
        origin = origin_of(request.url)
        try:
            # From https, even loopback is out: a site must not make us call a local service.
            secure_url(origin if url.startswith("http:") else f"{request.url.scheme}://")
        except ValueError:
            raise ValueError(f"it leads to {origin}, which is not https") from None

    hooks = {"request": [require_secure]}
    async with (
        http_client(follow_redirects=True, event_hooks=hooks, timeout=None) as client,
        client.stream("GET", url, headers={"Cache-Control": "no-cache"}) as response,
    ):
        if response.status_code != httpx2.codes.OK:
            raise ValueError(f"the server answered {response.status_code}")
        data = bytearray()
        async for chunk in response.aiter_bytes():
            data += chunk
            if len(data) > MAX_BYTES:
                raise ValueError(f"it is larger than {MAX_BYTES // 2**20} MiB, the limit")
        return bytes(data)
