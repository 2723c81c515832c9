"""A tool's definition, the form that runs it, and its result."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mcp.types import CallToolResult
from starlette.responses import Response

from mcp_tools.call import Call, Channel
from mcp_tools.common.text import digest
from mcp_tools.gateway import settled
from mcp_tools.server.console.forms import arguments_in, digest_of, fields_of
from mcp_tools.server.console.output import Output
from mcp_tools.server.console.visit import Visit
from mcp_tools.tool import Tool


@dataclass
class _Confirming(Channel):
    """Keeps a question for the page to show. The next form answers that request and no other."""

    confirmed: str | None = None
    request: str = ""
    question: str = ""

    async def confirm(self, call: Call, question: str, token: str) -> bool | None:
        if self.confirmed == digest(token):
            return True
        self.request, self.question = digest(token), question
        return None


async def show(visit: Visit) -> Response:
    return _page(visit, await _tool(visit), output=None, asked=None)


async def run(visit: Visit) -> Response:
    gateway, form, tool = visit.gateway, visit.form, await _tool(visit)
    filled = digest_of(form, tool)
    if not (key := _key_for(form, filled)):
        return visit.problem(400, "The form has no key. Nothing ran.")
    channel = _Confirming(form.get("confirmed"))

    async def work() -> CallToolResult:
        arguments = arguments_in(form, tool)
        return await gateway.run(Call(tool.name, arguments, visit.caller, tool.risk, key, channel))

    result = await gateway.pending.run(lambda: settled(work()), visit.caller)
    asked = channel if channel.question else None
    return _page(
        visit, tool, output=Output.of(result), asked=asked, last_key=key, last_filled=filled
    )


def _key_for(form: Mapping[str, str], filled: str) -> str | None:
    """The idempotency key of a run. Each form has a new one, so a form sent twice runs once.

    After a quick write, the second click of a double click lands on the result's page. So that
    page's form stands for the same call, until it is changed or a repeat is ticked.
    """
    is_same_call = form.get("last_filled") == filled and not form.get("again")
    return form.get("retry") or form.get("last_key" if is_same_call else "key")


async def result(visit: Visit) -> Response:
    reading = visit.gateway.read_result(
        visit.query("handle"),
        page=visit.page,
        find=visit.query("find"),
        select=visit.query("select"),
        caller=visit.caller,
    )
    return visit.render("result", output=Output.of(await settled(reading)))


async def _tool(visit: Visit) -> Tool:
    return await visit.gateway.catalog.find(visit.query("name"), visit.caller)


def _page(visit: Visit, tool: Tool, **shown: Any) -> Response:
    key = f"console-{secrets.token_hex(16)}"
    return visit.render("tool", tool=tool, fields=fields_of(tool), key=key, **shown)
