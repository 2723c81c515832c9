"""A config file, edited as text so that its comments, order and line ends are kept."""

import glob
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from mcp_tools.clients import toml_text
from mcp_tools.clients.files import CONFIG_HEADING, SettingsFile
from mcp_tools.common.text import digest
from mcp_tools.config import Config, ConfigFile
from mcp_tools.config.home import Home
from mcp_tools.config.sources import SOURCE_SECTIONS
from mcp_tools.errors import ConfigError
from mcp_tools.tool import Json, Risk, Tool


class ConfigEditor(SettingsFile):
    """A config's tables, changed in memory. `editing` saves them."""

    def __init__(self, file: Path | None) -> None:
        path = ConfigFile(file).path
        if path.suffix.lower() != ".toml":
            raise ConfigError(f"{path}: only a .toml config can be edited. Name one with --config.")
        super().__init__(path, "servers")
        if not path.exists():
            self.text = CONFIG_HEADING

    def tables(self, section: str) -> Json:
        tables = self.document.get(section, {})
        if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
            raise ConfigError(f"{self.path}: {section} must hold only tables.")
        return tables

    def sources(self) -> dict[str, str]:
        """Each source's section. A server or an API hides a pack of its name."""
        return {name: section for section in SOURCE_SECTIONS for name in self.tables(section)}

    def included_sources(self) -> dict[str, tuple[str, Json]]:
        return ConfigFile(self.path).included_sources(self.text)

    def put(self, section: str, name: str, table: Json) -> None:
        """Add a table at the end, or change it where it stands."""
        self.section = section
        if name in self.tables(section):
            self.revise(name, table)
        else:
            self.add(name, table)

    def drop(self, section: str, name: str) -> None:
        self.section = section
        self.remove(name)

    def unpin(self, patterns: Collection[str]) -> None:
        if patterns:
            self.text = toml_text.without_items(self.text, "pinned", patterns)
            self.document = toml_text.parse(self.text)

    def load(self) -> Config:
        """What a server would make of the file, if it were saved now."""
        return ConfigFile(self.path).load_text(self.text)


@contextmanager
def editing(file: Path | None) -> Iterator[ConfigEditor]:
    """Save in one step if the block ends well. Commands take turns, so that no change is lost."""
    state = Home.default().state
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(state / f"config-{digest(ConfigFile(file).path.resolve())}.lock"):
        config = ConfigEditor(file)
        yield config
        config.check_writable()
        config.save_as_config()


def risk_pattern(tool: Tool) -> str:
    """A `[tools]` key for one tool. It has the pack's name, so it reaches no other server's."""
    is_prefixed = tool.name.startswith(f"{tool.pack}__")
    return tool.name if is_prefixed else glob.escape(f"{tool.pack}__{tool.own_name}")


def save_risks(file: Path | None, answers: Mapping[Tool, Risk]) -> None:
    with editing(file) as config:
        for tool, risk in answers.items():
            pattern = risk_pattern(tool)
            table = config.tables("tools").get(pattern, {})
            config.put("tools", pattern, table | {"risk": risk.value})
