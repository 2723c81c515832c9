"""A whole config: its top-level keys, and what follows from its tables together."""

import os
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import (
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from mcp_tools.common.text import did_you_mean
from mcp_tools.config.base import Table, beside_config
from mcp_tools.config.examples import UserExamples
from mcp_tools.config.home import Home
from mcp_tools.config.limits import BUILT_IN_ROLES, NO_ROLE, Globs, Limits, Rate, Role
from mcp_tools.config.sources import (
    SOURCE_SECTIONS,
    ApiConfig,
    PackConfig,
    ScriptsConfig,
    ServerConfig,
    SkillsConfig,
    SourceConfig,
    ToolOverride,
)
from mcp_tools.config.team import HttpConfig, StateConfig
from mcp_tools.config.variables import written_secrets
from mcp_tools.secrets import Secrets
from mcp_tools.tool import OWNER, Caller, Risk, Tool
from toolindex import SearchSettings

if TYPE_CHECKING:
    from mcp_tools.config.include import Included

_ROOTED_PACKS = ("files", "git", "data")


class Config(Table):
    include: list[str] = Field([], repr=False)
    builtin: bool = True
    pinned: list[str] = []
    expose: Literal["search", "all"] = "search"
    exact_schemas: bool = False
    apps: bool = True
    page_bytes: int = Field(24_000, ge=2_000)
    packs: dict[str, PackConfig] = {}
    servers: dict[str, ServerConfig] = {}
    apis: dict[str, ApiConfig] = {}
    skills: SkillsConfig = SkillsConfig()
    scripts: ScriptsConfig | None = None
    tools: dict[str, ToolOverride] = {}
    search: SearchSettings = SearchSettings()
    role: str | None = None
    roles: dict[str, Role] = {}
    limits: Limits = Limits()
    http: HttpConfig = HttpConfig()
    state: StateConfig = StateConfig()

    _file: Path | None = PrivateAttr(None)
    _unresolved: dict[str, str] = PrivateAttr(default_factory=dict)
    _secret_files: dict[Path, str | None] = PrivateAttr(default_factory=dict)
    _examples: UserExamples = PrivateAttr(default_factory=UserExamples)
    _included: "Included | None" = PrivateAttr(None)

    def model_post_init(self, context: Any) -> None:
        context = context or {}
        self._included = context.get("included")
        self._file = context.get("file")
        self._unresolved = context.get("unresolved", {})
        self._secret_files = context.get("secret_files", {})

    @property
    def file(self) -> Path | None:
        return self._file

    @property
    def unresolved(self) -> dict[str, str]:
        """Sources that are off because a variable in them has no value, and what each needs."""
        return self._unresolved

    @property
    def secret_files(self) -> dict[Path, str | None]:
        """What each `${file:…}` held, or None where it could not be read."""
        return self._secret_files

    @property
    def examples(self) -> UserExamples:
        """The example searches in the files beside it."""
        return self._examples

    @property
    def included(self) -> "Included | None":
        """The files that it is made of, if it includes any."""
        return self._included

    def origin(self, key: Sequence[str | int]) -> str:
        """The name of the file that sets a key, for a message."""
        return self.included.origin(key) if self.included else str(self.file or "")

    @property
    def is_incomplete(self) -> bool:
        """Whether an included file has no accepted copy. Then it has no sources."""
        return bool(self.included and self.included.missing)

    @property
    def notices(self) -> list[str]:
        """What is in the files beside it, or in those that it includes, and is not in force."""
        if not self.included:
            return list(self.examples.problems)
        notices = self.included.notices(self.command("update"))
        return [*self.examples.problems, *self.secrets.mask(notices)]

    def with_examples(self, examples: UserExamples) -> Self:
        copy = self.model_copy()
        copy._examples = examples
        return copy

    @property
    def named_files(self) -> list[Path]:
        """The secret files, pack files and API documents that a running server follows."""
        paths = [*(t.path for t in self.packs.values()), *(t.spec for t in self.apis.values())]
        packaged = (name for name, table in self.packs.items() if "package" in table.settings)
        paths += [Home.default().pack_update_file(self.file, name) for name in packaged]
        return [*self.secret_files, *(path for path in paths if isinstance(path, Path))]

    def says_the_same(self, other: "Config") -> bool:
        """Whether the two are equal, also in the order of their `[tools]` tables and roles."""
        return self == other and self.model_dump_json() == other.model_dump_json()

    @cached_property
    def all_roles(self) -> dict[str, Role]:
        """Every role, with default limits filled in. A table may amend a built-in role."""
        limits = self.limits.model_dump(include={"concurrency", "rate", "scripts"})
        bases = dict.fromkeys(self.roles, Role()) | BUILT_IN_ROLES
        bases[OWNER.role] = BUILT_IN_ROLES["admin"]
        return {
            name: Role(
                **base.model_dump()
                | limits
                | self.roles.get(name, base).model_dump(exclude_unset=True)
            )
            for name, base in bases.items()
        }

    def overrides(self, *spellings: str) -> dict[str, Any]:
        """What the `[tools]` tables say about a name. A later table wins."""
        changes: dict[str, Any] = {}
        for place in self._tool_globs.places(*spellings):
            changes |= self.tool_rules[place][1]
        return changes

    def rules_for(self, tool: Tool) -> dict[str, Any]:
        """What they say about a tool. A glob that matches only since a rename lifts no guard."""
        changes: dict[str, Any] = {}
        granting = self._tool_globs.granting(tool)
        for place in self._tool_globs.places(*tool.spellings):
            pattern, values = self.tool_rules[place]
            for key, value in values.items():
                before = changes.get(key, getattr(tool, key, None))
                if pattern in granting or not _loosens(key, before, value):
                    changes[key] = value
        return changes

    @cached_property
    def tool_rules(self) -> list[tuple[str, dict[str, Any]]]:
        """Each `[tools]` table's glob and values, in the order in which they apply."""
        keys = self.included.tool_keys() if self.included else [(g, None) for g in self.tools]
        return [
            (glob, self.tools[glob].model_dump(include=written, exclude_none=True))
            for glob, written in keys
        ]

    def sets_risk_of(self, tool: Tool) -> bool:
        return "risk" in self.rules_for(tool)

    def without_risk(self, tools: Iterable[Tool]) -> list[Tool]:
        """The tools whose risk neither their source nor this config gives."""
        return [tool for tool in tools if tool.risk_is_assumed and not self.sets_risk_of(tool)]

    @cached_property
    def _tool_globs(self) -> Globs:
        return Globs(glob for glob, _ in self.tool_rules)

    @cached_property
    def listed(self) -> Globs:
        """The tools that are listed beside the meta-tools."""
        return Globs(["*"] if self.expose == "all" else self.pinned)

    @cached_property
    def personal(self) -> dict[str, SourceConfig]:
        """The enabled sources that each caller reaches as themselves."""
        tables = (item for section in SOURCE_SECTIONS for item in getattr(self, section).items())
        return {name: table for name, table in tables if table.enabled and table.is_personal}

    def has_table(self, source: str) -> bool:
        sections = (getattr(self, section) for section in SOURCE_SECTIONS)
        return source in self.unresolved or any(source in tables for tables in sections)

    def script_folders(self, home: Home) -> list[Path]:
        """The folders of the pack `scripts`. There are none if it is off, or its name is taken."""
        if self.scripts is None and (not self.builtin or self.has_table("scripts")):
            return []
        if self.scripts and not self.scripts.enabled:
            return []
        if self.scripts and self.scripts.paths:
            return self.scripts.paths
        # Not beside a config in a project, whose `scripts` folder is the project's own.
        return [home.config_file.with_name("scripts")]

    def allows_scripts(self, caller: Caller) -> bool:
        return self.role_of(caller).scripts

    def role_of(self, caller: Caller) -> Role:
        return self.all_roles.get(caller.role, NO_ROLE)

    @cached_property
    def secret_values(self) -> frozenset[str]:
        found = written_secrets([self.model_dump(mode="json", exclude={"tools"}), os.environ])
        from_files = (text for text in self.secret_files.values() if text and len(text) >= 4)
        keys = (key.strip() for key in (self.state.key or "", *self.state.old_keys))
        return frozenset([*found, *from_files, *filter(None, keys)])

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(self.secret_values)

    def with_roots(self, roots: Sequence[Path]) -> Self:
        """A copy in which the packs that work on files may also reach these folders."""
        if not roots or self.is_incomplete:
            return self
        packs = dict(self.packs)
        taken = {*self.servers, *self.apis, *self.unresolved}
        for name in _ROOTED_PACKS:
            table = packs.get(name, PackConfig())
            known = table.settings.get("roots", [])
            if name not in taken and not table.path and isinstance(known, list):
                more = {"roots": [*known, *(str(root.absolute()) for root in roots)]}
                packs[name] = PackConfig(**table.model_dump(exclude_unset=True) | more)
        return self.model_copy(update={"packs": packs})

    def command(self, *words: str) -> str:
        """What a person types to run a command against this config's state."""
        home = os.environ.get("MCP_TOOLS_HOME")
        words = ("mcp-tools", *words, *(["--config", str(self.file)] if self.file else []))
        if os.name == "nt":
            return subprocess.list2cmdline(words)
        return (f"MCP_TOOLS_HOME={shlex.quote(home)} " if home else "") + shlex.join(words)

    @model_validator(mode="after")
    def _includes_were_read(self) -> Self:
        if self.include and not self.included:
            raise ValueError("include works only in a config that is loaded from a file")
        return self

    @model_validator(mode="after")
    def _roles_exist(self) -> Self:
        if self.is_incomplete:
            return self
        mapped = self.http.jwt.roles.values() if self.http.jwt else ()
        for key, role in [("role", self.role), *(("http.jwt.roles", role) for role in mapped)]:
            if role is not None and role not in self.all_roles:
                near = did_you_mean(role, self.all_roles)
                raise ValueError(f"{key}: there is no role named {role}.{near}")
        return self

    @field_validator("scripts", mode="before")
    @classmethod
    def _scripts_is_a_table(cls, scripts: object) -> object:
        if isinstance(scripts, bool):
            raise ValueError("this is a table. To turn scripts on or off, put the line in [limits]")
        return scripts

    @field_validator("search")
    @classmethod
    def _model_folder_follows_config(cls, search: SearchSettings, info: ValidationInfo) -> Any:
        if not search.model.startswith((".", "~")):
            return search
        return search.model_copy(update={"model": str(beside_config(Path(search.model), info))})

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        sections: dict[str, str] = {}
        for section in SOURCE_SECTIONS:
            for name, table in getattr(self, section).items():
                if table.enabled and (first := sections.setdefault(name, section)) != section:
                    raise ValueError(
                        f"{first}.{name} and {section}.{name} share a name; rename one"
                    )
        if self.skills.paths and self.skills.enabled and "skills" in sections:
            raise ValueError(f"{sections['skills']}.skills is named like [skills]; rename it")
        if self.scripts and self.scripts.enabled and "scripts" in sections:
            raise ValueError(f"{sections['scripts']}.scripts is named like [scripts]; rename it")
        return self


def _loosens(key: str, before: Any, after: Any) -> bool:
    """Whether this change to a key of a `[tools]` table lifts a guard."""
    match key:
        case "enabled":
            return before is False and after
        case "confirm":
            return before is True and not after
        case "risk":
            return Risk(before).exceeds(after)
        case "concurrency" if before:
            return bool(after > before)
        case "rate" if before:
            return Rate.parse(after).exceeds(Rate.parse(before))
        case "ids_from":
            return any(after.get(parameter) != tools for parameter, tools in before.items())
    return False
