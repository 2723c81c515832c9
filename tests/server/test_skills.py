"""The Skills extension, through the SDK's client, which verifies all that it reads."""

import pytest
from mcp import types
from mcp.shared.exceptions import MCPError

from tests.support import (
    both_eras,
    call,
    connected,
    error,
    over_http,
    over_stdio,
    team_server,
    write_config,
)
from tests.support.skills import PNG, listed, manual, skills_of, with_extension, write_skill

FORMS = "skill://skills/forms"
FILES = {
    "SKILL.md": ("\ufeff" + manual("forms").replace("\n", "\r\n")).encode(),
    "assets/logo.png": PNG,
    "assets/latin-1.txt": "café".encode("latin-1"),
    "empty.md": b"",
    "references/100% #1 café.md": b"A\r\nB" * 20_000,
    "references/a%20b.json": b'{"n": 1.10}',
}


@pytest.fixture
def skills(tmp_path):
    """The config's table."""
    write_skill(tmp_path / "skills/forms", files=FILES)
    write_skill(tmp_path / "skills/payroll", files={"rates.md": "Rates"})
    return {"paths": [str(tmp_path / "skills")]}


async def refusal(request):
    with pytest.raises(MCPError) as raised:
        await request
    return raised.value


@both_eras
async def test_every_file_arrives_byte_for_byte(skills, tmp_path, mode):
    config = write_config(tmp_path, skills=skills)
    async with over_stdio(config, **with_extension(mode=mode)) as client:
        skill = (await listed(client))[f"{FORMS}/SKILL.md"]
        assert (await skills_of(client).get_skill(skill.uri)).skill == skill
        assert len(skill.resources) == len(FILES)
        for path, content in FILES.items():
            assert (await skills_of(client).read_file(skill, path)).content == content


async def test_folders_are_listed(skills):
    async with connected(client=with_extension(), skills=skills) as client:

        async def children(uri):
            found = await skills_of(client).read_directory(uri)
            return {child.name: child.mime_type for child in found.resources}

        folder = "inode/directory"
        assert await children("skill://skills") == {"forms": folder, "payroll": folder}
        assert await children(f"{FORMS}/assets") == {
            "latin-1.txt": "text/plain",
            "logo.png": "image/png",
        }
        assert (await children(FORMS))["references"] == folder
        for uri in (f"{FORMS}/SKILL.md", f"{FORMS}/none", f"{FORMS}/", "skill:/", "skill:"):
            assert (await refusal(children(uri))).code == types.INVALID_PARAMS


async def test_a_uri_that_names_no_file_is_refused(skills):
    async with connected(client=with_extension(), skills=skills) as client:
        for path in (
            "",
            "/",
            "/assets",
            "/none.md",
            "/../payroll/rates.md",
            "/%2e%2e/payroll/rates.md",
        ):
            assert (await refusal(client.read_resource(FORMS + path))).code == types.INVALID_PARAMS
        unknown = await refusal(skills_of(client).get_skill(f"{FORMS}/assets/SKILL.md"))
        assert unknown.code == types.INVALID_PARAMS


async def test_a_long_list_comes_in_pages(skills, monkeypatch):
    monkeypatch.setattr("mcp_tools.server.relay.PAGE_BYTES", 1)
    async with connected(client=with_extension(), skills=skills) as client:
        assert [skill.name for skill in (await listed(client)).values()] == ["forms", "payroll"]
        rest = await skills_of(client).list_skills(cursor=f"{FORMS}/SKILL.md")
        assert [skill.name for skill in rest.skills] == ["payroll"]


@pytest.mark.parametrize(
    "config",
    [
        {"roles": {"user": {"deny": ["skills__payroll"]}}},
        {"roles": {"user": {"allow": ["skills__forms"]}}},
        {"tools": {"skills__payroll": {"risk": "admin"}}},
        {"tools": {"skills__payroll": {"enabled": False}}},
    ],
    ids=["deny", "allow", "risk", "off"],
)
async def test_what_hides_the_tool_hides_the_skill(skills, config):
    async with (
        team_server(skills=skills, **config) as server,
        over_http(server.url, await server.token("a"), **with_extension()) as client,
    ):
        assert error(await call(client, "skills__payroll"))["executed"] == "no"
        assert list(await listed(client)) == [f"{FORMS}/SKILL.md"]
        assert [each.name for each in (await client.list_resources()).resources] == ["forms"]
        folders = await skills_of(client).read_directory("skill://skills")
        assert [each.name for each in folders.resources] == ["forms"]
        for root in ("skill://skills/payroll", "skill://payroll"):
            for request in (
                skills_of(client).get_skill(f"{root}/SKILL.md"),
                skills_of(client).read_directory(root),
                client.read_resource(f"{root}/rates.md"),
            ):
                assert (await refusal(request)).code == types.INVALID_PARAMS


async def test_no_caller_is_given_anothers_list_from_a_cache(skills):
    async with connected(client=with_extension(), skills=skills) as client:
        results = [
            await skills_of(client).list_skills(),
            await skills_of(client).get_skill(f"{FORMS}/SKILL.md"),
            await client.read_resource(f"{FORMS}/SKILL.md"),
        ]
        assert {(result.cache_scope, result.ttl_ms) for result in results} == {("private", 0)}


async def test_a_read_counts_against_the_callers_rate(skills):
    config = {"role": "user", "roles": {"user": {"rate": "1/hour"}}}
    async with connected(client=with_extension(), skills=skills, **config) as client:
        await client.read_resource(f"{FORMS}/SKILL.md")
        refused = await refusal(client.read_resource(f"{FORMS}/empty.md"))
        assert refused.data["error"]["code"] == "RATE_LIMITED"


async def test_a_client_is_told_of_a_new_skill(skills, tmp_path):
    async with connected(client=with_extension(), skills=skills) as client:
        await listed(client)
        async with client.listen(resources_list_changed=True) as events:
            write_skill(tmp_path / "skills/new")
            await anext(aiter(events))
        assert "skill://skills/new/SKILL.md" in await listed(client)
