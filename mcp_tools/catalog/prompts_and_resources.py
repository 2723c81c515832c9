"""The prompts, resources and skills that a caller sees, under names that say whose they are."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple
from urllib.parse import quote, unquote

from mcp.shared.uri_template import UriTemplate

from mcp_tools.catalog.admission import names_in, tool_names
from mcp_tools.catalog.catalog import Catalog
from mcp_tools.catalog.mount import Mount, SourceView
from mcp_tools.common.text import digest
from mcp_tools.presentation import page_of
from mcp_tools.sources.skills.tool import MANUAL, files_of, media_type, root_of, uri_of
from mcp_tools.tool import Caller, Json, Tool

_SCHEME = "skill://"
_DEEPEST = 64
"""How many segments of a URI are read. No skill's root has more, and a URI may have millions."""

_QUALIFIED = "mcp-tools://"
_QUALIFIED_PAGE = "ui://mcp-tools/"
"""The prefix for an app's page, since a host takes one only from the `ui` scheme."""


@dataclass(frozen=True)
class Skill:
    """A skill's tool and entry, and the root of the URIs at which a client has it."""

    tool: Tool
    own: Json
    root: str

    @property
    def uri(self) -> str:
        return f"{self.root}/{MANUAL}"

    @property
    def entry(self) -> Json:
        if (files := files_of(self.own)) is None:
            return self.own | {"uri": self.uri}
        resources = [file | {"uri": uri_of(self.root, path)} for path, file in files.items()]
        return self.own | {"uri": self.uri, "resources": resources}

    @property
    def resource(self) -> Json:
        about = {key: self.own["frontmatter"][key] for key in ("name", "description")}
        return {"uri": self.uri, **about, "mimeType": media_type(MANUAL)}

    @property
    def prompt(self) -> Json:
        """How a skill that only people may start is listed, since clients show those prompts."""
        argument = {"name": "arguments", "description": "What to apply the skill to"}
        about = {"name": self.tool.name, "description": self.tool.description}
        return about | {"arguments": [argument]}

    def path_of(self, uri: str) -> str:
        return unquote(uri.removeprefix(self.root).removeprefix("/"))


class Skills:
    """The skills that one caller may read.

    A skill is at `skill://PACK/NAME`, so no source can take another's place. A server's
    instructions may name the URI that it gave the skill, so that works too unless two share it.

    Many clients let a model read resources. So a skill that only people may start is in no list,
    and its address ends in a digest that only its prompt tells.
    """

    def __init__(self, catalog: Catalog, caller: Caller) -> None:
        self._view = catalog.current(caller)

    @cached_property
    def _all(self) -> list[Skill]:
        """Without those that may replace a guarded one, since reading a resource needs no yes."""
        renames = (rename for source in self._view.sources.values() for rename in source.renames)
        renamed = {rename.tool.name for rename in renames if rename.needs_confirmation}
        return [
            Skill(tool, tool.skill, _address(tool, tool.skill))
            for tool in self._view.tools.values()
            if tool.skill and tool.name in self._view.visible
            if not tool.held and tool.name not in renamed
        ]

    @cached_property
    def listed(self) -> list[Skill]:
        return [skill for skill in self._all if not skill.tool.is_helper]

    @cached_property
    def for_people(self) -> dict[str, Skill]:
        """Those that no model may start, by name."""
        return {skill.tool.name: skill for skill in self._all if skill.tool.is_helper}

    def holding(self, uri: str) -> Skill | None:
        """The skill that has this file or folder. Of nested skills it is the innermost."""
        folders = list(accumulate(uri.split("/")[:_DEEPEST], "{}/{}".format))
        for by_root in (self._by_address, self._by_own_root):
            if found := [by_root[folder] for folder in folders if folder in by_root]:
                return found[-1]
        return None

    def children(self, uri: str) -> list[Json]:
        """What is directly in a folder of a skill, or in a folder of skills."""
        if not uri.partition("://")[2]:
            return []
        owner = self.holding(uri)
        found: dict[str, Json] = {}
        for file in _file_uris([owner] if owner else self.listed):
            if file.startswith(f"{uri}/"):
                name, is_folder, _ = file.removeprefix(f"{uri}/").partition("/")
                kind = "inode/directory" if is_folder else media_type(name)
                found[name] = {"uri": f"{uri}/{name}", "name": unquote(name), "mimeType": kind}
        return list(found.values())

    @cached_property
    def _by_address(self) -> dict[str, Skill]:
        return {skill.root: skill for skill in self._all}

    @cached_property
    def _by_own_root(self) -> dict[str, Skill]:
        skills = [replace(skill, root=root_of(skill.own)) for skill in self.listed]
        uses = Counter(skill.root for skill in skills)
        return {skill.root: skill for skill in skills if uses[skill.root] == 1}


def _is_skill_file(source: SourceView, uri: str) -> bool:
    """Whether a server's resource belongs to a skill. Read as a plain resource, it would get
    past whatever hides or holds the skill's tool."""
    roots = source.listing.offers.get("skills")
    if roots is None:
        return False
    spelt = unquote(uri).strip().casefold()
    return spelt.startswith(_SCHEME) or any(
        spelt.startswith(f"{unquote(root['uri']).casefold()}/") for root in roots
    )


def _address(tool: Tool, entry: Json) -> str:
    *groups, _ = root_of(entry).partition(":")[2].lstrip("/").split("/")
    address = _SCHEME + "/".join([quote(tool.pack, safe=""), *groups, entry["frontmatter"]["name"]])
    return f"{address}~{digest(entry)[:16]}" if tool.is_helper else address


def _file_uris(skills: list[Skill]) -> Iterator[str]:
    for skill in skills:
        yield from (uri_of(skill.root, path) for path in files_of(skill.own) or [MANUAL])


class Origin(NamedTuple):
    """A source's mount, and a prompt's name or a resource's URI as that source knows it."""

    pack: Mount
    own: str


class PromptsAndResources:
    """The prompts and resources that one caller may see.

    A resource keeps its URI, so that links in results lead to it. If another server has the same,
    it is `mcp-tools://PACK/URI`, or for the page of an app, `ui://mcp-tools/PACK/URI`.
    """

    def __init__(self, catalog: Catalog, caller: Caller) -> None:
        self._view = catalog.current(caller)
        self._role = self._view.role
        self._sources = list(self._view.sources.values())
        self._skills = Skills(catalog, caller)

    def prompts(self) -> list[Json]:
        skills = self._skills.for_people
        relayed = [
            prompt | {"name": name} for name, prompt, _ in self._prompts() if name not in skills
        ]
        return relayed + [skill.prompt for skill in skills.values()]

    def find_prompt(self, name: str) -> Origin | None:
        for shown, prompt, source in self._prompts():
            if shown == name:
                return Origin(source.mount, prompt["name"])
        return None

    def resources(self) -> list[Json]:
        manuals = [skill.resource for skill in self._skills.listed]
        return manuals + self._addressed("resources", "uri")

    def templates(self) -> list[Json]:
        return self._addressed("resourceTemplates", "uriTemplate")

    def find_resource(self, uri: str) -> list[Origin]:
        """Where to ask, in order. A link in a result may name a resource that nobody lists."""
        for start in (_QUALIFIED, _QUALIFIED_PAGE):
            if uri.startswith(start):
                name, _, own = uri.removeprefix(start).partition("/")
                source = self._view.sources.get(unquote(name))
                return [Origin(source.mount, own)] if source and self._may_read(source, own) else []
        linking = [source for source in self._sources if uri in source.mount.links]
        sources = self._owners(uri)[:1] or linking or self._open
        return [Origin(source.mount, uri) for source in sources if self._may_read(source, uri)]

    def address_of(self, source: str, uri: str) -> str:
        """The URI at which the caller reads this source's resource, and not another's."""
        owners = self._owners(uri)
        return uri if not owners or owners[0].name == source else _qualified(source, uri)

    def _owners(self, uri: str) -> list[SourceView]:
        return [
            source
            for source in self._sources
            if (source.name, uri) in self._pages or (source in self._open and _lists(source, uri))
        ]

    def _may_read(self, source: SourceView, uri: str) -> bool:
        is_allowed = source in self._open or (source.name, uri) in self._pages
        return is_allowed and not _is_skill_file(source, uri)

    @cached_property
    def _pages(self) -> set[tuple[str, str | None]]:
        """The pages of the tools that the role may use. Their servers need not list them."""
        usable = filter(self._role.permits, self._view.apps.interfaces.values())
        return {(tool.pack, page_of(tool.presentation)) for tool in usable}

    @cached_property
    def _open(self) -> list[SourceView]:
        """The sources with no tool barred to the role, since a resource may hold any result."""
        return [
            source
            for source in self._sources
            if source.listing.offers.keys() & {"resources", "resourceTemplates"}
            and self._role.lets_in_pack(source.name)
            and not (self._role.deny and self._bars_a_tool_of(source))
        ]

    def _bars_a_tool_of(self, source: SourceView) -> bool:
        """Whether the role's globs refuse a tool, even one that is turned off or was renamed."""
        names = names_in(source.mount.offered, source.prefix)
        if source.renames:
            names |= tool_names(source.prefix, source.mount.history.gone)
        return not all(self._role.lets_in(names[own], f"{source.name}__{own}") for own in names)

    def _prompts(self) -> Iterator[tuple[str, Json, SourceView]]:
        for source in self._sources:
            for prompt in source.listing.offers.get("prompts", ()):
                if self._role.lets_in(f"{source.name}__{prompt['name']}"):
                    yield source.prefix + prompt["name"], prompt, source

    def _addressed(self, kind: str, key: str) -> list[Json]:
        found: dict[str, Json] = {}
        for source in self._open:
            for item in source.listing.offers.get(kind, ()):
                address = item[key]
                if _is_skill_file(source, address):
                    continue
                if address in found or self._skills.holding(address):
                    address = _qualified(source.name, address)
                elif address.startswith("ui://"):
                    address = self.address_of(source.name, address)
                found[address] = item | {key: address}
        return list(found.values())


def _qualified(source: str, uri: str) -> str:
    start = _QUALIFIED_PAGE if uri.startswith("ui://") else _QUALIFIED
    return f"{start}{quote(source, safe='')}/{uri}"


def _lists(source: SourceView, uri: str) -> bool:
    offers = source.listing.offers
    return any(resource["uri"] == uri for resource in offers.get("resources", ())) or any(
        _matches(template["uriTemplate"], uri) for template in offers.get("resourceTemplates", ())
    )


def _matches(template: str, uri: str) -> bool:
    with suppress(ValueError):
        return template == uri or UriTemplate.parse(template).match(uri) is not None
    return False
