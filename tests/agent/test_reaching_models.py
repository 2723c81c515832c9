import httpx2
import pytest
from starlette.responses import JSONResponse

from mcp_tools import ConfigError
from mcp_tools.agent.model import open_model
from mcp_tools.errors import ModelError
from tests.support import serving
from tests.support.proxies import proxy, set_proxies


def refusing(message):
    return serving(
        JSONResponse({"error": {"type": "invalid_request_error", "message": message}}, 400)
    )


async def failure(spec, url):
    async with open_model(spec, url=url) as model:
        model.client.max_retries = 0
        with pytest.raises(ModelError) as raised:
            await model.complete({"messages": [], "max_tokens": 10})
    return str(raised.value)


@pytest.mark.parametrize(
    ("format", "refusal", "cure"),
    [
        (
            "openai-chat",
            "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
            "openai-responses:m",
        ),
        ("anthropic", "Thinking may not be enabled when tool_choice forces tool use.", '"auto"'),
        (
            "anthropic",
            'tool_choice: type "tool" and "any" are not supported for this model.',
            '"auto"',
        ),
    ],
)
async def test_a_known_refusal_says_what_to_change(format, refusal, cure):
    async with refusing(refusal) as url:
        assert cure in await failure(f"{format}:m", url)


@pytest.mark.parametrize(
    ("name", "url", "format"),
    [
        ("gpt-5.4", None, "openai-responses"),
        ("claude-opus-5", None, "anthropic"),
        ("qwen", "http://localhost:8080/v1", "openai-chat"),
    ],
)
async def test_the_format_that_is_suggested_fits_the_model(name, url, format):
    with pytest.raises(ConfigError, match=f"{format}:{name}"):
        await failure(name, url)


@pytest.mark.parametrize("format", ["openai-chat", "anthropic"])
async def test_a_remote_model_is_reached_by_the_proxy_and_a_local_one_directly(monkeypatch, format):
    async with refusing("The model's own words.") as url:
        with proxy(httpx2.URL(url).port) as between:
            set_proxies(monkeypatch, ALL_PROXY=f"socks5://{between.address}")
            for address in (url, "http://model.test"):
                assert "own words" in await failure(f"{format}:m", address)
            assert between.asked == ["SOCKS model.test:80"]

            between.refusal = "502 Bad Gateway"
            set_proxies(monkeypatch, ALL_PROXY=between.address)
            for address in ("http://model.test", "https://model.test"):
                assert f"proxy http://{between.address}" in await failure(f"{format}:m", address)
