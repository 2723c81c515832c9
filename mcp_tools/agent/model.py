"""A model behind its vendor's own client."""

import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import httpx2

from mcp_tools.agent.formats import Format, find_format
from mcp_tools.agent.formats.base import plain, sendable
from mcp_tools.agent.turn import Stop, Turn
from mcp_tools.common.http import http_client, proxy_note
from mcp_tools.common.text import shorten
from mcp_tools.errors import ConfigError, ModelError
from mcp_tools.secrets import Secrets
from mcp_tools.tool import Json

_CLIENTS = {"openai": "AsyncOpenAI", "anthropic": "AsyncAnthropic"}
_MALFORMED = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError)
# Matched against the service's message, since each release changes which models refuse what.
_FIXES = {
    r"(use|only supported in) /?v1/responses": (
        "Change the format, as in openai-responses:{name}."
    ),
    r"tool_choice.*(not support|forces tool use)|not support.*tool_choice": (
        'If tool_choice is "required" or a name, set it to "auto", and ask for the tool in the '
        "prompt: some models cannot be forced to call one."
    ),
}


@dataclass(frozen=True, eq=False)
class Model:
    """A model, the client that reaches it, and the format that its API speaks.

    Args:
        client: An `AsyncOpenAI` or `AsyncAnthropic`. It retries refused requests by itself.
        name: The model's name at that service.
        format: "openai-chat", "openai-responses", "anthropic", or a text format.
        options: More fields for each request, such as `max_tokens`.
    """

    client: Any
    name: str
    format: str | Format
    stream: bool = False
    options: Json = field(default_factory=dict)

    async def complete(self, request: Json, on_text: Callable[[str], object] | None = None) -> Turn:
        """Send a request and read the whole response. Raises `ModelError`."""
        format = find_format(self.format)
        failures = (import_module(format.vendor).APIError, httpx2.HTTPError)
        request = {"model": self.name, **sendable(request), **self.options}
        has_begun = False
        try:
            response = await format.send(self.client, request, stream=self.stream)
            has_begun = True
            if self.stream:
                async with response:
                    turn = await format.read_stream(response, on_text)
            else:
                turn = format.read(plain(response))
        except failures as error:
            cause = f"{error} {error.__cause__ or ''}"
            raise self._error(cause, self._advice(error), was_cut=has_begun) from None
        except _MALFORMED as error:
            raise self._error(f"{type(error).__name__}: {error}") from None
        if turn.stop is Stop.CUT:
            raise self._error("It ended before it was complete.", was_cut=True)
        return turn

    def _advice(self, error: Exception) -> str:
        """What to change, where the service's refusal is a known one or may be a proxy's."""
        response = getattr(error, "response", None)
        if response is None:
            return ""
        for words, fix in _FIXES.items():
            if response.is_client_error and re.search(words, str(error)):
                return " " + fix.format(name=self.name)
        return proxy_note(response)

    def _error(self, cause: str, advice: str = "", *, was_cut: bool = False) -> ModelError:
        what = "The response was cut off." if was_cut else "The request failed."
        key = self.client.api_key or ""
        shown = Secrets([key] if len(key) >= 8 else []).mask(cause.strip())
        return ModelError(f"{self.name}: {what} {shorten(shown, 1_000)}{advice}", was_cut=was_cut)


@asynccontextmanager
async def open_model(
    spec: str, *, url: str | None = None, key_variable: str | None = None, stream: bool = False
) -> AsyncIterator[Model]:
    """The model that `FORMAT:NAME` names. A vendor's own key is never sent to another `url`."""
    format_name, _, name = spec.partition(":")
    if not name:
        likely = _likely_format(spec, url)
        raise ConfigError(f"Write the model as FORMAT:NAME, such as {likely}:{spec}.")
    vendor = find_format(format_name).vendor
    try:
        client_type = getattr(import_module(vendor), _CLIENTS[vendor])
    except ImportError:
        raise ConfigError(f'{spec} needs the {vendor} extra: pip install ".[{vendor}]"') from None
    if url is not None and not _is_web_address(url):
        raise ConfigError("Write the model's URL in full, such as http://localhost:8080/v1.")
    variable = key_variable or (None if url else f"{vendor.upper()}_API_KEY")
    key = os.environ.get(variable, "").strip() if variable else "none"
    if not key:
        raise ConfigError(f"{spec} needs a key in {variable}. For a local server, give --url.")
    headers = _without_account(vendor, key) if url else None
    async with client_type(
        api_key=key,
        base_url=url,
        default_headers=headers,
        http_client=http_client(follow_redirects=True),
    ) as client:
        yield Model(client, name, format_name, stream)


def _likely_format(name: str, url: str | None) -> str:
    """The format to suggest for a model's name.

    Compatible servers speak Chat Completions, but there OpenAI's reasoning models refuse tools.
    """
    if url:
        return "openai-chat"
    return "anthropic" if name.startswith("claude") else "openai-responses"


def _is_web_address(url: str) -> bool:
    with suppress(httpx2.InvalidURL):
        address = httpx2.URL(url)
        return address.scheme in ("http", "https") and bool(address.host)
    return False


def _without_account(vendor: str, key: str) -> Json:
    """Headers that cancel those the SDK reads from the environment, which may hold a key."""
    lines = os.environ.get(f"{vendor.upper()}_CUSTOM_HEADERS", "").split("\n")
    names = [line.partition(":")[0].strip() for line in lines if ":" in line]
    own = {"authorization": f"Bearer {key}", "x-api-key": key}
    omit = import_module(vendor).Omit()
    return {
        name: own.get(name.lower(), omit)
        for name in (*names, "OpenAI-Organization", "OpenAI-Project")
    }
