"""Documents that are split over files."""

from contextlib import AsyncExitStack

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from tests.support import error, gateway, serving, value

FILES = {
    "api.yaml": """
openapi: 3.0.3
paths:
  /pets: {post: {$ref: ./pets/create.yml}}
components:
  schemas: {$ref: "shared models/index.json"}
""",
    "pets/create.yml": """
operationId: op
parameters: [{$ref: "#/x-own/dry"}]
x-own: {dry: {name: dry, in: query, schema: {type: boolean}}}
requestBody: {content: {application/json: {schema: {$ref: "../shared%20models/pet.yml"}}}}
""",
    "shared models/pet.yml": """
properties:
  name: {$ref: "../api.yaml#/components/schemas/Name"}
  young: {type: array, items: {$ref: pet.yml}}
""",
    "shared models/index.json": '{"Name": {"type": "string", "maxLength": 3}}',
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("is_remote", [False, True])
async def test_the_parts_are_read_as_one_document(tmp_path, service, is_remote):
    write(tmp_path / "spec", FILES)
    site = Starlette(routes=[Mount("/", StaticFiles(directory=tmp_path))])
    async with AsyncExitStack() as stack:
        base = await stack.enter_async_context(serving(site)) if is_remote else tmp_path
        table = {"spec": f"{base}/spec/api.yaml", "base_url": f"{service}/mirror"}
        opened = await stack.enter_async_context(gateway(apis={"api": table}))
        request = value(await opened.call("api__op", {"dry": True, "young": [{"name": "Rex"}]}))
        assert (request["query"], request["body"]) == ("dry=true", '{"young":[{"name":"Rex"}]}')
        refused = await opened.call("api__op", {"young": [{"young": [{"name": "Fido"}]}]})
        assert "young[0].young[0].name" in error(refused)["message"]
        [tool] = opened.catalog.mounts["api"].listing.tools
        assert list(tool.input_schema["$defs"]) == ["pet"]


async def test_a_part_that_cannot_be_read_costs_only_its_own_operations(tmp_path):
    causes = {
        "../outside.yaml": "not below",
        "a/%2E%2E/../outside.yaml": "not below",
        "..\\outside.yaml": "not below",
        f"{tmp_path}/outside.yaml": "not below",
        "link.yaml": "leads out",
        ".hidden/in.yaml": "not hidden",
        "in.toml": "only .json",
        "gone.yaml": "gone.yaml",
        "broken.yaml": "line 2",
        "sound.yaml#/gone": "#/gone, which is not in sound.yaml",
    }
    paths = [f"  /{n}: {{$ref: '{file}'}}" for n, file in enumerate([*causes, "sound.yaml"])]
    sound = dict.fromkeys(
        ["../outside.yaml", ".hidden/in.yaml", "in.toml", "sound.yaml"], "get: {}"
    )
    main = "\n".join(["openapi: 3.0.3", "paths:", *paths])
    write(tmp_path / "spec", sound | {"api.yaml": main, "broken.yaml": "a: b\n- c"})
    (tmp_path / "spec/link.yaml").symlink_to(tmp_path / "outside.yaml")

    table = {"spec": str(tmp_path / "spec/api.yaml"), "base_url": "http://127.0.0.1"}
    async with gateway(apis={"api": table}) as opened:
        await opened.catalog.wait()
        listing = opened.catalog.mounts["api"].listing
    assert [tool.own_name for tool in listing.tools] == [f"get_{len(causes)}"]
    for n, cause in enumerate(causes.values()):
        assert cause in listing.skipped[f"/{n}"]
