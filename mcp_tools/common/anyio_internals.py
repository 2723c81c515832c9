"""The parts of anyio that it does not publish. Only this file touches them."""

import asyncio
from collections.abc import Sequence
from typing import Any

import anyio.lowlevel
import anyio.to_process
from anyio.abc import Process


async def open_process_in_group(command: Sequence[str], group: int, **options: Any) -> Process:
    """Start a process in this process group, or in a new one for 0.

    `anyio.open_process` has no such option, but its backend passes any on to `subprocess`.
    """
    backend = anyio.lowlevel.current_token().backend_class
    return await backend.open_process(command, process_group=group, **options)


async def write_to(process: Process, data: bytes) -> None:
    """Write to a process's standard input. `send` would also cost a turn of the event loop."""
    writer: asyncio.StreamWriter = vars(process.stdin)["_stream"]
    writer.write(data)
    await writer.drain()


def isolate_workers() -> None:
    """Start `to_process` workers with -P. Otherwise they import modules from the working folder.

    anyio has no option for this, and PYTHONSAFEPATH would also reach the scripts that a tool runs.
    """

    async def start(command: list[str], **options: Any) -> Process:
        return await anyio.open_process([command[0], "-P", *command[1:]], **options)

    vars(anyio.to_process)["open_process"] = start
