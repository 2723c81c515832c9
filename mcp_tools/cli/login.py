"""`login`: the gateway's OAuth login to a source, or one caller's own credential."""

import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from mcp_tools.cli.common import ConfigOption, JsonOption, print_json, with_gateway
from mcp_tools.cli.display import printable
from mcp_tools.common.text import did_you_mean
from mcp_tools.errors import Code, ToolError
from mcp_tools.tool import OWNER, Json

if TYPE_CHECKING:
    from mcp_tools.config import Config, SourceConfig
    from mcp_tools.gateway import Gateway

app = typer.Typer()

OpenUrl = Callable[[str], Awaitable[None]] | None
_MAX_INPUT_BYTES = 2**16


@app.command()
def login(
    name: Annotated[str, typer.Argument(help="A server, an API or a pack in the config.")],
    caller: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Whose credential it is: token:NAME, or jwt:SUBJECT."),
    ] = None,
    secret_stdin: Annotated[
        bool, typer.Option("--secret-stdin", help="Store the secret that is on stdin.")
    ] = False,
    logout: Annotated[bool, typer.Option("--logout", help="Revoke and forget the login.")] = False,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Print the address, and do not open it.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Log in to a source, or store a caller's secret. Running gateways pick it up."""
    if logout and secret_stdin:
        raise typer.BadParameter("--secret-stdin does not go with --logout")
    open_url = _print_address if no_browser else None
    secret = _read_secret() if secret_stdin else None

    async def run(gateway: "Gateway") -> Json:
        settings = _settings(name, gateway.config)
        if not settings.credential_kind:
            if caller is not None or secret_stdin:
                raise _takes_no_own_credential(name)
            return await _shared(gateway, name, settings, logout, open_url)
        whose = await _known(OWNER.id if caller is None else caller, gateway)
        if logout:
            revoked = await gateway.accounts.disconnect(whose, name)
            return {"caller": whose, "logged_in": False, "revoked": revoked}
        return await _connect(gateway, name, whose, secret, open_url)

    outcome = with_gateway(config, run, as_json=as_json)
    if as_json:
        print_json({"server": name, **outcome})
    else:
        whom = f" as {caller}" if caller else ""
        typer.echo(printable(f"Logged {'out of' if logout else 'in to'} {name}{whom}."))


async def _shared(
    gateway: "Gateway", name: str, settings: "SourceConfig", logout: bool, open_url: OpenUrl
) -> Json:
    from mcp.client.oauth import OAuthError

    from mcp_tools.sources.oauth import Login, Service, uses_shared_login

    if not (isinstance(settings, Service) and uses_shared_login(settings)):
        raise ToolError(
            Code.INVALID_ARGUMENTS,
            f"{name} does not use a login.",
            next="A login needs a server's url with no password in it, or an API's oauth table, "
            "and no Authorization header.",
        )
    login = Login(name, settings, gateway.vault)
    try:
        if logout:
            return {"logged_in": False, "revoked": await login.auth.delete_tokens()}
        return {"logged_in": True, "scopes": await login.log_in(open_url)}
    except OAuthError as error:
        explained = gateway.accounts.advice.explain(login, error)
        raise gateway.config.secrets.mask_error(explained) from None


async def _connect(
    gateway: "Gateway", name: str, caller: str, secret: str | None, open_url: OpenUrl
) -> Json:
    connected = {"caller": caller, "logged_in": True}
    takes_secret = gateway.config.personal[name].credential_kind == "secret"
    if takes_secret != (secret is not None):
        kind, change = ("a secret", "with") if takes_secret else ("an OAuth login", "without")
        step = f"Run this again {change} --secret-stdin."
        raise ToolError(Code.INVALID_ARGUMENTS, f"{name} takes {kind}.", next=step)
    if secret is None:
        return connected | {"scopes": await gateway.accounts.log_in_here(caller, name, open_url)}
    await gateway.accounts.store_secret(caller, name, secret)
    return connected


def _settings(name: str, config: "Config") -> "SourceConfig":
    if name in config.unresolved:
        raise ToolError(Code.NOT_CONFIGURED, f"{name} is off.", next=config.unresolved[name])
    tables = {**config.packs, **config.apis, **config.servers, **config.personal}
    if name not in tables:
        message = f"There is no source named {name}.{did_you_mean(name, tables)}"
        raise ToolError(Code.NOT_FOUND, message, next="Name one of the config's sources.")
    if tables[name].credential_kind and not tables[name].enabled:
        raise ToolError(Code.NOT_CONFIGURED, f"{name} is off.", next="Remove its enabled = false.")
    return tables[name]


async def _known(caller: str, gateway: "Gateway") -> str:
    """The caller, if they exist. A mistyped name would leave a credential for its next holder."""
    from mcp_tools.access.tokens import CALLER_PREFIX, Tokens

    known = [OWNER.id, *(CALLER_PREFIX + token.name for token in await Tokens(gateway.store).all())]
    kind, _, subject = caller.partition(":")
    if caller in known or (kind == "jwt" and subject.strip() and gateway.config.http.jwt):
        return caller
    raise ToolError(
        Code.NOT_FOUND,
        f"There is no caller {caller}.{did_you_mean(caller, known)}",
        next="Write token:NAME with a name from `token list`, or with [http.jwt], jwt:SUBJECT.",
    )


def _takes_no_own_credential(name: str) -> ToolError:
    return ToolError(
        Code.INVALID_ARGUMENTS,
        f"{name} takes no credential of a caller's own.",
        next="For that, its table needs per_caller = true, or ${caller.secret} in headers or env.",
    )


def _read_secret() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Secret", hide_input=True, err=True))
    # Bytes that are not UTF-8 become surrogates, for which the secret is then refused.
    return sys.stdin.buffer.read(_MAX_INPUT_BYTES).decode(errors="surrogateescape")


async def _print_address(url: str) -> None:
    typer.echo(f"Open this in a browser: {url}", err=True)
