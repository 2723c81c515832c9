"""The engine leans on inner parts of the jmespath library. These tests fail when they move."""

import json
from decimal import Decimal

import jmespath
import pytest
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter

from mcp_tools.common.exact_json import compact
from mcp_tools.results import jmespath_engine
from mcp_tools.results.jmespath_engine import Expression

DATA = """{"rows": [{"id": 1, "x": 2.5, "s": "b", "tags": ["p", "q"]},
                    {"id": 2, "x": -0.25, "s": "a", "tags": []}], "one": {"k": 1.5, "n": null}}"""


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(jmespath_engine._Functions, Functions), (jmespath_engine._Interpreter, TreeInterpreter)],
)
def test_every_method_still_overrides_one(ours, theirs):
    methods = {name for name, member in vars(ours).items() if callable(member)}
    assert len(methods) > 5
    assert methods <= set(dir(theirs))


@pytest.mark.parametrize(
    "expression",
    [
        "rows[?x > `0.5` || s == 'a'].{id: id, more: [`1.5`, 'raw', `\"a\\`b\"`, `{\"a\": 0.5}`]}",
        "rows[?id == `1`].tags[?@ != 'p'].[`0.5`] | [][]",
        "rows[::-1].id",
        "rows[-1].x",
        "rows[?!tags].id",
        "*.k",
        "one.n && `1.5` || `2.5`",
        "[abs(rows[1].x), avg(rows[].x), avg(`[]`), sum(rows[].x), sum(`[]`)]",
        "[ceil(one.k), floor(rows[1].x), max(rows[].x), min(rows[].s), sort(rows[].x)]",
        "[max_by(rows, &x).id, min_by(rows, &x).id, sort_by(rows, &x)[].id, map(&x, rows)]",
        "map(&type(@), [`1`, `1.5`, 'a', `true`, `null`, rows, one])",
        "map(&to_number(@), ['1', '2.5', 'x', `1.5`, `true`, `null`, rows])",
        "[to_string(one), to_string('a'), to_array(one.k), not_null(one.n, one.k)]",
        "[join('-', rows[0].tags), keys(one), values(one), merge(one, `{\"k\": 2.5}`)]",
        "[contains(rows[].x, `2.5`), starts_with('ab', 'a'), ends_with('ab', 'a'), reverse('ab')]",
    ],
)
def test_it_agrees_with_the_library_where_floats_are_exact(expression):
    ours, _ = Expression(expression).search(json.loads(DATA, parse_float=Decimal), lambda _: None)
    assert json.loads(compact(ours)) == jmespath.search(expression, json.loads(DATA))


def test_the_librarys_own_cache_is_left_alone():
    Expression("`0.1`")
    assert type(jmespath.search("`0.1`", {})) is float


def test_a_wrong_type_is_named_without_the_value():
    with pytest.raises(ValueError, match=r"^sum\(\) takes array-number, and got string$"):
        Expression("sum(@)").search(["x" * 100], lambda _: None)
