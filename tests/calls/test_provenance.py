import pytest

from mcp_tools import Caller, ToolPack
from tests.support import error, gateway, text

shop = ToolPack("shop", "")


@shop.tool(risk="read")
def search(query: str = "") -> dict:
    return {"query": query, "hits": [{"id": "SO12"}, {"id": 77}]}


@shop.tool(risk="read")
def recent() -> str:
    return "Your last order was SO-345."


@shop.tool(risk="read")
def weather() -> str:
    return "SO99"


@shop.tool(ids_from={"ids": ["search", "recent"]})
def cancel(ids: list[str]) -> str:
    return "cancelled"


async def test_an_id_must_have_been_in_a_result_and_is_remembered_over_a_restart():
    arguments = {"ids": ["SO12", "77", "SO-345"]}
    async with gateway(shop) as opened:
        refusal = error(await opened.call("shop__cancel", arguments))
        await opened.call("shop__search")
        await opened.call("shop__recent")
    async with gateway(shop) as opened:
        assert text(await opened.call("shop__cancel", arguments)) == "cancelled"
        assert (await opened.call("shop__cancel", arguments, caller=Caller("b", "user"))).is_error
    assert (refusal["code"], refusal["executed"]) == ("UNVERIFIED_ID", "no")
    assert refusal["next"].startswith("Call shop__search or shop__recent first")


@pytest.mark.parametrize("invented", ["SO1", "345", "SO99", "SO666", ""])
async def test_a_part_an_echo_or_another_tools_value_does_not_count(invented):
    async with gateway(shop) as opened:
        await opened.call("shop__search", {"query": "SO666"})
        await opened.call("shop__recent")
        await opened.call("shop__weather")
        result = await opened.call("shop__cancel", {"ids": ["SO12", invented]})
    assert error(result)["code"] == "UNVERIFIED_ID"


async def test_a_rule_for_a_parameter_that_is_not_there_stops_the_tool():
    async with gateway(shop, tools={"shop__cancel": {"ids_from": {"idz": ["search"]}}}) as opened:
        assert "idz" in error(await opened.call("shop__cancel", {"ids": []}))["message"]


@pytest.mark.parametrize(
    ("shown", "id", "is_seen"),
    [
        ({"summary": "Order SO0 has shipped."}, "SO0", True),
        ({"body": '{"note": "late\\nSO0"}'}, "SO0", True),
        ({"SO0": {"state": "shipped"}}, "SO0", True),
        ("订单SO0已发货", "SO0", True),
        ({"text": "ご注文SO0を発送"}, "SO0", True),
        ("주문 SO0이 발송됨", "SO0", True),
        ({"summary": "Order SO01 has shipped."}, "SO0", False),
        ({"summary": "Bestellung ÄSO0"}, "SO0", False),
        ({"at": "10:12:59", "price": "12.50"}, "12", False),
        ({"message": "No order SO404."}, "SO404", False),
    ],
)
async def test_an_id_counts_wherever_it_was_shown_as_a_word(shown, id, is_seen):
    pack = ToolPack("shop", "")
    pack.tool(name="search", risk="read")(lambda query: shown)
    pack.tool(name="cancel", ids_from={"id": "search"})(lambda id: "cancelled")
    async with gateway(pack) as opened:
        await opened.call("shop__search", {"query": "SO404"})
        assert (await opened.call("shop__cancel", {"id": id})).is_error is not is_seen


@pytest.mark.parametrize(
    ("shown", "is_seen"),
    [
        ("No order SO999 found.", False),
        ({"order_id": "SO999", "found": False}, False),
        ({"error": {"code": 404, "id": "SO999"}}, False),
        ({"not_found": ["SO999"]}, False),
        ({"errors": [{"id": "SO999", "cause": "missing"}]}, False),
        ({"hits": [{"id": "SO999", "state": "open"}]}, True),
    ],
)
async def test_an_echo_never_vouches_but_a_hit_does(shown, is_seen):
    pack = ToolPack("shop", "")
    pack.tool(name="search", risk="read")(lambda query: shown)
    pack.tool(name="cancel", ids_from={"id": "search"})(lambda id: "cancelled")
    async with gateway(pack) as opened:
        await opened.call("shop__search", {"query": "SO999"})
        assert (await opened.call("shop__cancel", {"id": "SO999"})).is_error is not is_seen
