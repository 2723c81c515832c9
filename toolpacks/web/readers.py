"""A download as text, Markdown, links or JSON. Text is decoded as a browser would."""

import codecs
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import webencodings

from mcp_tools import ToolError
from toolpacks import _json
from toolpacks._encoding import codec_of, decode

if TYPE_CHECKING:
    from bs4 import BeautifulSoup

_CHARSET_IN_CONTENT = re.compile(r"""charset\s*=\s*["']?([^\s"';]+)""", re.IGNORECASE)
_XML_DECLARATION = re.compile(rb"""<\?xml[^>]*?\sencoding\s*=\s*["']([\w.:-]+)""")
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_FIRST_JIS_BYTE = {"euc_jp": 0xA1, "iso2022_jp_ext": 0x21}
_AS_WINDOWS_DOES = "mcp-tools-windows"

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


def declared_codec(body: bytes, charset: str | None, *, is_html: bool) -> str | None:
    """The codec that the header names, or else the document. Unknown names are passed over."""
    if codec := _codec(charset or ""):
        return codec
    for label in _labels_in(body, is_html):
        if codec := _codec(label):
            # The label itself was read as ASCII, so the page cannot be UTF-16.
            return "utf-8" if codec.startswith("utf-16") else codec
    return None


def as_text(body: bytes, codec: str | None) -> str:
    """Decode by the byte order mark, else the declared codec, else UTF-8. Nothing is guessed."""
    if codec is None and not body.startswith(_MARKS):
        with suppress(UnicodeDecodeError):
            return body.decode()
        return decode(body, "utf-8", name="The response", code="UNKNOWN_ENCODING").text
    found = codecs.lookup(codec or "utf-8")
    encoding = webencodings.Encoding(found.name, found)
    return str(webencodings.decode(body, encoding, _AS_WINDOWS_DOES)[0])


def _labels_in(body: bytes, is_html: bool) -> Iterator[str]:
    if is_html:
        from bs4 import BeautifulSoup, UnusualUsageWarning
        from bs4.filter import SoupStrainer

        with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):
            tags = BeautifulSoup(body.decode("latin-1"), "lxml", parse_only=SoupStrainer("meta"))
        for meta in tags.find_all("meta"):
            yield str(meta.get("charset", ""))
            if str(meta.get("http-equiv")).lower() == "content-type":
                yield from _CHARSET_IN_CONTENT.findall(str(meta.get("content")))
    if declaration := _XML_DECLARATION.match(body):
        yield declaration[1].decode()


def _codec(label: str) -> str | None:
    with suppress(ValueError):
        if webencodings.lookup(label):
            codec = codec_of(label.strip())
            return "iso2022_jp_ext" if codec == "iso2022_jp" else codec  # With half-width kana.
    return None


def _as_windows_does(error: UnicodeError) -> tuple[str, int]:
    """Browsers know characters that Windows added and Python's codecs lack, such as € and ①."""
    assert isinstance(error, UnicodeDecodeError)
    pair = error.object[error.start : error.start + 2]
    if error.encoding == "gb18030" and pair[0] == 0x80:
        return "€", error.start + 1
    with suppress(ValueError):
        if error.encoding == "big5hkscs":
            return pair.decode("cp950"), error.start + 2
        if error.encoding in _FIRST_JIS_BYTE:
            row, cell = (byte - _FIRST_JIS_BYTE[error.encoding] for byte in pair)
            return _in_shift_jis(row, cell).decode("cp932"), error.start + 2
    return "\ufffd", error.end


def _in_shift_jis(row: int, cell: int) -> bytes:
    """The same place in the Japanese 94 by 94 table, which Shift JIS folds two rows to a byte."""
    if not (0 <= row < 94 and 0 <= cell < 94):
        raise ValueError
    lead, trail = divmod(row * 94 + cell, 188)
    return bytes([lead + (0x81 if lead < 0x1F else 0xC1), trail + (0x40 if trail < 0x3F else 0x41)])


codecs.register_error(_AS_WINDOWS_DOES, _as_windows_does)
