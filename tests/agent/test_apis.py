"""Each API through its vendor's own SDK, streamed and not."""

import base64
import json

import pytest
from mcp import types

from mcp_tools import ToolPack
from mcp_tools.agent import Reason, Stop, Toolbox
from tests.agent.support import codes, each_api, error_in, read, scene, streamed_and_not, write
from tests.mocks.model_apis import Reply, calls
from tests.support import scripted

RESTOCKING = (
    calls(("search_tools", {"query": "count the stock"}), text="I will look."),
    calls(read("stock", item="tea"), read("stock", item='"café"\n☕')),
    calls(write("order", item="tea", count="many")),
    calls(write("order", item="tea", count=12)),
    "I ordered 12.",
)
ORDER = write("order", item="tea", count=12)
ASKED = {"role": "user", "content": "Restock the shop."}


def check_restocked(s):
    found, tea, coffee, refused, ordered = s.mock.requests[-1].results
    assert json.loads(found)["tools"][0]["name"] == "shop__stock"
    assert (tea, coffee) == ("3 tea at the front", '8 "café"\n☕ at the front')
    assert error_in(refused)["code"] == "INVALID_ARGUMENTS"
    assert ordered == "ordered 12 tea"
    assert s.ran[2:] == ["order 12 tea"]


async def own_turn(s, toolbox, messages, **fields):
    """One turn of an application's own loop."""
    client, api = s.model.client, s.model.format
    fields |= {"model": "model", "tools": await toolbox.definitions(), "stream": s.model.stream}
    if api == "anthropic":
        response = await client.messages.create(messages=messages, max_tokens=999, **fields)
    elif api == "openai-chat":
        response = await client.chat.completions.create(messages=messages, **fields)
    else:
        response = await client.responses.create(input=messages, **fields)
    turn = await toolbox.read_stream(response) if s.model.stream else toolbox.read(response)
    messages += await toolbox.answer(turn)
    return turn


@each_api
@streamed_and_not
@pytest.mark.parametrize("strict", [False, True], ids=["loose", "strict"])
async def test_the_agent_searches_calls_a_pair_corrects_itself_and_answers(api, stream, strict):
    heard = []
    async with scene(api, *RESTOCKING, stream=stream, pinned=["shop__order"]) as s:
        run = await s.run(strict=strict, on_text=heard.append)
    assert (run.answer, run.reason, run.tokens) == ("I ordered 12.", Reason.ANSWERED, 500)
    assert "".join(heard) == ("I will look.I ordered 12." if stream else "")
    check_restocked(s)
    order = s.mock.requests[0].tools["shop__order"]
    assert order.get("function", order).get("strict", False) is strict


@each_api
@streamed_and_not
async def test_an_application_does_the_same_in_its_own_loop(api, stream):
    async with scene(api, *RESTOCKING, stream=stream) as s:
        toolbox, messages = Toolbox(s.gateway, api), [ASKED]
        while (turn := await own_turn(s, toolbox, messages)).calls:
            pass
    assert (turn.text, turn.stop) == ("I ordered 12.", Stop.COMPLETE)
    check_restocked(s)


@each_api
async def test_a_model_that_does_not_reason_works_too(api):
    async with scene(api, *RESTOCKING, name="plain") as s:
        await s.run()
    check_restocked(s)


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses"])
async def test_a_null_that_strictness_forced_on_the_model_means_the_default(api):
    async with scene(api, calls(("shop__stock", {"item": "tea", "shelf": None})), "Three.") as s:
        await s.run("count the stock", top_k=3, strict=True)
    assert s.mock.requests[-1].results == ["3 tea at the front"]


@pytest.mark.parametrize(
    ("api", "stream"),
    [("anthropic", True), *((a, s) for a in ("openai-chat", "openai-responses") for s in (0, 1))],
)
async def test_unparseable_arguments_get_an_error_and_their_neighbour_runs(api, stream):
    bad = [("shop__order", text) for text in ('{"item": "tea", "count": 1', "[1]", "[" * 9_999)]
    async with scene(api, calls(*bad, read("stock", item="tea")), "Oh.", stream=bool(stream)) as s:
        await s.run()
    *errors, good = s.mock.requests[-1].results
    assert [error_in(each)["code"] for each in errors] == ["INVALID_ARGUMENTS"] * 3
    assert "not valid JSON" in errors[0]
    assert (good, s.ran) == ("3 tea at the front", ["stock tea"])


@each_api
@streamed_and_not
@pytest.mark.parametrize(
    "odd",
    [
        calls(("shop.stock", {"item": "tea"})),
        calls(("search_tools", {}), text="\n\n"),
        calls(read("stock", item="half an emoji \ud83d"), text="\ud83d"),
        calls(("shop__order", '{"item": "tea", "count": NaN}')),
    ],
    ids=["a name that no API takes back", "blank text", "a lone surrogate", "NaN"],
)
async def test_an_odd_turn_does_not_spoil_the_next_request(api, stream, odd):
    async with scene(api, odd, "Done.", stream=stream) as s:
        run = await s.run()
    assert (run.answer, len(s.mock.requests[-1].results)) == ("Done.", 1)


@each_api
async def test_fragments_of_many_calls_reach_the_right_one(api):
    items = ["a" * length for length in (1, 40, 7, 19)]
    many = calls(*(read("stock", item=item) for item in items))
    async with scene(api, many, "Done.", stream=True) as s:
        await s.run()
    assert s.mock.requests[-1].results == [f"{len(i)} {i} at the front" for i in items]


@pytest.mark.parametrize(
    ("api", "whole"), [("openai-chat", 13), ("openai-responses", 24), ("anthropic", 26)]
)
async def test_a_stream_cut_at_any_event_runs_nothing_and_the_talk_can_go_on(api, whole):
    async with scene(api, stream=True) as s:
        toolbox = Toolbox(s.gateway, api)
        for events in range(whole):
            s.mock.script += [calls(ORDER, ORDER, text="Ordering.", events=events), "Sorry."]
            messages = [ASKED]
            turn = await own_turn(s, toolbox, messages)
            assert (events, turn.stop, s.ran) == (events, Stop.CUT, [])
            await own_turn(s, toolbox, [*messages, ASKED])
            assert all("cut off" in result for result in s.mock.requests[-1].results)
        s.mock.script.append(calls(ORDER, ORDER, text="Ordering.", events=whole))
        await own_turn(s, toolbox, [ASKED])
    assert s.ran == ["order 12 tea"] * 2


@each_api
@streamed_and_not
@pytest.mark.parametrize(("stop", "reason"), [("refusal", "refusal"), ("limit", "output_limit")])
async def test_a_refusal_or_an_output_limit_runs_nothing(api, stream, stop, reason):
    half = ("shop__order", '{"item": "tea", "count": 1')
    ended = calls(ORDER, half, text="I cannot", stop=stop)
    async with scene(api, ended, ended, "Sorry.", stream=stream) as s:
        run = await s.run()
        toolbox, messages = Toolbox(s.gateway, api), [ASKED]
        turn = await own_turn(s, toolbox, messages)
        await own_turn(s, toolbox, messages)
    assert (run.reason, run.answer, turn.stop, s.ran) == (reason, "I cannot", reason, [])
    assert [error_in(each)["executed"] for each in s.mock.requests[-1].results] == ["no", "no"]


@streamed_and_not
@pytest.mark.parametrize(
    ("api", "stop"),
    [
        ("openai-chat", "content_filter"),
        ("openai-chat", "abort"),
        ("openai-responses", "content_filter"),
        ("openai-responses", "reasoning_deadline_exceeded"),
        ("anthropic", "model_context_window_exceeded"),
        ("anthropic", "schema_enforcement_failed"),
        ("anthropic", "a_reason_of_next_year"),
    ],
)
async def test_no_other_early_stop_runs_anything(api, stop, stream):
    async with scene(api, calls(ORDER, stop=stop), stream=stream) as s:
        turn = await own_turn(s, Toolbox(s.gateway, api), [ASKED])
    assert turn.stop is not Stop.COMPLETE
    assert s.ran == []


@each_api
async def test_images_go_as_images_and_what_the_api_would_refuse_is_named(api):
    small, huge = (base64.b64encode(b"\x89PNG" * n).decode() for n in (4, 1_000_000))
    pack = ToolPack("shop", "Photos.")

    @pack.tool(risk="read")
    async def photo() -> types.CallToolResult:
        """Take photos."""
        kinds = [(small, "image/png"), (small, "image/tiff"), (huge, "image/png")]
        images = [types.ImageContent(data=data, mime_type=kind) for data, kind in kinds]
        return types.CallToolResult(content=images)

    async with scene(api, calls(read("photo"), read("photo")), "Nice.", packs=[pack]) as s:
        assert (await s.run()).answer == "Nice."
    sent = json.dumps(s.mock.requests[-1].body)
    image = f'"data": "{small}"' if api == "anthropic" else f'"data:image/png;base64,{small}"'
    assert (sent.count(image), sent.count("image/tiff"), sent.count("Stored, not")) == (2, 2, 4)
    assert len(sent) < 20_000


CHOICES = {
    "openai-chat": ["none", "required", {"type": "function", "function": {"name": "search_tools"}}],
    "openai-responses": ["none", "required", {"type": "function", "name": "search_tools"}],
    "anthropic": [{"type": "none"}, {"type": "any"}, {"type": "tool", "name": "search_tools"}],
}


@each_api
@streamed_and_not
async def test_tool_choice_and_the_parallel_switch_are_in_each_apis_own_words(api, stream):
    async with scene(api, then="Done.", stream=stream) as s:
        toolbox = Toolbox(s.gateway, api)
        for choice, expected in zip(
            ["none", "required", "search_tools"], CHOICES[api], strict=True
        ):
            await s.run(tool_choice=choice)
            await own_turn(s, toolbox, [ASKED], **toolbox.choice(choice, parallel=False))
            parallel, serial = (request.body for request in s.mock.requests[-2:])
            assert parallel["tool_choice"] == expected
            assert "parallel_tool_calls" not in parallel
            if api != "anthropic":
                assert (serial["tool_choice"], serial["parallel_tool_calls"]) == (expected, False)
            elif choice != "none":
                assert serial["tool_choice"] == expected | {"disable_parallel_tool_use": True}


async def test_only_the_first_turn_is_forced_and_every_turn_is_serial():
    async with scene("openai-chat", calls(ORDER), Reply("Done.")) as s:
        await s.run(tool_choice="required", parallel=False)
    sent = [(r.body["tool_choice"], r.body["parallel_tool_calls"]) for r in s.mock.requests]
    assert sent == [("required", False), ("auto", False)]


@each_api
async def test_a_schema_that_an_api_would_refuse_is_loosened_and_still_enforced(api, tmp_path):
    either = {
        "type": "object",
        "properties": {"tags": {"type": "array"}},
        "anyOf": [{"required": ["tags"]}, {"properties": {"id": {}}, "required": ["id"]}],
    }
    server = scripted(tmp_path, "bare", {"name": "either", "inputSchema": either})
    config = {"servers": {"odd": server}, "pinned": ["odd__bare", "odd__either"]}
    async with scene(api, calls(("odd__either", {})), "Oh.", **config) as s:
        run = await s.run()
    assert codes(run) == ["INVALID_ARGUMENTS"]
    assert '"id"' in json.dumps(s.mock.requests[0].tools["odd__either"])
