"""Which environment is in force for each of a config's packs, and deleting the others."""

import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

import anyio.to_thread
import psutil
from filelock import AsyncFileLock
from pydantic import BaseModel, ValidationError

from mcp_tools.common.files import replace_file
from mcp_tools.config.home import Home
from mcp_tools.config.packages import Package
from mcp_tools.pack.loaded import Description
from mcp_tools.sources.homes import delete_folder
from mcp_tools.sources.python import environments
from mcp_tools.sources.python.environments import Environment

_ABANDONED_SECONDS = 24 * 3600
"""A younger environment that no record names may be one that is being installed."""


@dataclass(frozen=True)
class Install:
    package: str
    """The identity of what the table named."""
    environment: Environment
    description: Description


class _Record(BaseModel):
    installs: list[Install] = []
    """The newest first."""


class Installs:
    """The installed packs of one config. Several processes can use them at once."""

    def __init__(self, home: Home, config_file: Path | None) -> None:
        self._home = home
        self._config_file = config_file
        self._folder = home.packs_of(config_file).resolve()

    def find(self, name: str, package: Package) -> Install | None:
        for install in _read(self._record_file(name)):
            if install.package == package.identity and install.environment.python.exists():
                return install
        return None

    async def ensure(
        self, name: str, package: Package, describe: Callable[[Environment], Awaitable[Description]]
    ) -> Install:
        """The pack's install, which is made if there is none."""
        install = self.find(name, package)
        if install and install.environment.runtime == environments.runtime():
            return install
        async with self._lock(name):
            install = self.find(name, package)  # Another process may have made it meanwhile.
            if install is None:
                async with self.candidate(package) as environment:
                    install = Install(package.identity, environment, await describe(environment))
                    await self._record(name, install)
            elif install.environment.runtime != environments.runtime():
                upgraded = await environments.with_runtime(install.environment, package)
                install = replace(install, environment=upgraded)
                await self._record(name, install)
        return install

    @asynccontextmanager
    async def candidate(self, package: Package) -> AsyncIterator[Environment]:
        """A new environment. It is deleted after the block, unless it was put in force there."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = Path(mkdtemp(prefix="env-", dir=self._folder))
        try:
            yield await environments.create(folder, package)
        finally:
            if folder not in self._recorded():
                delete_folder(folder)

    async def put_in_force(self, name: str, install: Install, replaces: Package | None) -> None:
        """Record an install. `replaces` is what the config names until it is changed."""
        async with self._lock(name):
            await self._record(name, install, replaces)

    def announce(self, name: str) -> None:
        """Have running gateways start the pack again, even if its table has not changed."""
        replace_file(self._home.pack_update_file(self._config_file, name), b"")

    async def remove(self, name: str) -> None:
        file = self._record_file(name)
        dropped = _read(file)
        file.unlink(missing_ok=True)
        for other in self._folder.glob(f"{file.stem}.*"):
            with suppress(PermissionError):  # Windows keeps a lock that is held.
                other.unlink(missing_ok=True)
        await anyio.to_thread.run_sync(self.sweep, dropped)

    async def _record(self, name: str, install: Install, replaces: Package | None = None) -> None:
        """Keep this install and the one that it replaces, which by default is the last.

        A running gateway needs that one until it reads a config that names the new one.
        """
        file = self._record_file(name)
        others = [
            old for old in _read(file) if old.environment.folder != install.environment.folder
        ]
        if replaces:
            others.sort(key=lambda old: old.package != replaces.identity)
        replace_file(file, _Record(installs=[install, *others[:1]]).model_dump_json().encode())
        await anyio.to_thread.run_sync(self.sweep, others[1:])

    def sweep(self, dropped: Collection[Install] = ()) -> None:
        """Delete the environments of these installs, and what was left behind earlier.

        One that a process still runs from is left for the sweep after that process.
        """
        for install in dropped:
            with suppress(FileNotFoundError):
                os.utime(install.environment.folder, (0, 0))  # Now it counts as abandoned.
        for folder in set(self._folder.glob("env-*")) - self._recorded():
            with suppress(FileNotFoundError):  # Another process has just deleted it.
                age = time.time() - folder.stat().st_mtime
                if age > _ABANDONED_SECONDS and not _is_running(folder):
                    delete_folder(folder)

    def _recorded(self) -> set[Path]:
        records = map(_read, self._folder.glob("*.json"))
        return {install.environment.folder for record in records for install in record}

    def _record_file(self, name: str) -> Path:
        return self._home.pack_update_file(self._config_file, name).with_suffix(".json")

    def _lock(self, name: str) -> AsyncFileLock:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return AsyncFileLock(self._record_file(name).with_suffix(".lock"), run_in_executor=False)


def _read(file: Path) -> list[Install]:
    """A damaged record counts as none, since its packs can be installed again."""
    try:
        return _Record.model_validate_json(file.read_bytes()).installs
    except (FileNotFoundError, ValidationError):
        return []


def _is_running(folder: Path) -> bool:
    commands = (process.info["cmdline"] for process in psutil.process_iter(["cmdline"]))
    return any(Path(command[0]).is_relative_to(folder) for command in commands if command)
