"""One skill on disk: which files are its own, and what its SKILL.md says."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mcp_tools.common.sdk_internals import parse_frontmatter
from mcp_tools.config import Stamps, stamps
from mcp_tools.pack.places import Places
from mcp_tools.sources.skills.tool import MANUAL, uri_of
from mcp_tools.tool import Json

MAX_ENTRIES = 2_000
"""Files and folders in one skill."""
MAX_BYTES = 32 * 2**20
MAX_DESCRIPTION = 1_024

_UNSERVABLE_NAME = re.compile(r"[\x00-\x1f\\\ud800-\udfff]")
_LONGEST_MENDED = 8_000
"""Characters of frontmatter. The pattern below would be slow on a very long line."""
_LACKS_QUOTES = re.compile(
    r"""^([\w-]+):[ \t]+([^\s"'\[{|>&*!#].*:[ \t].*?|\[.*\][ \t]+[\[<].*?)(?=\r?$)""", re.MULTILINE
)
"""As in `description: Use when: asked` and `argument-hint: [file] [line]`."""


class SkillError(Exception):
    """Why a folder cannot be served. It names no path, since remote callers may read it."""


class SkillFolder:
    """A folder that holds a SKILL.md, as it is when `walk` is called.

    Args:
        private: Files that are never served, such as a config that lies beside the SKILL.md.
    """

    def __init__(self, path: Path, private: Places) -> None:
        self.path = path
        self.files: dict[str, Path] = {}
        """The real file behind each of the skill's paths."""
        self.left_out: dict[str, str] = {}
        """The paths that are not served, and why."""
        self.stamps: Stamps = {}
        """Of all that the walk has met, even if it failed."""
        self._real = Path(os.path.realpath(path))
        self._private = private

    def walk(self) -> None:
        """Find the files, without reading them. Raises `SkillError` or `OSError`."""
        size = 0
        for path, real in self._entries(self.path, [self._real]):
            if len(self.stamps) > MAX_ENTRIES:
                raise SkillError(f"it has more than {MAX_ENTRIES:,} files and folders")
            name = path.relative_to(self.path).as_posix()
            if reason := self._why_left_out(path, real):
                self.left_out[name.encode(errors="replace").decode()] = reason
            elif real.is_file():
                self.files[name] = real
                size += real.stat().st_size
        if size > MAX_BYTES:
            raise SkillError(f"its files come to more than {MAX_BYTES // 2**20} MiB")
        if MANUAL not in self.files:
            cause = self.left_out.get(MANUAL, "it must be a file, named in exactly this case")
            raise SkillError(f"its {MANUAL} cannot be used: {cause}")

    def read(self, path: str) -> bytes:
        data = self.files[path].read_bytes()
        return _mended(data, self.path.name) if path == MANUAL else data

    def entry(self) -> Json:
        """The skill as the extension lists it. Raises `SkillError` or `OSError`."""
        manual = self.read(MANUAL)
        frontmatter = _frontmatter(manual)
        root = f"skill://{frontmatter['name']}"

        def described(path: str) -> Json:
            data = manual if path == MANUAL else self.read(path)
            digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
            return {"uri": uri_of(root, path), "digest": digest, "size": len(data)}

        resources = list(map(described, self.files))
        return {"uri": uri_of(root, MANUAL), "frontmatter": frontmatter, "resources": resources}

    def _entries(self, folder: Path, above: list[Path]) -> Iterator[tuple[Path, Path]]:
        """All that is below a folder, each with its real path."""
        self.stamps |= stamps([folder])
        for path in sorted(path for path in folder.iterdir() if not is_ignored(path.name)):
            self.stamps |= stamps([path])
            real = Path(os.path.realpath(path))
            yield path, real
            if real not in above and not self._why_left_out(path, real) and real.is_dir():
                yield from self._entries(path, [*above, real])

    def _why_left_out(self, path: Path, real: Path) -> str | None:
        if not real.is_relative_to(self._real):
            return "it is a link that leads out of the skill's folder"
        # Kubernetes mounts each file as a link into a folder whose name starts with two dots.
        if any(re.match(r"\.(?!\.)", part) for part in real.relative_to(self._real).parts):
            return "it is a link to a hidden file"
        if self._private.hold(real):
            return "it is the config or state of the gateway or of a client"
        if _UNSERVABLE_NAME.search(path.name):
            return "its name has a backslash or a control character, or is not Unicode"
        if not (os.path.isfile(real) or os.path.isdir(real)):  # noqa: PTH112, PTH113
            return "it is neither a file nor a folder"
        return None


def is_ignored(name: str) -> bool:
    """Such as `.env` and `.git`, and what running a skill's scripts leaves behind."""
    return name.startswith(".") or name in ("__pycache__", "__MACOSX", "node_modules")


def _frontmatter(manual: bytes) -> Json:
    from mcp.extensions.skills.types import is_skill_name

    try:
        fields = parse_frontmatter(manual)
    except UnicodeDecodeError:
        raise SkillError(f"its {MANUAL} is not UTF-8") from None
    except ValueError as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise SkillError(f"in its {MANUAL}, {cause}") from None
    if not is_skill_name(fields.get("name")):
        raise SkillError("it needs a name of up to 64 lowercase letters, digits and single hyphens")
    description = fields.get("description")
    if not isinstance(description, str) or not description.strip():
        raise SkillError("it needs a description, as text")
    if len(description) > MAX_DESCRIPTION:
        raise SkillError(f"its description has more than {MAX_DESCRIPTION:,} characters")
    return fields


def _mended(manual: bytes, folder_name: str) -> bytes:
    """Many published skills leave out their name, or quotes that YAML needs. A client must be
    able to parse the frontmatter that it gets, so these are added to what is served."""
    try:
        head, end, body = manual.decode().partition("\n---")
    except UnicodeDecodeError:
        return manual
    if len(head) > _LONGEST_MENDED:
        return manual
    if _fields(head + end) is None:
        head = _LACKS_QUOTES.sub(lambda line: _field(line[1], line[2].rstrip()), head)
    if (fields := _fields(head + end)) and "name" not in fields:
        head += f"\n{_field('name', folder_name)}"
    return (head + end + body).encode(errors="replace")


def _fields(text: str) -> Json | None:
    with suppress(ValueError):
        return parse_frontmatter(text.encode())
    return None


def _field(key: str, text: str) -> str:
    return f"{key}: {json.dumps(text, ensure_ascii=False)}"
