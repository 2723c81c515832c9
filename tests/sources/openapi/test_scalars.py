"""Documents whose values are not written as the type that they declare."""

import pytest

from tests.support import error, gateway, value

DOCUMENT = """
openapi: 3.0.3
servers: [{url: "%s/mirror/v{version}", variables: {version: {default: 1.10}}}]
paths:
  /x:
    post:
      operationId: op
      parameters: [{name: v, in: query, schema: %s}]
      requestBody: {content: {application/json: {schema: {properties: {1.10: {}}}}}}
components: {schemas: {Text: {type: string}}}
"""


@pytest.fixture
def with_parameter(tmp_path, service):
    def opening(schema):
        (spec := tmp_path / "api.yaml").write_text(DOCUMENT % (service, schema))
        return gateway(apis={"api": {"spec": str(spec)}})

    return opening


@pytest.mark.parametrize(
    ("schema", "given", "query"),
    [
        ("{type: string, enum: [1.0, 2.0]}", "2.0", "v=2.0"),
        ("{type: string, enum: [1.1, 1.10]}", "1.10", "v=1.10"),
        ("{type: string, enum: [True, 1e3]}", "True", "v=True"),
        ("{type: [string, 'null'], const: 2.50}", "2.50", "v=2.50"),
        ("{$ref: '#/components/schemas/Text', enum: [1, 2]}", "2", "v=2"),
        ("{type: array, items: {type: string, enum: [1, 2]}}", ["2"], "v=2"),
        ("{type: array, items: {type: string}, enum: [a, 1.10]}", ["1.10"], "v=1.10"),
        ("{type: integer, enum: ['10', '20']}", 20, "v=20"),
        ("{type: boolean, enum: [yes]}", True, "v=true"),
    ],
)
async def test_a_listed_value_is_accepted_as_the_declared_type(
    with_parameter, schema, given, query
):
    async with with_parameter(schema) as opened:
        assert value(await opened.call("api__op", {"v": given}))["query"] == query
        assert error(await opened.call("api__op", {"v": "3"}))["code"] == "INVALID_ARGUMENTS"


@pytest.mark.parametrize(
    ("schema", "default", "examples"),
    [
        ("{type: string, default: 1.10, example: 2.0}", "1.10", ["2.0"]),
        ("{type: number, default: '1.5', examples: ['2']}", 1.5, [2]),
        ("{type: boolean, default: no, example: 'true'}", False, [True]),
        ("{type: array, items: {type: string}, default: [1.10], example: [2]}", ["1.10"], [["2"]]),
        ("{type: [string, number], default: 1.5, example: '2'}", 1.5, ["2"]),
    ],
)
async def test_a_default_and_an_example_are_shown_as_it(with_parameter, schema, default, examples):
    async with with_parameter(schema) as opened:
        [tool] = (await opened.describe(["api__op"]))["tools"]
    shown = tool["inputSchema"]["properties"]["v"]
    assert (shown["default"], shown["examples"]) == (default, examples)


async def test_a_name_and_a_servers_variable_keep_their_spelling(with_parameter):
    async with with_parameter("{}") as opened:
        sent = value(await opened.call("api__op", {"1.10": 1}))
    assert (sent["path"], sent["body"]) == ("/v1.10/x", '{"1.10":1}')
