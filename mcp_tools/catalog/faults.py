"""What to say of a source that is off or down: to a member, and to whoever can fix it."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from mcp_tools.catalog.mount import SourceView
from mcp_tools.config import ApiConfig, Config, PackConfig, Role, ServerConfig
from mcp_tools.config.packages import Package
from mcp_tools.config.sources import ServiceConfig
from mcp_tools.errors import Code, ToolError, transient_error
from mcp_tools.sources.advice import NotConnectedError, login_command
from mcp_tools.sources.source import KeepsStderr

_ASK_THE_OPERATOR = "Tell the user to ask whoever runs this server. Its console says why."


class Diagnosis(NamedTuple):
    cause: str
    advice: str
    stderr: Sequence[str]


def for_a_member(source: SourceView, error: ToolError, connect_again: str) -> ToolError:
    """The error as a shared gateway's caller gets it: with no path, URL or advice on the config.

    Args:
        connect_again: What to do if the caller's own credential is at fault.
    """
    if isinstance(error, NotConnectedError):
        return error  # It is theirs to fix, at that address.
    if source.is_outage and not source.account:
        # The cause is the answer to somebody else's call.
        error = transient_error(f"Calls to {source.name} keep failing.")
    if error.code == Code.NOT_CONFIGURED:
        return _unexplained(error, source)
    has_own_credential = source.account and source.settings.credential_kind
    if _has_path(error.message) or (_has_path(error.next) and not has_own_credential):
        error = _unexplained(error, source)
    if has_own_credential and error.code != Code.RATE_LIMITED:
        # A process that is given a wrong secret simply exits.
        step = f"If it fails again, the user's own credential may be wrong. {connect_again}"
        return error.but(next=f"{step} If that does not help, they must ask the operator.")
    return error if error.retryable else error.but(next=_ASK_THE_OPERATOR)


def _unexplained(error: ToolError, source: SourceView) -> ToolError:
    return error.but(message=f"{source.name} is off.", next=_ASK_THE_OPERATOR, details=None)


def incomplete(config: Config, is_shared: bool) -> ToolError:
    message = "No tool runs until a person has accepted a file that the config includes."
    step = f"Ask the user to run `{config.command('update')}` in their own terminal."
    return ToolError(Code.NOT_CONFIGURED, message, next=_ASK_THE_OPERATOR if is_shared else step)


def without_setup_advice(error: ToolError, source: str) -> ToolError:
    """A tool's `NOT_CONFIGURED` error as a member gets it, who cannot set up this machine."""
    message = f"{source} is not set up." if _has_path(error.message) else error.message
    step = "Tell the user to ask whoever runs this server."
    return error.but(message=message, next=step, details=None)


def _has_path(text: str) -> bool:
    return "/" in text or "\\" in text


def for_an_operator(source: SourceView, config: Config, role: Role) -> Diagnosis | None:
    """The cause and the advice, and the server's stderr if the role may use all of its tools."""
    if source.error is None:
        return None
    mount = source.mount
    lines: Sequence[str] = ()
    tools = source.listing.tools  # Those of a server that never started are not known.
    may_use_all = all(map(role.permits, tools)) if tools else not role.deny
    if may_use_all and role.lets_in_pack(source.name) and isinstance(mount.source, KeepsStderr):
        lines = config.secrets.mask(mount.credentials.mask(mount.source.last_stderr()))
    return Diagnosis(source.error.message, advice(source, config), lines)


def advice(source: SourceView, config: Config) -> str:
    """What the operator should do about a source that has failed or does not answer."""
    settings = source.settings
    code = source.error.code if source.error else None
    if code == Code.NOT_CONFIGURED:
        has_table = config.has_table(source.name)
        return "Give it what it lacks, or set enabled = false in its table." if has_table else ""
    if code == Code.AUTH_REQUIRED and isinstance(settings, ServiceConfig):
        if not (settings.can_log_in or settings.credential_kind):
            return "It refuses the credential in its table. Check its headers and url."
        login = login_command(config, source.name)
        return f"Check its headers, or run: {login}" if settings.headers else f"Run: {login}"
    return f"{_what_to_check(source, config)} To do without it, set enabled = false."


def _what_to_check(source: SourceView, config: Config) -> str:
    match source.settings:
        case ServerConfig(command=str(command)):
            program = config.secrets.mask(PurePath(command).name)
            check = "Check its command, args and env in the config, and try them in a terminal."
            return f"It runs {program}. {check}"
        case ServerConfig():
            return "Check its url in the config, and that the server is running."
        case ApiConfig():
            return "Check its spec, base_url and headers in the config."
        case PackConfig() if isinstance(source.mount.recipe.variant, Package):
            return f"Check its package, or run: {config.command('pack', 'update', source.name)}."
    return "Check its code and its table in the config."
