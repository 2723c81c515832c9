"""A tool's result, as the text and images that a model's API takes."""

import json
import re
from typing import Any

from mcp import types

from mcp_tools.replies import compact
from mcp_tools.results.blocks import shown_text
from mcp_tools.results.record import repeats

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_IMAGE_CHARACTERS = 5 * 2**20
"""The longest image, in base64. Anthropic refuses a whole request that has a longer one."""


def text_and_images(result: types.CallToolResult) -> tuple[str, list[types.ImageContent]]:
    texts, images = [], []
    for block in result.content:
        if isinstance(block, types.ImageContent) and block.mime_type in _IMAGE_TYPES:
            if len(block.data) <= _IMAGE_CHARACTERS:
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


def data_url(image: types.ImageContent) -> str:
    return f"data:{image.mime_type};base64,{image.data}"


def accepted_name(name: str) -> str:
    """A tool name that any API takes in a history. A model may make up one that its own refuses."""
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64] or "unnamed"


def sendable(value: Any) -> Any:
    """The value without lone surrogates and NaN, on which the SDKs' encoders fail."""
    return json.loads(compact(value).encode(errors="replace"), parse_constant=str)


def json_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else compact(arguments or {})
