"""Refusing a request that the SDK cannot read, under the request's own id.

The SDK answers such a request with no id, or not at all, and its client would wait for ever.
"""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import anyio.to_thread
import pydantic_core
from mcp import types
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcp_tools.tool import Json

# A string that is never closed matches too, or it would be tried again at each quote in it.
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?(?P<colon>\s*+:\s*+)?|[\[{]++|[\]}]++', re.DOTALL)
_ID = re.compile(r'-?\d{1,100}+(?![.\deE])|"(?:[^"\\]|\\.){,1000}+"')
_KINDS = {"method", "result", "error"}


class Refusal(NamedTuple):
    reply: Json | list[Json]
    is_for_client: bool = True
    """False where the message answers a request of ours, which gets the error in its place."""


def refusal_of(message: str | bytes) -> Refusal | None:
    """The error for a message that the SDK cannot read, if its id can be read."""
    try:
        parsed = pydantic_core.from_json(message)
    except ValueError as error:
        text = message if isinstance(message, str) else message.decode(errors="replace")
        cause = "it is nested too deeply" if "recursion" in str(error) else str(error)
        id, kind = _id_and_kind(text)
        reply = _error(id, types.PARSE_ERROR, f"The message cannot be read: {cause}.")
        return Refusal(reply, is_for_client=kind == "method") if reply else None
    if isinstance(parsed, list):
        ids = [item.get("id") for item in parsed if isinstance(item, dict) and "method" in item]
        words = "MCP takes no batch. Send each request by itself."
        replies = list(filter(None, (_error(id, types.INVALID_REQUEST, words) for id in ids)))
        return Refusal(replies) if replies else None
    if isinstance(parsed, dict) and not parsed.keys() & _KINDS:
        reply = _error(parsed.get("id"), types.INVALID_REQUEST, "The request has no method.")
        return Refusal(reply) if reply else None
    return None


def _error(id: Any, code: int, words: str) -> Json | None:
    if type(id) not in (int, str):
        return None
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": words}}


def _id_and_kind(text: str) -> tuple[Any, str]:
    """The id of a message that is not valid JSON, and which of `_KINDS` it has beside it."""
    depth, id, kind = 0, None, ""
    for token in _TOKEN.finditer(text):
        word = token[0]
        if word[0] in "[{":
            depth += len(word)
        elif word[0] in "]}":
            depth -= len(word)
        elif depth == 1 and token["colon"]:
            key = word.split('"')[1]
            if key in _KINDS:
                kind = key
            elif key == "id" and (written := _ID.match(text, token.end())):
                with suppress(ValueError):
                    id = pydantic_core.from_json(written[0])
        if kind and id is not None:
            return id, kind
    return None, ""


class RefusingApp:
    """Wraps the HTTP transport. Only a body that the SDK has refused is read a second time."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        chunks: list[bytes] = []
        is_replaced = False

        async def receive_and_keep() -> Message:
            message = await receive()
            chunks.append(message.get("body", b""))
            return message

        async def send_or_replace(message: Message) -> None:
            nonlocal is_replaced
            if message.get("status") == 400:
                refusal = await anyio.to_thread.run_sync(refusal_of, b"".join(chunks))
                if refusal and refusal.is_for_client:
                    is_replaced = True
                    await JSONResponse(refusal.reply, 400)(scope, receive, send)
            chunks.clear()
            if not is_replaced:
                await send(message)

        await self._app(scope, receive_and_keep, send_or_replace)
