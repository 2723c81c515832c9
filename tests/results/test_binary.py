import base64
import json
import random
from contextlib import closing
from typing import Any

import pytest
from mcp.types import (
    AudioContent,
    BlobResourceContents,
    CallToolResult,
    EmbeddedResource,
    ImageContent,
    TextContent,
)
from pydantic import BaseModel

from mcp_tools import Config, Context, Gateway, ToolPack
from mcp_tools.errors import ToolError
from mcp_tools.results import Results
from mcp_tools.state import SqliteStore
from mcp_tools.tool import Caller
from tests.results.reading import ADA, LOG, read_all, read_rows, split
from tests.support import QUICK, both_eras, call, connected, error, gateway, mock, value

NOISE = random.Random(1).randbytes(60_000)


def encoded(data):
    return base64.b64encode(data).decode()


def blob(text, media_type="application/pdf"):
    resource = BlobResourceContents(uri="file:///a", blob=text, mime_type=media_type)
    return EmbeddedResource(resource=resource)


def image(size, media_type="image/png"):
    return ImageContent(data=encoded(b"\xff" * size), mime_type=media_type)


async def fit(results, *blocks, **fields):
    return await results.fit(CallToolResult(content=list(blocks), **fields), ADA)


@pytest.mark.parametrize(
    ("body", "media_type"),
    [
        ("café;5\n".encode("cp1252") * 430_000, "text/csv"),
        (b"%PDF-1.4\n" + NOISE * 150, "application/pdf"),
        (b"%PDF-1.4\n" + b"ascii85~>\n" * 100, "application/pdf"),
        (NOISE * 100, "image/png"),
        (NOISE, "image/tiff"),
    ],
    ids=["not UTF-8", "PDF", "PDF in ASCII", "large image", "rare image"],
)
async def test_an_apis_binary_answer_is_stored(api, body, media_type):
    async with gateway(apis=api(body, content_type=media_type)) as opened:
        result = await opened.call("api__file")
        assert len(result.model_dump_json()) < 600
        described = value(result)
        assert (described["type"], described["bytes"]) == (media_type, len(body))
        assert await opened.results.value(described["handle"], opened.caller) == body


@both_eras
async def test_a_client_reads_an_upstreams_blob_back_in_pages(mode):
    block = blob(encoded(NOISE)).model_dump(by_alias=True, exclude_none=True)
    sent = json.dumps({"content": [block], "structuredContent": {"content": [block]}})
    async with connected(servers={"up": mock("verbatim")}, client={"mode": mode}) as client:
        result = await call(client, "up__say", result=sent)
        described = value(result)
        pages = [
            split(await client.call_tool("read_result", {"handle": described["handle"], "page": n}))
            for n in (1, 2, 3, 4)
        ]
    assert len(result.model_dump_json()) < 1_000
    assert described["uri"] == "file:///a"
    assert result.structured_content["content"][0]["resource"]["blob"]["bytes"] == len(NOISE)
    header = pages[0][0]
    assert (header["unit"], header["total"], header["pages"]) == ("bytes", len(NOISE), 4)
    assert base64.b64decode("".join(data for _, data in pages)) == NOISE


class File(BaseModel):
    content: bytes
    digest: bytes


async def test_a_packs_bytes_are_stored_for_a_model_and_stay_base64_for_a_program():
    pack = ToolPack("p", "Files.")

    @pack.tool(risk="read")
    def whole() -> bytes:
        return b"\xfb\xff\xfe"

    @pack.tool(risk="read")
    async def inside() -> dict[str, Any]:
        return {"files": [File(content=NOISE, digest=b"\xfb\xff\xfe")], "text": "A" * 2_000}

    @pack.tool(risk="read")
    async def nested(ctx: Context) -> str:
        return await ctx.call("p__whole")

    async with gateway(pack) as opened:
        described, listing = value(await opened.call("p__whole")), await opened.call("p__inside")
        [file] = value(listing)["files"]
        assert await opened.results.value(described["handle"], opened.caller) == b"\xfb\xff\xfe"
        assert await opened.results.value(file["content"]["handle"], opened.caller) == NOISE
        assert (file["digest"], value(listing)["text"]) == ("-__-", "A" * 2_000)
        assert "-__-" in (await opened.call("p__nested")).content[0].text


async def test_only_media_that_clients_take_is_sent(results):
    sound = AudioContent(data="QUJD", mime_type="audio/mpeg")
    taken = [image(3_900_000), sound, blob("QUJD", "image/jpeg")]
    refused = [image(4_000_000), image(3_000_000), image(3, "image/bmp"), blob("QUJD", None)]
    reply = await fit(results, *taken, *refused)
    assert reply.content[:3] == taken
    sizes = [json.loads(block.text)["bytes"] for block in reply.content[3:]]
    assert sizes == [4_000_000, 3_000_000, 3, 3]


async def test_an_image_is_not_sent_again_as_pages_of_structured_content(results):
    picture = image(100_000)
    reply = await fit(results, picture, structured_content={"data": picture.data})
    assert reply.content == [picture]
    assert reply.structured_content == {"data": "[The image/png in this result's content.]"}


async def test_a_blob_beside_a_long_text_is_found_in_the_pages(results):
    header, _ = split(await fit(results, TextContent(text=LOG), blob(encoded(NOISE))))
    [match] = await read_rows(results, header["handle"], find='"binary"')
    assert await results.value(json.loads(match["text"])["handle"], ADA) == NOISE


@pytest.mark.parametrize(
    ("text", "data"),
    [("+//+\r\nQQ==", b"\xfb\xff\xfeA"), ("-__-QQ", b"\xfb\xff\xfeA"), ("é!", "é!".encode())],
    ids=["wrapped", "URL-safe", "not base64"],
)
async def test_no_spelling_of_a_blob_is_lost(results, text, data):
    assert await results.value(value(await fit(results, blob(text)))["handle"], ADA) == data


async def test_stored_bytes_that_are_text_are_read_as_text(results):
    handle = value(await fit(results, blob(encoded(LOG.encode()), "text/plain")))["handle"]
    assert "".join((await read_all(results, handle))[1]) == LOG
    assert (await read_rows(results, handle, find="2999 "))[0]["line"] == 2999


async def test_stored_bytes_are_their_callers_and_cannot_be_searched(results, store):
    handle = value(await fit(results, blob(encoded(NOISE))))["handle"]
    with pytest.raises(ToolError, match="RESULT_EXPIRED"):
        await results.read(handle, Caller("bob"))
    with pytest.raises(ToolError, match="application/pdf data, and not UTF-8 text"):
        await results.read(handle, ADA, find="a")
    _, pages = await read_all(Results(store, 1_000), handle, 1_000)
    assert b"".join(map(base64.b64decode, pages)) == NOISE


async def test_bytes_that_cannot_be_stored_are_not_sent_instead(tmp_path):
    with closing(SqliteStore(tmp_path / "full.db", max_blob_bytes=10)) as store:
        reply = await fit(Results(store), blob(encoded(NOISE)))
    assert (error(reply)["code"], error(reply)["executed"]) == ("TOO_LARGE", "yes")
    assert len(reply.content) == 1


async def test_a_credential_is_hidden_in_bytes_that_would_be_read_as_text():
    secret = "tok-5f2c9a71d3e84b60"
    pack = ToolPack("p", "Settings.")

    @pack.tool(risk="read")
    def settings(ctx: Context) -> bytes:
        return f"token = {ctx.settings['token']}".encode()

    block = blob(encoded(f"token = {secret}".encode())).model_dump(by_alias=True, exclude_none=True)
    config = {
        "servers": {"up": mock("verbatim", env={"API_TOKEN": secret})},
        "packs": {"p": {"token": secret}},
    }
    async with Gateway(Config.model_validate(QUICK | config), packs=[pack]) as opened:
        said = await opened.call("up__say", {"result": json.dumps({"content": [block]})})
        for result in (said, await opened.call("p__settings")):
            _, shown = split(await opened.read_result(value(result)["handle"]))
            assert shown.startswith("token = [hidden-credential:")
