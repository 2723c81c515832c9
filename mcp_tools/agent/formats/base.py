"""The interface of a format, and what the formats share. They import no vendor's SDK."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Literal

from mcp import types

from mcp_tools.agent.turn import Answer, ToolCall, Turn
from mcp_tools.common.exact_json import compact, loads
from mcp_tools.results.blocks import IMAGE_TYPES, MEDIA_CHARACTERS, shown_text
from mcp_tools.results.storage import repeats
from mcp_tools.tool import Json

Vendor = Literal["openai", "anthropic"]


class Format(ABC):
    """How one API writes tools, requests, calls and results, in plain JSON."""

    vendor: ClassVar[Vendor]

    @abstractmethod
    def definition(self, tool: types.Tool, *, strict: bool) -> Json: ...

    @abstractmethod
    def choice(self, choice: str, *, parallel: bool) -> Json:
        """The request's fields for "auto", "none", "required", or the name of one tool."""

    @abstractmethod
    def request(
        self, system: str, messages: list[Json], tools: list[Json], choice: str, *, parallel: bool
    ) -> Json: ...

    @abstractmethod
    def send(self, client: Any, request: Json, *, stream: bool) -> Awaitable[Any]:
        """Hand the request to the vendor's async client."""

    @abstractmethod
    def read(self, response: Json) -> Turn: ...

    @abstractmethod
    def text_in(self, event: Json) -> str:
        """The new text that one event of a stream has for a person to read."""

    @abstractmethod
    def assemble(self, events: Sequence[Json]) -> Json:
        """The response that would have come without streaming, as far as the events go."""

    @abstractmethod
    def assistant(self, text: str, calls: Sequence[ToolCall]) -> list[Json]:
        """Messages for a turn that came from another model, or did not come whole."""

    @abstractmethod
    def results(self, answers: Sequence[Answer]) -> list[Json]: ...

    def system(self, system: str, tools: list[Json], choice: str, *, parallel: bool) -> str:
        """The system prompt, with whatever the request has no field for."""
        return system

    def _offer(self, tools: list[Json], choice: str, *, parallel: bool) -> Json:
        """The request's fields for tools. With no tools there is no choice to state."""
        return {"tools": tools} | self.choice(choice, parallel=parallel) if tools else {}

    def user(self, text: str) -> Json:
        return {"role": "user", "content": text}

    async def read_stream(
        self, events: AsyncIterable[Any], on_text: Callable[[str], object] | None = None
    ) -> Turn:
        """Read a streamed response. If it ends early, the turn is `CUT`. Errors pass through."""
        received = []
        async for event in events:
            received.append(plain(event))
            if on_text and (text := self.text_in(received[-1])):
                on_text(text)
        return self.read(self.assemble(received))


def plain(value: Any) -> Json:
    """An SDK's object as the JSON that the service sent."""
    found: Json = value if isinstance(value, dict) else value.to_dict(mode="json", warnings=False)
    return found


async def create(endpoint: Any, request: Json) -> Any:
    """Send a request to an SDK's endpoint. Returns its stream, or else the response as JSON.

    The SDK's own reading of a response would round the long numbers in a call's arguments.
    """
    if request.get("stream"):
        return await endpoint.create(**request)
    raw = await endpoint.with_raw_response.create(**request)
    return loads(raw.http_response.content)


def text_and_images(result: types.CallToolResult) -> tuple[str, list[types.ImageContent]]:
    """A tool's result as the text and images that a model's API takes."""
    texts, images = [], []
    for block in result.content:
        if isinstance(block, types.ImageContent) and block.mime_type in IMAGE_TYPES:
            if len(block.data) <= MEDIA_CHARACTERS:
                images.append(block)
            else:
                texts.append("[The result has an image that is too large to show.]")
        elif (text := shown_text(block)) is not None:
            texts.append(text)
        else:
            kind = getattr(getattr(block, "resource", block), "mime_type", None) or "binary"
            texts.append(f"[The result has {kind} data, which this API cannot carry.]")
    structured = result.structured_content
    if structured is not None and not repeats(structured, "\n".join(texts)):
        texts.append(compact(structured))
    return "\n".join(texts) or ("[An image.]" if images else "[No output.]"), images


def openai_choice(choice: str, named: Json, *, parallel: bool) -> Json:
    """The fields for a choice in both of OpenAI's APIs, which differ only in naming one tool."""
    fields: Json = {"tool_choice": choice if choice in ("auto", "none", "required") else named}
    return fields if parallel else fields | {"parallel_tool_calls": False}


def data_url(image: types.ImageContent) -> str:
    return f"data:{image.mime_type};base64,{image.data}"


def accepted_name(name: str) -> str:
    """A tool name that any API takes in a history. A model may make up one that its own refuses."""
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64] or "unnamed"


def sendable(value: Any) -> Any:
    """The value without lone surrogates and NaN, on which the SDKs' encoders fail."""
    return json.loads(compact(value).encode(errors="replace"), parse_constant=str)


def json_text(arguments: Any) -> str:
    """A call's arguments as JSON text."""
    return arguments if isinstance(arguments, str) else compact(arguments or {})


def json_object(arguments: Any) -> Json:
    """A call's arguments as an object. It is empty for a malformed call, which did not run."""
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    return arguments if isinstance(arguments, dict) else {}
