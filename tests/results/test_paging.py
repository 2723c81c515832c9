import json
import random
from itertools import pairwise

import pytest
from mcp.types import (
    AudioContent,
    CallToolResult,
    EmbeddedResource,
    ImageContent,
    ResourceLink,
    TextResourceContents,
)

from mcp_tools.common.exact_json import compact
from mcp_tools.results import Results
from tests.results.reading import (
    ADA,
    BUDGET,
    LOG,
    ORDERS,
    read_all,
    read_rows,
    result_of,
    split,
    stored,
)

IMAGE = ImageContent(data="QUJD" * 100_000, mime_type="image/png")
PIECES = ["a", "word ", "\n", "\r\n", "\r", "中", "😀", "\ud83d", "\udc00", '"', "\\", "\0", "é"]


async def test_a_result_within_the_budget_is_the_same_object(results):
    result = result_of("中" * (BUDGET // 3), structured_content={"a": "x" * 20_000}, meta={"k": 1})
    result.content.append(IMAGE)
    assert await results.fit(result, ADA) is result


async def test_the_budget_counts_bytes_over_all_blocks(results):
    header, _ = split(await results.fit(result_of("中" * 4_000, "中" * 4_000, "x"), ADA))
    assert header["truncated"]


async def test_media_and_meta_arrive_unchanged_beside_the_first_page(results):
    audio = AudioContent(data="QUJD", mime_type="audio/wav")
    result = result_of(LOG, meta={"trace": "t1"})
    result.content += [IMAGE, audio]
    reply = await results.fit(result, ADA)
    assert reply.content[2:] == [IMAGE, audio]
    assert reply.meta == {"trace": "t1"}
    assert LOG.startswith(split(reply)[1])


async def test_text_is_cut_at_line_ends(results):
    header, pages = await read_all(results, await stored(results, result_of(LOG)))
    assert (header["unit"], header["total"]) == ("lines", 3000)
    assert f"lines 1-{pages[0].count(chr(10))} of 3000" in header["note"]
    assert all(page.endswith("\n") for page in pages)
    assert "".join(pages) == LOG


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: "x" * 12_000_000, id="one huge line"),
        pytest.param(lambda: "订单😀\r\n" * 20_000, id="CRLF"),
        pytest.param(lambda: "a" + "😀" * 20_000, id="emoji"),
        pytest.param(lambda: compact([{"a": 1}, {"a": "x" * 30_000}]), id="a row past a page"),
        pytest.param(lambda: compact({"a": "x" * 30_000, "rows": ORDERS}), id="rest past a page"),
        pytest.param(lambda: "[" + '{"a":1,"a":2},' * 4_000 + "1]", id="repeated keys"),
        pytest.param(lambda: "[" + "9" * 30_000 + "]", id="a vast integer"),
        pytest.param(lambda: "[" * 20_000 + "]" * 20_000, id="deep nesting"),
    ],
)
async def test_pages_of_text_join_to_the_exact_original(results, make):
    text = make()
    header, pages = await read_all(results, await stored(results, result_of(text)))
    assert header["unit"] == "lines"
    assert "".join(pages) == text


async def test_json_is_paged_as_whole_rows_of_its_largest_array(results):
    value = {"tags": [1] * 1_000, "data": {"next": None, "all orders": ORDERS}}
    result = result_of(json.dumps(value, indent=2), structured_content=value)
    handle = await stored(results, result)
    header, _ = await read_all(results, handle)
    assert (header["unit"], header["total"]) == ("rows", 3200)
    assert header["path"] == 'data."all orders"'
    assert header["rest"] == {"tags": value["tags"], "data": {"next": None}}
    assert "rest" not in split(await results.read(handle, ADA, page=2))[0]
    assert await read_rows(results, handle) == ORDERS
    assert await read_rows(results, handle, select=header["path"]) == ORDERS


async def test_rows_keep_big_integers_and_stay_sendable(results):
    rows = [{"id": 10**30 + n, "name": "half \ud83d"} for n in range(1_000)]
    reply = await results.fit(result_of(json.dumps(rows)), ADA)
    assert reply.model_dump_json()
    assert await read_rows(results, split(reply)[0]["handle"]) == rows


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: {"content": text},
        lambda text: {"result": text},
        lambda text: {"content": [{"type": "text", "text": text}]},
    ],
)
async def test_text_repeated_as_structured_content_pages_as_lines(results, wrap):
    handle = await stored(results, result_of(LOG, structured_content=wrap(LOG)))
    header, pages = await read_all(results, handle)
    assert "".join(pages) == LOG
    assert "structured" not in header["note"]


@pytest.mark.parametrize("summary", [[], ["Found 3200 orders."]])
async def test_structured_content_is_paged_where_the_text_is_at_most_a_summary(results, summary):
    handle = await stored(results, result_of(*summary, structured_content={"orders": ORDERS}))
    header, _ = await read_all(results, handle)
    assert header.get("summary") == (summary[0] if summary else None)
    assert await read_rows(results, handle) == ORDERS


async def test_small_structured_content_beside_large_text_is_in_the_header(results):
    handle = await stored(results, result_of(LOG, structured_content={"exit": 2}))
    header, pages = await read_all(results, handle)
    assert header["structured"] == {"exit": 2}
    assert "".join(pages) == LOG


async def test_large_text_and_different_structured_content_are_both_kept(results):
    handle = await stored(results, result_of(LOG, structured_content=ORDERS))
    header, pages = await read_all(results, handle)
    assert "".join(pages) == LOG
    assert "structured data" in header["note"]
    assert await read_rows(results, handle, select="@") == ORDERS


async def test_a_list_sent_as_one_block_an_item_is_paged_as_rows(results):
    blocks = [json.dumps(order, indent=2) for order in ORDERS]
    handle = await stored(results, result_of(*blocks, structured_content={"result": ORDERS}))
    assert await read_rows(results, handle) == ORDERS


async def test_several_blocks_are_joined_by_newlines_and_selected_as_an_array(results):
    handle = await stored(results, result_of("Orders:", compact(ORDERS)))
    assert "".join((await read_all(results, handle))[1]) == "Orders:\n" + compact(ORDERS)
    assert await read_rows(results, handle, select="[1][?status=='failed'].id") == [1777]


async def test_embedded_text_and_links_are_paged_with_their_addresses(results):
    log = EmbeddedResource(resource=TextResourceContents(uri="file:///a.log", text=LOG))
    header, pages = await read_all(results, await stored(results, CallToolResult(content=[log])))
    assert (header["uri"], "".join(pages)) == ("file:///a.log", LOG)

    links = [ResourceLink(name=f"n{n}", uri=f"file:///{n}.txt") for n in range(1_000)]
    handle = await stored(results, CallToolResult(content=[log, *links]))
    text = "".join((await read_all(results, handle))[1])
    assert text.startswith('{"uri":"file:///a.log"}\n' + LOG)
    assert all(link.uri in text for link in links)


def random_text(rng, length):
    weights = [rng.random() ** 4 for _ in PIECES]
    return "".join(rng.choices(PIECES, weights, k=length))


@pytest.mark.parametrize("seed", range(60))
async def test_any_text_fits_and_rejoins_and_is_found(store, seed):
    rng = random.Random(seed)
    budget = rng.randint(1_000, 3_000)
    results = Results(store, budget)
    text = random_text(rng, rng.randint(3_001, 9_000))
    handle = await stored(results, result_of(text), budget)

    _, pages = await read_all(Results(store, budget), handle, budget)
    assert "".join(pages) == text
    assert not any(page.endswith("\r") and after[0] == "\n" for page, after in pairwise(pages))

    needle = rng.choice(["word", "😀", '"', "\\"])
    matches = await read_rows(results, handle, budget, find=needle)
    lines = {number for number, line in enumerate(text.split("\n"), 1) if needle in line}
    assert {match["line"] for match in matches} == lines


@pytest.mark.parametrize("seed", range(60))
async def test_any_json_fits_and_loses_nothing(store, seed):
    rng = random.Random(seed)
    budget = rng.randint(1_000, 3_000)
    results = Results(store, budget)
    longest = rng.choice([5, 80, 600])
    rows = [
        {"n": rng.getrandbits(90), "x": rng.random(), "s": random_text(rng, rng.randrange(longest))}
        for _ in range(rng.randint(60, 120))
    ]
    text = json.dumps({"note": random_text(rng, rng.randrange(longest)), "rows": rows})
    handle = await stored(results, result_of(text), budget)

    header, pages = await read_all(results, handle, budget)
    if header["unit"] == "lines":
        assert "".join(pages) == text
    else:
        assert header["rest"] | {"rows": await read_rows(results, handle, budget)} == json.loads(
            text
        )
    assert len(await read_rows(results, handle, budget, find='"x"')) > 0
