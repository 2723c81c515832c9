import json

import pytest
from pydantic import BaseModel

from mcp_tools import ToolPack
from tests.support import connected, error, gateway, scripted, value

SCHEMA = {
    "type": "object",
    "properties": {
        "limit": {"type": "integer"},
        "ratio": {"type": "number"},
        "force": {"type": "boolean"},
        "body": {"type": "string"},
        "note": {"type": ["string", "null"]},
        "tags": {"type": "array", "items": {"type": "integer"}},
        "owner": {"$ref": "#/$defs/owner"},
        "maybe": {"anyOf": [{"$ref": "#/$defs/owner"}, {"type": "null"}]},
        "labels": {"type": "object"},
        "sealed": {"type": "object", "additionalProperties": False},
        "dryRun": {"type": "boolean"},
        "order": {"enum": ["asc", "desc"]},
    },
    "$defs": {"owner": {"type": "object", "properties": {"id": {"type": "integer"}}}},
}
NEEDS_PATH = {"properties": {"path": {"type": "string"}}, "required": ["path"]}


@pytest.fixture
def servers(tmp_path):
    tools = [
        {"name": "echo", "inputSchema": SCHEMA},
        {"name": "open", "inputSchema": NEEDS_PATH},
        {"name": "loose", "inputSchema": {"type": "object", "additionalProperties": True}},
        "bare",
    ]
    return {"up": scripted(tmp_path, *tools)}


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ('{"limit": 5}', {"limit": 5}),
        ({"owner": '{"id": "7"}', "tags": '[1, "2"]'}, {"owner": {"id": 7}, "tags": [1, 2]}),
        ({"maybe": '{"id": 1}'}, {"maybe": {"id": 1}}),
        ({"body": '{"a": 1}'}, {"body": '{"a": 1}'}),
        ({"limit": "5", "force": "false"}, {"limit": 5, "force": False}),
        ({"limit": 5.0, "ratio": "0.1"}, {"limit": 5, "ratio": 0.1}),
        (None, {}),
        ("", {}),
        ({"limit": None, "order": None, "note": None}, {"note": None}),
        ({"labels": {"any": {"key": None}}}, {"labels": {"any": {"key": None}}}),
    ],
)
async def test_lossless_slips_are_repaired(servers, sent, received):
    async with connected(servers=servers) as client:
        result = await client.call_tool("call_read_tool", {"name": "up__echo", "arguments": sent})
    assert json.dumps(value(result)["arguments"]) == json.dumps(received)


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        ({"limit": "many"}, 'limit must be an integer, got "many".'),
        ({"limit": 3.7}, "limit must be an integer, got 3.7."),
        ({"limit": "007"}, 'limit must be an integer, got "007".'),
        ({"limit": True}, "limit must be an integer, got true."),
        ({"ratio": "0.12345678901234567890123"}, "ratio would lose digits"),
        ({"ratio": "NaN"}, "ratio must be a number"),
        ({"ratio": float("nan")}, "not valid JSON"),
        ({"owner": '{"id": 1, "id": 2}'}, "owner must be an object"),
        ({"maybe": {"id": "x"}}, 'maybe.id must be an integer, got "x".'),
        ({"order": "up"}, 'order must be one of ["asc", "desc"], got "up".'),
        ({"dry_run": True}, "dry_run is not a known field. Did you mean dryRun?"),
        ({"dry_run": None}, "dry_run is not a known field."),
        (
            {"owner": {"name": "x"}},
            "owner.name is not a known field. owner has the fields (id?: integer).",
        ),
        ({"maybe": 5}, "maybe has the fields (id?: integer)."),
        ({"sealed": {"x": 1}}, "sealed"),
        ("{broken", "arguments must be an object"),
    ],
)
async def test_anything_else_is_refused_by_name(servers, sent, message):
    async with gateway(servers=servers) as opened:
        refusal = error(await opened.call("up__echo", sent))
    assert (refusal["code"], refusal["executed"]) == ("INVALID_ARGUMENTS", "no")
    assert message in refusal["message"]
    assert "limit?: integer" in refusal["details"]["signature"]


async def test_a_null_is_never_dropped_in_silence(servers):
    async with gateway(servers=servers) as opened:
        read = await opened.call("up__echo", {"body": None})
    assert read.content[-1].text == "Left out, since they take no null: body."
    async with gateway(servers=servers, tools={"*": {"risk": "write"}}) as opened:
        refusal = error(await opened.call("up__echo", {"body": None, "owner": {"id": None}}))
        assert value(await opened.call("up__echo", {"note": None}))["arguments"] == {"note": None}
    assert refusal["message"] == (
        'body takes no null: leave it out, or send "" to make it empty. '
        "owner.id takes no null: leave it out."
    )


class Changes(BaseModel):
    title: str | None = None
    due: str | None = None


async def test_a_python_tool_gets_the_nulls_that_its_types_take():
    pack = ToolPack("p", "")

    @pack.tool()
    def update(changes: Changes, comment: str | None = None) -> dict:
        return changes.model_dump(exclude_unset=True) | {"comment": comment}

    async with gateway(pack) as opened:
        result = await opened.call("p__update", {"changes": {"due": None}, "comment": None})
    assert value(result) == {"due": None, "comment": None}


async def test_every_bad_field_is_named_at_once(servers):
    async with gateway(servers=servers) as opened:
        refusal = error(await opened.call("up__echo", {"limit": "x", "tags": [1, "y"], "z": 1}))
    assert all(field in refusal["message"] for field in ("limit", "tags[1]", "z is not"))


async def test_a_tool_takes_unnamed_fields_only_if_it_says_so(servers):
    async with gateway(servers=servers) as opened:
        assert value(await opened.call("up__loose", {"x": 1}))["arguments"] == {"x": 1}
        assert error(await opened.call("up__bare", {"x": 1}))["code"] == "INVALID_ARGUMENTS"


@pytest.mark.parametrize("request_", [{"arguments": {}}, {"path": "/a"}], ids=["emptied", "beside"])
async def test_emptied_or_misplaced_arguments_get_both_right_forms(servers, request_):
    async with connected(servers=servers) as client:
        refusal = error(await client.call_tool("call_read_tool", {"name": "up__open", **request_}))
    assert refusal["details"]["signature"] == "(path: string)"
    assert '{"name":"up__open","arguments":{"path":"…"}}' in refusal["next"]
    assert r'"arguments":"{\"path\":\"…\"}"' in refusal["next"]


@pytest.mark.parametrize(
    "sent",
    [
        {"body": "x" * (4 * 2**20)},
        {"labels": json.loads('{"a":' * 70 + "1" + "}" * 70)},
        {"tags": "[" * 100_000 + "]" * 100_000},
    ],
    ids=["large", "deep", "deep in a string"],
)
async def test_arguments_past_a_limit_are_refused(servers, sent):
    async with gateway(servers=servers) as opened:
        assert error(await opened.call("up__echo", sent))["code"] == "TOO_LARGE"


async def test_a_number_that_would_lose_digits_is_refused_with_the_cause(servers):
    causes = {
        '{"ratio": 0.12345678901234567890123}': "would lose digits",
        '{"limit": 1,}': "line 1 column",
    }
    async with gateway(servers=servers) as opened:
        for sent, cause in causes.items():
            assert cause in error(await opened.call("up__echo", sent))["message"]
        rounded = await opened.call("up__echo", json.loads('{"limit": 9007199254740993.0}'))
    assert error(rounded)["code"] == "INVALID_ARGUMENTS"
