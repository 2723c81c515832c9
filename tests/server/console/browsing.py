"""A browser without a screen: it keeps cookies, follows links and sends a page's forms."""

from contextlib import asynccontextmanager
from typing import Literal

import httpx2
from bs4 import BeautifulSoup

from mcp_tools import Context, ToolPack
from tests.support import team_server

MARKUP = "</textarea></pre>\"'><img src=x onerror=alert(1)><script>alert(1)</script>"


class Page(BeautifulSoup):
    def said(self, selector="main"):
        return " ".join(self.select_one(selector).get_text(" ").split())


class Browser:
    def __init__(self, client, base):
        self.client, self.base = client, base
        self.waits_for_runs = True

    async def open(self, path="", **query):
        return _page(await self.client.get(self.base + path, params=query or None))

    async def send(self, page, fields=None, form="main form[method=post]", **headers):
        element = page.select_one(form)
        hidden = {i["name"]: i["value"] for i in element.select("input[type=hidden]")}
        url = page.response.url.join(element["action"]) if element.get("action") else page.url
        page = _page(await self.client.post(url, data=hidden | (fields or {}), headers=headers))
        while self.waits_for_runs and page.select("form[inert]"):  # Such a page reloads itself.
            page = _page(await self.client.get(page.url))
        return page

    async def follow(self, page, selector):
        return _page(await self.client.get(page.url.join(page.select_one(selector)["href"])))

    async def log_in(self, token, **headers):
        return await self.send(await self.open("login"), {"token": token}, **headers)

    async def run(self, tool, /, **arguments):
        return await self.send(await self.open("tool", name=tool), filled(**arguments))


def _page(response):
    page = Page(response.text, "lxml")
    page.response, page.url, page.status = response, response.url, response.status_code
    return page


def filled(**arguments):
    return {f"argument.{name}": text for name, text in arguments.items()}


@asynccontextmanager
async def browser(base):
    async with httpx2.AsyncClient(follow_redirects=True) as client:
        yield Browser(client, base)


@asynccontextmanager
async def logged_in(*packs, role="admin", **config):
    async with team_server(*packs, **config) as team, browser(f"{team.url}/console/") as visitor:
        await visitor.log_in(await team.token("operator", role))
        visitor.team = team
        yield visitor


def shop():
    """A pack, and the list of what its writes have done."""
    pack, done = ToolPack("shop", "Orders and refunds."), []

    @pack.tool(risk="read")
    def whoami(ctx: Context) -> str:
        """Say who is calling."""
        return f"{ctx.caller.id} {ctx.caller.role}"

    @pack.tool(risk="read")
    def lines(count: int) -> str:
        """List numbered lines."""
        return "".join(f"line {n}\n" for n in range(count))

    @pack.tool()
    def order(
        item: str,
        count: int = 1,
        note: str | None = "none",
        gift: bool = True,
        size: Literal["S", "L", 42] = "S",
        tags: list[str] | None = None,
    ) -> str:
        """Order an item."""
        done.append([item, count, note, gift, size, tags])
        return f"ordered {item}"

    @pack.tool(risk="destructive", confirm=True)
    def refund(order: str) -> str:
        """Refund an order."""
        done.append(order)
        return f"refunded {order}"

    return pack, done
