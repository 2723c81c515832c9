"""The one part of anyio that it does not publish. Only this file touches it."""

from collections.abc import Sequence
from typing import Any

import anyio.lowlevel
from anyio.abc import Process


async def open_process_in_group(command: Sequence[str], group: int, **options: Any) -> Process:
    """Start a process in this process group, or in a new one for 0.

    `anyio.open_process` has no such option, but its backend passes any on to `subprocess`.
    """
    backend = anyio.lowlevel.current_token().backend_class
    return await backend.open_process(command, process_group=group, **options)
