from functools import reduce

import pytest

from mcp_tools import ToolError
from mcp_tools.agent.strict import strict_schemas
from mcp_tools.schemas import SchemaError, compile_schema, normalize, portable
from mcp_tools.schemas.checker import Checker


def link(number):
    return {"$ref": f"#/$defs/{number}"}


def chain(length, step, order=list):
    links = [(str(n), step(link(n + 1))) for n in range(length)]
    return {"$defs": dict(order([*links, (str(length), {})])), "properties": {"a": link(0)}}


def nested(levels, wrap, core):
    return reduce(lambda inner, _: wrap(inner), range(levels), core)


def refusal(schema, arguments):
    with pytest.raises(ToolError) as caught:
        Checker(normalize(schema)).check(arguments)
    assert caught.value.code == "INVALID_ARGUMENTS"
    return caught.value.message


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"description": "x" * 2**20}, "larger than 1 MiB"),
        ({"default": nested(2_000, lambda inner: [inner], 1)}, "nested past 64"),
        (chain(2_000, dict), "references nested past 64"),
        (chain(2_000, dict, reversed), "references nested past 64"),
        (chain(28, lambda next: {"allOf": [next, next]}), "over 100,000 schemas"),
        ({"dependentSchemas": "text", "dependencies": {"a": True}}, "not valid"),
    ],
    ids=["large", "deep", "chain", "chain from its end", "doubling", "malformed"],
)
def test_a_schema_past_a_limit_is_refused(schema, cause):
    with pytest.raises(SchemaError, match=cause):
        compile_schema(normalize(schema))


def test_deep_references_are_inlined_only_so_far():
    schema = normalize(chain(150, lambda next: nested(20, lambda inner: {"items": inner}, next)))
    assert 20 < str(portable(schema)).count("items") < 100
    assert strict_schemas([schema], "openai") == [None]


def test_a_mistake_deep_in_a_recursive_union_is_refused_without_following_every_branch():
    branches = [{"type": "object", "properties": {"a": link(0), "op": {"const": o}}} for o in "xyz"]
    schema = {"properties": {"a": link(0)}, "$defs": {"0": {"anyOf": [*branches, {"const": 1}]}}}

    def tree(levels, leaf):
        return {"a": nested(levels, lambda inner: {"a": inner, "op": "z"}, leaf)}

    assert Checker(schema).check(tree(40, 1)).arguments == tree(40, 1)
    assert refusal(schema, tree(3, 2)).startswith("a.")
    assert "too deeply to say where" in refusal(schema, tree(40, 2))


def test_large_arguments_are_refused_for_their_first_mistake():
    schema = {"properties": {"a": {"items": {"type": "string"}}}}
    assert refusal(schema, {"a": ["x" * 200_000, 1, 2]}) == "a[1] must be a string, got 1."
