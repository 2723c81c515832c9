"""A download as Markdown, links or JSON."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from mcp_tools import ToolError
from toolpacks import _json
from toolpacks._encoding import codec_of
from toolpacks.web.decoding import as_text, declared_codec

if TYPE_CHECKING:
    from bs4 import BeautifulSoup

_HTML = ("text/html", "application/xhtml+xml")
_STARTS_AS_HTML = re.compile(rb"\s*<(!doctype html|html|head|body)\b", re.IGNORECASE)
_TEXT_ENDINGS = ("json", "xml", "yaml", "toml", "javascript")


@dataclass(frozen=True)
class Download:
    url: str
    """Where the redirects ended."""
    media_type: str
    charset: str | None
    body: bytes
    encoding: str | None = None
    """What the caller says it is, which overrides what the server says."""

    @property
    def is_page(self) -> bool:
        if self.media_type:
            return self.media_type in _HTML
        return _STARTS_AS_HTML.match(self.body) is not None

    @cached_property
    def text(self) -> str:
        if self.encoding:
            return as_text(self.body, codec_of(self.encoding))
        return as_text(self.body, declared_codec(self.body, self.charset, is_html=self.is_page))

    def page(self) -> "BeautifulSoup":
        from toolpacks._html import parse

        return parse(self.text, self.url)


def as_markdown(download: Download) -> str:
    from toolpacks._html import to_markdown

    kind = download.media_type
    if not download.is_page:
        if kind and not (kind.startswith("text/") or kind.endswith(_TEXT_ENDINGS)):
            raise _unsupported(download, "a page or text")
        return f"URL: {download.url}\n\n{download.text}"
    page = download.page()
    title = f"Title: {' '.join(page.title.get_text().split())}\n" if page.title else ""
    for menu in page.select("nav"):
        menu.extract()
    markdown = to_markdown(page) or "(The page has no text. It may need JavaScript.)"
    return f"{title}URL: {download.url}\n\n{markdown}"


def as_links(download: Download, containing: str) -> list[dict[str, str]]:
    if not download.is_page:
        raise _unsupported(download, "an HTML page")
    links: dict[str, str] = {}
    for anchor in download.page().select("a[href]"):
        url, text = str(anchor["href"]), " ".join(anchor.get_text().split())
        if containing.casefold() in f"{url}\n{text}".casefold():
            links[url] = links.get(url) or text
    return [{"text": text, "url": url} for url, text in links.items()]


def as_json(download: Download, query: str | None) -> str:
    try:
        if query:
            return _json.query(_json.read(download.text), query)
        # The server's own text, so that no number is rounded.
        json.loads(download.text)
    except (ValueError, RecursionError):
        raise _unsupported(download, "valid JSON") from None
    return download.text


def _unsupported(download: Download, wanted: str) -> ToolError:
    return ToolError(
        "UNSUPPORTED_CONTENT",
        f"The response ({download.media_type[:80] or 'of no stated type'}) is not {wanted}.",
        next="fetch_page reads HTML and any text. PDFs, images and other files cannot be read.",
    )
