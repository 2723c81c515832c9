"""Reading an HTTP body that may be of any size."""

from contextlib import aclosing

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
