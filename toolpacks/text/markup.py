from mcp_tools import ToolError
from toolpacks.text._pack import TIMEOUT, pack


@pack.tool(
    risk="read",
    examples=["turn this HTML into Markdown", "strip the tags from an HTML email"],
    errors={"TOO_LARGE": "The HTML is nested too deeply, or a table is too large."},
    isolated=True,
    timeout=TIMEOUT,
)
def html_to_markdown(html: str) -> str:
    """Convert HTML that you hold into readable Markdown, with its headings, links and tables.

    Scripts and styles are left out, and nothing is fetched. markdown_to_html goes the other way.

    Args:
        html: A whole page or a fragment.
    """
    from toolpacks._html import parse, to_markdown

    return to_markdown(parse(html))


@pack.tool(
    risk="read",
    examples=["render this Markdown as HTML", "format my notes for pasting into a web page"],
    errors={"TOO_LARGE": "Lists or quotes are nested too deeply."},
    isolated=True,
    timeout=TIMEOUT,
)
def markdown_to_html(markdown: str) -> str:
    """Render Markdown as an HTML fragment that is safe to put in a page.

    Raw HTML and script links in it stay text. html_to_markdown goes the other way.

    Args:
        markdown: CommonMark, with GitHub's tables and strikethrough.
    """
    from markdown_it import MarkdownIt

    renderer = MarkdownIt("js-default")
    markdown = markdown.removeprefix("\ufeff")
    # Past its nesting limit, the parser drops text without a word.
    if any(token.level >= renderer.options.maxNesting - 1 for token in renderer.parse(markdown)):
        raise ToolError("TOO_LARGE", "Lists or quotes are nested too deeply.", next="Flatten them.")
    return str(renderer.render(markdown))
