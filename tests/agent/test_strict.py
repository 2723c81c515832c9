import json
import random
from copy import deepcopy

import pytest

from mcp_tools.agent import Toolbox
from mcp_tools.agent.strict import adds_nulls, strict_outcomes, strict_schemas, without_added_nulls
from mcp_tools.schemas import compile_schema
from mcp_tools.schemas.checker import Checker
from tests.agent.samples import valid_samples
from tests.support import gateway, scripted

TEXT, NUMBER, NULL = {"type": "string"}, {"type": "number"}, {"type": "null"}
NULLABLE = {"type": ["string", "null"]}
both_vendors = pytest.mark.parametrize("vendor", ["openai", "anthropic"])


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def strict(schema, vendor="openai"):
    return strict_schemas([schema], vendor)[0]


def reason(schema, vendor="openai"):
    return str(next(strict_outcomes([schema], vendor)))


@both_vendors
def test_a_pattern_does_not_keep_a_model_from_writing_accents(vendor):
    schema = strict(record("city", city=TEXT | {"pattern": r"^\w+$"}), vendor)
    assert schema["properties"]["city"] == TEXT | {"description": r"Pattern: ^\w+$"}


def test_openai_gets_closed_objects_with_every_field_required():
    unit = {"enum": ["C", "F"], "default": "C", "description": "Scale."}
    assert strict(record("url", url=TEXT | {"format": "uri", "x-order": 1}, unit=unit)) == {
        "type": "object",
        "properties": {
            "url": {"type": "string", "description": "Format: uri."},
            "unit": {
                "anyOf": [{"type": "string", "enum": ["C", "F"]}, NULL],
                "description": 'Scale.\nDefault: "C".',
            },
        },
        "required": ["url", "unit"],
        "additionalProperties": False,
    }


def test_anthropic_keeps_optional_fields_optional():
    schema = record("url", url=TEXT | {"format": "uri"}, note=TEXT)
    assert strict(schema, "anthropic") == schema | {"additionalProperties": False}


@both_vendors
def test_a_tool_without_parameters_is_strict(vendor):
    assert strict({"type": "object"}, vendor) == record() | {"additionalProperties": False}


@both_vendors
@pytest.mark.parametrize(
    ("field", "why"),
    [
        ({"type": "object"}, "a free-form object"),
        (record(a=TEXT) | {"additionalProperties": TEXT}, "a free-form object"),
        ({"description": "Anything."}, "a value of any type"),
        ({"type": "array"}, "a value of any type"),
        (record("unnamed", a=TEXT), "a value of any type"),
        ({"type": "array", "items": TEXT, "uniqueItems": True}, "the keyword uniqueItems"),
        (TEXT | {"not": {"const": "a"}}, "the keyword not"),
        (TEXT | {"pattern": "^(?!a)"}, "a pattern that no grammar can follow"),
        ({"oneOf": [NUMBER, {"type": "integer"}]}, "a oneOf whose branches overlap"),
        ({"enum": [[1], [2]]}, "an enum of objects or arrays"),
        ({"$ref": "#"}, "a recursive $ref"),
    ],
)
def test_what_strictness_would_change_stays_as_it_is(vendor, field, why):
    assert reason(record("x", x=field), vendor) == why


def test_a_bound_that_anthropic_cannot_enforce_is_not_dropped():
    for field in (NUMBER | {"minimum": 1}, {"type": "array", "items": TEXT, "minItems": 2}):
        assert strict(record("x", x=field))["properties"]["x"] == field
        assert strict(record("x", x=field), "anthropic") is None


def test_references_that_double_at_each_level_are_refused():
    levels = {str(n): record(a={"$ref": f"#/$defs/{n + 1}"}) for n in range(12)}
    for level in levels.values():
        level["properties"]["b"] = level["properties"]["a"]
    schema = {"$ref": "#/$defs/0", "$defs": levels | {"12": TEXT}}
    assert reason(schema) == "over 200 references"


def nested(levels):
    return record("a", a=nested(levels - 1)) if levels else TEXT


@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (nested, 10),
        (lambda n: record(**{f"p{i}": TEXT for i in range(n)}), 5_000),
        (lambda n: record(a={"enum": list(range(n))}), 1_000),
        (lambda n: record(a={"const": "x" * (n - 1)}), 120_000),
        (lambda n: record(a={"enum": [f"{i:0100}" for i in range(n)]}), 250),
    ],
)
def test_openais_limits_on_a_schema(build, limit):
    assert strict(build(limit))
    assert strict(build(limit + 1)) is None


@pytest.mark.parametrize(
    ("schema", "room"),
    [(record("a", a=TEXT), 20), (record(a=TEXT, b=TEXT), 12), (record("a", a=NULLABLE), 16)],
)
def test_anthropics_limits_on_a_request(schema, room):
    made = strict_schemas([schema] * 30, "anthropic")
    assert [each is not None for each in made] == [True] * room + [False] * (30 - room)


def test_a_tool_that_does_not_fit_leaves_its_room_to_the_next():
    large = record(**{f"p{i}": TEXT for i in range(25)})
    assert [bool(s) for s in strict_schemas([large, record(a=TEXT)], "anthropic")] == [False, True]


def test_only_added_nulls_are_removed():
    row = record("kept", kept=NULLABLE, added=TEXT, cells={"type": "array", "items": NULLABLE})
    schema = record(rows={"type": "array", "items": {"$ref": "#/$defs/row"}}, page=NUMBER)
    written = {"rows": [{"kept": None, "added": None, "cells": [None]}], "page": None, "odd": None}
    assert without_added_nulls(written, schema | {"$defs": {"row": row}}) == {
        "rows": [{"kept": None, "cells": [None]}],
        "odd": None,
    }


def test_a_null_in_a_union_is_read_by_its_own_branch():
    keep = record("do", do={"const": "keep"}, to=TEXT)
    clear = record("do", "to", do={"const": "clear"}, to=NULLABLE)
    schema = record("x", x={"oneOf": [keep, clear]})
    assert without_added_nulls({"x": {"do": "keep", "to": None}}, schema) == {"x": {"do": "keep"}}
    meant = {"x": {"do": "clear", "to": None}}
    assert without_added_nulls(meant, schema) == meant


def test_a_union_in_which_null_is_ambiguous_is_not_strict():
    assert strict(record("x", x={"anyOf": [record(to=TEXT), record("to", to=NULLABLE)]})) is None


@pytest.mark.parametrize("due", [NULLABLE, NULLABLE | {"default": "today"}])
def test_a_null_that_may_clear_a_field_is_never_forced_or_removed(due):
    patch = record(title=TEXT, due=due)
    assert strict(patch) is None
    assert without_added_nulls({"due": None}, patch) == {"due": None}


def test_a_null_that_is_the_default_is_left_out():
    schema = record(due=NULLABLE | {"default": None})
    assert strict(schema)["required"] == ["due"]
    assert without_added_nulls({"due": None}, schema) == {}


LEAVES = [
    *(TEXT, NUMBER, NULL, NULLABLE, {"type": "boolean"}, {"type": "object"}, {}),
    *({"const": "a"}, {"const": "b"}, {"enum": ["a", 1, None]}, TEXT | {"enum": ["b", None]}),
    *({"type": "integer", "minimum": 1}, TEXT | {"maxLength": 1}, TEXT | {"pattern": "^a"}),
    NULLABLE | {"default": None},
    {"$ref": "#/$defs/shared"},
    {"$ref": "#/$defs/shared", "required": ["a"]},
]


def random_record(chance, depth):
    names = chance.sample("abc", chance.randint(1, 3))
    required = [name for name in names if chance.random() < 0.5]
    fields = {name: random_schema(chance, depth - 1) for name in names}
    return record(*required, **fields) | chance.choice([{}, {"additionalProperties": False}])


def random_schema(chance, depth):
    kind = chance.choice(["leaf", "record", "array", "anyOf", "oneOf", "allOf"])
    if kind == "leaf" or depth <= 0:
        return chance.choice(LEAVES)
    if kind == "record":
        return random_record(chance, depth)
    if kind == "array":
        rule = chance.choice([{}, {}, {"minItems": 1}, {"uniqueItems": True}])
        return {"type": "array", "items": random_schema(chance, depth - 1)} | rule
    make = chance.choice([random_record, random_schema])
    beside = chance.choice([{}, {}, {}, {"type": "object"}, {"required": ["a"]}])
    return {kind: [make(chance, depth - 1) for _ in range(chance.randint(1, 2))]} | beside


@both_vendors
def test_strict_arguments_are_valid_for_the_tool_once_nulls_are_removed(vendor):
    chance, checked, changed = random.Random(0), 0, 0
    for _ in range(2_500):
        schema = random_record(chance, 3) | {"$defs": {"shared": random_record(chance, 1)}}
        before = deepcopy(schema)
        if not (made := strict(schema, vendor)):
            continue
        validator, checker = compile_schema(schema), Checker(schema)
        for written in valid_samples(made, chance, 8):
            meant = without_added_nulls(written, schema) if adds_nulls(vendor) else written
            assert validator.is_valid(meant), (schema, written)
            checker.check(meant)
            checked += 1
            changed += meant != written
        assert schema == before
    assert checked > 2_000
    assert changed > 1_000 or not adds_nulls(vendor)


async def received(folder, format, schema, write):
    """What an upstream gets when a model writes `write(definition)` as the arguments."""
    upstream = scripted(folder, {"name": "t", "inputSchema": schema})
    async with gateway(servers={"up": upstream}) as opened:
        toolbox = Toolbox(opened, format, strict=True)
        (definition,) = await toolbox.all_definitions()
        if format == "anthropic":
            use = {"type": "tool_use", "id": "1", "name": "up__t", "input": write(definition)}
            turn = toolbox.read({"role": "assistant", "content": [use], "stop_reason": "tool_use"})
            text = (await toolbox.answer(turn))[-1]["content"][0]["content"]
        else:
            function = {"name": "up__t", "arguments": json.dumps(write(definition))}
            calls = [{"id": "1", "type": "function", "function": function}]
            message = {"role": "assistant", "tool_calls": calls}
            turn = toolbox.read({"choices": [{"message": message, "finish_reason": "tool_calls"}]})
            text = (await toolbox.answer(turn))[-1]["content"]
    return json.loads(text)["arguments"]


@pytest.mark.parametrize(("format", "sent"), [("openai-chat", {}), ("anthropic", {"due": None})])
async def test_a_tool_gets_a_null_only_where_the_model_could_have_left_it_out(
    tmp_path, format, sent
):
    schema = record(due=NULLABLE | {"default": None})
    assert await received(tmp_path, format, schema, lambda _: {"due": None}) == sent


async def test_parameters_that_anthropic_would_refuse_arrive_under_their_own_names(tmp_path):
    names = ["filter[a]", "filter(a)", "城市", "x" * 65, "plain"]

    def write(definition):
        offered = definition["input_schema"]["required"]
        assert offered == list(definition["input_schema"]["properties"])
        assert all(name.isascii() and name.isidentifier() and len(name) <= 64 for name in offered)
        return dict(zip(offered, names, strict=True))

    schema = record(*names, **dict.fromkeys(names, TEXT))
    assert await received(tmp_path, "anthropic", schema, write) == {name: name for name in names}
