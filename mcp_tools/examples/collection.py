"""One source's examples while they are being written: which tools lack them, and their file."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from tomlkit.exceptions import TOMLKitError

from mcp_tools.catalog import SourceView
from mcp_tools.clients import toml_text
from mcp_tools.clients.files import write
from mcp_tools.config import Config
from mcp_tools.config.examples import ENOUGH, Phrases, is_copied, read_examples, wording
from mcp_tools.config.file import read_text
from mcp_tools.errors import ConfigError
from mcp_tools.search.documents import examples_by_tool
from mcp_tools.tool import Tool
from toolindex.keywords import MAX_EXAMPLES

_LONGEST_SEARCH = 200
_HEADING = "# Searches that should find each tool. A model wrote them; edit them freely.\n"


class Collection:
    """A source's tools, and the file that new examples for them are saved in.

    Making one raises `ConfigError` if the file is broken or read-only, before any model is paid.
    """

    def __init__(self, source: SourceView, config: Config, file: Path) -> None:
        self.source = source
        self.file = file
        self.added: dict[Tool, list[str]] = {}
        self.earlier = self._in_file()
        """What the file held at the start."""
        self._layered = examples_by_tool(source, config)
        nearest = next(path for path in (file, *file.absolute().parents) if path.exists())
        if not os.access(nearest, os.W_OK):
            raise ConfigError(f"{nearest} is read-only. Name another file with --out.")

    @property
    def tools(self) -> list[Tool]:
        return list(self._layered)

    def lacking(self) -> list[Tool]:
        return [tool for tool, examples in self._known().items() if len(examples) < ENOUGH]

    def add(self, searches: Mapping[Tool, Sequence[str]]) -> int:
        """Save the searches that teach something new, in one step. Returns how many those are."""
        known = self._known()
        seen = {"", *(wording(example) for examples in known.values() for example in examples)}
        new: dict[Tool, list[str]] = {}
        for tool, offered in searches.items():
            for search in offered:
                is_full = len(known[tool]) >= MAX_EXAMPLES
                is_old = wording(search) in seen or is_copied(search, tool.description)
                if not is_full and not is_old and len(search) <= _LONGEST_SEARCH:
                    seen.add(wording(search))
                    known[tool].add(search)
                    new.setdefault(tool, []).append(search)
        if new:
            self._save({tool.own_name: examples for tool, examples in new.items()})
        for tool, examples in new.items():
            self.added.setdefault(tool, []).extend(examples)
        return sum(map(len, new.values()))

    def _known(self) -> dict[Tool, set[str]]:
        """Each tool's examples. The file is read each time, since a person may be editing it."""
        saved = self._in_file()
        return {tool: {*its, *saved.get(tool.own_name, ())} for tool, its in self._layered.items()}

    def _in_file(self) -> Phrases:
        return read_examples(self.file).examples if self.file.exists() else {}

    def _save(self, more: Mapping[str, Sequence[str]]) -> None:
        text = read_text(self.file, missing_ok=True) or _HEADING
        try:
            expected = toml_text.parse(text)
            table = expected.setdefault("examples", {})
            table |= {name: [*table.get(name, ()), *added] for name, added in more.items()}
            text = toml_text.with_items(text, "examples", more)
            if toml_text.parse(text) != expected:
                raise ValueError("other keys would change")
        except (ValueError, TOMLKitError) as error:
            raise ConfigError(f"{self.file}: cannot add to it safely: {error}") from None
        if not self.file.exists():
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self.file.touch()  # With the usual permissions, since it is there to be shared.
        write(self.file, text, private=False)
