"""Upstreams' prompts and resources, under names that say whose they are."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote, unquote

from mcp.shared.uri_template import UriTemplate

from mcp_tools.catalog.catalog import Catalog
from mcp_tools.catalog.mount import Mount
from mcp_tools.tool import Caller, Json

_QUALIFIED = "mcp-tools://"


class Origin(NamedTuple):
    """A pack, and a prompt's name or a resource's URI as that pack knows it."""

    pack: Mount
    own: str


class PromptsAndResources:
    """What one caller may see. A resource keeps its URI, so that links in results lead to it,
    unless another server has the same: then it is `mcp-tools://PACK/URI`."""

    def __init__(self, catalog: Catalog, caller: Caller) -> None:
        self._role = catalog.config.role_of(caller)
        self._packs = list(catalog.mounts.values())

    def prompts(self) -> list[Json]:
        return [prompt | {"name": name} for name, prompt, _ in self._prompts()]

    def find_prompt(self, name: str) -> Origin | None:
        origins = (Origin(pack, p["name"]) for shown, p, pack in self._prompts() if shown == name)
        return next(origins, None)

    def resources(self) -> list[Json]:
        return self._addressed("resources", "uri")

    def templates(self) -> list[Json]:
        return self._addressed("resourceTemplates", "uriTemplate")

    def find_resource(self, uri: str) -> list[Origin]:
        """Where to ask, in order. A link in a result may name a resource that nobody lists."""
        if uri.startswith(_QUALIFIED):
            name, _, own = uri.removeprefix(_QUALIFIED).partition("/")
            return [Origin(pack, own) for pack in self._open if pack.name == unquote(name)]
        owners = [pack for pack in self._open if _lists(pack, uri)][:1]
        return [Origin(pack, uri) for pack in owners or self._open]

    @cached_property
    def _open(self) -> list[Mount]:
        """A resource may hold what any tool would return, so one barred tool bars them all."""
        return [
            pack
            for pack in self._packs
            if pack.listing.offers.keys() & {"resources", "resourceTemplates"}
            and self._role.lets_in_pack(pack.name)
            and not (self._role.deny and self._bars_a_tool_of(pack))
        ]

    def _bars_a_tool_of(self, pack: Mount) -> bool:
        return not all(self._role.lets_in(*tool.spellings) for tool in pack.listing.tools)

    def _prompts(self) -> Iterator[tuple[str, Json, Mount]]:
        for pack in self._packs:
            for prompt in pack.listing.offers.get("prompts", ()):
                if self._role.lets_in(f"{pack.name}__{prompt['name']}"):
                    yield pack.prefix + prompt["name"], prompt, pack

    def _addressed(self, kind: str, key: str) -> list[Json]:
        found: dict[str, Json] = {}
        for pack in self._open:
            for item in pack.listing.offers.get(kind, ()):
                address = item[key]
                if address in found:
                    address = f"{_QUALIFIED}{quote(pack.name, safe='')}/{address}"
                found[address] = item | {key: address}
        return list(found.values())


def _lists(pack: Mount, uri: str) -> bool:
    offers = pack.listing.offers
    return any(resource["uri"] == uri for resource in offers.get("resources", ())) or any(
        _matches(template["uriTemplate"], uri) for template in offers.get("resourceTemplates", ())
    )


def _matches(template: str, uri: str) -> bool:
    with suppress(ValueError):
        return template == uri or UriTemplate.parse(template).match(uri) is not None
    return False
