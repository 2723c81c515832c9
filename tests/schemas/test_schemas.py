import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_tools.schemas import SchemaError, Shape, compile_schema, normalize, portable, signature
from mcp_tools.schemas.checker import repair

json_values = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


def with_field(field):
    return {"type": "object", "properties": {"x": field}}


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"type": "number", "maximum": 1, "exclusiveMaximum": False}, 1, 2),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"type": "array", "items": [{"type": "string"}], "additionalItems": False}, ["a"], [1]),
        ({"properties": {"y": {"required": True}}}, {"y": 1}, {}),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"type": "int", "description": None}, 1, "a"),
    ],
)
def test_older_forms_keep_their_meaning(field, good, bad):
    old = {"$schema": "http://json-schema.org/draft-04/schema#", **with_field(field)}
    validator = compile_schema(normalize(old))
    assert validator.is_valid({"x": good})
    assert not validator.is_valid({"x": bad})


def test_fields_and_defaults_named_like_keywords_are_left_alone():
    schema = {"type": "object", "properties": {"nullable": {"default": {"nullable": True}}}}
    assert normalize(schema) == schema


def test_a_reference_to_elsewhere_is_refused_and_not_fetched(tmp_path):
    (tmp_path / "a.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.json"
        for reference in (url, (tmp_path / "a.json").as_uri()):
            with pytest.raises(SchemaError, match=r"a\.json"):
                compile_schema(with_field({"$ref": reference}))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@given(json_values)
def test_repair_restores_an_encoded_value_and_leaves_a_right_one(value):
    kind = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
    shape = Shape.of({"type": kind.get(type(value), "string")})
    assert json.dumps(repair(value, shape)) == json.dumps(value)
    if not isinstance(value, str):
        assert json.dumps(repair(json.dumps(value), shape)) == json.dumps(value)


def test_a_signature_keeps_every_required_parameter_and_marks_what_it_leaves_out():
    fields = {f"field_{n}": {"type": "string"} for n in range(40)}
    shown = signature({"properties": fields, "required": list(fields)[20:]})
    assert all(f"field_{n}: string" in shown for n in range(20, 40))
    assert shown.endswith(", …)")


def test_a_signature_shows_types_choices_and_defaults():
    fields = {
        "repo": {"type": "string"},
        "limit": {"type": "integer", "default": 20},
        "order": {"enum": ["asc", "desc"]},
        "rows": {"type": "array", "items": {"type": "object", "properties": {"id": {}}}},
    }
    assert signature({"properties": fields, "required": ["repo"]}) == (
        "(repo: string, limit?: integer = 20, order?: 'asc'|'desc', rows?: {id?}[])"
    )


def test_the_portable_form_of_a_recursive_schema_is_finite():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}
    schema = {**with_field({"$ref": "#/$defs/node"}), "$defs": {"node": node}}
    assert portable(schema) == with_field(
        {"type": "object", "properties": {"next": {"type": "object"}}}
    )
