import re
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from mcp_tools import Code, Context, ToolError
from toolpacks._encoding import Encoding
from toolpacks._roots import LOCK_ERRORS
from toolpacks._versions import own_change, require_unchanged
from toolpacks.files import disk
from toolpacks.files.disk import LINE_END, TEXT_ERRORS, Document, FileEncoding, pack

_REPLACE_ERRORS = (
    TEXT_ERRORS | LOCK_ERRORS | {"CONFLICT": "Another program changed the file during the call."}
)


class Edit(BaseModel):
    model_config = ConfigDict(extra="forbid")

    old_text: str = Field(min_length=1, description="The exact text to find, indentation included.")
    new_text: str = Field(description="What to put in its place. Empty removes it.")
    replace_all: bool = Field(False, description="Replace every occurrence, not just a lone one.")


@pack.tool(
    risk="write",
    examples=["save this text as notes.md", "write a new script to disk"],
    errors=disk.EXISTS_ERRORS | {"NOT_TEXT": "The text does not fit the encoding."},
)
def create_file(
    ctx: Context, path: str, content: str, encoding: Encoding | None = None
) -> dict[str, Any]:
    """Write a new text file, and make any folders that it needs.

    It refuses a path that exists. To replace a file, use overwrite_file.

    Args:
        path: The new file: absolute, or relative to the first root.
        content: Its whole text.
        encoding: Such as "cp1252", or "utf-8-sig" for a byte order mark. If left out, UTF-8 or
            what the user has set.
    """
    data = Document.empty(encoding or ctx.settings.encoding).saved_with(content)
    with disk.changing(ctx, path) as roots:
        file = roots.writable(path)
        with own_change(ctx, file):
            disk.create(file, data)
    return {"created": roots.name(file), "bytes": len(data)}


@pack.tool(
    risk="write",
    examples=["add a line to the end of my todo list", "append an entry to the journal file"],
    errors=TEXT_ERRORS | LOCK_ERRORS,
)
def append_to_file(
    ctx: Context, path: str, content: str, encoding: FileEncoding = None
) -> dict[str, Any]:
    """Add text at the end of an existing file, starting on a new line.

    What is there stays as it is. To add text anywhere else in the file, use edit_file.

    Args:
        path: The file: absolute, or relative to the first root.
        content: The text to add. Its line ends are changed to the file's own.
    """
    with disk.changing(ctx, path) as roots:
        file = roots.writable(path)
        document = Document.read(ctx, file, encoding)
        if document.text[-1:] not in "\r\n" and content[:1] not in "\r\n":
            content = f"\n{content}"
        content = document.with_own_line_ends(content, len(document.text))
        with own_change(ctx, file):
            data = document.encode(content)
            disk.append(file, data)
    return {"appended": roots.name(file), "bytes": len(data)}


@pack.tool(
    risk="destructive",
    examples=["fix the typo in this file", "find and replace a string in settings.py"],
    errors=_REPLACE_ERRORS
    | {
        "NO_MATCH": "An old_text is not in the file.",
        "AMBIGUOUS_MATCH": "An old_text occurs more than once, and replace_all is false.",
    },
)
def edit_file(
    ctx: Context,
    path: str,
    edits: Annotated[list[Edit], Field(min_length=1, max_length=100)],
    encoding: FileEncoding = None,
) -> dict[str, Any]:
    """Change parts of a text file, by replacing exact passages with new text.

    Either every edit is made or none is. Use it for small changes; to replace all of a file, use
    overwrite_file. New lines end as those around them do, unless an edit changes only line ends.

    Args:
        path: The file: absolute, or relative to the first root.
        edits: The replacements, each applied to the result of the one before.
    """
    counts = []
    with disk.changing(ctx, path) as roots:
        file = roots.writable(path)
        document = Document.read(ctx, file, encoding)
        for number, edit in enumerate(edits, 1):
            text, count = _apply(edit, number, document)
            document = replace(document, text=text)
            counts.append(count)
        with own_change(ctx, file):
            disk.replace(file, document.saved_with(document.text), was=document.data)
    return {"edited": roots.name(file), "replacements": counts}


@pack.tool(
    risk="destructive",
    examples=["replace the whole file with this new version", "rewrite config.yaml from scratch"],
    errors=_REPLACE_ERRORS
    | {
        "CONFLICT": "The file has changed since you read it.",
        "NO_CHANGE": "Only the line ends differ, and the file keeps its own.",
    },
)
def overwrite_file(
    ctx: Context, path: str, content: str, encoding: FileEncoding = None
) -> dict[str, Any]:
    """Replace the entire contents of an existing text file. The old contents are lost.

    To change only a part, use edit_file; for a file that does not exist yet, create_file.

    Args:
        path: The file: absolute, or relative to the first root.
        content: Its whole new text. Its line ends are changed to the file's own.
    """
    with disk.changing(ctx, path) as roots:
        file = roots.writable(path)
        document = Document.read(ctx, file, encoding)
        require_unchanged(ctx, file)
        text = document.with_own_line_ends(content)
        if text == document.text != content:
            raise ToolError(
                "NO_CHANGE",
                f"{path} already has this text, apart from its line ends, which it keeps.",
                next=r'To change them with edit_file, replace "\r\n" by "\n", or the reverse.',
            )
        with own_change(ctx, file):
            data = document.saved_with(text)
            disk.replace(file, data, was=document.data)
    return {"overwritten": roots.name(file), "bytes": len(data)}


def _apply(edit: Edit, number: int, document: Document) -> tuple[str, int]:
    is_literal = _is_about_line_ends(edit)
    if is_literal:  # A \n that starts the passage is a whole line end, not half of one.
        passage = re.compile(r"(?!(?<=\r)\n)" + re.escape(edit.old_text))
    else:
        passage = re.compile(LINE_END.join(map(re.escape, re.split(LINE_END, edit.old_text))))
    if not (first := passage.search(document.text)):
        raise ToolError(
            "NO_MATCH",
            f"The old_text of edit {number} is not in the file. Nothing was changed.",
            next="Copy the passage exactly from read_file, with its spaces and tabs.",
        )
    if not edit.replace_all and passage.search(document.text, first.start() + 1):
        raise ToolError(
            "AMBIGUOUS_MATCH",
            f"The old_text of edit {number} occurs more than once. Nothing was changed.",
            next="Include more of the text around it, or set replace_all.",
        )
    size = len(document.text)

    def replacement(found: re.Match[str]) -> str:
        nonlocal size
        new = edit.new_text
        if not is_literal:
            new = document.with_own_line_ends(new, found.start())
        size += len(new) - len(found[0])
        if size > disk.MAX_BYTES:
            raise ToolError(Code.TOO_LARGE, f"Edit {number} would make the file too large.")
        return new

    return passage.subn(replacement, document.text)


def _is_about_line_ends(edit: Edit) -> bool:
    """Whether an edit means its line ends literally.

    Most write \\n or \\r\\n for whichever the file has.
    """
    old, new = (text.replace("\r\n", "\n") for text in (edit.old_text, edit.new_text))
    return "\r" in old + new or (old == new and edit.old_text != edit.new_text)
