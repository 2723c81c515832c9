"""What a client would lose behind a gateway, between every pair of protocol eras."""

import asyncio
import sys

import anyio
import pytest
from mcp import types
from mcp.shared.exceptions import MCPError

from mcp_tools import Caller
from mcp_tools.call import Unattended
from tests.support import (
    both_eras,
    call,
    connected,
    error,
    eventually,
    gateway,
    mock,
    over_stdio,
    text,
    value,
    write_config,
)

upstream_eras = pytest.mark.parametrize(
    "upstream", ["auto", "legacy"], ids=["to modern", "to legacy"]
)


def answering(name):
    return types.ElicitResult(action="accept", content={"name": name})


@pytest.mark.slow
@both_eras
@upstream_eras
async def test_everything_is_relayed(tmp_path, mode, upstream):
    async def on_question(context, params):
        assert params.message == "What is your name?"
        return answering("Ann")

    async def on_roots(context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///work")])

    config = write_config(tmp_path, servers={"up": mock("upstream", mode=upstream)})
    callbacks = {"elicitation_callback": on_question, "list_roots_callback": on_roots}
    async with over_stdio(config, mode=mode, **callbacks) as client:
        assert text(await call(client, "up__greet")) == "Hello, Ann"
        assert text(await client.call_tool("up__greet")) == "Hello, Ann"
        assert text(await call(client, "up__roots")) == "file:///work"
        described = value(await client.call_tool("describe_tools", {"names": ["up__echo"]}))
        assert described["instructions"] == {"up": "Count before you write."}
        await progress_and_cancellation_arrive(client, tmp_path / "cancelled")
        await prompts_and_resources_work(client)
        await a_new_tool_is_found(client)


async def progress_and_cancellation_arrive(client, marker):
    async with anyio.create_task_group() as tasks:

        async def cancel(*progress):
            assert progress == (1, 2, "halfway")
            tasks.cancel_scope.cancel()

        request = {"name": "up__work", "arguments": {"cancelled": str(marker)}}
        await client.call_tool("call_read_tool", request, progress_callback=cancel)
    await eventually(marker.exists)


async def prompts_and_resources_work(client):
    assert [prompt.name for prompt in (await client.list_prompts()).prompts] == ["up__review"]
    prompt = await client.get_prompt("up__review", {"code": "x"})
    assert prompt.messages[0].content.text == "Review x"
    reference = types.PromptReference(name="up__review")
    completed = await client.complete(reference, {"name": "code", "value": "y"})
    assert completed.completion.values == ["review y"]

    assert [resource.uri for resource in (await client.list_resources()).resources] == [
        "notes://pid"
    ]
    assert len((await client.list_resource_templates()).resource_templates) == 1
    assert (await client.read_resource("notes://by-id/7")).contents[0].text == "note 7"
    with pytest.raises(MCPError):
        await client.read_resource("notes://nothing")


async def a_new_tool_is_found(client):
    await call(client, "up__grow")

    async def is_found():
        return "up__sprout" in text(await client.call_tool("search_tools", {"query": "sprout"}))

    await eventually(is_found)


@both_eras
async def test_a_client_hears_of_a_changed_list_and_a_server_that_it_cannot_ask(mode):
    heard = anyio.Event()

    async def on_message(message):
        if isinstance(message, types.PromptListChangedNotification):
            heard.set()

    options = {"mode": mode, "message_handler": on_message}
    async with connected(servers={"up": mock("upstream")}, client=options) as client:
        assert "did not declare" in error(await call(client, "up__greet"))["message"]
        if mode == "legacy":
            await heard.wait()
        else:
            async with client.listen(prompts_list_changed=True) as events:
                await call(client, "up__grow")
                await anext(events)
            assert len((await client.list_prompts()).prompts) == 2


async def test_the_answer_to_a_question_is_good_once_and_for_its_own_request():
    async def unused(context, params): ...

    options = {"elicitation_callback": unused}
    async with connected(servers={"up": mock("upstream")}, client=options) as client:
        asked = await client.session.call_tool("up__greet", allow_input_required=True)
        answers = dict.fromkeys(asked.input_requests, answering("Ann"))
        again = {"request_state": asked.request_state, "input_responses": answers}
        with pytest.raises(MCPError, match="another request"):
            await client.session.call_tool("up__count", **again)
        assert text(await client.session.call_tool("up__greet", **again)) == "Hello, Ann"
        with pytest.raises(MCPError, match="has been used"):
            await client.session.call_tool("up__greet", **again)


@upstream_eras
async def test_a_question_reaches_only_the_caller_who_caused_it(upstream):
    class Person(Unattended):
        def __init__(self, name):
            self.name = name

        async def ask(self, key, question):
            return answering(self.name)

    async with gateway(servers={"up": mock("upstream", mode=upstream)}) as opened:
        await opened.ready()
        names = ["Ann", "Bob", "Cy"]
        greetings = await asyncio.gather(
            *(opened.call("up__greet", caller=Caller(n, "user"), channel=Person(n)) for n in names)
        )
    for name, greeting in zip(names, greetings, strict=True):
        assert text(greeting) in (f"Hello, {name}", "decline" if upstream == "legacy" else "")


@pytest.mark.slow
async def test_twin_resources_are_told_apart_and_roles_cover_prompts_and_resources():
    servers = {name: mock("upstream") for name in ("a", "b", "hidden", "off")}
    deny = ["hidden__count", "off__count", "hidden__review", "off__review"]
    config = {"servers": servers, "role": "guest", "roles": {"guest": {"deny": deny}}}
    async with connected(tools={"off__count": {"enabled": False}}, **config) as client:
        pids = [str(value(await call(client, f"{name}__count"))["pid"]) for name in "ab"]
        await call(client, "hidden__count")
        await call(client, "off__count")
        uris = [resource.uri for resource in (await client.list_resources()).resources]
        assert [(await client.read_resource(uri)).contents[0].text for uri in uris] == pids
        assert [p.name for p in (await client.list_prompts()).prompts] == ["a__review", "b__review"]
        with pytest.raises(MCPError):
            await client.read_resource("mcp-tools://hidden/notes://pid")
        with pytest.raises(MCPError):
            await client.get_prompt("hidden__review", {"code": "x"})


@both_eras
async def test_a_requests_own_meta_reaches_the_server(mode):
    custom = {"x-codex-turn-metadata": {"turn_id": "t1"}, "example.com/tag": 7}
    async with connected(servers={"up": mock("upstream")}, client={"mode": mode}) as client:
        received = value(
            await client.call_tool("call_read_tool", {"name": "up__meta"}, meta=custom)
        )
    assert received.items() >= custom.items()
    assert received["io.modelcontextprotocol/clientInfo"]["name"] == "mcp-tools"


@both_eras
async def test_a_server_is_asked_for_progress_and_given_a_trace_only_as_the_client_did(mode):
    async def on_progress(*_): ...

    trace = "0af7651916cd43dd8448eb211c80319c"
    request = "call_read_tool", {"name": "up__meta"}
    async with connected(servers={"up": mock("upstream")}, client={"mode": mode}) as client:
        meta = {"traceparent": f"00-{trace}-b7ad6b7169203331-01"}
        asked = value(await client.call_tool(*request, progress_callback=on_progress, meta=meta))
        plain = value(await client.call_tool(*request))
    assert trace in asked["traceparent"]
    assert asked.keys() - plain.keys() == {"traceparent", "progressToken"}


EXPORTER = """
import sys
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
import anyio

async def tools(*_):
    return types.ListToolsResult(tools=[types.Tool(name="export", input_schema={"type": "object"})])

async def export(*_):
    return types.CallToolResult(content=[types.ResourceLink(name="it", uri="export://1")])

async def resources(*_):
    return types.ListResourcesResult(resources=[])

async def read(_, params):
    contents = types.TextResourceContents(uri=params.uri, text=sys.argv[1])
    return types.ReadResourceResult(contents=[contents])

async def main():
    server = Server(
        "exporter",
        on_list_tools=tools,
        on_call_tool=export,
        on_list_resources=resources,
        on_read_resource=read,
    )
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())

anyio.run(main)
"""


async def test_a_link_to_an_unlisted_resource_is_read_from_the_server_that_gave_it():
    servers = {
        name: {"command": sys.executable, "args": ["-c", EXPORTER, name]} for name in ("crm", "hr")
    }
    async with connected(servers=servers) as client:
        [link] = (await call(client, "hr__export")).content
        assert (await client.read_resource(link.uri)).contents[0].text == "hr"
