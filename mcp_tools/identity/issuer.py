"""JWTs from the organisation's own issuer."""

from typing import Any

import jwt

from mcp_tools.config.team import JwtConfig
from mcp_tools.errors import AccessError
from mcp_tools.identity.keys import SigningKeys
from mcp_tools.tool import Caller, Json

_CLOCK_SKEW = 5
_ALGORITHMS = [
    *(kind + bits for kind in ("RS", "PS", "ES") for bits in ("256", "384", "512")),
    "EdDSA",
]
_CAUSES: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "The token has expired.",
    jwt.InvalidAudienceError: "The token is meant for another audience.",
    jwt.InvalidIssuerError: "The token is from another issuer.",
    jwt.InvalidSignatureError: "The signature of the token is wrong.",
    jwt.MissingRequiredClaimError: "The token needs the claims iss, aud, sub and exp.",
}


class Issuer:
    def __init__(self, config: JwtConfig, audience: str, earlier: "Issuer | None" = None) -> None:
        """`earlier` is from before a change of config. Its keys are kept if they still apply."""
        self.config = config
        self._audience = audience
        is_same = earlier and _keys_from(earlier.config) == _keys_from(config)
        self._keys: SigningKeys = earlier._keys if earlier and is_same else SigningKeys(config)

    async def identify(self, token: str) -> Caller:
        try:
            claims = await self._verified(token)
        except (jwt.PyJWTError, TypeError, ValueError) as error:
            raise AccessError(_CAUSES.get(type(error), "The token is not valid.")) from None
        held = _values(claims, self.config.claim)
        for value, role in self.config.roles.items():
            if value in held:
                return Caller(f"jwt:{claims['sub']}", role)
        raise AccessError("The token has no claim that is mapped to a role.", status=403)

    async def _verified(self, token: str) -> Json:
        key = await self._keys.find(jwt.get_unverified_header(token).get("kid"))
        claims = jwt.decode(
            token,
            key.key,
            _ALGORITHMS,
            audience=self._audience,
            issuer=self.config.issuer,
            leeway=_CLOCK_SKEW,
            options={"require": ["iss", "aud", "sub", "exp"]},
        )
        if not claims["sub"]:
            raise jwt.MissingRequiredClaimError("sub")
        return claims


def _keys_from(config: JwtConfig) -> tuple[str, str | None]:
    return config.issuer, config.jwks_url


def _values(claims: Json, name: str) -> list[Any]:
    """A claim's name may hold dots, as a URL does, or be a path such as `realm_access.roles`."""
    value: Any = claims
    for step in [name] if name in claims else name.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    if isinstance(value, str) and name in ("scope", "scp"):
        return value.split()
    return value if isinstance(value, list) else [value]
