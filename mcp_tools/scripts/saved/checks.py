"""What is checked before a model's script is saved, so that it does not first fail next week.

None of this is a guard. Each call of a saved script is judged as it is made.
"""

import ast
import re
from typing import NamedTuple

from mcp_tools.catalog import Catalog, View
from mcp_tools.common.text import shorten
from mcp_tools.errors import Code, ToolError
from mcp_tools.secrets import Credentials, secrets_in_arguments
from mcp_tools.sources.scripts.definition import DefinitionError, calls_of, tools_named
from mcp_tools.tool import SCRIPT_EDITING_TOOLS, Caller, Risk, Tool

_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,49}")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)\d")


class Needs(NamedTuple):
    """What a script's text tells of its calls."""

    tools: dict[Tool, int]
    """Each with the line of a call."""
    is_complete: bool
    """False if it computes a tool's name, or a source could not be asked."""

    @property
    def risk(self) -> Risk:
        return max((tool.risk for tool in self.tools), key=list(Risk).index, default=Risk.READ)


def checked_name(given: str, prefix: str = "scripts__") -> str:
    """A name that is one file's on every system. Raises `INVALID_ARGUMENTS`."""
    name = given.removeprefix(prefix)
    if name in SCRIPT_EDITING_TOOLS or _WINDOWS_DEVICE.fullmatch(name):
        raise ToolError(
            Code.INVALID_ARGUMENTS, f"The name {name} is reserved.", next="Choose another name."
        )
    if not _NAME.fullmatch(name):
        like = "_".join(re.findall(r"[a-z0-9]+", name[:50].lower().removesuffix(".py")))
        raise ToolError(
            Code.INVALID_ARGUMENTS,
            f"{shorten(name, 80)!r} is not a name: up to 50 lowercase letters, digits, _ and -.",
            next=f"Use a name such as {like or 'weekly_report'}.",
        )
    return name


async def needs_of(tree: ast.Module, own_name: str, catalog: Catalog, caller: Caller) -> Needs:
    """Find the tools that it names. Raises `DefinitionError` for one that the caller lacks."""
    for node in calls_of("result", tree):
        if node.args and isinstance(node.args[0], ast.Constant):
            cause = "it reads a stored result, which will expire. Make the call that gave it"
            raise DefinitionError(cause, node.lineno)
    lines = tools_named(tree)
    names = (node.args[0] if node.args else None for node in calls_of("call", tree))
    is_complete = all(isinstance(name, ast.Constant) for name in names)
    lines.pop(own_name, None)
    tools = {}
    for name, line in lines.items():
        try:
            tools[await catalog.find(name, caller)] = line
        except ToolError as error:
            if error.code == Code.TOOL_NOT_FOUND:
                raise DefinitionError(f"{error.message} {error.next.rstrip('.')}", line) from None
            if error.code == Code.PERMISSION_DENIED:
                raise DefinitionError(f"{error.message} Remove that call", line) from None
            is_complete = False
    return Needs(tools, is_complete)


def require_within_risk(needs: Needs, declared: Risk) -> None:
    for tool, line in needs.tools.items():
        if tool.risk is needs.risk and tool.risk.exceeds(declared):
            raise DefinitionError(
                f"it calls {tool.name}, whose risk is {tool.risk}, but its own is {declared}. "
                f'Put the line risk = "{tool.risk}" above main',
                line,
            )


def require_no_secret(text: str, tree: ast.Module, view: View) -> None:
    """Refuse a secret that the gateway knows, or that the script itself names as one."""
    known = {*view.config.secret_values, *(account.secret for account in view.accounts.values())}
    for source in view.sources.values():
        known.update(source.mount.credentials.names)
    known.discard("")
    # A password such as `postgres` is also a word, so it counts only as a whole string.
    unmistakable = Credentials("", dict.fromkeys(known, ""))
    named = secrets_in_arguments({"script": text})

    def holds_secret(part: str) -> bool:
        return part in known or unmistakable.hide(part) != part or any(s in part for s in named)

    parts = list(enumerate(text.split("\n"), 1))
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            parts.append((node.lineno, node.value))
    for line, part in parts:
        if holds_secret(part):
            raise DefinitionError(
                "it holds a password or a key, which would be stored in clear. "
                "Make that a parameter of main, with no default",
                line,
            )
