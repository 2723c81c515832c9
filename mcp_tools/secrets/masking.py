"""Replacing secrets: by `***` in errors and logs, and by a marker that names them in results."""

import base64
import html
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, cached_property
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

from mcp_tools.errors import ToolError
from mcp_tools.secrets.finding import MIN_LENGTH, MIN_PASSWORD_LENGTH, is_secret_argument

T = TypeVar("T")

MASK = "***"
_MARKER = re.compile(r"\[hidden-credential:[\w.-]+\]")
_ORDINARY = re.compile(r"\d+|[A-Za-z][a-z]{,13}|[A-Z]{,14}")
_UNMISTAKABLE_LENGTH = 24
"""A credential this long is one wherever it stands, as in Telegram's `/botTOKEN/`."""
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=\\u[0-9a-f]{4}))"


class Secrets:
    """Masks known secrets wherever they stand, also where they are escaped."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        forms = {form for value in values for form in _spellings(value)}
        self._forms = sorted(forms, key=len, reverse=True)

    def mask(self, value: Any) -> Any:
        return _map_text(value, self._mask_text) if self._forms else value

    def mask_error(self, error: ToolError) -> ToolError:
        shown = {"message": error.message, "next": error.next, "details": error.details}
        return error.but(**{field: self.mask(value) for field, value in shown.items()})

    def _mask_text(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, MASK)
        return text


class Credentials(Secrets):
    """One source's credentials, which must not come back in its results.

    A result is data that may be written back, so less is replaced than in an error: only whole
    words, and no value that could be ordinary data.

    Args:
        names: For each credential, the setting that it comes from.
    """

    def __init__(self, source: str, names: Mapping[str, str]) -> None:
        super().__init__(value for value in names if len(value) >= MIN_PASSWORD_LENGTH)
        self.names = names
        self._source = source
        self._markers = {
            form: _marker(f"{source}.{name or 'credential'}")
            for value, name in names.items()
            if len(value) >= MIN_LENGTH and not _ORDINARY.fullmatch(value)
            for form in _spellings(value)
        }

    def joined_by(self, more: Iterable[str]) -> "Credentials":
        """With those of one caller."""
        new = {value: "login" for value in more if value and value not in self.names}
        return Credentials(self._source, {**new, **self.names}) if new else self

    def hide(self, value: T) -> T:
        """A JSON value or a pydantic model, with a marker in place of each credential."""
        hidden: T = _map_text(value, self._hide_in_text) if self._markers else value
        return hidden

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self._markers, key=len, reverse=True)
        return re.compile("|".join(map(_as_whole_word, longest_first)))

    def _hide_in_text(self, text: str) -> str:
        # A plain search is many times quicker than the pattern, and nearly always finds nothing.
        if not any(form in text for form in self._markers):
            return text
        return self._pattern.sub(lambda match: self._markers[match[0]], text)


_NO_SECRETS = Secrets()
_NO_CREDENTIALS = Credentials("", {})


class Scrubber(Secrets):
    """Every secret that one call touches. Whatever leaves the call goes through it.

    Errors and logs hide them all, with `mask`. A result hides only its source's credentials.

    Args:
        outer: That of the call or script which makes this one. It learns what this one does.
    """

    def __init__(self, outer: "Scrubber | None" = None) -> None:
        self.configured = _NO_SECRETS
        self._outer = outer
        self._passed: set[str] = set()
        self._passed_secrets = _NO_SECRETS
        self._source: Callable[[], Credentials] = lambda: _NO_CREDENTIALS
        self._logins: list[str] = []

    def add(self, secrets: Collection[str]) -> None:
        """Those that are in the call's arguments."""
        if not self._passed.issuperset(secrets):
            self._passed.update(secrets)
            self._passed_secrets = Secrets(self._passed)  # Not lazily: a thread may be masking.
            if self._outer:
                self._outer.add(secrets)

    def add_source(self, credentials: Callable[[], Credentials]) -> None:
        """They are asked for at each use, since a token may be renewed during the call."""
        self._source = credentials

    def add_login(self, secret: str) -> None:
        """A credential of the caller's own, which goes out with the call."""
        self._logins.append(secret)

    @property
    def credentials(self) -> Credentials:
        """Those that the source may quote in a result."""
        return self._source().joined_by(self._logins)

    def mask(self, value: Any) -> Any:
        for secrets in (self.credentials, self.configured, self._passed_secrets):
            value = secrets.mask(value)
        return self._outer.mask(value) if self._outer else value


def has_marker(text: str) -> bool:
    """Whether JSON text holds a marker, even in a form in which a file is sent."""
    if _MARKER.search(text):
        return True
    unwrapped = text.replace("\\r", "").replace("\\n", "")
    return any(form in unwrapped for form in _encoded_markers())


@cache
def _encoded_markers() -> list[str]:
    """How a marker starts in a URL, in hex, and in base64 at each of the three offsets."""
    start = b"[hidden-credential:"
    in_base64 = [base64.b64encode(start[skip : skip + 15]).decode() for skip in range(3)]
    return [quote(start), start.hex(), start.hex().upper(), *in_base64]


def hide_named_secrets(arguments: Any, depth: int = 0) -> Any:
    """A copy in which every value under a secret's name is masked, however short."""
    if depth > 64:
        return MASK
    if isinstance(arguments, dict):
        return {
            name: MASK if is_secret_argument(name, item) else hide_named_secrets(item, depth + 1)
            for name, item in arguments.items()
        }
    if isinstance(arguments, list):
        return [hide_named_secrets(item, depth + 1) for item in arguments]
    return arguments


def _marker(name: str) -> str:
    return f"[hidden-credential:{re.sub(r'[^A-Za-z0-9_.-]', '_', name)}]"


def _as_whole_word(form: str) -> str:
    if len(form) >= _UNMISTAKABLE_LENGTH:
        return re.escape(form)
    return f"{_WORD_START}{re.escape(form)}(?![A-Za-z0-9])"


def _spellings(value: str) -> list[str]:
    """As JSON, Python, a URL and a web page write it, and each of those inside a JSON string."""
    data, in_json = value.encode(errors="replace"), json.dumps(value)[1:-1]
    escaped = [in_json, in_json.replace("/", r"\/"), repr(value)[1:-1], html.escape(value)]
    forms = {value, _in_json(value), *escaped, quote(data, safe=""), quote_plus(data)}
    return [*forms, *map(_in_json, forms)]


def _in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    match value:
        case str():
            return change(value)
        case Mapping():
            return {_map_text(key, change): _map_text(item, change) for key, item in value.items()}
        case list() | tuple():
            return [_map_text(item, change) for item in value]
    if hasattr(value, "model_copy"):
        fields = {name: _map_text(getattr(value, name), change) for name in value.model_fields_set}
        return value.model_copy(update=fields)
    return value
