"""OpenAI's Responses."""

from collections.abc import Awaitable, Sequence
from typing import Any

from mcp import types

from mcp_tools.agent.formats.base import (
    Format,
    accepted_name,
    data_url,
    json_text,
    openai_choice,
    text_and_images,
)
from mcp_tools.agent.turn import Answer, Stop, ToolCall, Turn
from mcp_tools.tool import Json

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class OpenAIResponses(Format):
    vendor = "openai"

    def definition(self, tool: types.Tool, *, strict: bool) -> Json:
        return {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.input_schema,
            "strict": strict,  # Left out, the service would make the schema strict by itself.
        }

    def choice(self, choice: str, *, parallel: bool) -> Json:
        named = {"type": "function", "name": choice}
        return openai_choice(choice, named, parallel=parallel)

    def request(
        self, system: str, messages: list[Json], tools: list[Json], choice: str, *, parallel: bool
    ) -> Json:
        # No `include`: encrypted reasoning comes anyway, and a model without any refuses it.
        request: Json = {"instructions": system, "input": messages, "store": False}
        return request | self._offer(tools, choice, parallel=parallel)

    def send(self, client: Any, request: Json, *, stream: bool) -> Awaitable[Any]:
        sending: Awaitable[Any] = client.responses.create(**request, stream=stream)
        return sending

    def read(self, response: Json) -> Turn:
        items = response.get("output") or []
        parts = [p for i in items if i["type"] == "message" for p in i.get("content") or ()]
        text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
        written = [item for item in items if item["type"] == "function_call"]
        calls = [ToolCall(item["call_id"], item["name"], item.get("arguments")) for item in written]
        stop = Stop.REFUSAL if any(p["type"] == "refusal" for p in parts) else _stop(response)
        if stop is Stop.COMPLETE and any(i.get("status") == "incomplete" for i in written):
            stop = Stop.CUT
        # The API refuses reasoning in a history unless the item after it is complete.
        whole = items if response.get("status") == "completed" else self.assistant(text, calls)
        whole = [_for_history(item) for item in whole]
        return Turn(text, calls, stop, whole, (response.get("usage") or {}).get("total_tokens"))

    def text_in(self, event: Json) -> str:
        return event["delta"] if event.get("type") == "response.output_text.delta" else ""

    def assemble(self, events: Sequence[Json]) -> Json:
        """The response in the last event, or else what the fragments of a cut stream give."""
        endings = [event["response"] for event in events if event.get("type") in _ENDINGS]
        response: Json = endings[-1] if endings else {}
        return response | {"output": response.get("output") or _items_in(events)}

    def assistant(self, text: str, calls: Sequence[ToolCall]) -> list[Json]:
        said = [{"role": "assistant", "content": text}] if text else []
        return said + [
            {
                "type": "function_call",
                "call_id": call.id,
                "name": call.name,
                "arguments": json_text(call.arguments),
            }
            for call in calls
        ]

    def results(self, answers: Sequence[Answer]) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": call.id, "output": _output(result)}
            for call, result in answers
        ]


def _for_history(item: Json) -> Json:
    if item.get("type") != "function_call":
        return item
    return item | {"name": accepted_name(item["name"])}


def _stop(response: Json) -> Stop:
    if response.get("status") == "completed":
        return Stop.COMPLETE
    reason = (response.get("incomplete_details") or {}).get("reason", "")
    stops = {"max_output_tokens": Stop.OUTPUT_LIMIT, "content_filter": Stop.REFUSAL}
    return stops.get(reason, Stop.CUT)


def _output(result: types.CallToolResult) -> str | list[Json]:
    text, images = text_and_images(result)
    shown = [{"type": "input_image", "image_url": data_url(image)} for image in images]
    return [{"type": "input_text", "text": text}, *shown] if shown else text


def _items_in(events: Sequence[Json]) -> list[Json]:
    """A stream's output items. One that was cut short has the fragments that came."""
    items: dict[int, Json] = {}
    fragments: dict[int, list[str]] = {}
    for event in events:
        kind, index = event.get("type"), event.get("output_index", 0)
        if kind in ("response.output_item.added", "response.output_item.done"):
            items[index] = event["item"]
            fragments.pop(index, None)
        elif kind in ("response.output_text.delta", "response.function_call_arguments.delta"):
            fragments.setdefault(index, []).append(event["delta"])
    for index in fragments.keys() & items.keys():
        text = "".join(fragments[index])
        said = {"content": [{"type": "output_text", "text": text}]}
        is_call = items[index]["type"] == "function_call"
        items[index] = items[index] | ({"arguments": text} if is_call else said)
    return list(items.values())
