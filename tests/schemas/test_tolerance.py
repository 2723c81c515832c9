"""Other people's schemas: their own dialects of patterns, and their slips."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_tools import ToolError
from mcp_tools.schemas import SchemaError, compile_schema, normalize
from mcp_tools.schemas.checker import Checker


def problem(field, value, **others):
    checker = Checker(normalize({"properties": {"x": field, "n": {"type": "integer"}}}))
    try:
        checker.check({"x": value, **others})
    except ToolError as error:
        return error.message
    return None


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ({"pattern": r"^\w+$"}, "Zürich", "a b"),
        ({"pattern": r"^\d+$"}, "٤٢", "x"),
        ({"pattern": r"^[a-z]+$"}, "line\n", "Zürich"),
        ({"not": {"pattern": r"\W"}}, "Zürich", "a b"),
        ({"oneOf": [{"pattern": r"^\d+$"}, {"pattern": r"^[^\W\d]+$"}]}, "Zürich", "a1"),
        ({"propertyNames": {"pattern": r"^\w+$"}}, {"é": 1}, {"-": 1}),
        ({"patternProperties": {r"^\w+$": {}}, "additionalProperties": False}, {"é": 1}, {"-": 1}),
    ],
)
def test_a_value_is_refused_only_where_dialects_agree(field, good, bad):
    assert problem(field, good) is None
    assert problem(field, bad)


@given(
    st.sampled_from([r"^\w+$", r"^\S+$", r"^\D*$", r"\bé", r"^.{1,3}$", r"(?i)^[a-z]+$", r"^\s*$"]),
    st.text("aé1٤ſ_ \n\r\x1c\xa0\ufeff😀", max_size=3),
)
def test_what_python_accepts_is_accepted(pattern, text):
    assert not (re.search(pattern, text) and problem({"pattern": pattern}, text))


def test_disputed_text_is_not_blamed_for_another_mistake():
    assert problem({"pattern": r"^\w+$"}, "Zürich", n="many") == 'n must be an integer, got "many".'
    assert r"^\w+$" in problem({"pattern": r"^\w+$"}, "a b", n="é").replace("\\\\", "\\")


@pytest.mark.parametrize(
    ("pattern", "value"),
    [(r"^\Q1+1\E$", "1+1"), (r"^\<b\>$", "<b>"), (r"^[a&&b]$", "&"), (r"^[^[]+$", "a")],
)
def test_a_pattern_in_another_syntax_is_shown_and_left_to_the_server(pattern, value):
    assert problem({"pattern": pattern}, value) is None
    assert problem({"not": {"pattern": pattern}}, "[") is None
    assert pattern in normalize({"pattern": pattern})["description"]


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ({"required": ["id", "id"]}, {"id": 1}, {}),
        ({"required": "id"}, {"id": 1}, {}),
        ({"properties": {"id": {"required": "true"}}}, {"id": 1}, {}),
        ({"type": ["string", "String", None]}, None, 1),
        ({"type": "object", "properties": [], "required": {}}, {}, 1),
        ({"properties": {"a": "int", "b": [], "c": None}}, {"a": 1, "b": 2}, {"a": "x"}),
        ({"type": "array", "items": "string", "maxItems": "1"}, ["a"], ["a", "b"]),
        ({"properties": {"a": {}}, "additionalProperties": "false"}, {"a": 1}, {"b": 1}),
        ({"type": "string", "anyOf": [], "title": 404, "deprecated": "Use y."}, "a", 1),
        ({"$id": "#/properties/x", "type": "string"}, "a", 1),
        ({"items": {"$ref": "#/$defs/A"}, "$defs": {"A": {"type": "string"}}}, ["a"], [1]),
    ],
)
def test_a_slip_is_mended_and_keeps_its_meaning(field, good, bad):
    validator = compile_schema(normalize({"type": ["object", "null"], "properties": {"x": field}}))
    assert validator.is_valid({"x": good})
    assert not validator.is_valid({"x": bad})


def test_a_definition_that_could_be_either_of_two_is_not_guessed():
    fields = {
        kind: {"$ref": "#/$defs/A", "$defs": {"A": {"type": kind}}} for kind in ("string", "null")
    }
    with pytest.raises(SchemaError):
        compile_schema(normalize({"properties": fields}))
