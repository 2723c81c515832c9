"""A skill as a `read` tool: its definition and its replies, wherever its files are.

A skill's entry is what the Skills extension lists: its `uri`, `frontmatter` and `resources`.
"""

import base64
import mimetypes
import posixpath
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from functools import cache
from urllib.parse import quote, unquote

from mcp import types

from mcp_tools.call import Call, Request
from mcp_tools.common.text import did_you_mean, shorten
from mcp_tools.errors import Code, ToolError
from mcp_tools.results.blocks import IMAGE_TYPES, as_text
from mcp_tools.sources.source import Listing
from mcp_tools.tool import Json, Risk, Tool

MANUAL = "SKILL.md"

_INPUT_SCHEMA = {
    "type": "object",
    "properties": {
        "file": {
            "type": "string",
            "description": "A file of the skill, by its path in the skill's folder. "
            "Leave it out to get the skill's instructions and the names of its files.",
        }
    },
    "additionalProperties": False,
}


class ExactRead(Request):
    """A call for a client that checks digests. It gets the file as a resource, byte for byte."""


def skill_tool(name: str, entry: Json) -> Tool:
    description = entry["frontmatter"]["description"].strip()
    return Tool(
        name=name,
        description=description,
        input_schema=_INPUT_SCHEMA,
        risk=Risk.READ,
        skill=entry,
        is_helper=is_for_people(entry),
    )


def is_for_people(entry: Json | None) -> bool:
    """Whether this is a skill that only a person may start. A garbled flag counts as set."""
    flag = entry["frontmatter"].get("disable-model-invocation") if entry else None
    return bool(flag) and str(flag).lower() not in ("false", "no", "off", "0")


def with_skills(listing: Listing, skills: Listing) -> Listing:
    """The listing with the skills added. One that is named like a tool becomes `NAME-skill`."""
    tools = {tool.name: tool for tool in listing.tools}
    for skill in skills.tools:
        while skill.name in tools or skill.name in listing.skipped:
            skill = replace(skill, name=f"{skill.name}-skill")
        tools[skill.name] = skill
    return replace(
        listing,
        tools=list(tools.values()),
        skipped={**skills.skipped, **listing.skipped},
        warnings={**skills.warnings, **listing.warnings},
        offers={**listing.offers, **skills.offers},
    )


def root_of(entry: Json) -> str:
    """The URI of the skill's folder."""
    return str(entry["uri"]).removesuffix(f"/{MANUAL}")


def uri_of(root: str, path: str) -> str:
    """A file's URI. It escapes only what it must, since clients also make these from links."""
    escaped = quote(path, safe="/!$&'()*+,;=:@")
    return f"{root}/{escaped}"


def files_of(entry: Json) -> dict[str, Json] | None:
    """Each file's digest and size, by its path. None where a server makes the files on request."""
    if entry["resources"] == "dynamic":
        return None
    start = len(root_of(entry)) + 1
    return {unquote(file["uri"][start:]): file for file in entry["resources"]}


def media_type(path: str) -> str | None:
    return _media_types().get(posixpath.splitext(path)[1].lower())


async def answer(
    call: Call, paths: Collection[str] | None, read: Callable[[str], Awaitable[bytes]]
) -> types.CallToolResult:
    """The reply to a call of a skill that has these files. No other path is passed to `read`.

    Where the files are not known, it is any path that stays inside the skill.
    """
    assert call.tool.skill is not None
    asked = call.arguments.get("file")
    path = _path_among(paths, asked or MANUAL)
    call.sent = True
    data = await read(path)
    contents = _contents(uri_of(root_of(call.tool.skill), path), data)
    block: types.ContentBlock = types.EmbeddedResource(resource=contents)
    if not isinstance(call.request, ExactRead):
        if isinstance(contents, types.TextResourceContents):
            text = contents.text.removeprefix("\ufeff")
            block = types.TextContent(text=text if asked else _instructions(text, paths or ()))
        elif contents.mime_type in IMAGE_TYPES:
            block = types.ImageContent(data=contents.blob, mime_type=contents.mime_type)
    return types.CallToolResult(content=[block])


def no_such_file(asked: str, paths: Collection[str] = ()) -> ToolError:
    return ToolError(
        Code.NOT_FOUND,
        f"The skill has no file {shorten(asked, 200)}.{did_you_mean(asked, paths)}",
        next="Call it without arguments for its instructions, which name its files.",
    )


def _path_among(paths: Collection[str] | None, asked: str) -> str:
    """The path that is meant. It may come from a link, as in `./api%20notes.md#errors`."""
    plain = posixpath.normpath(asked.replace("\\", "/"))
    if paths is None and plain.partition("/")[0] not in ("", ".", ".."):
        return plain
    for path in (plain, posixpath.normpath(unquote(plain.partition("#")[0]))):
        if path in (paths or ()):
            return path
    raise no_such_file(asked, paths or ())


def _instructions(manual: str, paths: Collection[str]) -> str:
    manual = manual.replace("\r\n", "\n")
    if not (others := [f"- {path}\n" for path in paths if path != MANUAL]):
        return manual
    heading = "The skill's other files. To read one, call this tool with its path as `file`."
    return f"{manual.rstrip()}\n\n---\n{heading}\n{''.join(others)}"


def _contents(uri: str, data: bytes) -> types.TextResourceContents | types.BlobResourceContents:
    known = media_type(uri)
    text = as_text(data)
    if text is not None:
        return types.TextResourceContents(uri=uri, mime_type=known or "text/plain", text=text)
    blob, mime_type = base64.b64encode(data).decode(), known or "application/octet-stream"
    return types.BlobResourceContents(uri=uri, mime_type=mime_type, blob=blob)


@cache
def _media_types() -> Mapping[str, str]:
    """By extension, from Python's table and not the machine's, so that replicas agree."""
    return mimetypes.MimeTypes().types_map[True] | {".md": "text/markdown", ".webp": "image/webp"}
