"""Serving an app with uvicorn, until a signal and then until its calls have ended.

Only this file imports uvicorn. Its subclasses rely on parts that uvicorn does not document.
"""

import logging
import socket
from collections.abc import Generator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import anyio
import uvicorn
from starlette.types import ASGIApp

from mcp_tools.common.tasks import background
from mcp_tools.errors import McpToolsError
from mcp_tools.server.http.app import HttpApp

logger = logging.getLogger(__name__)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2_048)
    except OSError as error:
        raise McpToolsError(f"Cannot listen on {host}:{port}: {error.strerror}") from None
    # Asyncio sets this only on sockets that it creates. Without it an answer can wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def serve_http(app: HttpApp, listener: socket.socket) -> None:
    config = _config(
        app,
        timeout_keep_alive=130,  # Longer than Caddy's, so that it is the proxy that hangs up.
        timeout_graceful_shutdown=1,  # By then only streams of notifications are left.
    )
    async with app.lifespan():
        logger.info("Serving %s/mcp", address_of(listener))
        await _DrainingServer(config, app).serve([listener])


async def serve_without_draining(app: ASGIApp, listener: socket.socket) -> None:
    await uvicorn.Server(_config(app)).serve([listener])


async def serve_beside(app: ASGIApp, listener: socket.socket, until: anyio.Event) -> None:
    """Serve in a process that has other work, until an event or a cancellation."""
    server = _GuestServer(_config(app, timeout_graceful_shutdown=1))

    async def serve() -> None:
        with anyio.CancelScope(shield=True):
            await server.serve([listener])
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(serve)
        try:
            await until.wait()
        finally:
            server.should_exit = True


class _GuestServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None]:
        yield


def _config(app: ASGIApp, **options: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http="h11",  # Or else it takes httptools if that is there, with no limit on headers.
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        **options,
    )


class _DrainingServer(uvicorn.Server):
    """On a signal, lets running calls end. Uvicorn's own shutdown would cut off their answers."""

    def __init__(self, config: uvicorn.Config, app: HttpApp) -> None:
        super().__init__(config)
        self._app = app
        self._signals = 0

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._signals += 1

    async def main_loop(self) -> None:
        async def drain_on_a_signal() -> None:
            await self._signalled(1)
            logger.info("Stopping once the running calls have ended. Signal again to stop now.")
            if not self._app.has_sessions:
                await self._hang_up()
            await self._app.drain()
            self.should_exit = True

        async def stop_on_another() -> None:
            await self._signalled(2)
            self.should_exit = True

        async with background() as tasks:
            tasks.start_soon(drain_on_a_signal)
            tasks.start_soon(stop_on_another)
            await super().main_loop()

    async def _hang_up(self) -> None:
        """Stop listening, so that a proxy tries another replica. It would pass a 503 on.

        This is not done with sessions, where a running call may be waiting for its client's answer.
        """
        for server in self.servers:
            server.close()
        await anyio.sleep(0.1)  # A connection that was just accepted is about to be used.
        for connection in list(self.server_state.connections):
            connection.shutdown()  # At once if it is idle, or else after its answer.

    async def _signalled(self, times: int) -> None:
        while self._signals < times:
            await anyio.sleep(0.1)
