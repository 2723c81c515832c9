"""A call whose server asks the person something."""

import anyio
import pytest
from mcp import types

from mcp_tools.call import Unattended
from mcp_tools.tool import Caller
from tests.mocks.wayward import OK, wayward
from tests.support import error, gateway, text

ANN = Caller("token:ann", "admin")
FORM = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}


class Person(Unattended):
    def __init__(self, think):
        self.think, self.invitations = think, 0

    async def ask(self, key, question):
        await self.think()
        return types.ElicitResult(action="accept", content={})

    async def invite(self, call, link):
        self.invitations += 1


@pytest.fixture
def server():
    def ask_first(params):
        if params.get("inputResponses"):
            return {"resultType": "complete"} | OK
        question = {"method": "elicitation/create", "params": FORM}
        return {"resultType": "input_required", "inputRequests": {"sure": question}}

    with wayward() as server:
        server.speak_modern()
        server.handlers["tools/call"] = ask_first
        yield server


async def test_the_time_to_answer_is_not_the_calls(server):
    async with gateway(servers={"up": {"url": server.url, "timeout": 1}}) as opened:
        result = await opened.call("up__write", channel=Person(lambda: anyio.sleep(1.5)))
    assert text(result) == "ok"


async def test_questions_that_nobody_answers_end_and_open_no_breaker(server):
    servers, absent = {"up": {"url": server.url, "timeout": 0.3}}, Person(anyio.sleep_forever)
    async with gateway(servers=servers, limits={"confirm_timeout": 0.05}) as opened:
        for number in range(6):
            failure = error(await opened.call("up__read", {"number": number}, channel=absent))
    assert failure["code"] == "TIMEOUT"
    assert "not answered in time" in failure["message"]


async def test_a_write_that_is_refused_in_its_second_round_is_not_offered_again(server):
    async def expire():
        server.refusals["tools/call"] = (401, "")

    table = {"url": server.url, "headers": {"Authorization": "Bearer ${caller.secret}"}}
    opened, person = gateway(servers={"up": table}), Person(expire)
    opened.is_shared = True
    async with opened:
        await opened.accounts.store_secret(ANN.id, "up", "a-secret-of-ann")
        failure = error(await opened.call("up__write", caller=ANN, channel=person))
    assert (failure["code"], person.invitations) == ("OUTCOME_UNKNOWN", 0)
