"""Finding the secrets in settings and arguments.

A value is one by its name, by its shape, or by its place in a URL, a command line or a script.
"""

import base64
import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any
from urllib.parse import unquote, unquote_plus

from mcp_tools.common.exact_json import looks_like_json

MIN_LENGTH = 8
MIN_PASSWORD_LENGTH = 4
_MAX_TEXT = 10_000
_MAX_DEPTH = 64
_MAX_IN_ARGUMENTS = 100
_MAX_IN_A_TEXT = 100
_MAX_COMMAND = 1_000
_MAX_EXPRESSIONS = 2_000
_MAX_OPERANDS = 8

_HINT = re.compile(r"pass|pw|secret|cred|auth|cookie|sig|token|key|pat|dsn|jwt|bearer|webhook")
"""Part of every name that the next three patterns match. It rules out most names quickly."""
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

_PASSWORD_OPTIONS = {
    # For each program, the option that takes its password. A space means that the password may
    # also be the next word.
    r"mysql|mariadb|7z[az]?\b|unrar\b": "-p",
    r"sshpass|mongo(?:sh|dump|restore|import|export)?(?![\w/-])|cqlsh|cypher-shell": "-p ",
    r"""(?:docker|podman|az|oc|registry)["', ]{1,4}login\b""": "-p ",
    r"sqlcmd|bcp\b|ipmitool|mosquitto_[ps]ub|(?:un)?zip\b": "-P ",
    r"(?:redis|valkey)-cli": "-a ",
    r"ldap(?:search|add|modify|delete|whoami)": "-w ",
    r"curl\b": "-u ",
}
_PROGRAM = re.compile(r"\b(?:" + "|".join(f"({name})" for name in _PASSWORD_OPTIONS) + ")")
_END_OF_COMMAND = re.compile(r'(?<!\\)\n|[ "](?:\|\|?|&&)[ "]')
_OPTION = re.compile(
    # As items of a list, then as words of a shell.
    r"""(?<![^\s\[,])(["'])-\w(?P<next_item>\1, *\1)?(?P<item>(?:\\.|(?!\1)[^\\])++)\1"""
    r"""|(?<!\S)-\w(?P<next_word> +(?!-))?"""
    r"""(?P<word>"[^"]+"|'[^']+'|[^\s"';|&]+)"""
)
_NO_PASSWORD = re.compile(
    # What follows the -p of `find`, a mapping of ports, and a placeholder.
    r"rint[0f]?|rune|erm|ath|[\d.:-]*\d:[\d:-]+(/\w+)?|\$[A-Z_]+|\$?\{\w+\}|\$\(.*"
)
_ATTACHED_PASSWORD = re.compile(
    # Whatever the program, unless it reads like an option, a path or a setting.
    r"""(?<![^\s"'])-p(?![a-z_.-]+\d{,2}(?![^\s"']))(?=[^\s"']*\d)(?=[^\s"']*[A-Za-z])"""
    r"""([^\s"'/=:,;]{8,200}+)(?![^\s"';])"""
)

_BINDING = re.compile(
    # `name = `, `"name": ` and `table["name"] = `.
    r"""\b(\w++)["']?\]? *+(?:: ?str *+=|[:=](?!=))\s*+"""
)
_PASSWORD_FIELD = re.compile(r"(?: -p|Bearer |://[\w.{}-]{,100}+:(?=\{\w{1,99}\}@))(?=\{)")
_UNPACKING = re.compile(r"^[ \t]*+(\w++(?:, *+\w++){1,9}+) *+= *+\(?", re.MULTILINE)
_OPERAND = re.compile(
    # A string; or a variable, as in `x`, `str(x)`, `{x}`, `table.x` and `table["x"]`.
    r"""(?P<prefix>[rbfRBF]{,2})(?P<quote>"{3}|'{3}|["'])"""
    r"""(?P<string>(?:\\.|(?!(?P=quote))[^\\]){,4000}+)(?P=quote)"""
    r"""|(?:\w{1,99}+\(|\{)?(?:\w{1,99}+(?:\.(?!\w{1,99}+\()|\[["'])){,4}"""
    r"""(?P<name>[^\W\d]\w{,99})(?:["']\])?\)?""",
    re.DOTALL,
)
_PLUS = re.compile(r" ?\+ ?")
_COMMA = re.compile(r", *")
_FIELD = re.compile(r"""\b(\w++)(?:["']\])?\}""")

_Named = tuple[str, str]
"""The name that a secret is kept under, and the secret."""
_Judge = Callable[[str, str], bool]


@lru_cache(maxsize=4_096)
def _kind(name: str) -> str | None:
    """What a name promises: a password, a token, or a key, which may be an ordinary one."""
    if not _HINT.search(name.lower()):
        return None
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name[:200]).lower()
    if _ABOUT_A_SECRET.search(words):
        return None
    if _PASSWORD.search(words):
        return "password"
    if _TOKEN.search(words):
        return "token"
    return "key" if _KEY.search(words) else None


def is_secret_name(name: object) -> bool:
    """Whether a setting of this name holds a secret."""
    return _kind(str(name)) is not None


def is_secret_argument(name: object, value: object) -> bool:
    """Whether a call's argument is a secret. Most keys and ids only name what the call touches."""
    kind = _kind(str(name))
    if kind == "key":
        return isinstance(value, str) and bool(_RANDOM.fullmatch(value))
    return kind is not None and not str(name).endswith(("_id", "Id", "ID"))


def find_secrets(settings: Any, name: str = "") -> Iterator[str]:
    """Like `named_secrets`, without the names."""
    return (secret for _, secret in named_secrets(settings, name))


def named_secrets(settings: Any, name: str = "") -> Iterator[_Named]:
    """The secrets in a table, a command line or an environment."""
    return _in_value(settings, name, lambda name, _: is_secret_name(name), 0)


def secrets_in_arguments(arguments: Any) -> list[str]:
    """The secrets in a call's arguments, or in a script given as `{"script": text}`."""
    found: set[str] = set()
    for _, secret in _in_value(arguments, "", is_secret_argument, 0):
        found.add(secret)
        if len(found) == _MAX_IN_ARGUMENTS:
            break
    return sorted(found)


def _in_value(value: Any, name: str, is_secret: _Judge, depth: int) -> Iterator[_Named]:
    if depth > _MAX_DEPTH:
        return
    if isinstance(value, Mapping):
        for key, item in value.items():
            # As in {"name": "DB_PASSWORD", "value": "…"}.
            label = value.get("name", value.get("key")) if key == "value" else key
            yield from _in_value(item, str(label), is_secret, depth + 1)
        program, words = value.get("command", value.get("program")), value.get("args")
        if isinstance(program, str) and isinstance(words, list):
            yield from _in_words([program, *words], "args")
    elif isinstance(value, list | tuple):
        for before, item in pairwise(["", *value]):
            # Neither `--token=abc /srv` nor `--password --verbose` gives a flag its value.
            is_value = _is_flag(before) and not (_is_flag(item) and item.startswith("--"))
            yield from _in_value(item, before if is_value else name, is_secret, depth + 1)
        yield from _in_words(value, name)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        text, name = str(value)[:_MAX_TEXT], name.lstrip("-")
        yield from _by_name(text, name, is_secret)
        if len(text) >= MIN_LENGTH:
            yield from _in_wrapping(text, name, is_secret, depth)
        if name in ("script", "code"):
            yield from _in_script(str(value), is_secret)


def _is_flag(word: object) -> bool:
    return isinstance(word, str) and _FLAG.fullmatch(word) is not None


def _by_name(text: str, name: str, is_secret: _Judge) -> Iterator[_Named]:
    if not is_secret(name, text) or _FILE_PATH.fullmatch(text) or _SWITCH.fullmatch(text):
        return
    if len(text) >= (MIN_PASSWORD_LENGTH if _kind(name) == "password" else MIN_LENGTH):
        yield name, text
    # "Scheme abc", "user:abc", "session=abc; theme=dark" and a key file's lines leak in pieces too.
    is_cookie = "cookie" in name.lower()
    pieces = re.findall(r"=([^;]+)" if is_cookie else r"(?:^[\w.@-]+[ :](?!//)|\n)(\S+)", text)
    yield from ((name, piece) for piece in pieces if len(piece) >= MIN_LENGTH and piece[0] != "-")


def _in_wrapping(text: str, name: str, is_secret: _Judge, depth: int) -> Iterator[_Named]:
    """Secrets inside a longer text: JSON, a connection string, a URL, a header or a command."""
    if looks_like_json(text):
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
    for secret in (*_logins(text, name), *_option_passwords(text)):
        yield name, secret


def _settings(text: str) -> Iterator[tuple[str, str]]:
    """The labelled values that may be secrets. Values overlap, so only so many are read."""
    if not any(sign in text for sign in ("=", ":", "--")):  # Far quicker than the patterns.
        return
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
    in_addresses = _LOGIN.finditer(text) if "@" in text else ()
    logins = [tuple(filter(None, match.groups()))[-2:] for match in in_addresses]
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


def _in_words(words: Sequence[Any], name: str) -> Iterator[_Named]:
    """The passwords in a command that is given as a list."""
    texts = [word for word in words[:_MAX_IN_A_TEXT] if isinstance(word, str)]
    if any(word.startswith("-") for word in texts):
        command = json.dumps(texts, ensure_ascii=False)[:_MAX_TEXT]
        yield from ((name, password) for password in _option_passwords(command))


def _option_passwords(text: str) -> Iterator[str]:
    """The passwords in short options, as in `mysql -pPASSWORD`, whose letter alone says nothing."""
    if "-" not in text:
        return
    yield from _ATTACHED_PASSWORD.findall(text)
    options = list(_PASSWORD_OPTIONS.values())
    for program in islice(_PROGRAM.finditer(text), _MAX_IN_A_TEXT):
        rest = text[program.end() : program.end() + _MAX_COMMAND]
        command = _END_OF_COMMAND.split(rest, maxsplit=1)[0]
        password = _value_of_option(command, options[(program.lastindex or 1) - 1])
        if program[0] == "curl":
            password = password.partition(":")[2]
        is_other_programs = program[0] == "sshpass" and re.match(r"\W*-[efd]", command)
        if is_other_programs or _NO_PASSWORD.fullmatch(password):
            continue
        if len(password) >= MIN_PASSWORD_LENGTH:
            yield from {password, _unescaped(password)}


def _value_of_option(command: str, option: str) -> str:
    """What the first use of one of `_PASSWORD_OPTIONS` is given, if anything."""
    for start in re.finditer(rf"""["']?{option.strip()}""", command):
        if match := _OPTION.match(command, start.start()):
            if (match["next_item"] or match["next_word"]) and not option.endswith(" "):
                return ""
            return match["item"] or match["word"].strip("\"'")
    return ""


def _unescaped(literal: str) -> str:
    with suppress(ValueError):
        return str(json.loads('"' + literal.replace("\\'", "'") + '"', strict=False))
    return literal


def _in_script(text: str, is_secret: _Judge) -> Iterator[_Named]:
    """The strings that reach a secret's name, also through variables, however far apart.

    The text is scanned and not parsed: it may be long, or have a syntax error.
    """
    bound = _bindings(text)
    waiting = deque((name, name) for name in bound if is_secret_name(name))
    followed = set(waiting)
    budget = _MAX_EXPRESSIONS
    while waiting and budget:
        label, variable = waiting.popleft()
        for start in bound[variable][: min(budget, _MAX_IN_A_TEXT)]:
            budget -= 1
            strings, variables = _read_expression(text, start)
            for string in strings:
                yield from _by_name(string, label, is_secret)
            sources = {(label, name) for name in variables} - followed
            followed |= sources
            waiting += sources


def _bindings(text: str) -> defaultdict[str, list[int]]:
    """For each variable, keyword or key of a script, where the expressions assigned to it start."""
    bound = defaultdict(list)
    unpacked = set()
    for match in islice(_UNPACKING.finditer(text), _MAX_EXPRESSIONS):
        unpacked.add(match.end(1))
        start = match.end()
        for name in _COMMA.split(match[1]):
            bound[name].append(start)
            operand = _OPERAND.match(text, start)
            comma = operand and _COMMA.match(text, operand.end())
            if not comma:
                break
            start = comma.end()
    for match in _BINDING.finditer(text):
        if match.end(1) not in unpacked:
            bound[match[1]].append(match.end())
    for match in _PASSWORD_FIELD.finditer(text):
        bound["password"].append(match.end())
    return bound


def _read_expression(text: str, start: int) -> tuple[set[str], set[str]]:
    """The strings and the variables in a plain expression, such as `"Bearer " + token`."""
    strings: set[str] = set()
    variables: set[str] = set()
    for _ in range(_MAX_OPERANDS):
        operand = _OPERAND.match(text, start)
        if operand is None:
            break
        if operand["name"]:
            variables.add(operand["name"])
        elif "f" in operand["prefix"].lower():
            variables.update(_FIELD.findall(operand["string"]))
        else:
            strings |= {operand["string"], _unescaped(operand["string"])}
        plus = _PLUS.match(text, operand.end())
        if plus is None:
            break
        start = plus.end()
    return strings, variables
