"""Anthropic's Messages."""

from collections import defaultdict
from collections.abc import Awaitable, Sequence
from typing import Any

from mcp import types

from mcp_tools.agent.formats.base import Format, create, json_object, text_and_images
from mcp_tools.agent.turn import Answer, Stop, ToolCall, Turn
from mcp_tools.tool import Json

_MAX_TOKENS = 8_192
"""The API has no default. A model's `options` can give another."""
_MODES = {"auto": "auto", "none": "none", "required": "any"}
_STOPS = {
    **dict.fromkeys(("end_turn", "tool_use", "stop_sequence", "pause_turn"), Stop.COMPLETE),
    "max_tokens": Stop.OUTPUT_LIMIT,
    "model_context_window_exceeded": Stop.OUTPUT_LIMIT,
    "refusal": Stop.REFUSAL,
}
"""Any other stop reason, such as `schema_enforcement_failed`, counts as cut."""
_COUNTED = (
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
)


class AnthropicMessages(Format):
    vendor = "anthropic"

    def definition(self, tool: types.Tool, *, strict: bool) -> Json:
        fields = {
            "name": tool.name,
            "description": tool.description,
            "input_schema": tool.input_schema,
        }
        return fields | ({"strict": True} if strict else {})

    def choice(self, choice: str, *, parallel: bool) -> Json:
        named = {"type": "tool", "name": choice}
        field: Json = {"type": _MODES[choice]} if choice in _MODES else named
        if not parallel and choice != "none":
            field["disable_parallel_tool_use"] = True
        return {"tool_choice": field}

    def request(
        self, system: str, messages: list[Json], tools: list[Json], choice: str, *, parallel: bool
    ) -> Json:
        request: Json = {"system": system, "messages": messages, "max_tokens": _MAX_TOKENS}
        return request | self._offer(tools, choice, parallel=parallel)

    def send(self, client: Any, request: Json, *, stream: bool) -> Awaitable[Any]:
        return create(client.messages, request | {"stream": stream})

    def read(self, response: Json) -> Turn:
        blocks = response.get("content") or []
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        calls = [
            ToolCall(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"
        ]
        stop = _STOPS.get(response.get("stop_reason") or "", Stop.CUT)
        blocks = [
            block | {"input": json_object(block["input"])} if "input" in block else block
            for block in blocks
            if _is_accepted_in_history(block)
        ]
        whole = [{"role": "assistant", "content": blocks}] if blocks else []
        usage = response.get("usage") or {}
        return Turn(text, calls, stop, whole, sum(usage.get(key) or 0 for key in _COUNTED) or None)

    def text_in(self, event: Json) -> str:
        return (event.get("delta") or {}).get("text") or ""

    def assemble(self, events: Sequence[Json]) -> Json:
        response: Json = {"content": _blocks_in(events), "usage": {}}
        for event in events:
            usage = (event.get("message") or event).get("usage") or {}
            response["usage"] |= {key: count for key, count in usage.items() if count}
            if event.get("type") == "message_delta":
                response["stop_reason"] = (event.get("delta") or {}).get("stop_reason")
        return response

    def assistant(self, text: str, calls: Sequence[ToolCall]) -> list[Json]:
        blocks: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
        blocks += [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": json_object(c.arguments)}
            for c in calls
        ]
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def results(self, answers: Sequence[Answer]) -> list[Json]:
        blocks = [
            {"type": "tool_result", "tool_use_id": call.id, "content": _content(result)}
            | ({"is_error": True} if result.is_error else {})
            for call, result in answers
        ]
        return [{"role": "user", "content": blocks}] if blocks else []


def _is_accepted_in_history(block: Json) -> bool:
    """False for blank text, and for thinking that was cut short before its signature."""
    if block["type"] == "text":
        return bool(block["text"].strip())
    return block["type"] != "thinking" or bool(block.get("signature"))


def _content(result: types.CallToolResult) -> str | list[Json]:
    text, images = text_and_images(result)
    shown = [
        {"type": "image", "source": {"type": "base64", "media_type": i.mime_type, "data": i.data}}
        for i in images
    ]
    return [{"type": "text", "text": text}, *shown] if shown else text


def _blocks_in(events: Sequence[Json]) -> list[Json]:
    """A stream's content blocks, each with its fragments joined."""
    blocks: dict[int, Json] = {}
    fragments: dict[tuple[int, str], list[str]] = defaultdict(list)
    for event in events:
        delta = event.get("delta") or {}
        match event.get("type"):
            case "content_block_start":
                blocks[event["index"]] = dict(event["content_block"])
            case "content_block_delta" if "citation" in delta:
                block = blocks[event["index"]]
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            case "content_block_delta":
                for field in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                    fragments[event["index"], field].append(delta[field])
    for (index, field), parts in fragments.items():
        if field != "partial_json":
            blocks[index][field] = (blocks[index].get(field) or "") + "".join(parts)
        elif any(parts):
            blocks[index]["input"] = "".join(parts)
    return list(blocks.values())
