"""Faults that a valid config can still have."""

import os
import re
import shlex
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from fnmatch import fnmatchcase

from mcp_tools.catalog import Catalog, Mount, State
from mcp_tools.catalog.admission import may_own, names_in, with_names
from mcp_tools.catalog.reloading import reported_problems
from mcp_tools.common.text import did_you_mean
from mcp_tools.config import Config
from mcp_tools.doctor.report import Finding, Level
from mcp_tools.errors import StoreError
from mcp_tools.gateway import Gateway
from mcp_tools.secrets import Secrets, find_secrets


def check_file(config: Config) -> Iterator[Finding]:
    if config.file is None:
        yield Finding(Level.OK, "config", "There is no file, so the defaults apply.")
        return
    yield Finding(Level.OK, "config", f"{config.file} is valid.")
    is_shared = os.name != "nt" and config.file.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)
    text = config.file.read_text(encoding="utf-8-sig")
    found = find_secrets(config.model_dump(mode="json", exclude={"tools"}))
    secrets = Secrets(config.secret_values.intersection(found))
    if is_shared and secrets.mask(text) != text:  # A secret from a ${VARIABLE} is not in the text.
        message = f"{config.file} holds secrets, and other users may read it."
        fix = f"Run: chmod 600 {shlex.quote(str(config.file))}"
        yield Finding(Level.WARNING, "config", message, fix)


def check_included(config: Config) -> Iterator[Finding]:
    """Which version of each included file is in force, as of the last check. It fetches none."""
    if not config.included:
        return
    update = config.command("update")
    if config.is_incomplete:
        fix = "Accept it at a terminal. Until then, every call is refused."
        yield Finding(Level.BROKEN, "include", config.included.refusal(update), fix)
    for part in config.included.parts:
        copy = config.included.copies.get(part.place) if isinstance(part.place, str) else None
        message = f"{part.name} is at version {part.version}"
        if copy:
            how = "narrowed" if copy.is_narrowed else "accepted"
            message += f", {how} {_time(copy.accepted)}, checked {_time(copy.checked)}"
        yield Finding(Level.OK, "include", f"{message}.")
        if copy and copy.waiting:
            message = f"A change to {part.name} waits for a yes: {copy.waiting}."
            yield Finding(Level.WARNING, "include", message, f"Run: {update}")
        if copy and copy.problem:
            fix = f"If it lasts, tell whoever publishes the file. To check again, run: {update}"
            yield Finding(Level.WARNING, "include", f"The last check failed. {copy.problem}", fix)


def _time(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M}"


async def check_reloads(gateway: Gateway) -> list[Finding]:
    """What a running server has found in its files, and could not apply."""
    fix = "Fix the file, and the server takes it up. Or restart the server, if that is asked for."
    with suppress(StoreError):  # The store has a finding of its own.
        file = gateway.config.file or gateway.home.config_file
        problems = await reported_problems(gateway.store, file)
        problems = [problem for problem in problems if problem not in gateway.config.notices]
        return [Finding(Level.WARNING, "running server", problem, fix) for problem in problems]
    return []


def check_names(catalog: Catalog) -> list[Finding]:
    """Names and globs that match no tool, leaving out those that an absent source may answer."""
    offered, served = _offered_names(catalog), catalog.snapshot.toolset.by_any_name
    absent = [mount for mount in catalog.mounts.values() if mount.state is not State.READY]
    findings = []

    def report(level: Level, key: str, name: str, known: Collection[str]) -> None:
        if not any(_may_match(name, mount) for mount in absent):
            fix = f"Correct it or remove it.{did_you_mean(name, known)}"
            findings.append(Finding(level, "config", f"{key}: {name} matches no tool.", fix))

    for key, pattern in _patterns(catalog.config):
        known = served if key == "pinned" else offered
        if not any(fnmatchcase(name, pattern) for name in known):
            report(Level.WARNING, key, pattern, known)
    for tool in catalog.tools.values():
        for parameter, origins in tool.ids_from.items():
            # With no origin left, every id is refused.
            level = Level.WARNING if served.keys() & origins else Level.BROKEN
            for origin in sorted(set(origins) - served.keys()):
                report(level, f"{tool.name}: ids_from.{parameter}", origin, catalog.tools)
    return [*findings, *_withheld_grants(catalog)]


def _withheld_grants(catalog: Catalog) -> Iterator[Finding]:
    """Globs that would grant a tool something, had a rename not been what made them match."""
    config = catalog.config
    for mount in catalog.mounts.values():
        renamed = [tool for tool in mount.offered.tools if tool.formerly]
        for tool in with_names(renamed, mount.name, names_in(mount.offered, mount.prefix)):
            keys = [
                f"roles.{name}.allow"
                for name, role in config.roles.items()
                if role.lets_in(*tool.spellings) and not role.lets_in_tool(tool)
            ]
            if config.rules_for(tool) != config.overrides(*tool.spellings):
                keys.append("tools")
            for key in keys:
                message = (
                    f"{key}: a glob grants {tool.name} nothing, since the tool was formerly "
                    f"{' and '.join(tool.former_names)}."
                )
                fix = f"If it should, name {tool.name} in full."
                yield Finding(Level.WARNING, "config", message, fix)


def _patterns(config: Config) -> Iterator[tuple[str, str]]:
    yield from (("pinned", pattern) for pattern in config.pinned)
    yield from (("tools", pattern) for pattern in config.tools)
    for name, role in config.roles.items():
        yield from ((f"roles.{name}.allow", pattern) for pattern in role.allow if pattern != "*")
        yield from ((f"roles.{name}.deny", pattern) for pattern in role.deny)


def _offered_names(catalog: Catalog) -> set[str]:
    """Both spellings of every name, with the tools that the config turns off."""
    names = set(catalog.tools)
    for mount in catalog.mounts.values():
        for own, name in names_in(mount.offered, mount.prefix).items():
            names.update([name, f"{mount.name}__{own}"])
    return names


def _may_match(pattern: str, mount: Mount) -> bool:
    literal, *after_wildcard = re.split(r"[*?\[]", pattern, maxsplit=1)
    spans_prefix = bool(after_wildcard) and mount.prefix.startswith(literal)
    return spans_prefix or may_own(mount.prefix, literal)
