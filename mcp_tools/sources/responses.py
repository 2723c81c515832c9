"""Reading an HTTP response's body, which may be of any size, and its Retry-After header."""

import time
from contextlib import aclosing, suppress
from email.utils import parsedate_to_datetime

import httpx2

from mcp_tools.replies import MAX_RESULT_BYTES, too_large


async def read_body(response: httpx2.Response) -> bytes:
    """Raises `ToolError` past the cap on results: before reading, if the length is declared."""
    declared = response.headers.get("content-length", "")
    has_body = response.request.method != "HEAD" and response.status_code not in (204, 304)
    if has_body and declared.isdecimal() and int(declared) > MAX_RESULT_BYTES:
        raise too_large()
    body = bytearray()
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_RESULT_BYTES:
                raise too_large()
    return bytes(body)


def retry_after(response: httpx2.Response) -> dict[str, float]:
    """A response's Retry-After header, in seconds, as an error's details."""
    header = response.headers.get("retry-after", "")
    if header.isdecimal():
        return {"retry_after": int(header[:9])}
    with suppress(ValueError):
        seconds = parsedate_to_datetime(header).timestamp() - time.time()
        return {"retry_after": max(0, round(seconds))}
    return {}
