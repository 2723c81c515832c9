"""What a running tool can ask of the gateway, whichever process it runs in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from mcp_tools.errors import Code, ToolError
from mcp_tools.tool import Caller, Json


@dataclass(frozen=True)
class Reserved:
    """Files and folders that a pack which reaches the disk must leave alone."""

    private: tuple[Path, ...] = ()
    """The gateway's config, secret files and state, and the clients' settings. Never read."""
    read_only: tuple[Path, ...] = ()
    """Code, documents, skills and saved scripts that the gateway loads."""
    import_path: tuple[Path, ...] = ()
    """The folders in which the gateway looks for modules."""


@dataclass(frozen=True)
class CallInfo:
    """The facts of one call. `Context` explains each of them."""

    pack: str
    caller: Caller
    secret: str | None = field(repr=False)
    wants_all: bool
    is_recheck: bool


class Link(Protocol):
    """One call's way back to the gateway."""

    @property
    def info(self) -> CallInfo: ...

    @property
    def reserved(self) -> Reserved: ...

    def note_start(self) -> None:
        """Say that the call may take effect from now on."""

    async def progress(self, progress: float, total: float | None, message: str | None) -> None: ...

    async def call(self, name: str, arguments: Json, raw: bool) -> Any: ...


class Context:
    """Given to a tool that has a parameter of this type. The model never sees it."""

    def __init__(self, settings: Any, link: Link) -> None:
        self._link = link
        self.settings: Any = settings
        """The pack's table in config, secrets included: its settings model, or else a dict."""

    @property
    def caller(self) -> Caller:
        return self._link.info.caller

    @property
    def secret(self) -> str:
        """What the caller gave when they connected. The pack's table needs `per_caller = true`."""
        info = self._link.info
        if info.secret is None:
            raise ToolError(
                Code.NOT_CONFIGURED,
                f"{info.pack} needs each caller's own secret, and is not set up for it.",
                next="Ask whoever runs this gateway to set per_caller = true in the pack's table.",
            )
        return info.secret

    @property
    def wants_all(self) -> bool:
        """Whether the result goes to a script or another tool, rather than to a model.

        A program cannot notice that a result was cut to a default length, so give it all or raise.
        """
        return self._link.info.wants_all

    @property
    def is_recheck(self) -> bool:
        """Whether the gateway repeats a read only to see if it has changed. No caller sees it."""
        return self._link.info.is_recheck

    @property
    def reserved(self) -> Reserved:
        return self._link.reserved

    async def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        # A count is often one of numpy's numbers, which JSON does not take.
        await self._link.progress(float(progress), None if total is None else float(total), message)

    async def call(
        self, name: str, arguments: Mapping[str, Any] | None = None, *, raw: bool = False
    ) -> Any:
        """Run another tool, as the same caller and at no more than this tool's own risk.

        Returns its whole result as a value, or with `raw` as a `CallToolResult`. Raises its
        failure as a `ToolError`.
        """
        try:
            return await self._link.call(name, dict(arguments or {}), raw)
        except ToolError as error:
            # That the other tool did not run says nothing of this one.
            error.states_executed = False
            raise


def has_ended(name: str) -> ToolError:
    return ToolError(Code.INTERNAL, f"{name} has ended, and can call no tool.")
