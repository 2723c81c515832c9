"""Adding a source: making its table from what a person typed, and trying it before it is saved."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import anyio

from mcp_tools.clients.plan import Plan
from mcp_tools.common.programs import find_program, path_in
from mcp_tools.config import ConfigFile
from mcp_tools.config.base import is_url
from mcp_tools.config.variables import caller_variables, literal
from mcp_tools.editing.editor import ConfigEditor
from mcp_tools.errors import Code, ConfigError, ToolError
from mcp_tools.gateway import Gateway
from mcp_tools.phrasebook.risks import known_risks
from mcp_tools.tool import Json, Risk, Tool

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([^\r\n]*)", re.ASCII)
_CALLER_VARIABLE = re.compile(r"(\$\{caller\.(?:id|secret)\})")
_UNDECODED = re.compile(r"[\ud800-\udfff]")
_CONNECTION = {
    *("command", "args", "env", "cwd", "url", "headers", "transport", "oauth"),
    *("spec", "base_url", "query", "path", "enabled"),
}
"""What `--replace` replaces. Limits stay, and no credential follows to a new address."""


@dataclass(frozen=True)
class Tables:
    """Makes tables. The config fills in `${…}`, so that is escaped, unless `keep_variables`."""

    keep_variables: bool

    def command(self, words: Sequence[str], env: Sequence[str], cwd: Path | None) -> Json:
        """A stdio server's table, with this shell's folder and PATH, since a client has others."""
        folder = _folder(cwd or Path())
        variables = dict(map(self._variable, env))
        path = os.pathsep.join(name for name in os.get_exec_path() if Path(name).is_absolute())
        if "PATH" not in map(str.upper, variables):
            variables["PATH"] = literal(path)
        return {
            "command": self._program(words[0], folder, path_in(variables, path)),
            "args": [self._text(word) for word in words[1:]],
            "cwd": literal(str(folder)),
            "env": variables,
        }

    def url(self, url: str, headers: Sequence[str], transport: str | None) -> Json:
        return {"url": self._text(url), "transport": transport, "headers": self._headers(headers)}

    def api(self, spec: str, base_url: str | None, headers: Sequence[str]) -> Json:
        """An API's table. A key is saved with the server that a file names now, as base_url."""
        table: Json = {
            "spec": self._text(spec) if is_url(spec) else _file(Path(spec)),
            "base_url": base_url and self._text(base_url),
            "headers": self._headers(headers),
        }
        has_key = any(not caller_variables([value]) for value in table["headers"].values())
        if has_key and not base_url and not is_url(spec):
            table["base_url"] = literal(_server_named_in(Path(spec).expanduser()))
        return table

    def pack(self, file: Path | None, roots: Sequence[Path]) -> Json:
        folders = [literal(str(_folder(root))) for root in roots]
        return {"path": file and _file(file), "roots": list(dict.fromkeys(folders))}

    def _text(self, text: str) -> str:
        return text if self.keep_variables else literal(text)

    def _template(self, text: str) -> str:
        """A header or a variable, which keeps its `${caller.…}` in any case."""
        if self.keep_variables:
            return text
        parts = _CALLER_VARIABLE.split(text)
        return "".join(part if n % 2 else literal(part) for n, part in enumerate(parts))

    def _program(self, word: str, folder: Path, path: str) -> str:
        if self.keep_variables and "${" in word:
            return word
        is_path = "/" in word or os.sep in word
        if found := find_program(word, path, folder):
            return literal(str(found))
        if "${" in path and not is_path:
            return literal(word)  # Only the running gateway knows this PATH.
        program, *others = word.split() or [word]
        cause = "is not a program that can be run" if is_path else "is not on the PATH"
        if others:  # The rest may hold a secret.
            raise ConfigError(f"'{program} …' {cause}. Do not quote a command with its arguments.")
        raise ConfigError(f"'{program}' {cause}.")

    def _variable(self, setting: str) -> tuple[str, str]:
        name, has_value, value = setting.partition("=")
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise ConfigError("Write --env as NAME=VALUE, or as NAME to pass that variable on.")
        return name, self._template(value) if has_value else f"${{{name}}}"

    def _headers(self, lines: Sequence[str]) -> dict[str, str]:
        matches = [match for line in lines if (match := _HEADER.fullmatch(line.strip()))]
        if len(matches) < len(lines):
            raise ConfigError("Write --header as 'Name: value', on one line.")
        return {match[1]: self._template(match[2]) for match in matches}


def _folder(path: Path) -> Path:
    if not (folder := path.expanduser().absolute()).is_dir():
        raise ConfigError(f"{folder} is not a folder.")
    return folder


def _file(path: Path) -> str:
    if not (file := path.expanduser().absolute()).is_file():
        raise ConfigError(f"{file} is not a file.")
    return literal(str(file))


def _server_named_in(file: Path) -> str:
    """The server's URL in an API document. Empty if there is none: the trial then says why."""
    from mcp_tools.sources.openapi.document import read_document  # It imports a YAML parser.
    from mcp_tools.sources.openapi.tools import MALFORMED

    with suppress(OSError, *MALFORMED):
        server = read_document(file).server(origin="")
        if is_url(server):
            return server
    return ""


def add_source(
    config: ConfigEditor, section: str, name: str, table: Json, *, replace: bool
) -> None:
    """Put a source's table in the config. A pack's is merged, and others need `replace`."""
    if not name.strip() or not name.isprintable():
        raise ConfigError("A source's name is some printable text, such as github.")
    if _UNDECODED.search(json.dumps(table, ensure_ascii=False)):
        raise ConfigError("An argument or a path is not UTF-8 text, so no config can hold it.")
    table = {key: value for key, value in table.items() if value}
    _, included = config.included_sources().get(name, (section, {}))
    if included.keys() & {*_CONNECTION, "package", "roots"}:
        raise ConfigError(
            f"{config.path} includes a file that sets up {name}. "
            "Use another name, or write the keys that should differ into the config by hand."
        )
    existing = config.tables(section).get(name)
    other = config.sources().get(name, section)
    if other != section and (other != "packs" or config.tables(other)[name].get("enabled", True)):
        raise ConfigError(f"{config.path} has {other}.{name}. Remove it, or use another name.")
    if existing is None:
        config.put(section, name, table)
    elif section == "packs" and "path" not in table:
        turned_on = {key: value for key, value in existing.items() if key != "enabled"}
        if "roots" in table and not replace and isinstance(known := existing.get("roots"), list):
            table["roots"] = known + [root for root in table["roots"] if root not in known]
        config.put(section, name, turned_on | table)
    elif replace:
        kept = {key: value for key, value in existing.items() if key not in _CONNECTION}
        config.put(section, name, kept | table)
    else:
        raise ConfigError(f"{config.path} has {section}.{name}. To change it, add --replace.")


@dataclass(frozen=True)
class Trial:
    tools: int | None = None
    """None if they could not be listed yet."""
    without_risk: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    needs_login: bool = False
    known_risks: dict[Tool, Risk] = field(default_factory=dict)
    """What the phrasebook offers for the tools without a risk."""

    def to_dict(self) -> Json:
        return {key: value for key, value in vars(self).items() if key != "known_risks"}


async def try_source(gateway: Gateway, name: str) -> Trial:
    """Start a source once. Raises `ToolError`, but not for a server that only needs a login."""
    mount = gateway.catalog.mounts[name]
    await mount.wake()
    if error := mount.error:
        if error.code == Code.AUTH_REQUIRED and "mcp-tools login" in error.next:
            return Trial(needs_login=True)
        raise _with_stderr(error)
    tools, config = mount.listing.tools, gateway.config
    if not tools and name in config.servers and (personal := config.personal.get(name)):
        return Trial(needs_login=personal.credential_kind is not None)  # Only a caller starts it.
    assumed = [tool.name for tool in config.without_risk(tools)]
    known = known_risks(tools, mount.settings, config)
    return Trial(len(tools), assumed, dict(mount.listing.skipped), known_risks=known)


def _with_stderr(error: ToolError) -> ToolError:
    """The error with the server's stderr in its message, where a person will see it."""
    lines = (f"| {line}" for line in error.details.get("stderr") or ())
    return error.but(message="\n".join([error.message, *lines]))


async def find_failures(plan: Plan, *, may_need_login: bool) -> dict[str, str]:
    """Start the servers that `install` would move, and say why each one that fails must stay.

    The keys are their names in the client. No file is changed.
    """
    (target,) = plan.configs
    # A server whose table has no cwd runs in the config's folder, which a first install lacks.
    target.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    config = ConfigFile(target.path).load_text(target.text)
    async with Gateway(config) as gateway:
        gateway.client.answer_nothing()
        causes = await anyio.amap(partial(_why_not, gateway, may_need_login), plan.moved.values())
    return {theirs: cause for theirs, cause in zip(plan.moved, causes, strict=True) if cause}


async def _why_not(gateway: Gateway, may_need_login: bool, name: str) -> str | None:
    try:
        trial = await try_source(gateway, name)
    except ToolError as error:
        return f"it does not work behind the gateway. {error.message.removesuffix('.')}"
    if trial.needs_login and not may_need_login:
        return "it asks for a sign-in. To move it, add --remote; then run `mcp-tools login`"
    if trial.skipped:
        causes = "; ".join(f"{tool} ({cause})" for tool, cause in trial.skipped.items())
        return f"the gateway cannot serve some of its tools: {causes}"
    return None
