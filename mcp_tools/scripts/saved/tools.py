"""`save`, `replace` and `remove`: what a model reads of them, and what they do."""

import ast
from contextlib import suppress
from dataclasses import dataclass

import anyio.to_thread
from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.catalog import Catalog, View
from mcp_tools.common.text import did_you_mean
from mcp_tools.errors import Code, StoreError, ToolError
from mcp_tools.replies import reply
from mcp_tools.schemas import signature
from mcp_tools.scripts.saved.checks import (
    checked_name,
    needs_of,
    require_no_secret,
    require_within_risk,
)
from mcp_tools.scripts.saved.form import in_saved_form
from mcp_tools.scripts.saved.shelves import Shelf
from mcp_tools.sources.scripts.definition import DefinitionError, main_of, parse, script_tool
from mcp_tools.tool import Json, Risk, Tool

_FORM = '''"""Count the overdue invoices."""
risk = "read"

async def main(days: int = 30):
    rows = await call("pack__tool", {"days": days})
    return len(rows)
'''
_NAME = {"type": "string", "description": "Lowercase, such as weekly_report."}
_FIELDS = {
    "name": _NAME,
    "script": {"type": "string"},
    "description": {
        "type": "string",
        "description": "What it does, for search, unless the script has a docstring.",
    },
}


def _tool(name: str, risk: Risk, description: str, fields: Json, *examples: str) -> Tool:
    required = [field for field in fields if field != "description"]
    schema = {"type": "object", "properties": fields, "required": required}
    return Tool(
        name=name,
        description=description,
        input_schema=schema | {"additionalProperties": False},
        risk=risk,
        examples=examples,
        needs_scripts=True,
    )


TOOLS = (
    _tool(
        "save",
        Risk.WRITE,
        "Save a script as a tool, without running it; to do both, give its call tool save_as. It "
        "can be called at once, and in later sessions. It never replaces one. The script can be "
        "any that a call tool takes: first lines such as days = 30 become its parameters. Or it "
        f"has this form:\n\n{_FORM}\nWithout risk, it has that of the tools that it calls.",
        _FIELDS,
        "save this script for next week",
        "remember these steps so that I can run them again",
        "turn this script into a reusable tool",
        "keep this workflow as a routine for later",
        "store a weekly job or recurring report",
        "create a macro or custom command",
    ),
    _tool(
        "replace",
        Risk.DESTRUCTIVE,
        "Replace a saved script with a new version. The old text is lost; describe_tools shows it. "
        "The form is as for save.",
        _FIELDS,
        "update my saved script",
        "fix a bug in a saved script",
        "edit the steps of a saved routine",
        "overwrite a stored script",
        "change a saved workflow",
    ),
    _tool(
        "remove",
        Risk.DESTRUCTIVE,
        "Delete a saved script for good.",
        {"name": _NAME},
        "delete my saved script",
        "forget a saved routine",
        "get rid of a stored workflow",
        "remove a script that I no longer need",
        "unsave a script",
    ),
)


@dataclass(frozen=True)
class Edit:
    """One call of those tools, on its caller's shelf."""

    call: Call
    shelf: Shelf
    catalog: Catalog

    async def run(self) -> CallToolResult:
        name = checked_name(self.call.arguments["name"], self._prefix)
        if self.call.tool.own_name != "save" and self._is_a_persons(name):
            raise self._not_own(name)
        if self.call.tool.own_name == "remove":
            return await self._remove(name)
        is_new = self.call.tool.own_name == "save"
        if is_new and self._is_taken(name):
            raise self._taken(name)
        try:
            tool = await self._draft(name, is_new)
        except DefinitionError as error:
            raise _refusal(error) from None
        assert tool.script is not None
        self.call.sent = True
        if is_new and not await self.shelf.add(name, tool.script.text):
            raise self._taken(name)
        if not is_new and not await self.shelf.replace(name, tool.script.text):
            raise self._not_own(name)
        await self._publish()
        return reply(self._saved(tool))

    async def _remove(self, name: str) -> CallToolResult:
        self.call.sent = True
        if not await self.shelf.remove(name):
            raise self._not_own(name)
        await self._publish()
        return reply({"removed": self._prefix + name})

    async def _draft(self, name: str, is_new: bool) -> Tool:
        """The tool that would be saved. Lines in its errors are those of the text as given."""
        arguments, caller = self.call.arguments, self.call.caller
        text = arguments["script"].removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        tree = await anyio.to_thread.run_sync(parse, text)
        await anyio.to_thread.run_sync(require_no_secret, text, tree, self._view)
        needs = await needs_of(tree, self._prefix + name, self.catalog, caller)
        risk = needs.risk
        if not needs.is_complete and self._ceiling.exceeds(risk):
            risk = self._ceiling
        description = arguments.get("description")
        if not (description or _has_docstring(tree)):
            description = self._default_description(name, is_new)
        text = await anyio.to_thread.run_sync(in_saved_form, text, description, risk)
        await anyio.to_thread.run_sync(require_no_secret, text, parse(text), self._view)
        tool = await anyio.to_thread.run_sync(script_tool, name, text)
        require_within_risk(needs, tool.risk)
        self._require_callable(tool)
        return tool

    def _default_description(self, name: str, is_new: bool) -> str:
        """That of the script which it replaces, or else the words of its name."""
        earlier = self._view.tools.get(self._prefix + name)
        if earlier and earlier.name in self._view.visible:
            return earlier.description
        if not is_new:
            raise self._not_own(name)
        return name.replace("_", " ").replace("-", " ").capitalize() + "."

    def _require_callable(self, tool: Tool) -> None:
        role, name = self._view.role, self._prefix + tool.name
        if tool.risk.exceeds(role.max_risk):
            raise DefinitionError(
                f"its risk is {tool.risk}, so your role could not call it. "
                f'Declare risk = "{role.max_risk}" or less'
            )
        is_enabled = self._view.config.overrides(name).get("enabled", True)
        if not (is_enabled and role.lets_in(name, f"{self.call.tool.pack}__{tool.name}")):
            message = f"Not saved: you could not use a tool named {name}."
            raise ToolError(
                Code.PERMISSION_DENIED, message, next="Choose another name, or tell the user."
            )

    async def _publish(self) -> None:
        with suppress(StoreError):  # It is saved, and its first call will look again.
            await self.catalog.read_saved(self.call.caller)

    def _saved(self, draft: Tool) -> Json:
        name = self._prefix + draft.name
        tool = self._view.tools.get(name, draft)
        return {"name": name, "risk": tool.risk.value, "signature": signature(tool.input_schema)}

    def _is_taken(self, name: str) -> bool:
        listing = self._view.sources[self.call.tool.pack].mount.offered
        names = (*(tool.name for tool in listing.tools), *listing.skipped)
        return name in map(str.casefold, names)

    def _is_a_persons(self, name: str) -> bool:
        """Whether a person's file has the name. It hides any script that a model saved under it."""
        tool = self._view.tools.get(self._prefix + name)
        return bool(tool and tool.script and not tool.needs_scripts)

    def _taken(self, name: str) -> ToolError:
        step = "Choose another name."
        if f"{self._prefix}replace" in self._view.visible:
            step += f" To change one that you saved, call {self._prefix}replace."
        return ToolError(Code.CONFLICT, f"{self._prefix}{name} exists already.", next=step)

    def _not_own(self, name: str) -> ToolError:
        view, full_name = self._view, self._prefix + name
        if self._is_taken(name):
            return ToolError(
                Code.PERMISSION_DENIED,
                f"{full_name} is not one that you saved, so only a person can change it.",
                next="Tell the user, or save your version under another name.",
            )
        tools = view.sources[self.call.tool.pack].listing.tools
        names = [tool.own_name for tool in tools if tool.script and tool.name in view.visible]
        return ToolError(
            Code.NOT_FOUND,
            f"There is no saved script named {name}.{did_you_mean(name, names)}",
            next=f"Check the name. For a new script, call {self._prefix}save.",
        )

    @property
    def _ceiling(self) -> Risk:
        """The risk for a script whose text does not show all its tools: that of its call tool.

        The destructive call tool allows more than most roles do, and more than is meant.
        """
        limits = (self.call.request.max_risk, self._view.role.max_risk, Risk.DESTRUCTIVE)
        return min(limits, key=list(Risk).index)

    @property
    def _view(self) -> View:
        return self.catalog.current(self.call.caller)

    @property
    def _prefix(self) -> str:
        return self.call.tool.name.removesuffix(self.call.tool.own_name)


def _has_docstring(tree: ast.Module) -> bool:
    main = main_of(tree)
    return bool(ast.get_docstring(tree) or (main and ast.get_docstring(main)))


def _refusal(error: DefinitionError) -> ToolError:
    return ToolError(
        Code.INVALID_ARGUMENTS,
        f"Not saved: {error}.",
        next="Change that, and send the script again. details.form shows the form.",
        details={"line": error.line, "form": _FORM},
    )
