"""A SKILL.md as people publish it, made into one that follows the Agent Skills specification.

The file itself is repaired, since a client of the Skills extension checks it against the listing.
"""

import json
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass

from mcp_tools.common.sdk_internals import parse_frontmatter
from mcp_tools.common.text import digest
from mcp_tools.sources.skills.tool import MANUAL
from mcp_tools.tool import Json

_MAX_NAME = 64
_MAX_DESCRIPTION = 1_024
_MAX_FRONTMATTER = 65_536
"""Characters, as the parser has it."""
_FIELD = re.compile(r"^([\w-]+):(?=\s|\Z)(.*(?:\n(?![\w-]+:(?:\s|\Z)|#).*)*)", re.MULTILINE)
"""A top-level key, and its value up to the next key or comment."""


class SkillError(Exception):
    """Why a folder cannot be served. It names no path, since remote callers may read it."""


@dataclass(frozen=True)
class Manual:
    data: bytes
    frontmatter: Json
    faults: list[str]
    """How the file on disk breaks the specification, and what is served instead."""


def read_manual(data: bytes, folder_name: str) -> Manual:
    """The manual, unchanged if it is valid. Raises `SkillError` if its meaning is not clear."""
    try:
        head, end, body = data.decode().partition("\n---")
    except UnicodeDecodeError:
        raise SkillError(f"its {MANUAL} is not UTF-8") from None
    faults = []
    if len(head) <= _MAX_FRONTMATTER and not _is_well_formed(head + end):
        head = _FIELD.sub(_quoted_if_broken, head)
        faults.append("its frontmatter has a value that needs quotes, and is read as text")
    fields = _parsed(head + end + body)

    description = fields.get("description")
    if not isinstance(description, str) or not description.strip():
        raise SkillError("it needs a description, as text")
    if len(description) > _MAX_DESCRIPTION:
        head = _with_field(head, "description", description[: _MAX_DESCRIPTION - 1] + "…")
        faults.append(f"its description is cut to the {_MAX_DESCRIPTION:,} characters allowed")
    name = _slug(fields.get("name")) or _slug(folder_name) or f"skill-{digest(folder_name)[:8]}"
    if name != fields.get("name"):
        head = _with_field(head, "name", name)
        faults.append(
            f"it needs a name of up to {_MAX_NAME} lowercase letters, digits and single hyphens, "
            f"and is served as {name}"
        )
    text = head + end + body
    return Manual(text.encode(), _parsed(text), faults)


def _parsed(text: str) -> Json:
    try:
        return parse_frontmatter(text.encode())
    except ValueError as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise SkillError(f"in its {MANUAL}, {cause}") from None


def _is_well_formed(block: str) -> bool:
    """Whether a block is valid YAML. A colon must not have made its description a mapping."""
    with suppress(SkillError):
        return not isinstance(_parsed(block).get("description"), dict)
    return False


def _quoted_if_broken(field: re.Match[str]) -> str:
    """Quote a value that is not YAML, as in `description: Use when: asked`."""
    if _is_well_formed(f"---\n{field[0]}\n---"):
        return field[0]
    # The sign that starts a block, which may lack its indentation, is not part of the text.
    text = re.sub(r"\A\s*[|>][+-]?\s*\n", "", field[2])
    return _line(field[1], " ".join(text.split()))


def _with_field(head: str, key: str, text: str) -> str:
    for field in _FIELD.finditer(head):
        if field[1] == key:
            return head[: field.start()] + _line(key, text) + head[field.end() :]
    return f"{head}\n{_line(key, text)}"


def _line(key: str, text: str) -> str:
    return f"{key}: {json.dumps(text, ensure_ascii=False)}"


def _slug(name: object) -> str:
    """The nearest valid name, which is empty if `name` has no Latin letter or digit."""
    if not isinstance(name, str | int):
        return ""
    letters = unicodedata.normalize("NFKD", str(name).lower())
    plain = "".join(c for c in letters if not unicodedata.combining(c))
    return "-".join(re.findall(r"[a-z0-9]+", plain))[:_MAX_NAME].rstrip("-")
