"""Tools for JSON, YAML, TOML, CSV, HTML and Markdown.

They are isolated, since a short input can ask for endless work.
"""

from typing import Annotated, Any, NoReturn

from pydantic import Field

from mcp_tools import ToolError
from toolpacks import _json
from toolpacks._csv import AMBIGUOUS
from toolpacks._json import QUERY_ERRORS, Query
from toolpacks._limits import check_size
from toolpacks.text import formats
from toolpacks.text._pack import isolated_tool
from toolpacks.text.formats import FORMAT_ERRORS, Format
from toolpacks.text.formats.tables import CsvOptions, check_numerals, path_of


@isolated_tool(
    examples=["convert this YAML to JSON", "pretty-print JSON", "turn a JSON array into CSV"],
    errors=FORMAT_ERRORS,
)
def convert_format(
    text: str,
    from_format: Format,
    to_format: Format,
    indent: Annotated[int, Field(ge=0, le=8)] = 2,
    sort_keys: bool = False,
    csv: CsvOptions | None = None,
) -> dict[str, Any]:
    """Convert text between JSON, YAML, TOML and CSV, or pretty-print or minify it.

    A value that the target cannot hold is an error, never dropped. To take only a part of a
    document, use query_json.

    Args:
        text: The document. CSV needs a header row, and its cells are read as strings.
        from_format: What it is in now. "csv" also reads semicolons and tabs.
        to_format: What to write. CSV needs a list of flat objects, and TOML an object.
        indent: Spaces a level, for JSON and YAML. 0 minifies JSON.
        sort_keys: Put the keys of every object in order.
        csv: How to read or write CSV, where the defaults do not fit.
    """
    notes: list[str] = []
    data = formats.read(text, from_format, notes, csv)
    converted = formats.write(data, to_format, notes, csv, indent=indent, sort_keys=sort_keys)
    return {"text": converted, "notes": list(dict.fromkeys(notes))}


@isolated_tool(
    examples=["extract a field from this JSON", "filter the items of a JSON array, like jq"],
    errors=FORMAT_ERRORS | QUERY_ERRORS,
)
def query_json(
    text: str, query: Query, format: Format = "json", csv: CsvOptions | None = None
) -> str:
    """Pick, filter or reshape values in a JSON or YAML document with a JMESPath query.

    The answer is JSON, and null where nothing matches. To rewrite a whole document, use
    convert_format.

    Args:
        text: The document.
        query: JMESPath, such as "items[?price > `10`].name" or "length(users)".
        format: What the document is in.
        csv: How to read CSV, where the defaults do not fit.
    """
    data = formats.read(text, format, [], csv)
    answer = _json.query(data, query)
    if format == "csv":
        check_numerals(data, query)
    return answer


@isolated_tool(
    examples=["is this valid JSON", "check a YAML config against a JSON Schema"],
    errors=AMBIGUOUS
    | {
        "INVALID_SCHEMA": "The schema is malformed, or refers to another document.",
        "LOSSY": "A value in the document cannot be read exactly.",
        "TOO_LARGE": FORMAT_ERRORS["TOO_LARGE"],
    },
)
def validate_json(
    text: str,
    schema: dict[str, Any] | None = None,
    format: Format = "json",
    csv: CsvOptions | None = None,
) -> dict[str, Any]:
    """Check the syntax of JSON, YAML or TOML, and optionally validate it against a JSON Schema.

    It says where each problem is. To tidy a document that is valid, use convert_format.

    Args:
        text: The document.
        schema: A JSON Schema of any draft. Formats such as "email" are checked. A $ref may only
            point within the schema.
        format: What the document is in.
        csv: How to read CSV, where the defaults do not fit.
    """
    import jsonschema_rs

    try:
        validator = jsonschema_rs.validator_for(
            schema or {}, validate_formats=True, retriever=_fetch_nothing
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = str(error).partition("\n")[0]
        raise ToolError("INVALID_SCHEMA", cause, next="Fix the schema.") from None
    try:
        data = formats.read(text, format, [], csv)
    except ToolError as error:
        if error.code != "INVALID_DOCUMENT":
            raise
        return {"valid": False, "problems": [{"message": error.message}]}
    problems, size = [], 0
    for problem in validator.iter_errors(data) if schema else ():
        size += len(problem.message)
        check_size(size)
        problems.append({"path": path_of(problem.instance_path), "message": problem.message})
    return {"valid": not problems, "problems": problems}


def _fetch_nothing(uri: str) -> NoReturn:
    raise ValueError("other documents are not fetched")


@isolated_tool(
    examples=["turn this HTML into Markdown", "strip the tags from an HTML email"],
    errors={"TOO_LARGE": "The HTML is nested too deeply, or a table is too large."},
)
def html_to_markdown(html: str) -> str:
    """Convert HTML that you hold into readable Markdown, with its headings, links and tables.

    Scripts and styles are left out, and nothing is fetched. markdown_to_html goes the other way.

    Args:
        html: A whole page or a fragment.
    """
    from toolpacks._html import parse, to_markdown

    return to_markdown(parse(html))


@isolated_tool(
    examples=["render this Markdown as HTML", "format my notes for pasting into a web page"],
    errors={"TOO_LARGE": "Lists or quotes are nested too deeply."},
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
