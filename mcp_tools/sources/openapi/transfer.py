"""Sending a request: it never leaves its host, and its answer has a size limit."""

from contextlib import aclosing
from typing import NamedTuple

import httpx2

from mcp_tools.sources.body import read_body

MAX_BYTES = 64 * 2**20
"""The largest OpenAPI document."""
_MAX_REDIRECTS = 5


class Answer(NamedTuple):
    response: httpx2.Response
    content: bytes


def same_origin(one: httpx2.URL, other: httpx2.URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


async def exchange(client: httpx2.AsyncClient, request: httpx2.Request) -> Answer:
    request.read()  # So that a redirect can send the body again.
    redirects = 0
    while True:
        async with aclosing(await client.send(request, stream=True)) as response:
            following = response.next_request
            if redirects == _MAX_REDIRECTS or not (following and _may_follow(request, following)):
                return Answer(response, await read_body(response))
        if "cookie" in request.headers:
            following.headers["cookie"] = request.headers["cookie"]
        request, redirects = following, redirects + 1


def _may_follow(request: httpx2.Request, following: httpx2.Request) -> bool:
    """Whether a redirect keeps the origin and the method.

    A write that is turned into a GET would look as if it had been done.
    """
    return following.method == request.method and same_origin(request.url, following.url)
