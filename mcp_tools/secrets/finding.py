"""Which values are secrets: by their name, by their shape, or by what they are wrapped in."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any
from urllib.parse import unquote, unquote_plus

MIN_LENGTH = 8
MIN_PASSWORD_LENGTH = 4
_MAX_TEXT = 10_000
_MAX_DEPTH = 64
_MAX_IN_ARGUMENTS = 100
_MAX_IN_A_TEXT = 100

_PASSWORD = re.compile(r"pass(word|wd|phrase)|(?<!by)(?<!com)(?<!ask)pass$|.(?<!^old)pwd$|(^|_)pw$")
_TOKEN = re.compile(
    r"secret|credential|authorization|cookie|signature|token(s?$|_)"
    r"|(api|app|access|auth|private|license|licence|master|account|encryption|signing|ssh)_?keys?"
    r"($|_)|(^|_)(auth|pat|sig|dsn|jwt|bearer|creds|webhook|webhook_url)$"
)
_KEY = re.compile(r"(^|_)keys?($|_)")
_ABOUT_A_SECRET = re.compile(
    r"(?<!webhook)_(file|path|dir|url|uri|endpoint|host|name|type|header|method|mode|region"
    r"|prefix|limit|length|ttl|timeout|expiry)$"
    r"|^(max|min|no)_|(page|next|continuation|pagination|sync)_token$|(issue|project|space|sort"
    r"|primary|foreign|partition|public|cache|object|idempotency)_keys?($|_)"
)
_SWITCH = re.compile(r"true|false|none|null|enabled|disabled|required|optional", re.IGNORECASE)
_FLAG = re.compile(r"--?[\w.-]+")
_FILE_PATH = re.compile(r"(~|\.\.?|[A-Za-z]:)?[/\\][\w./\\ -]*\.\w{2,5}")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9]{24,}")

_VENDOR_TOKEN = re.compile(
    r"\b(?:gh[pousr]_|github_pat_|glpat-|xox[abpsr]-|[sr]k[_-](?:live_|test_|ant-|proj-)|hf_|npm_"
    r"|ntn_|lin_api_|AIza|ATATT)[\w-]{20,}|(?<![\w-])eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,}"
)
_VALUE = re.compile(r"""(?:"([^"]*)"|'([^']*)'|\{([^}]*)\}|([^\s;&'"]+))""")
_LABEL = re.compile(
    # `name=value` in a connection string or a query, `--name value`, or `name: value` on a line.
    r"(?<![\w.-])(?:([\w.-]{1,100}) ?= ?|(--[\w-]{1,100}) )"
    r"""|(?:^[ \t]*|(?<=["'{,]))([\w.-]{1,100})["']?: ?(?!//)""",
    re.MULTILINE,
)
_WHOLE_SETTING = re.compile(r"(?:^|;) *([\w.-]{1,100})(?:=|: ?)(?!//)([^;\n]+)", re.MULTILINE)
_LOGIN = re.compile(
    # In a URL, whose password people do not always escape; then in Oracle's and Go's addresses.
    r"(?<=://)([^\s:/@]*):(?!\d+(?:[/?#]|$))((?:(?!://)\S)+?)@(?=[\w.:,%\[\]-]*(?:[/?#;\s\"']|$))"
    r"|(?:(?<=:thin:)|(?<=:oci:))([^\s/:]+)/([^\s:]+(?::[^\s:]*){,3})@"
    r"|^([\w.-]+):(\S+)@(?:tcp|unix)\("
)
_USER_ALONE = re.compile(r"https?://([^\s:/@]+):?@")
_SCHEME = re.compile(r"\b(Bearer|Basic|Token|Bot|ApiKey) +([\w.~+/=:|-]{8,})", re.IGNORECASE)

Named = tuple[str, str]
"""The name that a secret is kept under, and the secret."""
_Judge = Callable[[str, str], bool]


@lru_cache(maxsize=4_096)
def _kind(name: str) -> str | None:
    """What a name promises: a password, a token, or a key, which may be an ordinary one."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name[:200]).lower()
    if _ABOUT_A_SECRET.search(words):
        return None
    if _PASSWORD.search(words):
        return "password"
    return "token" if _TOKEN.search(words) else "key" if _KEY.search(words) else None


def is_secret_name(name: object) -> bool:
    """Whether a setting of this name holds a secret."""
    return _kind(str(name)) is not None


def is_secret_argument(name: object, value: object) -> bool:
    """In a call, a key or an id mostly says what is touched, as `issue_key` does."""
    kind = _kind(str(name))
    if kind == "key":
        return isinstance(value, str) and bool(_RANDOM.fullmatch(value))
    return kind is not None and not str(name).endswith(("_id", "Id", "ID"))


def find_secrets(settings: Any, name: str = "") -> Iterator[str]:
    return (secret for _, secret in named_secrets(settings, name))


def named_secrets(settings: Any, name: str = "") -> Iterator[Named]:
    """The secrets in a table, a command line or an environment."""
    return _in_value(settings, name, lambda name, _: is_secret_name(name), 0)


def secrets_in_arguments(arguments: Any) -> list[str]:
    found = _in_value(arguments, "", is_secret_argument, 0)
    return [secret for _, secret in islice(found, _MAX_IN_ARGUMENTS)]


def _in_value(value: Any, name: str, is_secret: _Judge, depth: int) -> Iterator[Named]:
    if depth > _MAX_DEPTH:
        return
    if isinstance(value, Mapping):
        for key, item in value.items():
            # As in {"name": "DB_PASSWORD", "value": "…"}.
            label = value.get("name", value.get("key")) if key == "value" else key
            yield from _in_value(item, str(label), is_secret, depth + 1)
    elif isinstance(value, list | tuple):
        for before, item in pairwise(["", *value]):
            # Neither `--token=abc /srv` nor `--password --verbose` gives a flag its value.
            is_value = _is_flag(before) and not (_is_flag(item) and item.startswith("--"))
            yield from _in_value(item, before if is_value else name, is_secret, depth + 1)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        text, name = str(value)[:_MAX_TEXT], name.lstrip("-")
        yield from _by_name(text, name, is_secret)
        if len(text) >= MIN_LENGTH:
            yield from _in_wrapping(text, name, is_secret, depth)


def _is_flag(word: object) -> bool:
    return isinstance(word, str) and _FLAG.fullmatch(word) is not None


def _by_name(text: str, name: str, is_secret: _Judge) -> Iterator[Named]:
    if not is_secret(name, text) or _FILE_PATH.fullmatch(text) or _SWITCH.fullmatch(text):
        return
    if len(text) >= (MIN_PASSWORD_LENGTH if _kind(name) == "password" else MIN_LENGTH):
        yield name, text
    # "Scheme abc", "user:abc", "session=abc; theme=dark" and a key file's lines leak in pieces too.
    is_cookie = "cookie" in name.lower()
    pieces = re.findall(r"=([^;]+)" if is_cookie else r"(?:^[\w.@-]+[ :](?!//)|\n)(\S+)", text)
    yield from ((name, piece) for piece in pieces if len(piece) >= MIN_LENGTH and piece[0] != "-")


def _in_wrapping(text: str, name: str, is_secret: _Judge, depth: int) -> Iterator[Named]:
    """Secrets inside a longer text: JSON, a connection string, a URL, a header or a command."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            yield from _in_value(json.loads(text), name, is_secret, depth + 1)
    yield from ((name, token) for token in _VENDOR_TOKEN.findall(text))
    if name == "url" and is_secret("key", "key"):  # A hosted server's address may be its key.
        yield from ((name, part) for part in text.split("/")[3:] if _RANDOM.fullmatch(part))
    for label, value in _settings(text):
        # Outside an environment, `Pwd` is no folder. In a URL, even a plain `key` is a credential.
        label = "password" if label.lower() == "pwd" and ";" in text else label
        judge = (lambda name, _: is_secret_name(name)) if "://" in text else is_secret
        for spelling in {value, unquote_plus(value)}:
            yield from ((name or label, found) for _, found in _by_name(spelling, label, judge))
    for secret in _logins(text, name):
        yield name, secret


def _settings(text: str) -> Iterator[tuple[str, str]]:
    """Those that may hold a secret. Values can overlap, so reading all would be quadratic."""
    labels = ((_matched(match).lstrip("-"), match.end()) for match in _LABEL.finditer(text))
    promising = ((label, end) for label, end in labels if _may_name_a_secret(label))
    for label, end in islice(promising, _MAX_IN_A_TEXT):
        if value := _VALUE.match(text, end):
            yield label, _matched(value)
    # Between semicolons, or alone on a line, a value may hold spaces and quotes.
    yield from (pair for pair in _WHOLE_SETTING.findall(text) if _may_name_a_secret(pair[0]))


def _may_name_a_secret(label: str) -> bool:
    return is_secret_name(label) or label.lower() == "pwd"


def _matched(match: re.Match[str]) -> str:
    """The text of the one alternative that matched."""
    return match[match.lastindex or 0]


def _logins(text: str, name: str) -> Iterator[str]:
    """The passwords of logins, and the Basic header that a service may echo in their place."""
    logins = [tuple(filter(None, match.groups()))[-2:] for match in _LOGIN.finditer(text)]
    if name in ("u", "user") and ":" in text:
        logins.append(tuple(text.split(":", 1)))
    for scheme, token in _SCHEME.findall(text):
        if not token.isalpha():
            yield token
        if scheme.lower() == "basic":
            with suppress(ValueError):
                logins.append(tuple(base64.b64decode(token, validate=True).decode().split(":", 1)))
    # Many services take their key in place of a user's name.
    logins += [(user, "") for user in _USER_ALONE.findall(text)]
    for login in logins:
        secret = login[-1] or login[0]
        if len(secret) >= (MIN_PASSWORD_LENGTH if login[-1] else MIN_LENGTH):
            basic = base64.b64encode(unquote(":".join(login)).encode(errors="replace"))
            yield from (secret, unquote(secret), basic.decode())
