"""Serving one client over standard input and output."""

import io
import logging
import os
import sys

import anyio
from mcp.server.stdio import stdio_server

from mcp_tools.common.sdk_internals import rebind_std_handle_to_fd
from mcp_tools.gateway import Gateway
from mcp_tools.server.app import create_server
from mcp_tools.server.digits import UnmarkingStream, marking_numbers
from mcp_tools.state import require_durable

logger = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 64 * 2**20
_HEAD_START = 0.25
"""Seconds that the handshake has the processor to itself, before sources start."""


class _Input(io.TextIOWrapper):
    """The SDK's own would read a line of any length."""

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        if len(line := super().readline(MAX_LINE_CHARACTERS + 1)) > MAX_LINE_CHARACTERS:
            logger.error("Closing: a message is over %s characters.", f"{MAX_LINE_CHARACTERS:,}")
            return ""
        return line


def _take_input() -> anyio.AsyncFile[str]:
    """Packs and their children are left an empty input, so that they cannot eat a request."""
    wire = os.fdopen(os.dup(0), "rb", closefd=False)
    with io.FileIO(os.devnull) as empty:
        os.dup2(empty.fileno(), 0)
    rebind_std_handle_to_fd(0)
    return anyio.wrap_file(_Input(wire, encoding="utf-8", errors="replace"))


async def serve_stdio(gateway: Gateway) -> None:
    async def start_soon() -> None:
        await anyio.sleep(_HEAD_START)
        gateway.start()
        gateway.follow_config()

    # Packs load only once the SDK holds the real stdout, so whatever they print goes to stderr.
    async with gateway, stdio_server(_take_input()) as (incoming, outgoing):
        sys.stdout = sys.stderr  # For good: a buffered print must not reach the wire at exit.
        await require_durable(gateway.store)
        gateway.tasks.start_soon(start_soon)
        server = marking_numbers(create_server(gateway))
        options = server.create_initialization_options()
        await server.run(incoming, UnmarkingStream(outgoing), options)
