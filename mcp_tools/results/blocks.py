"""The text of a result's content blocks, and how it counts against the budget."""

from mcp.types import (
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from mcp_tools.common.exact_json import dump, least_size
from mcp_tools.results.binary import encoded
from mcp_tools.results.paging import size


def shown_text(block: ContentBlock) -> str | None:
    """What a block puts in the model's context. None for images, audio and binary resources."""
    match block:
        case TextContent(text=text) | EmbeddedResource(resource=TextResourceContents(text=text)):
            return text
        case ResourceLink():
            return dump(block.model_dump(by_alias=True, exclude_none=True))
    return None


def origin_of(block: ContentBlock) -> str | None:
    """The URI of an embedded resource."""
    return block.resource.uri if isinstance(block, EmbeddedResource) else None


def fits(result: CallToolResult, budget: int) -> bool:
    """Whether each of the two channels, text and structured, is within the budget."""
    room = budget
    for block in result.content:
        if text := shown_text(block):
            if len(text) > room:
                return False
            room -= size(text)
    structured = result.structured_content
    if room < 0 or least_size(structured, budget) > budget:
        return False
    return structured is None or size(dump(structured)) <= budget


def weight(result: CallToolResult, enough: int) -> int:
    """Roughly the bytes of its larger channel. Structured content is counted up to `enough`."""
    texts = sum(len(shown_text(block) or "") for block in result.content)
    binary = sum(len(found[1]) for block in result.content if (found := encoded(block)))
    return max(texts + binary * 3 // 4, least_size(result.structured_content, enough))


def replace_text(original: CallToolResult, shorter: CallToolResult) -> CallToolResult:
    """The shorter reply, followed by the original's media, and with its `_meta`."""
    media = [block for block in original.content if shown_text(block) is None]
    return original.model_copy(
        update={
            "content": [*shorter.content, *media],
            "structured_content": shorter.structured_content,
            "is_error": original.is_error or shorter.is_error,
        }
    )
