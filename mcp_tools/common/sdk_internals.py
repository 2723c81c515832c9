"""The parts of the MCP SDK that it does not publish. Only this file imports them.

pyproject.toml holds the SDK to one minor version for their sake.
"""

from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from mcp import Client, ClientSession
from mcp.client import MCPMessage
from mcp.os.win32.utilities import (
    close_process_job,
    create_windows_process,
    rebind_std_handle_to_fd,
)
from mcp.server import Server, runner
from mcp.server._malformed import check_request_id, error_reply
from mcp.server.session import ServerSession
from mcp.shared._middleware import progress_token_of
from mcp.shared._otel import SendSpan
from mcp.shared._per_request_error import PerRequestError
from opentelemetry.context import get_current
from opentelemetry.trace import INVALID_SPAN

from mcp_tools.common.streams import Incoming, Outgoing

__all__ = [
    "DirectClient",
    "PerRequestError",
    "check_request_id",
    "close_process_job",
    "create_windows_process",
    "error_reply",
    "parse_frontmatter",
    "rebind_std_handle_to_fd",
    "serve_streams",
    "wants_progress",
]


async def serve_streams(server: Server, incoming: Incoming, outgoing: Outgoing) -> None:
    """Serve one client in the protocol of its first request, as `Server.run` does.

    `Server.run` cannot look ahead in a stream, so it passes every message through one more task.
    """
    first = await incoming.first_request()
    if first is None:
        return
    if first.method != "initialize" and runner._has_modern_envelope(first.params):
        serve = runner._serve_modern_stream
    else:
        serve = partial(runner._serve_legacy_stream, session_id=None, init_options=None)
    await serve(server, incoming, outgoing, lifespan_state={}, raise_exceptions=False)


class DirectClient(Client):
    """A client that hands each request straight to its one middleware.

    The SDK would copy every request and result for it, and always make a span. Here a request has
    one only within a trace.
    """

    async def _build_session(self, exit_stack: AsyncExitStack) -> ClientSession:
        session = await super()._build_session(exit_stack)
        [(middleware, _its_context)] = session._layers

        async def run(method: str, params: Any, options: Any, write: Any) -> Any:
            if not get_current():  # The dispatcher makes no span if it is given one.
                options = options | {"_span": SendSpan(INVALID_SPAN)}
            request = MCPMessage(
                method=method, params=params or {}, is_notification=False, context=session
            )
            return await middleware(request, lambda final: write(method, final.params, options))

        vars(session)["_run_middleware"] = run
        return session


def wants_progress(session: ServerSession) -> bool:
    """Whether a request asked for progress. One from the same process has no token in `_meta`."""
    return progress_token_of(session._request_outbound) is not None


def parse_frontmatter(manual: bytes) -> dict[str, Any]:
    """A SKILL.md's fields, exactly as the SDK's client reads them. Raises `ValueError`."""
    from mcp.extensions.skills import _frontmatter  # It imports a YAML parser.

    return _frontmatter.parse_frontmatter(manual)
