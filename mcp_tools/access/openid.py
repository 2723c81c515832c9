"""Logging people in at the issuer, by OpenID Connect's code flow.

Who someone is comes from the access token, which is checked as their MCP client's is. The ID token
gives only a name to show: its `sub` may be this client's own, and it may have no groups.
"""

import base64
import hashlib
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from urllib.parse import quote

import httpx2

from mcp_tools.access.identities import FETCH_ERRORS, Issuer, discover, issuer_client, json_of
from mcp_tools.common.oauth import may_need_scope, refuses_resource, with_description
from mcp_tools.common.text import digest, shorten
from mcp_tools.config.team import secure_url
from mcp_tools.errors import AccessError
from mcp_tools.tool import Json

logger = logging.getLogger(__name__)

RETURN_PATH = "/logged-in"
_NAME_CLAIMS = ("preferred_username", "email", "name")


@dataclass(frozen=True)
class Grant:
    """What someone has logged in with."""

    token: str = field(repr=False)
    refresh_token: str | None = field(default=None, repr=False)
    name: str = ""


class OpenIdClient:
    """The server as a client of the issuer. Its methods raise `AccessError`.

    Args:
        url: The server's public address, as MCP clients are given it.
    """

    def __init__(self, issuer: Issuer, url: str) -> None:
        self._issuer = issuer
        self._config = config = issuer.config
        self._client_id = config.client_id or ""
        self._redirect_uri = url.rstrip("/").removesuffix("/mcp") + RETURN_PATH
        self._scope = " ".join(dict.fromkeys(["openid", "profile", *config.scopes]))
        self._params = {"resource": url}
        if config.login_params is not None:
            self._params = config.login_params
        elif "offline_access" in config.scopes:
            self._params["prompt"] = "consent"  # OpenID Connect Core, section 11.
        self._known_metadata: Json | None = None
        self.host = httpx2.URL(config.issuer).host

    async def login_url(self, state: str, secret: str, *, afresh: bool = False) -> str:
        """Where to send a browser.

        Args:
            secret: Known only for this attempt. PKCE's verifier and the nonce are made from it.
            afresh: Whether to ask who it is, even if the issuer remembers somebody.
        """
        challenge = hashlib.sha256(_verifier(secret).encode()).digest()
        prompt = "login consent" if self._params.get("prompt") == "consent" else "login"
        params = {
            "scope": self._scope,
            **self._params,
            **({"prompt": prompt} if afresh else {}),
            "response_type": "code",
            "client_id": self._client_id,
            "redirect_uri": self._redirect_uri,
            "state": state,
            "nonce": _nonce(secret),
            "code_challenge": base64.urlsafe_b64encode(challenge).decode().rstrip("="),
            "code_challenge_method": "S256",
        }
        async with self._reaching_the_issuer():
            endpoint = secure_url((await self._metadata())["authorization_endpoint"])
            return str(httpx2.URL(endpoint).copy_merge_params(params))

    async def redeem(self, code: str, secret: str) -> Grant:
        """Trade the code that a browser came back with."""
        tokens = await self._tokens(
            grant_type="authorization_code",
            code=code,
            redirect_uri=self._redirect_uri,
            code_verifier=_verifier(secret),
        )
        claims = await self._issuer.id_claims(tokens.get("id_token", ""))
        if claims.get("nonce") != _nonce(secret):
            raise AccessError("The issuer's answer belongs to another login.")
        if not tokens.get("refresh_token") and "offline_access" not in self._config.scopes:
            logger.warning(
                "The issuer gave no refresh token, so this person is sent there again when their "
                'token expires. Most give one with "offline_access" in the scopes of [http.jwt].'
            )
        name = next((claims[claim] for claim in _NAME_CLAIMS if claims.get(claim)), "")
        return Grant(tokens["access_token"], tokens.get("refresh_token"), shorten(str(name), 100))

    async def renew(self, grant: Grant) -> Grant:
        tokens = await self._tokens(
            grant_type="refresh_token", refresh_token=grant.refresh_token or ""
        )
        refresh_token = tokens.get("refresh_token") or grant.refresh_token
        return Grant(tokens["access_token"], refresh_token, grant.name)

    def denial(self, code: str, description: str) -> AccessError:
        """The error for a browser that the issuer has sent back without a code."""
        cause = shorten(description or code, 300)
        return AccessError(f"The issuer did not log you in: {cause}{_fix_for(code, description)}")

    async def _tokens(self, **form: str) -> Json:
        if resource := self._params.get("resource"):
            form["resource"] = resource
        async with self._reaching_the_issuer():
            response = await self._post_as_client(form)
            if response.status_code in (400, 401, 403):
                answer = response.json()
                is_bare_refresh = "refresh_token" in form and "scope" not in form
                if is_bare_refresh and may_need_scope(answer["error"]):
                    return await self._tokens(**form, scope=self._scope)
                raise self._refusal(answer)
            tokens = dict(json_of(response))
            if not isinstance(tokens.get("access_token"), str):
                raise ValueError("the answer has no access token")
            return tokens

    async def _post_as_client(self, form: dict[str, str]) -> httpx2.Response:
        metadata, secret = await self._metadata(), self._config.client_secret
        methods = metadata.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        auth = None
        if secret and "client_secret_basic" in methods:
            auth = httpx2.BasicAuth(quote(self._client_id, safe=""), quote(secret, safe=""))
        else:
            form["client_id"] = self._client_id
            if secret:
                form["client_secret"] = secret
        async with issuer_client(auth) as client:
            # A redirect would take the code and the client's secret somewhere else.
            return await client.post(metadata["token_endpoint"], data=form, follow_redirects=False)

    async def _metadata(self) -> Json:
        if self._known_metadata is None:
            async with issuer_client() as client:
                self._known_metadata = await discover(client, self._config)
        return self._known_metadata

    def _refusal(self, answer: Json) -> AccessError:
        code, description = shorten(str(answer["error"]), 100), answer.get("error_description")
        if self._config.client_secret and isinstance(description, str):
            description = description.replace(self._config.client_secret, "***")
        if code == "invalid_grant":
            cause = "That login has expired, or has been used already"
            return AccessError(f"{with_description(cause, description)}.")
        cause = with_description(f"The issuer refused this server ({code})", description)
        cause += f".{_fix_for(code, cause)}"
        logger.warning("%s refuses the client in [http.jwt]. %s", self._config.issuer, cause)
        return AccessError(f"{cause} Tell whoever runs the server.")

    @asynccontextmanager
    async def _reaching_the_issuer(self) -> AsyncIterator[None]:
        try:
            yield
        except FETCH_ERRORS as error:
            self._known_metadata = None  # Its endpoints may have moved.
            logger.warning("Nobody can log in at %s: %r", self._config.issuer, error)
            raise AccessError("The issuer cannot be reached just now.", status=503) from None


def _fix_for(code: str, said: str) -> str:
    if not refuses_resource(code, said):
        return ""
    return " If it takes no resource, the server needs login_params = {} under [http.jwt]."


def _verifier(secret: str) -> str:
    return digest("verifier", secret)


def _nonce(secret: str) -> str:
    return digest("nonce", secret)
