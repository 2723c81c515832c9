"""Ways of describing a service that real documents have, and the plain ones do not."""

import json

import httpx2
import pytest
from starlette.responses import Response

from tests.support import error, serving, value
from tests.support.proxies import proxy, set_proxies

TEXT = {"type": "string"}
OLD, NEW = (f"application/vnd.shop.{day}+json" for day in ("2023-01-01", "2024-01-01"))
JSON_PATCH, MERGE_PATCH = "application/json-patch+json", "application/merge-patch+json"


def one(method="get", path="/x", **declared):
    return {path: {method: {"operationId": "op", **declared}}}


def content(*media_types, schema=None):
    return {"content": {name: {"schema": schema or {}} for name in media_types}}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


async def called(opening, **arguments):
    async with opening as opened:
        return await opened.call("api__op", arguments)


async def sent(opening, **arguments):
    return value(await called(opening, **arguments))


@pytest.mark.parametrize(
    ("offered", "accept"),
    [
        ([NEW], NEW),
        (["text/csv", "application/json;version=2"], "application/json;version=2"),
        (["text/csv"], "text/csv, */*;q=0.8"),
        ([NEW, "application/json"], "application/json, */*;q=0.8"),
        (["*/*", "not a type\r\n"], "application/json, */*;q=0.8"),
    ],
)
async def test_the_type_that_the_document_names_is_asked_for(api, offered, accept):
    answers = {"200": content(*offered), "400": content("application/json")}
    assert (await sent(api(one(responses=answers))))["headers"]["accept"] == accept
    assert (await sent(api(one(), swagger="2.0", produces=offered)))["headers"]["accept"] == accept


def header(name, required=True, **schema):
    return {"name": name, "in": "header", "required": required, "schema": TEXT | schema}


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        (header("Accept", default=NEW), NEW),
        (header("accept", enum=[NEW]), NEW),
        (header("Accept", enum=["text/csv", NEW]), NEW),
        (header("Accept") | {"example": NEW}, NEW),
        (header("Accept", False, default=NEW), NEW),
        (header("Accept", False, default="text/xml"), "application/json, */*;q=0.8"),
        (header("Accept"), "application/json, */*;q=0.8"),
        (header("Content-Type", default="application/json"), "application/json"),
        (header("X-Api-Version", default="2"), "2"),
        (header("X-Api-Version", False, default="2"), None),
    ],
)
async def test_a_header_that_the_document_gives_a_value_is_sent(api, declared, expected):
    name, old = declared["name"].lower(), declared | declared["schema"]
    assert (await sent(api(one(parameters=[declared]))))["headers"].get(name) == expected
    assert (await sent(api(one(parameters=[old]), swagger="2.0")))["headers"].get(name) == expected


async def test_a_caller_chooses_among_declared_answers_unless_the_config_has(api):
    paths = one(parameters=[header("Accept", enum=["text/csv", NEW], default=NEW)])
    assert (await sent(api(paths), Accept="text/csv"))["headers"]["accept"] == "text/csv"
    assert (await sent(api(paths, {"headers": {"Accept": OLD}})))["headers"]["accept"] == OLD


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ({"default": NEW}, NEW),
        ({"enum": ["text/xml", MERGE_PATCH]}, MERGE_PATCH),
        ({"enum": [NEW, "application/json"]}, "application/json"),
        ({"default": "multipart/form-data"}, "application/json"),
    ],
)
async def test_a_declared_content_type_is_sent_if_the_body_is_of_its_kind(api, declared, expected):
    parameters = [header("Content-Type", **declared)]
    paths = one("post", parameters=parameters, requestBody=content("application/json"))
    assert (await sent(api(paths), body={}))["headers"]["content-type"] == expected


@pytest.mark.parametrize(
    ("media_type", "declared", "expected"),
    [("text/plain", "string", "str"), ("text/plain", "number", "float")],
)
async def test_an_answer_that_is_declared_a_string_stays_one(api, media_type, declared, expected):
    paths = one(responses={"200": content(media_type, schema={"type": declared})})
    async with (
        serving(Response("3.10", media_type=media_type)) as url,
        api(paths, {"base_url": url}) as opened,
    ):
        result = await opened.run_script("type(await call('api__op')).__name__")
    assert result.content[0].text == expected


async def test_a_body_and_its_answer_are_of_one_version(api):
    paths = one("post", requestBody=content(NEW), responses={"200": content(OLD, NEW)})
    headers = (await sent(api(paths), body={}))["headers"]
    assert headers["accept"] == headers["content-type"] == NEW


@pytest.mark.parametrize(
    ("schema", "arguments", "media_type"),
    [
        ({"properties": {"a": TEXT}}, {"a": "b"}, MERGE_PATCH),
        ({"type": "object"}, {"body": {"a": "b"}}, MERGE_PATCH),
        ({"type": "object"}, {"body": [{"op": "remove", "path": "/a"}]}, JSON_PATCH),
        ({"type": "array"}, {"body": [{"op": "remove", "path": "/a"}]}, JSON_PATCH),
    ],
)
async def test_a_patch_is_labelled_as_what_it_is(api, schema, arguments, media_type):
    body = content("multipart/mixed", JSON_PATCH, MERGE_PATCH, schema=schema)
    request = await sent(api(one("patch", requestBody=body)), **arguments)
    assert request["headers"]["content-type"] == media_type
    assert json.loads(request["body"]) == arguments.get("body", arguments)


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    "parts",
    [
        [ref("Marks"), {"required": ["id", "name"]}],
        [ref("Requires"), {"properties": {"id": {"readOnly": True}}}],
        [ref("Requires"), ref("Marks")],
    ],
)
async def test_a_field_that_any_part_marks_read_only_is_not_required(api, parts, is_nested):
    schemas = {
        "Marks": {"properties": {"id": TEXT | {"readOnly": True}, "name": TEXT}},
        "Requires": {"properties": {"id": TEXT, "name": TEXT}, "required": ["id", "name"]},
    }
    schema = {"allOf": parts}
    if is_nested:
        schema = {"properties": {"item": schema, "other": ref("Requires")}}
    body = content("application/json", schema=schema) | {"required": True}
    async with api(one("post", requestBody=body), components={"schemas": schemas}) as opened:

        def call(item):
            return opened.call("api__op", {"item": item} if is_nested else item)

        assert '"name":"a"' in value(await call({"name": "a"}))["body"]
        assert "name is required" in error(await call({}))["message"]
        if is_nested:
            refused = await opened.call("api__op", {"other": {"name": "a"}})
            assert "other.id is required" in error(refused)["message"]


@pytest.mark.parametrize("place", ["query", "header", "formData"])
async def test_a_token_is_not_required_where_a_credential_is_configured(api, place):
    paths = one("post", parameters=[{"name": "token", "in": place, "required": True, **TEXT}])
    table = {"headers": {"Authorization": "Bearer abc"}}
    assert (await sent(api(paths, table, swagger="2.0")))["path"] == "/x"
    assert "token is required" in error(await called(api(paths, swagger="2.0")))["message"]


async def test_a_cookie_that_is_configured_is_no_argument(api):
    paths = one(parameters=[{"name": "sid", "in": "cookie", "required": True}])
    request = await sent(api(paths, {"headers": {"Cookie": "a=1; sid=2"}}))
    assert request["headers"]["cookie"] == "[hidden-credential:api.Cookie]"


async def answered(api, response, declared=(), **arguments):
    answers = {"200": {"headers": {name: {} for name in declared}}}
    paths = one(responses=answers, parameters=[{"name": "page", "in": "query"}])
    async with serving(response) as url:
        result = await called(api(paths, {"base_url": url}), **arguments)
    return [block.text for block in result.content]


async def test_declared_headers_are_shown(api):
    headers = {"ETag": '"7"', "X-Next-Cursor": "c2", "Set-Cookie": "a=b", "X-Other": "1"}
    declared = ["etag", "X-Next-Cursor", "Set-Cookie", "X-Absent"]
    shown = r'"etag":"\"7\"","x-next-cursor":"c2"'
    assert await answered(api, Response("[]", 200, headers), declared) == [
        "[]",
        f"Headers: {{{shown}}}",
    ]
    assert await answered(api, Response("", 204, headers), declared) == [
        f'{{"status":204,{shown}}}'
    ]
    assert await answered(api, Response("[]", 200, headers)) == ["[]"]


async def test_work_that_has_begun_says_where_to_follow_it(api):
    begun = Response("{}", 202, {"Operation-Location": "/jobs/1"})
    assert await answered(api, begun) == ["{}", 'Headers: {"operation-location":"/jobs/1"}']


@pytest.mark.parametrize(
    ("link", "has_more"),
    [
        ('</x?page=2>; rel="next"; results="true"; cursor="0:100:0"', True),
        ('</x?page=2>; rel="next"; results="false"; cursor="0:100:0"', False),
        ('</x?page=1>; rel="next"', False),
    ],
)
async def test_a_next_page_is_announced_only_if_there_is_one(api, link, has_more):
    blocks = await answered(api, Response("[]", 200, {"Link": link}), page="1")
    assert ("next page" in blocks[-1]) is has_more


@pytest.mark.parametrize(
    ("variable", "declared"),
    [
        ("{+name}", {}),
        ("{name+}", {"name": "name+"}),
        ("{name=projects/*}", {}),
        ("{name}", {"allowReserved": True}),
        ("{name}", {"x-ms-skip-url-encoding": True}),
        ("{name}", {"schema": {"pattern": "^projects/"}}),
    ],
)
async def test_a_name_of_several_segments_keeps_its_slashes(api, variable, declared):
    parameter = {"name": "name", "in": "path", **declared}
    async with api(one(path=f"/v1/{variable}:get", parameters=[parameter])) as opened:
        request = value(await opened.call("api__op", {"name": "projects/p 1?a#b"}))
        assert request["path"] == "/v1/projects/p%201%3Fa%23b:get"
        refused = await opened.call("api__op", {"name": "projects/../admin"})
        assert error(refused)["code"] == "INVALID_ARGUMENTS"


@pytest.mark.parametrize(
    ("allowed", "excluded", "harmless", "leading_there"),
    [
        ("/users/{name}", "/users/export", "exports", "Export"),
        ("/{+name}", "/admin/{id}/keys", "admin/1", "admin/1/keys/"),
        ("/v1/{+name}", "/v1/{+name}:getPolicy", "a/b", "a/b:getPolicy"),
    ],
)
async def test_no_path_value_leads_to_an_excluded_operation(
    api, allowed, excluded, harmless, leading_there
):
    paths = one(path=allowed) | {path: {"get": {"tags": ["off"]}} for path in (excluded, "/{any}")}
    async with api(paths, {"exclude": ["tag:off"]}) as opened:
        assert value(await opened.call("api__op", {"name": harmless}))["path"].endswith(harmless)
        refused = error(await opened.call("api__op", {"name": leading_there}))
    assert (refused["code"], refused["executed"]) == ("PERMISSION_DENIED", "no")


async def test_other_values_keep_their_slashes_only_where_the_document_says(api):
    parameters = [
        {"name": "id", "in": "path", "schema": {"pattern": "^[a-z/]+$"}},
        {"name": "q", "in": "query", "allowReserved": True},
    ]
    request = await sent(api(one(path="/{id}", parameters=parameters)), id="a/b", q="a/b&c")
    assert (request["path"], request["query"]) == ("/a%2Fb", "q=a/b%26c")


async def test_a_service_is_called_through_a_proxy_which_answers_for_its_failures(
    api, service, monkeypatch
):
    with proxy(httpx2.URL(service).port) as between:
        set_proxies(monkeypatch, ALL_PROXY=between.address)
        remote = await sent(api(one(), {"base_url": "http://shop.test/mirror"}))
        assert remote["headers"]["host"] == "shop.test"

        between.refusal = "502 Bad Gateway"
        assert (await sent(api(one())))["path"] == "/x"
        for scheme, executed in (("https", "no"), ("http", "unknown")):
            failed = error(await called(api(one("post"), {"base_url": f"{scheme}://shop.test"})))
            assert f"proxy http://{between.address}" in failed["message"]
            assert failed["executed"] == executed
