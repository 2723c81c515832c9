"""Sessions, and the pages that log in and out: at an issuer, with a token, or by a one-time link.

A session is a token, stored under a key that only the browser's cookie holds. So any replica can
check the token on each request, and the store alone reveals nothing.
"""

import json
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, replace
from typing import Any
from urllib.parse import urlsplit

import anyio
from cryptography.fernet import Fernet, InvalidToken
from starlette.responses import Response

from mcp_tools.access.openid import Grant, OpenIdClient
from mcp_tools.common.text import digest
from mcp_tools.errors import AccessError
from mcp_tools.server.console.visit import Visit, cipher_for, page_or_home
from mcp_tools.state import Store
from mcp_tools.tool import Caller, Json

Identify = Callable[[str], Awaitable[Caller]]

_LIFETIME = 12 * 3600
"""Seconds. An idempotency key lasts longer, so a form that is sent again never runs twice."""
_RENEWAL_SECONDS = 20
"""How long other requests wait for the one that renews a token, whose replica may have died."""

_BROWSER_COOKIE = "mcp_tools_login"
"""Ties a login to the browser that began it. It outlasts sessions, since a login form in one tab
must still work after a login in another."""


class LapsedError(AccessError):
    """A session's token has expired, and only a visit to the issuer can bring another."""


@dataclass(frozen=True)
class Sessions:
    """The sessions, as one area sees them: `identify` refuses those who may not use that area.

    A pasted token is stored as its sealed text. A login at the issuer is a record with the
    `sealed` grant, whose `caller` it is, when it `ends`, and until when it is `held` for a renewal.
    """

    store: Store
    identify: Identify
    openid: OpenIdClient | None = None

    async def open(self, token: str, cookie: str) -> str:
        """Start a session with a pasted token, in place of that of `cookie`.

        Returns its cookie. A session of the same token goes on, so that its open forms still work.
        Raises `AccessError`.
        """
        await self.identify(token)
        record = await self.store.get(_key(cookie))
        if isinstance(record, str) and _cipher(cookie).decrypt(record).decode() == token:
            return cookie
        return await self._start(cookie, lambda new: _cipher(new).encrypt(token.encode()).decode())

    async def open_granted(self, grant: Grant, cookie: str) -> str:
        """Start a session after a login at the issuer, and return its cookie.

        A lapsed session of the same person goes on, so that the forms in their tabs still work.
        """
        caller = await self.identify(grant.token)
        record = await self.store.get(_key(cookie))
        if isinstance(record, dict) and record["caller"] == caller.id:
            await self._replace_grant(cookie, record, grant)
            return cookie
        facts = {"caller": caller.id, "ends": time.time() + _LIFETIME}
        return await self._start(cookie, lambda new: facts | {"sealed": _seal(new, grant)})

    async def member(self, cookie: str) -> tuple[Caller, str]:
        """Whose session a cookie opens, and the issuer's name for them. Raises `AccessError`."""
        while isinstance(record := await self.store.get(_key(cookie)), dict):
            grant = Grant(**json.loads(_cipher(cookie).decrypt(record["sealed"])))
            if caller := await self._holder(grant) or await self._renew(cookie, record, grant):
                # A call may outlast this token, and is then checked against the next.
                return replace(caller, check=lambda: self._caller(cookie)), grant.name
            await anyio.sleep(0.05)
        if record is None:
            raise AccessError("There is no such session.")
        return await self.identify(_cipher(cookie).decrypt(record).decode()), ""

    async def close(self, cookie: str) -> None:
        await self.store.update(_key(cookie), lambda _: None)

    async def _start(self, old_cookie: str, record_for: Callable[[str], str | Json]) -> str:
        """Replace a session with a new one, and return its cookie."""
        await self.close(old_cookie)
        cookie = secrets.token_urlsafe(32)
        await self.store.update(_key(cookie), lambda _: record_for(cookie), _LIFETIME)
        return cookie

    async def _caller(self, cookie: str) -> Caller:
        caller, _ = await self.member(cookie)
        return caller

    async def _holder(self, grant: Grant) -> Caller | None:
        """Whose token it is, or None if it needs renewing."""
        try:
            return await self.identify(grant.token)
        except AccessError as error:
            if error.status != 401:
                raise
            return None

    async def _renew(self, cookie: str, record: Json, grant: Grant) -> Caller | None:
        """Get a new token, and say whose it is. None means that another request is renewing it."""
        if not (self.openid and grant.refresh_token):
            raise LapsedError("Your session has ended.")
        with anyio.CancelScope(shield=True):
            if not await self._hold(cookie, record):
                return None
            try:
                grant = await self.openid.renew(grant)
            except AccessError as error:
                if error.status == 503:
                    raise
                grant = replace(grant, refresh_token=None)
                raise LapsedError("Your session has ended.") from None
            finally:
                await self._replace_grant(cookie, record, grant)
        return await self.identify(grant.token)

    async def _hold(self, cookie: str, seen: Json) -> bool:
        """Take the right to renew. An issuer ends the login if a refresh token is used twice."""
        if seen.get("held", 0) > time.time():
            return False
        held = seen | {"held": time.time() + _RENEWAL_SECONDS, "by": secrets.token_hex(8)}
        return bool(await self._change(cookie, seen, lambda r: held if r == seen else r) == held)

    async def _replace_grant(self, cookie: str, seen: Json, grant: Grant) -> None:
        changes = {"sealed": _seal(cookie, grant), "held": 0}
        # A session that was closed meanwhile must stay so.
        await self._change(cookie, seen, lambda record: record and record | changes)

    async def _change(self, cookie: str, seen: Json, change: Callable[[Any], Any]) -> Any:
        """Update a record, and leave its end where it is."""
        seconds_left = max(seen["ends"] - time.time(), 0.01)
        return await self.store.update(_key(cookie), change, seconds_left)


def _key(cookie: str) -> str:
    return f"console:{digest(cookie)}"


def _seal(cookie: str, grant: Grant) -> str:
    return _cipher(cookie).encrypt(json.dumps(asdict(grant)).encode()).decode()


def _cipher(cookie: str) -> Fernet:
    return Fernet(f"{cookie}=")


@dataclass(frozen=True)
class Login:
    """One area's login pages. A browser has one session, which both areas share.

    Args:
        cookie: The name of the session's cookie.
        redeem: Trades a login link's code for a token. With it, there is no other way in.
    """

    sessions: Sessions
    cookie: str = "mcp_tools_console"
    redeem: Callable[[str], str] | None = None

    async def show(self, visit: Visit) -> Response:
        openid, page = self.sessions.openid, page_or_home(visit.query("next"))
        if openid and visit.query("state"):
            return await self._back_from_issuer(visit, openid)
        if visit.member:
            return visit.go_to(page)
        if self.redeem and (code := visit.query("code")):
            return await self._enter(visit, self.redeem(code), page)
        if openid and visit.query("at") == "issuer":
            return await self.go_to_issuer(visit, openid, page, bool(visit.query("afresh")))
        if visit.refusal and visit.refusal.status == 403:  # A valid session, but not for this area.
            return self._page(visit, page, visit.refusal)
        return self._page(visit, page)

    def csrf_of(self, visit: Visit) -> str | None:
        """What the posted form must carry. None if the browser has no cookie to tie it to."""
        if visit.request.url.path.endswith(f"/{visit.area.login}"):
            browser = visit.request.cookies.get(_BROWSER_COOKIE)
            return digest("login", browser) if browser else None
        return visit.csrf if visit.cookie else None

    async def log_in(self, visit: Visit) -> Response:
        page = page_or_home(visit.form.get("next", ""))
        return await self._enter(visit, visit.form.get("token", "").strip(), page)

    async def log_out(self, visit: Visit) -> Response:
        await self.sessions.close(visit.cookie)
        # The issuer still remembers this person, and the next one may be somebody else.
        page = page_or_home(visit.form.get("next", ""))
        response = visit.go_to(visit.area.login, next=page, afresh="1")
        return _with_cookie(response, visit, self.cookie, "")

    async def go_to_issuer(
        self, visit: Visit, openid: OpenIdClient, page: str, afresh: bool = False
    ) -> Response:
        """Begin a login. Nothing is stored: `state` holds it all, sealed for this browser."""
        browser, secret = _browser_of(visit), secrets.token_urlsafe(24)
        sealed = cipher_for("state", browser).encrypt(json.dumps([secret, page]).encode()).decode()
        url = await openid.login_url(f"{visit.area.name}.{sealed}", secret, afresh=afresh)
        return _with_cookie(visit.leave_for(url), visit, _BROWSER_COOKIE, browser)

    async def _back_from_issuer(self, visit: Visit, openid: OpenIdClient) -> Response:
        _, _, sealed = visit.query("state").partition(".")
        cipher = cipher_for("state", _browser_of(visit))
        try:
            secret, page = json.loads(cipher.decrypt(sealed.encode()))
        except InvalidToken:
            return self._page(visit, "", AccessError("That login was begun in another browser."))
        try:
            if error := visit.query("error"):
                raise openid.denial(error, visit.query("error_description"))
            grant = await openid.redeem(visit.query("code"), secret)
        except AccessError as refusal:
            return visit.go_to(page) if visit.member else self._page(visit, page, refusal)
        try:
            cookie = await self.sessions.open_granted(grant, visit.cookie)
        except AccessError as refusal:
            return self._page(visit, page, _for_a_member(refusal))
        return _with_cookie(visit.go_to(page), visit, self.cookie, cookie)

    async def _enter(self, visit: Visit, token: str, page: str) -> Response:
        try:
            cookie = await self.sessions.open(token, visit.cookie)
        except AccessError as refusal:
            return self._page(visit, page, refusal)
        return _with_cookie(visit.go_to(page), visit, self.cookie, cookie)

    def _page(self, visit: Visit, page: str, refusal: AccessError | None = None) -> Response:
        is_forbidden = refusal is not None and refusal.status == 403
        browser = _browser_of(visit)
        response = visit.render(
            "login",
            200 if refusal is None else max(refusal.status, 403),  # A 401 needs a challenge.
            csrf=digest("login", browser),
            next=page,
            refusal=refusal,
            is_forbidden=is_forbidden,
            afresh=is_forbidden or bool(visit.query("afresh")),
            has_ended=bool(visit.cookie) and not visit.query("afresh"),
            was_sending=bool(visit.query("unsent")),
            by_link=bool(self.redeem),
            openid=self.sessions.openid,
        )
        return response if self.redeem else _with_cookie(response, visit, _BROWSER_COOKIE, browser)


def _for_a_member(refusal: AccessError) -> AccessError:
    """Reword a 401 for a token that is fresh from the issuer: the fault is in the setup."""
    if refusal.status != 401:
        return refusal
    return AccessError(
        f"The issuer logged you in, but gave no JWT for this server. {refusal} "
        "Tell whoever runs the server."
    )


def _browser_of(visit: Visit) -> str:
    return visit.request.cookies.get(_BROWSER_COOKIE) or secrets.token_urlsafe(32)


def _with_cookie(response: Response, visit: Visit, name: str, value: str) -> Response:
    """Set a cookie for both areas, or delete it if `value` is empty."""
    request = visit.request
    # Behind a proxy that ends TLS, only the Origin may say what the browser used.
    is_secure = request.headers.get("origin", request.url.scheme).startswith("https")
    response.set_cookie(
        name,
        value,
        max_age=None if value else 0,
        path=_folder_of_both_areas(visit),
        secure=is_secure,
        httponly=True,
        samesite="lax",
    )
    return response


def _folder_of_both_areas(visit: Visit) -> str:
    """The cookie's path. A proxy may strip a prefix, which then only `http.url` has."""
    requested, configured = urlsplit(visit.site), urlsplit(visit.gateway.accounts.site)
    site = configured if configured.netloc == requested.netloc else requested
    return site.path or "/"
