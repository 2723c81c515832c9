import pytest
from pydantic import BaseModel, Field

from mcp_tools import Config, ToolPack
from mcp_tools.authoring import check
from mcp_tools.authoring.targets import Target
from tests.support import QUICK, scripted

CONFIG = Config(**QUICK)


def pack_of(**descriptions):
    pack = ToolPack("shop", "Orders and invoices.")
    for name, description in descriptions.items():
        add(pack, name, description)
    return pack


def add(pack, name, description, **options):
    def function(): ...

    function.__doc__ = description
    pack.tool(name=name, risk="read", **options)(function)


async def found(target, config=CONFIG):
    return [(f.rule, f.subject) for f in (await check(target, config)).findings]


@pytest.mark.parametrize(
    "description",
    [
        None,
        "TODO",
        "Get order.",
        "Gets the order by id.",
        "Does stuff with the data.",
        "A useful helper that handles various order operations and returns the result.",
    ],
)
async def test_a_vague_description_is_found(description):
    assert await found(pack_of(get_order=description)) == [("vague-description", "shop__get_order")]


@pytest.mark.parametrize(
    "description",
    [
        "Get an order's status and price.",
        "Add two numbers.",
        "Get an order's status.",
        "查询订单的物流状态。",
    ],
)
async def test_a_short_description_that_says_something_passes(description):
    assert await found(pack_of(get_order=description)) == []


@pytest.mark.parametrize(
    "twin",
    [
        "Search the orders of a customer by name or date.",
        "Find a customer's orders by date or name.",
        "Search all recent orders of a customer by name or date. It pages its results.",
    ],
)
async def test_near_twins_are_found(twin):
    pack = pack_of(search_orders="Search the orders of a customer by name or date.", lookup=twin)
    [finding] = (await check(pack, CONFIG)).findings
    assert (finding.rule, finding.subject) == ("near-twin", "shop__lookup")
    assert "shop__search_orders" in finding.message


async def test_a_family_of_tools_is_not_taken_for_twins():
    sentence = "{} the nightly export of paid invoices to the accounting system."
    pack = pack_of(start_export=sentence.format("Start"), stop_export=sentence.format("Stop"))
    assert await found(pack) == []


class Line(BaseModel):
    sku: str = Field(description="The product's code.")
    count: int
    parts: list["Line"] = Field([], description="What it is made of.")


async def test_undescribed_parameters_are_named_with_their_fields():
    pack = pack_of()

    @pack.tool(risk="write")
    def place(lines: list[Line], note: str = ""):
        """Buy products for delivery tomorrow.

        Args:
            lines: What to buy.
        """

    [finding] = (await check(pack, CONFIG)).findings
    assert finding.rule == "undescribed-parameter"
    assert finding.message == "No description for lines.count, lines.parts.count, note."


async def test_a_default_risk_is_told_from_a_declared_one():
    pack = pack_of()

    @pack.tool()
    def forgot():
        """Archive last year's invoices."""

    @pack.tool(risk="write")
    def declared():
        """Email a receipt to the buyer."""

    assert await found(pack) == [("missing-risk", "shop__forgot")]
    assert await found(pack, Config(**QUICK, tools={"shop__f*": {"risk": "write"}})) == []


@pytest.mark.parametrize(
    ("example", "config", "fault"),
    [
        ("cancel my order", CONFIG, "asks for shop__cancel_order by name"),
        ("I want my money back", CONFIG, "is also an example of shop__cancel_order"),
        ("cancel it and refund me", Config(), "is much nearer to shop__cancel_order"),
        ("translate a poem into Greek", Config(), "has nothing to do with its description"),
    ],
)
async def test_an_example_that_leads_elsewhere_is_found(example, config, fault):
    pack = pack_of()
    refund = "Cancel an order that has not shipped, and refund it."
    add(pack, "cancel_order", refund, examples=["I want my money back"])
    add(
        pack, "track", "Show how far a delivery has come.", examples=["where is my parcel", example]
    )
    findings = (await check(pack, config)).findings
    assert {finding.rule for finding in findings} == {"example-misses"}
    assert [f.message for f in findings if f.subject == "shop__track"] == [f'"{example}" {fault}.']


async def test_tools_that_could_never_run_are_found():
    pack = pack_of(search_orders="List purchases, newest first.")

    @pack.tool(risk="read")
    def anything(*words): ...

    @pack.tool(risk="write", ids_from={"id": ["serch_orders", "search_orders", "crm__find"]})
    def cancel(id: str = Field(description="The order.")):
        """Stop a delivery and refund it."""

    assert await found(pack) == [
        ("skipped", "shop__anything"),
        ("unknown-id-origin", "shop__cancel"),
    ]
    assert await found(ToolPack("empty", "")) == [
        ("unavailable", "empty"),
        ("vague-description", "empty"),
    ]


async def test_a_pack_that_lacks_its_settings_is_checked_and_left_unchanged():
    pack = pack_of(get_order="Get order.")
    pack.settings = Line
    assert await found(pack) == [("vague-description", "shop__get_order")]
    assert pack.settings is Line


async def test_a_server_is_checked_as_the_config_amends_it(tmp_path):
    server = scripted(tmp_path, {"name": "drop", "annotations": {}}, table={"lazy": True})
    assert await found(Target("db"), Config(**QUICK, servers={"db": server})) == [
        ("vague-description", "db__drop"),
        ("missing-risk", "db"),
    ]
    mended = {"db__drop": {"description": "Delete a table and its rows.", "risk": "destructive"}}
    assert await found(Target("db"), Config(**QUICK, servers={"db": server}, tools=mended)) == []
