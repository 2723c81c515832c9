"""Tools that run only as tasks, in the protocol's two forms of them."""

from decimal import Decimal

import anyio
import pytest
from mcp import types

from mcp_tools.call import Request
from tests.mocks.wayward import OK, TOOLS, ProtocolError, wayward
from tests.support import call, connected, error, eventually, gateway, text, value

EXTENSION = "io.modelcontextprotocol/tasks"


class Job:
    """Makes a server's `write` a task, which stays in `state` until the test moves it on."""

    def __init__(self, server, is_modern):
        self.server, self.is_modern = server, is_modern
        self.state, self.result = {"status": "working", "statusMessage": "Digging"}, OK
        if is_modern:
            server.speak_modern()
        else:
            server.capabilities["tasks"] = {"cancel": {}, "requests": {"tools": {"call": {}}}}
            tools = [TOOLS[0], TOOLS[1] | {"execution": {"taskSupport": "required"}}]
            server.handlers["tools/list"] = lambda _: {"tools": tools}
            server.handlers["tasks/result"] = lambda _: self.result
        self.plain, self.started = server.handlers["tools/call"], 0
        server.handlers |= {"tools/call": self.start, "tasks/get": self.get}
        server.handlers |= dict.fromkeys(["tasks/cancel", "tasks/update"], lambda _: {})

    def is_declared(self, params):
        declared = params.get("_meta", {}).get(types.CLIENT_CAPABILITIES_META_KEY, {})
        return "task" in params or EXTENSION in declared.get("extensions", {})

    def start(self, params):
        if params["name"] == "read":
            assert not self.is_declared(params)
            return self.plain(params)
        if not self.is_declared(params):
            needed = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
            raise ProtocolError({"code": -32021, "message": "Needs a task", "data": needed})
        self.started += 1
        task = {"taskId": "t1", "status": "working", self.interval: 1}
        return task | {"resultType": "task"} if self.is_modern else {"task": task}

    @property
    def interval(self):
        return "pollIntervalMs" if self.is_modern else "pollInterval"

    def get(self, params):
        assert self.is_declared(params) or not self.is_modern
        has_result = self.is_modern and self.state["status"] == "completed"
        task = {"taskId": params["taskId"], self.interval: 1} | self.state
        return task | ({"result": self.result} if has_result else {})

    def config(self, **table):
        return {"servers": {"up": {"url": self.server.url, **table}}}

    async def polled(self):
        before = self.server.count("tasks/get")
        await eventually(lambda: self.server.count("tasks/get") > before + 1)


@pytest.fixture(params=[True, False], ids=["modern", "legacy"])
def job(request):
    with wayward() as server:
        yield Job(server, request.param)


async def test_a_task_runs_behind_a_pending_handle(job):
    async with connected(**job.config(), limits={"pending_after": 1}) as client:
        handle = value(await call(client, "up__write"))["handle"]
        await eventually(lambda: job.started)
        job.state = {"status": "completed"}

        async def is_done():
            read = await client.call_tool("read_result", {"handle": handle})
            return "ok" in [block.text for block in read.content]

        await eventually(is_done)
        assert text(await call(client, "up__read")) == "ok"
    assert job.server.count("tasks/cancel") == 0


async def test_a_cancelled_call_cancels_its_task(job):
    reports = []

    async def report(progress, total, message):
        reports.append(message)

    async def start():
        await client.call_tool("call_write_tool", {"name": "up__write"}, progress_callback=report)

    async with connected(**job.config()) as client:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(start)
            await job.polled()
            tasks.cancel_scope.cancel()
        await eventually(lambda: job.server.count("tasks/cancel"))
    assert reports == ["Digging"]
    assert job.server.headers_seen[-1]["Mcp-Name"] == "t1" or not job.is_modern


async def test_a_timeout_in_the_config_cancels_the_task(job):
    async with gateway(**job.config(timeout=2)) as opened:
        assert error(await opened.call("up__write"))["code"] == "OUTCOME_UNKNOWN"
    assert job.server.count("tasks/cancel") == 1


async def test_a_task_gets_an_hour_by_default_and_keeps_its_digits(job):
    job.state, job.result = {"status": "completed"}, OK | {"structuredContent": {"n": "DIGITS"}}
    answer = job.server.answer
    job.server.answer = lambda sent: answer(sent).replace(b'"DIGITS"', b"1.123456789012345678")
    async with gateway(**job.config()) as opened:
        result = await opened.run(running := Request("up__write", {}, opened.caller))
    assert result.structured_content == {"n": Decimal("1.123456789012345678")}
    assert running.attempt.waiting.until - anyio.current_time() > 3_000


@pytest.mark.parametrize(("status", "executed"), [("failed", "yes"), ("cancelled", "unknown")])
async def test_a_task_that_ends_badly_says_why(job, status, executed):
    job.state = {"status": status, "statusMessage": "Out of disk"}
    job.server.handlers.pop("tasks/result", None)
    async with gateway(**job.config()) as opened:
        failure = error(await opened.call("up__write"))
    assert "Out of disk" in failure["message"]
    assert failure["executed"] == executed


@pytest.mark.parametrize("status", [401, 404, 429])
async def test_a_task_that_is_lost_sight_of_is_not_started_again(job, status):
    job.server.refusals["tasks/get"] = (status, "Session not found")
    async with gateway(**job.config()) as opened:
        assert error(await opened.call("up__write"))["code"] == "OUTCOME_UNKNOWN"
    assert job.started == 1


async def test_a_task_s_question_is_asked_once():
    asked = []

    async def person(context, form):
        asked.append(form.message)
        return types.ElicitResult(action="accept", content={})

    async def finish():
        await eventually(lambda: server.count("tasks/update"))
        await job.polled()
        job.state = {"status": "completed"}

    with wayward() as server:
        job = Job(server, is_modern=True)
        form = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
        question = {"method": "elicitation/create", "params": form}
        job.state = {"status": "input_required", "inputRequests": {"sure": question}}
        async with (
            connected(**job.config(), client={"elicitation_callback": person}) as client,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(finish)
            assert text(await call(client, "up__write")) == "ok"
    assert asked == ["Sure?"]
    assert dict(server.handled)["tasks/update"]["inputResponses"]["sure"]["action"] == "accept"
