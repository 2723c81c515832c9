"""`login`, `token` and `key`: logins to sources, bearer tokens, and the encryption key."""

import sys
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from mcp_tools.cli.common import ConfigOption, JsonOption, duration, print_json, with_gateway
from mcp_tools.cli.display import print_table, print_text, require_agreement
from mcp_tools.common.text import did_you_mean
from mcp_tools.errors import Code, McpToolsError, ToolError
from mcp_tools.tool import OWNER, Json

if TYPE_CHECKING:
    from mcp_tools.access.tokens import Tokens
    from mcp_tools.config import Config, SourceConfig
    from mcp_tools.gateway import Gateway
    from mcp_tools.sources.oauth.login import Expiry

app = typer.Typer()
token = typer.Typer(help="Manage the tokens for serve --http.", no_args_is_help=True)
key = typer.Typer(help="Manage the key that encrypts stored credentials.", no_args_is_help=True)
app.add_typer(token, name="token")
app.add_typer(key, name="key")

Name = Annotated[str, typer.Argument(help="Whose it is. The call log shows this.")]
OpenUrl = Callable[[str], Awaitable[None]] | None

_MAX_INPUT_BYTES = 2**16
_ROLES = "guest, user, admin, or one of [roles]."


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
                raise ToolError(
                    Code.INVALID_ARGUMENTS,
                    f"{name} takes no credential of a caller's own.",
                    next="For that, its table needs per_caller = true, "
                    "or ${caller.secret} in headers or env.",
                )
            return await _shared_login(gateway, name, settings, logout, open_url)
        whose = await _known_caller(OWNER.id if caller is None else caller, gateway)
        if logout:
            revoked = await gateway.accounts.disconnect(whose, name)
            return {"caller": whose, "logged_in": False, "revoked": revoked}
        return await _connect(gateway, name, whose, secret, open_url)

    outcome = with_gateway(config, run)
    if as_json:
        print_json({"server": name, **outcome})
    else:
        whom = f" as {caller}" if caller else ""
        print_text(f"Logged {'out of' if logout else 'in to'} {name}{whom}.")
        if "warning" in outcome:
            print_text(outcome["warning"])


async def _shared_login(
    gateway: "Gateway", name: str, settings: "SourceConfig", logout: bool, open_url: OpenUrl
) -> Json:
    from mcp.client.oauth import OAuthError

    from mcp_tools.sources.oauth import Service, uses_shared_login

    if not (isinstance(settings, Service) and uses_shared_login(settings)):
        raise ToolError(
            Code.INVALID_ARGUMENTS,
            f"{name} does not use a login.",
            next="A login needs a server's url with no password in it, or an API's oauth table, "
            "and no Authorization header.",
        )
    login = gateway.accounts.login_here(name, settings)
    try:
        if logout:
            return {"logged_in": False, "revoked": await login.auth.delete_tokens()}
        scopes = await login.log_in(open_url)
        return {"logged_in": True, "scopes": scopes} | _expiry_fields(await login.expiry())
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
        scopes = await gateway.accounts.log_in_here(caller, name, open_url)
        expiry = await gateway.accounts.expiry(caller, name)
        return connected | {"scopes": scopes} | _expiry_fields(expiry)
    await gateway.accounts.store_secret(caller, name, secret)
    return connected


def _expiry_fields(expiry: "Expiry | None") -> Json:
    if expiry is None:
        return {}
    return {"expires": expiry.at.isoformat(timespec="seconds"), "warning": expiry.warning}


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


async def _known_caller(caller: str, gateway: "Gateway") -> str:
    """The caller, if they exist. A mistyped name would leave a credential for its next holder."""
    from mcp_tools.access.tokens import CALLER_PREFIX

    known = [OWNER.id, *(CALLER_PREFIX + token.name for token in await _tokens(gateway).all())]
    kind, _, subject = caller.partition(":")
    if caller in known or (kind == "jwt" and subject.strip() and gateway.config.http.jwt):
        return caller
    raise ToolError(
        Code.NOT_FOUND,
        f"There is no caller {caller}.{did_you_mean(caller, known)}",
        next="Write token:NAME with a name from `token list`, or with [http.jwt], jwt:SUBJECT.",
    )


def _read_secret() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Secret", hide_input=True, err=True))
    # Bytes that are not UTF-8 become surrogates, for which the secret is then refused.
    return sys.stdin.buffer.read(_MAX_INPUT_BYTES).decode(errors="surrogateescape")


async def _print_address(url: str) -> None:
    typer.echo(f"Open this in a browser: {url}", err=True)


@token.command()
def create(
    name: Name,
    role: Annotated[str, typer.Option(help=_ROLES)] = "guest",
    expires: Annotated[
        timedelta | None, typer.Option(parser=duration, metavar="90d", help="How long it lasts.")
    ] = None,
    same_person: Annotated[
        bool, typer.Option("--same-person", help="Use a name again, for whoever had it before.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a new token. It cannot be shown again."""

    async def work(gateway: "Gateway") -> str:
        _require_role(role, gateway)
        lifetime = expires or timedelta(days=90)
        return await _tokens(gateway).create(name, role, lifetime, same_person=same_person)

    secret = with_gateway(config, work)
    if as_json:
        print_json({"name": name, "role": role, "token": secret})
    else:
        typer.echo(secret)


@token.command("list")
def list_tokens(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show each token's name, role and expiry."""
    tokens = with_gateway(config, lambda gateway: _tokens(gateway).all())
    if as_json:
        print_json([asdict(token) | {"expired": token.has_expired} for token in tokens])
    elif tokens:
        rows = (
            [t.name, t.role, t.created, f"{t.expires} (expired)" if t.has_expired else t.expires]
            for t in tokens
        )
        print_table(["Name", "Role", "Created", "Expires"], rows)
    else:
        typer.echo("There are no tokens.")


@token.command("role")
def set_role(
    name: Name, role: Annotated[str, typer.Argument(help=_ROLES)], config: ConfigOption = None
) -> None:
    """Give a token another role, at once and in open sessions too."""

    async def work(gateway: "Gateway") -> None:
        _require_role(role, gateway)
        await _tokens(gateway).set_role(name, role)

    with_gateway(config, work)
    typer.echo(f"{name} now has the role {role}.")


@token.command()
def revoke(name: Name, config: ConfigOption = None) -> None:
    """End a token, on every replica at once, and delete its credentials."""

    async def work(gateway: "Gateway") -> None:
        from mcp_tools.access.tokens import CALLER_PREFIX

        try:
            await _tokens(gateway).revoke(name)
        finally:  # So that running this again completes a revoke that was cut short.
            await gateway.accounts.forget(CALLER_PREFIX + name)

    with_gateway(config, work)
    typer.echo(f"Revoked {name}.")


def _require_role(role: str, gateway: "Gateway") -> None:
    roles = gateway.config.all_roles.keys() - {OWNER.role}
    if role not in roles:
        raise McpToolsError(f"There is no role named {role}.{did_you_mean(role, roles)}")


def _tokens(gateway: "Gateway") -> "Tokens":
    from mcp_tools.access.tokens import Tokens

    return Tokens(gateway.store)


@key.command()
def new() -> None:
    """Print a random key for [state] key. It is not saved anywhere."""
    from mcp_tools.state.keys import new_key

    typer.echo(new_key())


@key.command()
def status(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show which keys the stored credentials need, and whether they are at hand."""
    from mcp_tools.doctor.encryption import check_encryption
    from mcp_tools.doctor.report import Report

    findings = with_gateway(config, lambda gateway: check_encryption(gateway.vault, gateway.config))
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            print_text(f"{finding.level}: {finding.message} {finding.mend}".strip())
    raise typer.Exit(0 if Report(findings).ok else 1)


@key.command()
def rotate(config: ConfigOption = None) -> None:
    """Encrypt everything with [state] key, or else with a newly made key.

    Every running gateway must have that [state] key first. If this is cut short, run it again.
    """
    from mcp_tools.state.vault import Survey, rotate, survey

    async def work(gateway: "Gateway") -> Survey:
        await rotate(gateway.vault)
        return await survey(gateway.vault)

    found = with_gateway(config, work)
    typer.echo(
        f"Every record ({found.by_key.total():,}) is encrypted with the key {found.key_in_use}. "
        "Only backups still need an earlier key."
    )


@key.command()
def reset(
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    config: ConfigOption = None,
) -> None:
    """Delete the credentials whose key is lost, so that people can log in again."""
    from mcp_tools.state.vault import delete_locked, survey

    locked = with_gateway(config, lambda gateway: survey(gateway.vault)).locked
    if not locked:
        typer.echo("No key is missing, so nothing was deleted.")
        return
    ids = ", ".join(sorted(set(locked.values())))
    loss = f"This deletes for good the records ({len(locked):,}) that need the key {ids}."
    require_agreement(loss, yes)
    with_gateway(config, lambda gateway: delete_locked(gateway.vault, locked))
    typer.echo(f"Deleted the records ({len(locked):,}). Their owners must log in or connect again.")
