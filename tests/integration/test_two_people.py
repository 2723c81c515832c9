import base64
import hashlib
import secrets
import ssl
from urllib.parse import urlencode

import anyio
import httpx2
import pytest
from playwright.async_api import async_playwright, expect

from tests.integration.deployment import deployment
from tests.support import call, error, over_http, require, text

pytestmark = pytest.mark.slow


class Person:
    """Someone with a browser and an MCP client of their own."""

    def __init__(self, name, page, team):
        self.name, self.page, self.team = name, page, team
        self.main = page.locator("main")
        self.token = ""
        self.messages, self.requests, self.replicas = [], [], set()
        page.on("console", lambda message: self.messages.append(message.text))
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("response", lambda response: self.replicas.add(response.headers.get("x-replica")))

    async def press(self, name):
        await self.page.get_by_role("button", name=name).click()

    async def say_who(self, issuer, name):
        field = self.page.get_by_label(f"Name at {issuer}")
        await field.fill(name)
        await field.press("Enter")

    async def log_in(self, address):
        await self.page.goto(address)
        await self.press("Log in at 127.0.0.1")
        await self.say_who("company", self.name)
        await expect(self.page).to_have_url(address)

    async def authorize_client(self):
        """Get the MCP client a JWT of its own, as another client of the issuer."""
        verifier, site = secrets.token_urlsafe(40), self.team.site
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(
            b"="
        )
        client = {"client_id": "editor", "redirect_uri": f"{site}/healthz"}
        client["resource"] = f"{site}/mcp"
        asked = {"response_type": "code", "scope": "use", "code_challenge_method": "S256"}
        query = urlencode(client | asked | {"code_challenge": challenge})
        await self.page.goto(f"{self.team.issuer}/auth?{query}")
        code = httpx2.URL(self.page.url).params["code"]
        form = client | {
            "grant_type": "authorization_code",
            "code": code,
            "code_verifier": verifier,
        }
        trust = ssl.create_default_context(cafile=self.team.certificate)
        async with httpx2.AsyncClient(verify=trust, trust_env=False) as http:
            answer = await http.post(f"{self.team.issuer}/token", data=form)
        self.token = answer.json()["access_token"]

    async def notes(self):
        """What each replica answers their client: the notes, or the link that connects."""
        answers = []
        for replica in self.team.replicas:
            async with over_http(replica, self.token) as client:
                result = await call(client, "wiki__my_notes")
            answers.append(error(result)["details"]["url"] if result.is_error else text(result))
        return answers

    async def begin_connecting(self, link):
        """Go as far as the wiki's own login, and return the address that led there."""
        await self.page.goto(link)
        await expect(self.main).to_contain_text(f"logged in as {self.name}@example.com")
        await self.press("Connect")
        await expect(self.page.get_by_label("Name at wiki")).to_be_visible()
        return next(url for url in reversed(self.requests) if "code_challenge=" in url)


async def test_two_people_log_in_connect_and_each_get_their_own_data(tmp_path, node_modules):
    async with (
        deployment(tmp_path) as team,
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=require("chromium")) as browser,
    ):
        link = f"{team.site}/connect/wiki"
        ann, ben = people = [
            Person(name, await browser.new_page(ignore_https_errors=True), team)
            for name in ("ann", "ben")
        ]
        for person in people:
            await person.log_in(link)
            await person.authorize_client()
            assert await person.notes() == [link, link]

        await anyio.sleep(8)  # From here on, the pages' sessions live on refreshed tokens.

        # Ben logs in to the wiki through an address that was made for Ann.
        anns_address = await ann.begin_connecting(link)
        await ben.begin_connecting(link)
        await ben.page.goto(anns_address)
        await ben.say_who("wiki", "benjamin")
        await expect(ben.main).to_contain_text("somebody else began it")
        assert await ann.notes() == await ben.notes() == [link, link]

        # Ann connects, and the address that she came back by does nothing for Ben.
        await ann.say_who("wiki", "annabel")
        await expect(ann.main).to_contain_text("wiki is connected")
        await ben.page.goto(next(url for url in ann.requests if "/connect/callback/" in url))
        await expect(ben.main).to_contain_text("somebody else began it")
        assert (await ann.notes(), await ben.notes()) == (["notes of annabel"] * 2, [link, link])

        await ben.page.goto(link)
        await ben.press("Connect")
        await expect(ben.main).to_contain_text("wiki is connected")
        assert await ben.notes() == ["notes of benjamin"] * 2
        assert await ann.notes() == ["notes of annabel"] * 2

        for person, sees in ((ann, "Overview"), (ben, "may not use the console")):
            await person.page.goto(f"{team.site}/console/")
            await expect(person.main).to_contain_text(sees)

        await ann.page.get_by_role("link", name="Your connections").click()
        await ann.press("Disconnect")
        await expect(ann.main).to_contain_text("wiki is not connected")
        assert (await ann.notes(), await ben.notes()) == ([link, link], ["notes of benjamin"] * 2)

        for person in people:
            assert {f"http://{replica}" for replica in person.replicas if replica} == {
                *team.replicas
            }
            assert [message for message in person.messages if "Security Policy" in message] == []
            assert sum("client_id=pages" in url for url in person.requests) == 1  # For both areas.
            cookies = await person.page.context.cookies()
            own = {(c["path"], c["secure"], c["httpOnly"]) for c in cookies if "mcp" in c["name"]}
            assert own == {("/tools", True, True)}
