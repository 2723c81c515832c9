"""Admit: the tool exists, this caller may use it in this way, and the arguments fit it."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Final, TypeVar

import anyio
from mcp import types

from mcp_tools.call import Call, Request
from mcp_tools.calls.arguments import checked_arguments, require_no_handle
from mcp_tools.calls.deliver import learn_passwords
from mcp_tools.catalog import Catalog, Mount
from mcp_tools.catalog.snapshot import View, denied, only_for_pages
from mcp_tools.common.tasks import in_thread_if
from mcp_tools.config import Role, SourceConfig
from mcp_tools.errors import AccessError, Code, ToolError, transient_error
from mcp_tools.results.pending import Pending
from mcp_tools.sources.accounts import Accounts
from mcp_tools.sources.advice import NotConnectedError
from mcp_tools.tool import Caller, Json, Tool

T = TypeVar("T")

MAX_DEPTH = 8
_FRESH_SECONDS = 0.05
"""A token that was checked this recently is not looked up again."""
_POLL_SECONDS = 0.25
"""A caller may connect through another replica, so only the store can tell."""


class Admitted(Call):
    """A call, with the config and the source that it was admitted under, which it keeps."""

    def __init__(self, request: Request, tool: Tool, arguments: Json, view: View) -> None:
        self.view: Final = view
        self.mount: Final = view.sources[tool.pack].mount
        self.limits: Final = view.config.limits
        settings = self.mount.settings
        super().__init__(
            request,
            tool,
            arguments,
            account=view.accounts.get(tool.pack),
            timeout=tool.timeout or settings.timeout,
            has_default_timeout=not (tool.timeout or "timeout" in settings.model_fields_set),
        )
        self.scopes: Final[list[tuple[str, Tool | Role | SourceConfig]]] = [
            *((f"tool {name}", tool) for name in tool.names),
            (f"caller {self.caller.id}", view.role),
            (f"source {tool.pack}", settings),
        ]
        """Whose limits it counts against. Narrowest first, so a tool's queue holds up no other."""


@dataclass(frozen=True)
class Admission:
    catalog: Catalog
    accounts: Accounts
    pending: Pending
    how_to_approve: Callable[[str], str]

    async def find(self, request: Request) -> Tool:
        """The request's tool, as its source defines it now."""
        tool = request.attempt.tool = await self.catalog.find(request.name, request.caller)
        mount = self.mount_of(tool, request.caller)
        if tool.held:
            mount.mark_stale()  # It may have been approved since, in another process.
        mount.warm_up()  # It must not stop while the call waits, as for a person's yes.
        woken = None
        # A remembered definition is good enough to search by, but not to judge a call by.
        while not mount.is_current and mount is not woken:
            await mount.wake()
            tool = request.attempt.tool = await self.catalog.find(request.name, request.caller)
            woken, mount = mount, self.mount_of(tool, request.caller)
        return tool

    async def admit(self, request: Request, tool: Tool) -> Admitted:
        """Check the request, and raise the first refusal. The call's deadline starts here."""
        view = self.catalog.current(request.caller)
        mount = view.sources[tool.pack].mount
        learn_passwords(request, tool)
        request.attempt.scrubber.add_source(lambda: mount.credentials)
        if tool.is_helper and not request.is_from_page:
            raise only_for_pages(request.name)
        if tool.held:
            raise ToolError(
                Code.TOOL_CHANGED,
                f"{request.name} has changed, and is held until a person has reviewed it.",
                next=f"Ask the user to {self.how_to_approve(mount.name)}.",
            )
        if mount.settings.is_personal:
            if mount.name not in view.accounts:
                raise self.accounts.not_connected(mount.name)
            request.attempt.scrubber.add_login(view.accounts[mount.name].secret)
        _require_within_ceiling(request, tool)
        await require_no_handle(request, tool, self.pending, view.config)
        arguments = await in_thread_if(request.is_large, partial(checked_arguments, request, tool))
        request.attempt.has_valid_arguments = True
        if request.name != tool.name:
            request.attempt.add_note(f"{request.name} is now named {tool.name}. Use that name.")
        return Admitted(request, tool, arguments, view)

    async def require_still_allowed(self, call: Admitted, *, is_approved: bool) -> None:
        """Judge a call once more as it is sent, since access may have narrowed while it waited."""
        caller = call.caller
        has_waited = is_approved or time.monotonic() - call.attempt.began > _FRESH_SECONDS
        if has_waited or call.request.parent:
            caller = await _as_of_now(caller)
            if call.account:
                await self.catalog.read_accounts(caller)
            if call.tool.script:
                await self.catalog.read_saved(caller)
        now = self.catalog.current(caller)
        if now is call.view:
            return
        source = call.tool.pack
        if source not in now.sources:
            message = f"{source} was removed while this call waited."
            raise ToolError(Code.TOOL_NOT_FOUND, message, next="Tell the user.")
        # A call may finish on a source that was replaced, but a person's yes can come much later.
        if is_approved and now.sources[source].mount is not call.mount:
            raise _changed(f"The settings of {source} changed while this call waited.")
        _require_same_rules(call, caller, now, is_approved)
        if now.accounts.get(source) != call.account:
            raise _changed(f"Your account at {source} changed while this call waited.")

    async def connecting(self, work: Callable[[Request], Awaitable[T]], request: Request) -> T:
        """Do the work. A caller who lacks an account is invited to connect, and it goes on."""
        try:
            return await work(request)
        except NotConnectedError as error:
            # Nothing may have run yet. A nested call invites for itself.
            if error.executed != "no" or request.attempt.has_nested or "url" not in error.details:
                raise
            with request.attempt.waiting:
                await self._connect(request, error)
        return await work(request)

    async def _connect(self, request: Request, refusal: NotConnectedError) -> None:
        source, caller = refusal.source, request.caller
        refused = self.catalog.current(caller).accounts.get(source)
        link = types.ElicitRequestURLParams(
            message=f"Connect your own account to {source}.", url=refusal.details["url"]
        )
        with anyio.move_on_after(self.catalog.config.limits.confirm_timeout):
            has_opened = await request.channel.invite(request, link)
            if has_opened is False:
                step = "The user chose not to connect. Call again only if they ask."
                raise refusal.but(next=step)
            if has_opened:
                while (await self.accounts.of(caller.id)).get(source) in (None, refused):
                    await anyio.sleep(_POLL_SECONDS)
                return
        raise refusal

    def mount_of(self, tool: Tool, caller: Caller) -> Mount:
        return self.catalog.current(caller).sources[tool.pack].mount


def _require_within_ceiling(request: Request, tool: Tool) -> None:
    """A call tool, or a tool that calls another, runs nothing riskier than itself."""
    name, risk, ceiling, parent = request.name, tool.risk, request.max_risk, request.parent
    if len(request.ancestors) > MAX_DEPTH:
        raise ToolError(
            Code.LOOP_DETECTED,
            f"Tools are calling each other more than {MAX_DEPTH} levels deep.",
            next="Tell the user that the tool has a fault.",
        )
    if not risk.exceeds(ceiling):
        return
    if parent and parent.is_saved_script:
        raise ToolError(
            Code.PERMISSION_DENIED,
            f"{parent.name} ({ceiling}) may not call {name} ({risk}).",
            next=f'If that call is meant, the saved script needs the line risk = "{risk}".',
        )
    if parent and not parent.is_script:
        raise ToolError(
            Code.PERMISSION_DENIED,
            f"{parent.name} ({ceiling}) may not call {name} ({risk}).",
            next="Tell the user that the calling tool declares too low a risk.",
        )
    raise ToolError(
        Code.WRONG_CALL_TOOL,
        f"{name} has risk {risk}, which {ceiling.call_tool} does not run.",
        next=f"{'Send the script' if parent else 'Call it'} through {risk.call_tool}.",
        details={"call_tool": risk.call_tool},
    )


async def _as_of_now(caller: Caller) -> Caller:
    try:
        return await caller.as_of_now()
    except AccessError as error:
        if error.status >= 500:
            raise transient_error(str(error)) from None
        raise ToolError(Code.PERMISSION_DENIED, str(error), next="Tell the user.") from None


def _require_same_rules(call: Call, caller: Caller, now: View, is_approved: bool) -> None:
    tool = now.tool(call.tool.name)
    is_enabled = now.config.rules_for(tool or call.tool).get("enabled", True)
    if now.withholds(call.tool.name) or not (is_enabled and now.role.permits(tool or call.tool)):
        raise denied(call.name, caller)
    if tool is None:
        raise _changed(f"{call.name} left the catalog while this call waited.")
    if tool.script != call.tool.script:
        raise _changed(f"{call.name} was replaced while this call waited.")
    if tool.risk.exceeds(call.tool.risk) or tool.held or (tool.confirm and not is_approved):
        raise _changed(f"The rules for {call.name} were tightened while this call waited.")


def _changed(message: str) -> ToolError:
    return ToolError(Code.TOOL_CHANGED, message, next="Call it again.", retryable=True)
