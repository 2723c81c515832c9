"""The official example apps, in Chromium, with the gateway between their host and their servers."""

import re
import socket
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from mcp.client.extension import advertise
from playwright.async_api import async_playwright, expect

from tests.support import over_stdio, require, write_config

pytestmark = pytest.mark.slow

APPS = advertise("io.modelcontextprotocol/ui", {"mimeTypes": ["text/html;profile=mcp-app"]})


@pytest.fixture(scope="module")
def host_script(node_modules):
    source = Path(__file__).with_name("host.js")
    command = [node_modules / ".bin" / "esbuild", "--bundle", "--log-level=error", source]
    return subprocess.check_output(command, encoding="utf-8")


@pytest.fixture
def showing(tmp_path, npm_server, host_script):
    servers = {
        "clock": npm_server("basic-vanillajs", "--stdio"),
        "monitor": npm_server("system-monitor", "--stdio"),
    }

    @asynccontextmanager
    async def show(name):
        """The page's `frame`, and the last of each tool's `results`."""
        results = {}
        async with (
            over_stdio(write_config(tmp_path, servers=servers), extensions=[APPS]) as client,
            async_playwright() as playwright,
            await playwright.chromium.launch(executable_path=require("chromium")) as browser,
        ):

            async def mcp(method, *arguments):
                result = await getattr(client, method)(*arguments)
                if method == "call_tool":
                    results[arguments[0]] = result.structured_content
                return result.model_dump(mode="json", by_alias=True, exclude_none=True)

            await client.call_tool("describe_tools", {"names": [name]})
            page = await browser.new_page()
            await page.expose_function("mcp", mcp)
            await page.add_script_tag(content=host_script)
            await page.evaluate("name => showTool(name)", name)
            yield SimpleNamespace(frame=page.frame_locator("iframe"), results=results)

    return show


async def test_a_page_shows_its_result_and_its_button_reaches_its_server(showing):
    async with showing("clock__get-time") as app:
        time, first = app.frame.locator("#server-time"), app.results["clock__get-time"]["time"]
        await expect(time).to_have_text(first)
        await app.frame.get_by_role("button", name="Get Server Time").click()
        await expect(time).not_to_have_text(first, timeout=30_000)
        assert await time.text_content() == app.results["get-time"]["time"] > first


async def test_a_page_polls_a_helper_that_only_it_may_call(showing):
    async with showing("monitor__get-system-info") as app:
        await expect(app.frame.locator("#info-hostname")).to_have_text(socket.gethostname())
        await expect(app.frame.locator("#memory-percent")).to_contain_text(
            re.compile(r"\d+%"), timeout=30_000
        )
        assert app.results["poll-system-stats"]["memory"]["usedPercent"] > 0
