"""`search_tools`: ranked hits, the list of packs, or one pack's tools.

What a search's hits lack, and why: packs that are off, down, starting or not connected.
"""

import math
import re
import time
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

import anyio
import anyio.to_thread
from cachetools import cached

from mcp_tools.catalog.admission import named
from mcp_tools.catalog.catalog import Catalog
from mcp_tools.catalog.describe import brief, summarize
from mcp_tools.catalog.mount import Mount, State
from mcp_tools.catalog.snapshot import Snapshot, Toolset
from mcp_tools.common.tasks import supervised
from mcp_tools.common.text import did_you_mean, digest, enumerate_within, shorten
from mcp_tools.errors import Code, ToolError
from mcp_tools.search.learning import Learner, Pairing
from mcp_tools.search.log import SearchLog, Sought
from mcp_tools.sources import Listing, Previewing
from mcp_tools.state import Store
from mcp_tools.tool import Caller, Json, Risk, Tool
from toolindex import Document, Ranking, ToolIndex

_MOST_OFF_TOOLS = 200

MAX_QUERY_LENGTH = 8_000
_THREADS = 4
"""More would only fight for the GIL, and take threads from tools that need them."""
_EMBEDDING_SECONDS = 2

Detail = Literal["brief", "full"]

_brief = cached(WeakKeyDictionary(), key=lambda tool: tool)(brief)


class OutOfReach(NamedTuple):
    """The tool that fits best, in a pack that is off or down."""

    tool: str
    pack: Mount


def tools_that_are_off(catalog: Catalog, caller: Caller) -> list[Tool]:
    """Those that the caller could use if their packs had their settings, or their account."""
    config = catalog.config
    found: list[Tool] = []
    for pack in catalog.visible_packs(caller):
        if pack.state is State.NOT_CONFIGURED and not pack.clash:
            listing = pack.listing
            if not listing.tools and isinstance(pack.source, Previewing):
                preview = Listing(pack.source.preview())
                listing = named(preview, pack.name, pack.prefix, pack.settings, config)
            found += filter(config.role_of(caller).permits, listing.tools)
        elif _hides_its_tools(pack):
            found.append(_in_place_of_tools(pack))
    return found[:_MOST_OFF_TOOLS]


def weak_note(catalog: Catalog, caller: Caller) -> str:
    """Whether the role is limited does not depend on the query, so it gives no tool away."""
    packs = (p.name for p in catalog.visible_packs(caller) if p.state is not State.NOT_CONFIGURED)
    is_limited = len(catalog.visible(caller)) < len(catalog.seen_by(caller).tools)
    return (
        "Weak matches: there may be no tool for this. Try other words, or tell the user. "
        + (f"The role {caller.role} is limited, and sees only some tools. " if is_limited else "")
        + f"Packs: {enumerate_within(packs, 400)}."
    )


def pack_notes(
    catalog: Catalog, packs: Sequence[Mount], best: OutOfReach | None, asked: str
) -> list[str]:
    """A pack that nobody set up is mentioned only if it has the best match, or is `asked` for."""
    notes = []
    if best and best.pack.error and (fault := catalog.fault(best.pack)):
        state = "down" if best.pack.state is State.DOWN else "off"
        cause = f"{shorten(fault.message, 400)} {shorten(fault.next or '', 200)}".rstrip()
        notes.append(f"The best match is {best.tool}, but {best.pack.name} is {state}: {cause}")
    if starting := [pack.name for pack in packs if not pack.known.is_set()]:
        notes.append(f"Still starting: {enumerate_within(starting, 200)}. Search again shortly.")
    off = [
        pack
        for pack in packs
        if pack.error and not (best and pack is best.pack)
        if pack.state is State.DOWN or pack.name == asked or _is_named_in(asked, pack, catalog)
    ]
    for pack in off[:3]:
        if fault := catalog.fault(pack):
            step = f" {fault.next}" if pack.account else ""  # It may be the caller's to mend.
            notes.append(f"{pack.name} is {pack.state}: {shorten(fault.message, 200)}{step}")
    if off[3:]:
        notes.append(f"Also down: {enumerate_within((pack.name for pack in off[3:]), 200)}.")
    return notes


def connect_notes(
    catalog: Catalog, packs: Sequence[Mount], best: OutOfReach | None, asked: str, *, is_weak: bool
) -> list[str]:
    """Packs that may have the tool, once the caller has connected. The likeliest come first."""
    hidden = list(filter(_hides_its_tools, packs))
    likely = [p for p in hidden if (best and p is best.pack) or _words(p.name) <= _words(asked)]
    return [
        f"{pack.name} shows its tools only once the user has connected. {fault.next}"
        for pack in (likely or hidden if is_weak else likely)[:3]
        if (fault := catalog.fault(pack))
    ]


def _hides_its_tools(pack: Mount) -> bool:
    return pack.state is State.NOT_CONNECTED and not pack.listing.tools


def _in_place_of_tools(pack: Mount) -> Tool:
    """So that a request can be matched against the pack's name and description."""
    name, about = pack.name, pack.summary
    return Tool(
        name=name, own_name=name, pack=name, description=about, input_schema={}, risk=Risk.READ
    )


def _is_named_in(query: str, pack: Mount, catalog: Catalog) -> bool:
    """Of a server that lacks a variable, nothing is known but the name that the config gives it."""
    return pack.name in catalog.config.unresolved and _words(pack.name) <= _words(query)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))


class Search:
    def __init__(self, catalog: Catalog, index: ToolIndex, store: Store) -> None:
        self.index = index
        self.log = SearchLog(store)
        self.learns = catalog.config.search.learn
        self.pairing = Pairing(catalog, store, self.log, is_on=self.learns)
        self._learner = Learner(self.log, index)
        self._is_in_use = anyio.Event()
        self._catalog = catalog
        self._indexed: object = None
        self._indexing = anyio.Lock()
        self._ranking = anyio.CapacityLimiter(_THREADS)
        self._subsets = WeakKeyDictionary[Toolset, dict[tuple[str, str | None], frozenset[str]]]()
        self._off = WeakKeyDictionary[Snapshot, dict[str, list[Document]]]()

    async def __call__(
        self, query: str, pack: str | None, limit: int, page: int, detail: Detail, caller: Caller
    ) -> Json:
        await self._catalog.settle_for(caller)
        packs = self._packs_in_scope(pack, caller)
        if not query.strip() and not pack:
            return {"packs": [self._pack_row(pack, caller) for pack in packs]}

        offset = (page - 1) * limit
        ranking = None
        if query.strip():
            ranking = await self.rank(query, pack, limit, offset, caller)
            names, total = [hit.id for hit in ranking.hits], ranking.total
        else:
            names = [tool.name for tool in self._tools_of(packs[0], caller)]
            names, total = names[offset : offset + limit], len(names)
        seen = self._catalog.seen_by(caller)  # The catalog may have changed meanwhile.
        tools = [seen.tools[name] for name in names if name in seen.for_models(caller)]

        reply: Json = {
            "tools": [_hit(tool, detail) for tool in tools],
            "total": total,
            "page": page,
        }
        best = self._out_of_reach(ranking, tools, caller) if ranking and page == 1 else None
        if ranking:
            logged = Sought(
                time.time(),
                caller.id,
                query,
                shown=[tool.name for tool in tools],
                weak=ranking.weak,
                pack=pack or None,
                unavailable=best.tool if best else None,
            )
            self.pairing.note_search(caller, logged, ranking, is_later_page=page > 1)
        notes = [
            *pack_notes(self._catalog, packs, best, asked=pack or query),
            *connect_notes(
                self._catalog,
                packs,
                best,
                pack or query,
                is_weak=not tools or bool(ranking and ranking.weak),
            ),
            _page_note(page, math.ceil(total / limit)),
        ]
        if ranking and ranking.weak:
            reply["weak"] = True
            notes.insert(1 if best else 0, weak_note(self._catalog, caller))
        if (ranking and ranking.loading) or any(not p.known.is_set() for p in packs):
            reply["loading"] = True
        if note := " ".join(filter(None, [*notes, ranking.note if ranking else ""])):
            reply["note"] = note
        return reply

    async def rank(
        self, query: str, pack: str | None, limit: int, offset: int, caller: Caller
    ) -> Ranking:
        if len(query) > MAX_QUERY_LENGTH:
            raise ToolError(
                Code.TOO_LARGE,
                f"The query has {len(query):,} characters; the limit is {MAX_QUERY_LENGTH:,}.",
                next="Search for one need, in a few words.",
            )
        await self.follow_catalog()
        if (
            self._catalog.personal.of(caller)
            and self.index.model
            and self.index.progress.stage != "ready"
        ):
            # The caller's tools have come with this very search, and take a moment to embed.
            await anyio.to_thread.run_sync(self.index.wait, _EMBEDDING_SECONDS)
        among = self._subset(pack, caller)
        search = partial(
            self.index.search,
            query,
            limit=limit,
            offset=offset,
            among=among,
            usage=self._learner.usage,
            caller=caller.id,
            outsiders=() if offset else self._outsiders(pack or None, caller),
        )
        return await anyio.to_thread.run_sync(search, limiter=self._ranking)

    async def learn(self) -> None:
        """Log what has been noted, and learn from the log, now rather than in a moment."""
        if self.learns:
            await self.pairing.flush()
            await self._learner.learn()

    async def keep_learning(self) -> None:
        """A process that never searches logs its calls, but does not read the log."""
        if self.learns:
            async with supervised() as tasks:
                tasks.keep_running(self.pairing.keep_writing)
                await self._is_in_use.wait()
                await self._learner.keep_learning()

    async def keep_following(self) -> None:
        snapshot = self._catalog.snapshot
        while True:
            snapshot = await self._catalog.change_from(snapshot)
            await self.follow_catalog()

    async def follow_catalog(self) -> None:
        """Bring the index up to date. Changes that arrive meanwhile make one update, not many."""
        if self._indexed == self._to_index:
            return
        async with self._indexing:
            if self._indexed != (wanted := self._to_index):
                documents = self.documents()
                await anyio.to_thread.run_sync(self.index.update, documents, abandon_on_cancel=True)
                self._indexed = wanted
                self._is_in_use.set()

    @property
    def _to_index(self) -> object:
        return self._catalog.snapshot, self._catalog.personal.distinct.keys()

    def documents(self) -> list[Document]:
        """The catalog as the index reads it, with each definition that some caller has."""
        mounts = self._catalog.mounts
        tools = [(tool, mounts[tool.pack]) for tool in self._catalog.tools.values()]
        tools += [
            (t, own) for own in self._catalog.personal.distinct.values() for t in own.listing.tools
        ]
        return list({(found := _document(*pair)).key: found for pair in tools}.values())

    def _outsiders(self, pack: str | None, caller: Caller) -> tuple[Document, ...]:
        """The tools of packs that are off, and the packs whose tools are not known yet."""
        seen = self._catalog.seen_by(caller)
        by_role = self._off.setdefault(seen, {})
        if caller.role not in by_role:
            off = tools_that_are_off(self._catalog, caller)
            by_role[caller.role] = [_document(tool, seen.mounts[tool.pack]) for tool in off]
        return tuple(tool for tool in by_role[caller.role] if pack in (None, tool.pack))

    def _out_of_reach(
        self, ranking: Ranking, tools: Sequence[Tool], caller: Caller
    ) -> OutOfReach | None:
        mounts = self._catalog.seen_by(caller).mounts
        for tool in self._outsiders(None, caller) if ranking.outsider else ():
            if tool.id == ranking.outsider:
                return OutOfReach(tool.id, mounts[tool.pack])
        if tools and not ranking.weak and mounts[tools[0].pack].state is State.DOWN:
            return OutOfReach(tools[0].name, mounts[tools[0].pack])
        return None

    def _subset(self, pack: str | None, caller: Caller) -> frozenset[str]:
        """The keys to rank. The index caches on the set, so it is kept."""
        seen = self._catalog.seen_by(caller)
        known = self._subsets.setdefault(seen.toolset, {})
        if (audience := (caller.role, pack)) not in known:
            tools = (seen.tools[name] for name in seen.for_models(caller))
            known[audience] = frozenset(
                _document(tool, seen.mounts[tool.pack]).key
                for tool in tools
                if not pack or tool.pack == pack
            )
        return known[audience]

    def _packs_in_scope(self, name: str | None, caller: Caller) -> Sequence[Mount]:
        if not name:
            return self._catalog.visible_packs(caller)
        packs = {pack.name: pack for pack in self._catalog.visible_packs(caller)}
        if name not in packs:
            raise ToolError(
                Code.INVALID_ARGUMENTS,
                f"There is no pack named {shorten(name, 100)}.{did_you_mean(name, packs)}",
                next=f"Leave pack out, or use one of: {enumerate_within(packs, 600)}.",
            )
        return [packs[name]]

    def _tools_of(self, pack: Mount, caller: Caller) -> list[Tool]:
        visible = self._catalog.for_models(caller)
        return [tool for tool in pack.listing.tools if tool.name in visible]

    def _may_use_all_of(self, pack: Mount, caller: Caller) -> bool:
        visible = self._catalog.visible(caller)
        return all(tool.name in visible for tool in pack.listing.tools)

    def _pack_row(self, pack: Mount, caller: Caller) -> Json:
        tools = self._tools_of(pack, caller)
        summary = summarize(pack.summary) or enumerate_within((t.own_name for t in tools), 80)
        row = {
            "name": pack.name,
            "summary": summary,
            "tools": len(tools),
            "state": pack.state.value,
        }
        if fault := self._catalog.fault(pack):
            row["note"] = shorten(fault.message, 400)
        elif (skipped := pack.listing.skipped) and self._may_use_all_of(pack, caller):
            reasons = (f"{name} ({reason})" for name, reason in skipped.items())
            row["note"] = f"Skipped: {enumerate_within(reasons, 400)}."
        return row


def _document(tool: Tool, mount: Mount) -> Document:
    said = (tool.description, mount.summary, tool.input_schema, tool.examples)
    variant = digest(*said) if mount.account else ""
    return Document(tool.name, tool.own_name, tool.pack, *said, variant)


def _hit(tool: Tool, detail: Detail) -> Json:
    full = {"description": tool.description, "inputSchema": tool.input_schema}
    return _brief(tool) | (full if detail == "full" else {})


def _page_note(page: int, pages: int) -> str:
    if page < pages:
        return f"More: page={page + 1}."
    return f"The last page is {pages}." if page > pages > 0 else ""
