"""Reading HTML."""

import re
import warnings
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag, UnusualUsageWarning
from markdownify import MarkdownConverter

from toolpacks._html_tables import simplify_tables, table_as_markdown
from toolpacks._limits import check_size, depth_limit


def parse(html: str, url: str = "") -> BeautifulSoup:
    """A page without its scripts and styles, and with its links made absolute."""
    with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):
        page = BeautifulSoup(html, "lxml")
    for tag in page.select("script, style, template, svg"):
        tag.extract()
    if base := page.select_one("base[href]"):
        url = _resolve(url, str(base["href"]))
    for name, attribute in (("a", "href"), ("img", "src")):
        for tag in page.select(f"{name}[{attribute}]"):
            target = _resolve(url, str(tag[attribute]).strip())
            if target.lower().startswith(("data:", "javascript:")):
                del tag[attribute]
            else:
                tag[attribute] = target.replace(" ", "%20")
    return page


def to_markdown(page: BeautifulSoup) -> str:
    for title in page.select("title"):
        title.extract()
    for numbered in page.select("ol[start]"):
        if not str(numbered["start"]).isdecimal():  # The converter fails on the likes of ².
            del numbered["start"]
    with depth_limit():
        simplify_tables(page)
        return str(_Converter().convert_soup(page)).strip()


class _Converter(MarkdownConverter):
    """Converts each table as a whole. The library would write it cell by cell."""

    def __init__(self) -> None:
        super().__init__(
            heading_style="atx",
            bullets="-",
            escape_misc=True,
            sup_symbol="<sup>",
            sub_symbol="<sub>",
        )
        self._cells: dict[int, str] = {}
        self._size = 0

    def convert_td(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        if "table" not in parent_tags:
            return f" {text} "
        # The library leaves a bar as it is in code and in links, where it would end the cell.
        self._cells[id(el)] = re.sub(r"(?<!\\)\|", r"\|", " ".join(text.split()))
        return ""

    convert_th = convert_td

    def convert_hN(self, n: int, el: Tag, text: str, parent_tags: set[str]) -> str:
        if "_inline" in parent_tags:  # The library would run it into its neighbours.
            return f" {text} "
        return str(super().convert_hN(n, el, text, parent_tags))  # type: ignore[misc]

    def convert_tr(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return text

    def convert_table(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        """`text` is what is in no cell, such as the caption. Browsers show it above the table."""
        table = table_as_markdown(el, self._cells, inline="_inline" in parent_tags)
        self._size += len(table)
        check_size(self._size)
        return "\n\n" + f"{text.strip()}\n\n{table}".strip() + "\n\n"


def _resolve(base: str, link: str) -> str:
    with suppress(ValueError):
        return urljoin(base, link)
    return link
