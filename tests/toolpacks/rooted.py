"""Calling a pack that has roots, and making the folders that it works on."""

import os
import subprocess
from contextlib import asynccontextmanager
from importlib import import_module

import pytest

from mcp_tools import Gateway
from tests.support import error, require, text, value, write_config

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes, links or pipes")


class Tools:
    def __init__(self, gateway, pack):
        self._gateway, self._pack = gateway, pack

    async def result(self, tool, /, **arguments):
        return await self._gateway.call(f"{self._pack.name}__{tool}", arguments)

    async def json(self, tool, /, **arguments):
        return value(await self.result(tool, **arguments))

    async def text(self, tool, /, **arguments):
        return text(await self.result(tool, **arguments))

    async def code(self, tool, /, **arguments):
        """The code of a call that must fail, in a way that its tool declares."""
        code = error(await self.result(tool, **arguments))["code"]
        assert code in (*self._pack.declarations[tool].traits["errors"], "INVALID_ARGUMENTS")
        return code


@asynccontextmanager
async def rooted(pack, *roots, config_in=None, packs=None):
    tables = {pack.name: {"roots": list(map(str, roots))}, **(packs or {})}
    file = write_config(config_in or roots[0].parent, packs=tables)
    async with Gateway(file, packs=[pack]) as gateway:
        yield Tools(gateway, pack)


@asynccontextmanager
async def all_rooted(root, **settings):
    """A gateway with every pack that reads no network. `settings` are for `files` and `data`."""
    roots = {"roots": [str(root)]}
    tables = {"files": roots | settings, "data": roots | settings, "git": roots}
    packs = [import_module(f"toolpacks.{name}").pack for name in (*tables, "text", "math")]
    async with Gateway(write_config(root.parent, packs=tables), packs=packs) as gateway:
        yield gateway


def fill(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def contents(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def isolate_git(monkeypatch):
    """Leave out the developer's own git config, and fix who commits."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.com")
        monkeypatch.setenv(f"GIT_{role}_DATE", "2026-03-14T12:00:00+00:00")


def git(folder, *arguments, check=True):
    command = [require("git"), "-C", *map(str, (folder, *arguments))]
    return subprocess.run(
        command, capture_output=True, encoding="utf-8", check=check
    ).stdout.strip()


def commit(folder, message, files, *options):
    if not (fill(folder, files) / ".git").exists():
        git(folder, "init", "--initial-branch=main", "--template=")
    git(folder, "add", "--all")
    git(folder, "commit", "--message", message, *options)
    return git(folder, "rev-parse", "HEAD")
