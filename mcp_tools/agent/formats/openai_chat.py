"""OpenAI's Chat Completions, which most local servers speak too."""

from collections.abc import Awaitable, Sequence
from typing import Any

from mcp import types

from mcp_tools.agent.formats.base import (
    Format,
    accepted_name,
    create,
    data_url,
    json_text,
    openai_choice,
    text_and_images,
)
from mcp_tools.agent.turn import Answer, Stop, ToolCall, Turn, new_call_id
from mcp_tools.tool import Json

_STOPS = {
    **dict.fromkeys(("stop", "tool_calls", "function_call"), Stop.COMPLETE),
    **dict.fromkeys(("eos", "eos_token", "stop_sequence", "end_turn"), Stop.COMPLETE),
    "length": Stop.OUTPUT_LIMIT,
    "content_filter": Stop.REFUSAL,
}
"""The finish reasons of OpenAI and of compatible servers. Any other counts as cut."""


class OpenAIChat(Format):
    vendor = "openai"

    def definition(self, tool: types.Tool, *, strict: bool) -> Json:
        function = {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.input_schema,
        }
        return {"type": "function", "function": function | ({"strict": True} if strict else {})}

    def choice(self, choice: str, *, parallel: bool) -> Json:
        named = {"type": "function", "function": {"name": choice}}
        return openai_choice(choice, named, parallel=parallel)

    def request(
        self, system: str, messages: list[Json], tools: list[Json], choice: str, *, parallel: bool
    ) -> Json:
        request: Json = {"messages": [{"role": "system", "content": system}, *messages]}
        return request | self._offer(tools, choice, parallel=parallel)

    def send(self, client: Any, request: Json, *, stream: bool) -> Awaitable[Any]:
        streaming = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        return create(client.chat.completions, streaming | request)

    def read(self, response: Json) -> Turn:
        first: Json = next(iter(response.get("choices") or ()), {})
        # The API sends some empty fields that it then refuses in a history.
        message = {key: value for key, value in (first.get("message") or {}).items() if value}
        if entries := _with_distinct_ids(message.get("tool_calls", ())):
            message["tool_calls"] = [_for_history(entry) for entry in entries]
        calls = []
        for entry in entries:
            function = entry.get("function") or {}
            name = function.get("name") or ""
            calls.append(ToolCall(entry["id"], name, function.get("arguments")))
        text, refusal = message.get("content", ""), message.get("refusal")
        stop = Stop.REFUSAL if refusal else _STOPS.get(first.get("finish_reason", ""), Stop.CUT)
        whole = [{"role": "assistant", "content": None if calls else "", **message}]
        tokens = (response.get("usage") or {}).get("total_tokens")
        return Turn(refusal or text, calls, stop, whole, tokens)

    def text_in(self, event: Json) -> str:
        return (_first_choice(event).get("delta") or {}).get("content") or ""

    def assemble(self, events: Sequence[Json]) -> Json:
        choices = [_first_choice(event) for event in events]
        message = _message_in([choice.get("delta") or {} for choice in choices])
        choice = {"message": message, "finish_reason": _last_given("finish_reason", choices)}
        return {"choices": [choice], "usage": _last_given("usage", events)}

    def assistant(self, text: str, calls: Sequence[ToolCall]) -> list[Json]:
        entries = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json_text(call.arguments)},
            }
            for call in calls
        ]
        return [{"role": "assistant", "content": text} | ({"tool_calls": entries} if calls else {})]

    def results(self, answers: Sequence[Answer]) -> list[Json]:
        messages: list[Json] = []
        shown: list[Json] = []
        for call, result in answers:
            text, images = text_and_images(result)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
            if images:
                shown.append({"type": "text", "text": f"Images from the tool call {call.id}:"})
                shown += [{"type": "image_url", "image_url": {"url": data_url(i)}} for i in images]
        # A tool's message takes only text, so the images follow in a user's message.
        return [*messages, {"role": "user", "content": shown}] if shown else messages


def _with_distinct_ids(entries: Sequence[Json]) -> list[Json]:
    """The calls, each with its own id. Some compatible servers give none, or the same to all."""
    distinct: dict[str, Json] = {}
    for entry in entries:
        id = entry["id"] if entry.get("id") and entry["id"] not in distinct else new_call_id()
        distinct[id] = {"type": "function", **entry, "id": id}
    return list(distinct.values())


def _for_history(entry: Json) -> Json:
    function = entry.get("function")
    if not function:
        return entry
    name, arguments = function.get("name") or "", function.get("arguments")
    return entry | {"function": {"name": accepted_name(name), "arguments": json_text(arguments)}}


def _first_choice(event: Json) -> Json:
    return next((choice for choice in event.get("choices") or () if not choice.get("index")), {})


def _last_given(key: str, objects: Sequence[Json]) -> Any:
    return next((each[key] for each in reversed(objects) if each.get(key)), None)


def _message_in(deltas: Sequence[Json]) -> Json:
    """The message that a stream's deltas add up to. Texts and lists are joined."""
    message: Json = {}
    texts: dict[str, list[str]] = {}
    for delta in deltas:
        for key, value in delta.items():
            if isinstance(value, str) and key != "role":
                texts.setdefault(key, []).append(value)
            elif isinstance(value, list):
                message.setdefault(key, []).extend(value)
            elif value:
                message[key] = value
    message |= {key: "".join(parts) for key, parts in texts.items()}
    fragments = [fragment for delta in deltas for fragment in delta.get("tool_calls") or ()]
    return message | {"tool_calls": _calls_in(fragments)}


def _calls_in(fragments: Sequence[Json]) -> list[Json]:
    """Add each fragment to its call, found by index, or by id if a server repeats indexes."""
    calls: list[Json] = []
    latest: dict[object, Json] = {}
    for fragment in fragments:
        index, id = fragment.get("index"), fragment.get("id")
        call = latest.get((index, id)) if id else latest.get(index)
        if call is None:
            call = {"function": {"name": "", "arguments": []}}
            calls.append(call)
        latest[index] = latest[index, id] = call
        call |= {k: v for k, v in fragment.items() if v and k not in ("index", "function")}
        function = fragment.get("function") or {}
        name = function.get("name") or ""
        if name != call["function"]["name"]:  # Some servers repeat it in every fragment.
            call["function"]["name"] += name
        if arguments := function.get("arguments"):
            call["function"]["arguments"].append(json_text(arguments))
    for call in calls:
        call["function"]["arguments"] = "".join(call["function"]["arguments"])
    return calls
