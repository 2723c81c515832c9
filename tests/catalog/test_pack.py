from tests.support import gateway, scripted


async def test_a_source_with_too_many_tools_is_off_and_the_others_work(tmp_path, monkeypatch):
    monkeypatch.setattr("mcp_tools.catalog.admission.MAX_TOOLS", 2)
    servers = {name: scripted(tmp_path, *name, name=name) for name in ("ab", "abc")}
    async with gateway(servers=servers) as opened:
        await opened.ready()
        fitting, past = (await opened.search())["packs"]
    assert (fitting["tools"], past["note"]) == (2, "It lists 3 tools; the limit is 2.")
