"""`search_tools`: ranked hits, the list of packs, or one pack's tools.

A reply's note says what its hits may lack, because a source is off, down, starting or not
connected.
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

MAX_QUERY_LENGTH = 8_000
_MOST_OFF_TOOLS = 200
_THREADS = 4
"""More would only fight for the GIL, and take threads from tools that need them."""
_EMBEDDING_SECONDS = 2

Detail = Literal["brief", "full"]

_brief = cached(WeakKeyDictionary(), key=lambda tool: tool)(brief)


class _Unavailable(NamedTuple):
    """The tool that fits a query best, when its source is off or down."""

    tool: str
    mount: Mount


class Search:
    """Answers searches, keeps the index in step with the catalog, and learns from use."""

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
        """The reply of `search_tools`."""
        await self._catalog.settle_for(caller)
        mounts = self._mounts_in_scope(pack, caller)
        if not query.strip() and not pack:
            return {"packs": [self._pack_row(mount, caller) for mount in mounts]}

        offset = (page - 1) * limit
        if query.strip():
            ranking = await self.rank(query, pack, limit, offset, caller)
            names = [hit.id for hit in ranking.hits]
        else:
            listed = [tool.name for tool in self._tools_of(mounts[0], caller)]
            ranking = Ranking([], total=len(listed))
            names = listed[offset : offset + limit]
        seen = self._catalog.seen_by(caller)  # The catalog may have changed meanwhile.
        tools = [seen.tools[name] for name in names if name in seen.for_models(caller)]

        best = None
        if query.strip():
            best = self._unavailable(ranking, tools, caller) if page == 1 else None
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

        asked = pack or query
        notes = [
            *_source_notes(self._catalog, mounts, best, asked),
            *_connect_notes(self._catalog, mounts, best, asked, is_weak=ranking.weak or not tools),
            _page_note(page, math.ceil(ranking.total / limit)),
            ranking.note,
        ]
        hits = [_hit(tool, detail) for tool in tools]
        reply: Json = {"tools": hits, "total": ranking.total, "page": page}
        if ranking.weak:
            reply["weak"] = True
            notes.insert(1 if best else 0, _weak_note(self._catalog, caller))
        if ranking.loading or any(not mount.known.is_set() for mount in mounts):
            reply["loading"] = True
        if any(notes):
            reply["note"] = " ".join(filter(None, notes))
        return reply

    async def rank(
        self, query: str, pack: str | None, limit: int, offset: int, caller: Caller
    ) -> Ranking:
        """Rank the tools that the caller may use. Nothing is logged."""
        if len(query) > MAX_QUERY_LENGTH:
            raise ToolError(
                Code.TOO_LARGE,
                f"The query has {len(query):,} characters; the limit is {MAX_QUERY_LENGTH:,}.",
                next="Search for one need, in a few words.",
            )
        await self.follow_catalog()
        is_embedding = self.index.model and self.index.progress.stage != "ready"
        if is_embedding and self._catalog.personal.of(caller):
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
        """Write the log and learn from it. A process that never searches does not read it."""
        if self.learns:
            async with supervised() as tasks:
                tasks.keep_running(self.pairing.keep_writing)
                await self._is_in_use.wait()
                await self._learner.keep_learning()

    async def keep_following(self) -> None:
        """Update the index whenever the catalog changes."""
        snapshot = self._catalog.snapshot
        while True:
            snapshot = await self._catalog.change_from(snapshot)
            await self.follow_catalog()

    async def follow_catalog(self) -> None:
        """Bring the index up to date. Changes that arrive meanwhile make one update, not many."""
        if self._indexed == self._to_index:
            return
        async with self._indexing:
            wanted = self._to_index
            if self._indexed != wanted:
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
        documents = [_document(tool, mounts[tool.pack]) for tool in self._catalog.tools.values()]
        for mount in self._catalog.personal.distinct.values():
            documents += [_document(tool, mount) for tool in mount.listing.tools]
        return list({document.key: document for document in documents}.values())

    def _outsiders(self, pack: str | None, caller: Caller) -> tuple[Document, ...]:
        """The tools of sources that are off, and a stand-in for each that is not connected."""
        seen = self._catalog.seen_by(caller)
        by_role = self._off.setdefault(seen, {})
        if caller.role not in by_role:
            off = _tools_that_are_off(self._catalog, caller)
            by_role[caller.role] = [_document(tool, seen.mounts[tool.pack]) for tool in off]
        return tuple(tool for tool in by_role[caller.role] if pack in (None, tool.pack))

    def _unavailable(
        self, ranking: Ranking, tools: Sequence[Tool], caller: Caller
    ) -> _Unavailable | None:
        mounts = self._catalog.seen_by(caller).mounts
        for tool in self._outsiders(None, caller) if ranking.outsider else ():
            if tool.id == ranking.outsider:
                return _Unavailable(tool.id, mounts[tool.pack])
        if tools and not ranking.weak and mounts[tools[0].pack].state is State.DOWN:
            return _Unavailable(tools[0].name, mounts[tools[0].pack])
        return None

    def _subset(self, pack: str | None, caller: Caller) -> frozenset[str]:
        """The keys to rank. The index caches on the set, so it is kept."""
        seen = self._catalog.seen_by(caller)
        known = self._subsets.setdefault(seen.toolset, {})
        audience = (caller.role, pack)
        if audience not in known:
            tools = (seen.tools[name] for name in seen.for_models(caller))
            known[audience] = frozenset(
                _document(tool, seen.mounts[tool.pack]).key
                for tool in tools
                if not pack or tool.pack == pack
            )
        return known[audience]

    def _mounts_in_scope(self, name: str | None, caller: Caller) -> Sequence[Mount]:
        if not name:
            return self._catalog.visible_packs(caller)
        packs = {mount.name: mount for mount in self._catalog.visible_packs(caller)}
        if name not in packs:
            raise ToolError(
                Code.INVALID_ARGUMENTS,
                f"There is no pack named {shorten(name, 100)}.{did_you_mean(name, packs)}",
                next=f"Leave pack out, or use one of: {enumerate_within(packs, 600)}.",
            )
        return [packs[name]]

    def _tools_of(self, mount: Mount, caller: Caller) -> list[Tool]:
        visible = self._catalog.for_models(caller)
        return [tool for tool in mount.listing.tools if tool.name in visible]

    def _may_use_all_of(self, mount: Mount, caller: Caller) -> bool:
        visible = self._catalog.visible(caller)
        return all(tool.name in visible for tool in mount.listing.tools)

    def _pack_row(self, mount: Mount, caller: Caller) -> Json:
        tools = self._tools_of(mount, caller)
        summary = summarize(mount.summary) or enumerate_within((t.own_name for t in tools), 80)
        row = {
            "name": mount.name,
            "summary": summary,
            "tools": len(tools),
            "state": mount.state.value,
        }
        if fault := self._catalog.fault(mount):
            row["note"] = shorten(fault.message, 400)
        elif mount.listing.skipped and self._may_use_all_of(mount, caller):
            reasons = (f"{name} ({reason})" for name, reason in mount.listing.skipped.items())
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


def _weak_note(catalog: Catalog, caller: Caller) -> str:
    """Say that nothing fits well. It is the same for every query, so it gives no tool away."""
    packs = (m.name for m in catalog.visible_packs(caller) if m.state is not State.NOT_CONFIGURED)
    is_limited = len(catalog.visible(caller)) < len(catalog.seen_by(caller).tools)
    return (
        "Weak matches: there may be no tool for this. Try other words, or tell the user. "
        + (f"The role {caller.role} is limited, and sees only some tools. " if is_limited else "")
        + f"Packs: {enumerate_within(packs, 400)}."
    )


def _source_notes(
    catalog: Catalog, mounts: Sequence[Mount], best: _Unavailable | None, asked: str
) -> list[str]:
    """Name the sources that are starting, down or off.

    One that was never set up is named only if it has the best match, or is `asked` for.
    """
    notes = []
    if best and best.mount.error and (fault := catalog.fault(best.mount)):
        state = "down" if best.mount.state is State.DOWN else "off"
        cause = f"{shorten(fault.message, 400)} {shorten(fault.next or '', 200)}".rstrip()
        notes.append(f"The best match is {best.tool}, but {best.mount.name} is {state}: {cause}")
    if starting := [mount.name for mount in mounts if not mount.known.is_set()]:
        notes.append(f"Still starting: {enumerate_within(starting, 200)}. Search again shortly.")
    off = [
        mount
        for mount in mounts
        if mount.error and not (best and mount is best.mount)
        if mount.state is State.DOWN or mount.name == asked or _is_named_in(asked, mount, catalog)
    ]
    for mount in off[:3]:
        if fault := catalog.fault(mount):
            step = f" {fault.next}" if mount.account else ""  # The caller may be able to fix it.
            notes.append(f"{mount.name} is {mount.state}: {shorten(fault.message, 200)}{step}")
    if off[3:]:
        notes.append(f"Also down: {enumerate_within((mount.name for mount in off[3:]), 200)}.")
    return notes


def _connect_notes(
    catalog: Catalog,
    mounts: Sequence[Mount],
    best: _Unavailable | None,
    asked: str,
    *,
    is_weak: bool,
) -> list[str]:
    """Name the sources that may have the tool, once the caller has connected to them."""
    hidden = list(filter(_hides_its_tools, mounts))
    likely = [m for m in hidden if (best and m is best.mount) or _words(m.name) <= _words(asked)]
    if is_weak and not likely:
        likely = hidden
    return [
        f"{mount.name} shows its tools only once the user has connected. {fault.next}"
        for mount in likely[:3]
        if (fault := catalog.fault(mount))
    ]


def _tools_that_are_off(catalog: Catalog, caller: Caller) -> list[Tool]:
    """The tools that the caller could use, if their sources had their settings or an account."""
    config = catalog.config
    found: list[Tool] = []
    for mount in catalog.visible_packs(caller):
        if mount.state is State.NOT_CONFIGURED and not mount.clash:
            listing = mount.listing
            if not listing.tools and isinstance(mount.source, Previewing):
                preview = Listing(mount.source.preview())
                listing = named(preview, mount.name, mount.prefix, mount.settings, config)
            found += filter(config.role_of(caller).permits, listing.tools)
        elif _hides_its_tools(mount):
            found.append(_stand_in(mount))
    return found[:_MOST_OFF_TOOLS]


def _hides_its_tools(mount: Mount) -> bool:
    return mount.state is State.NOT_CONNECTED and not mount.listing.tools


def _stand_in(mount: Mount) -> Tool:
    """A source's name and description as a tool, so that a query can be matched against them."""
    name, about = mount.name, mount.summary
    return Tool(
        name=name, own_name=name, pack=name, description=about, input_schema={}, risk=Risk.READ
    )


def _is_named_in(query: str, mount: Mount, catalog: Catalog) -> bool:
    """Whether a query names a server that lacks a variable. Only its name is known."""
    return mount.name in catalog.config.unresolved and _words(mount.name) <= _words(query)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))
