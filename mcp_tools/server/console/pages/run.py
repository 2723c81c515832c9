"""A tool's page, which starts a run, shows it, and takes the answers to its questions."""

import secrets
from collections.abc import Mapping
from urllib.parse import urlencode

from mcp.types import CallToolResult
from starlette.responses import Response

from mcp_tools.call import Request
from mcp_tools.catalog import State
from mcp_tools.common.text import digest
from mcp_tools.errors import ToolError
from mcp_tools.server.console.forms import digest_of, fields_of, values_in
from mcp_tools.server.console.pages.result import Output
from mcp_tools.server.console.runs import PageChannel, RunRecord, runs_under_way
from mcp_tools.server.console.visit import Visit, redirect
from mcp_tools.sources.scripts.definition import shown_script
from mcp_tools.state.claim import renewing
from mcp_tools.tool import Tool

_WAIT_SECONDS = 1
"""How long a page waits for its run. It is short, since Reload meanwhile empties the form."""


async def show(visit: Visit) -> Response:
    try:
        tool = await _tool(visit)
    except ToolError:
        if pack := await _unusable_owner(visit):
            return visit.go_to("pack", name=pack)
        raise
    id, run, running = visit.query("run"), None, []
    if id:
        run = await RunRecord(visit, tool, id).wait(_WAIT_SECONDS)
    else:
        running = [each for each in await runs_under_way(visit) if each["tool"] == tool.name]
    question = run and run.open_question
    return visit.render(
        "tool",
        tool=tool,
        script=shown_script(tool, visit.gateway.config),
        pack=(await visit.view()).sources.get(tool.pack),
        running=running,
        fields=fields_of(tool.input_schema),
        key=f"console-{secrets.token_hex(16)}",
        run=run,
        output=Output.of(run.result) if run and run.result else None,
        filled=run and digest_of(run.form, tool.input_schema),
        is_forgotten=id and not run,
        question_fields=fields_of(question.get("schema", {})) if question else [],
    )


async def run(visit: Visit) -> Response:
    tool = await _tool(visit)
    filled = digest_of(visit.form, tool.input_schema)
    if not (key := _key_for(visit.form, filled)):
        return visit.problem(400, "The form has no key. Nothing ran.")
    id = digest(key, filled)[:20]
    record = RunRecord(visit, tool, id)
    if await record.begin(visit.form, key):
        visit.gateway.tasks.start_soon(_carry_out, visit, tool, key, record)
    return _to_run(tool, id)


async def answer(visit: Visit) -> Response:
    """Pass a person's answer to the run that waits for it, on whichever replica."""
    tool, id = await _tool(visit), visit.query("run")
    await RunRecord(visit, tool, id).answer(visit.form)
    return _to_run(tool, id)


def _key_for(form: Mapping[str, str], filled: str) -> str | None:
    """The idempotency key of a run. Each form has a new one, so a form sent twice runs once.

    After a quick write, the second click of a double click lands on the result's page. So that
    page's form stands for the same call, until it is changed or a repeat is ticked.
    """
    is_same_call = form.get("last_filled") == filled and not form.get("again")
    return form.get("retry") or form.get("last_key" if is_same_call else "key")


async def _carry_out(visit: Visit, tool: Tool, key: str, record: RunRecord) -> None:
    gateway, channel = visit.gateway, PageChannel(record, visit.form.get("confirmed"))

    async def work() -> CallToolResult:
        arguments = values_in(visit.form, tool.input_schema)
        channel.request = Request(
            tool.name, arguments, visit.caller, tool.risk, key, channel, is_by_hand=True
        )
        try:
            return await gateway.run(channel.request)
        finally:
            channel.request = None

    with gateway.activity:
        async with renewing(record.claim.renew):
            await record.end(await gateway.reply_to(work, visit.caller), channel.confirmation)


async def _tool(visit: Visit) -> Tool:
    return await visit.gateway.catalog.find(visit.query("name"), visit.caller)


async def _unusable_owner(visit: Visit) -> str | None:
    """The source that would have the tool, were it up and connected. Its page says what to do."""
    view = await visit.view()
    for source in view.owners(visit.query("name")):
        is_unusable = source.is_broken or source.state is State.NOT_CONNECTED
        if is_unusable and source.prefix and view.shows(source):
            return source.name
    return None


def _to_run(tool: Tool, id: str) -> Response:
    return redirect(f"tool?{urlencode({'name': tool.name, 'run': id})}#outcome")
