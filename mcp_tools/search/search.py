"""`search_tools`: ranked hits, the list of packs, or one pack's tools.

A reply's note says what its hits may lack, because a source is off, down, starting or not
connected.
"""

import math
import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple
from weakref import WeakKeyDictionary

import anyio
import anyio.to_thread

from mcp_tools.catalog.admission import MAX_LENGTH, named
from mcp_tools.catalog.catalog import Catalog
from mcp_tools.catalog.describe import summarize
from mcp_tools.catalog.mount import SourceView, State
from mcp_tools.catalog.snapshot import Toolset, View
from mcp_tools.common.tasks import supervised
from mcp_tools.common.text import did_you_mean, enumerate_within, shorten
from mcp_tools.errors import Code, ToolError
from mcp_tools.search.documents import document, documents_of
from mcp_tools.search.hits import Detail, hit, named_in
from mcp_tools.search.learning import Learner, Pairing
from mcp_tools.search.log import LoggedSearch
from mcp_tools.search.returns import Returns
from mcp_tools.sources import Listing, Previewing
from mcp_tools.state import Store
from mcp_tools.tool import Caller, Json, Risk, Tool
from toolindex import Document, Ranking, ToolIndex
from toolindex.text import words

MAX_QUERY_LENGTH = 8_000
MAX_QUERIES = 8
_HITS = 5
_HITS_OF_EACH = 3
_MORE = 10
_MOST_OFF_TOOLS = 200
_THREADS = min(4, os.cpu_count() or 4)
"""More would only fight for the GIL, and take threads from tools that need them."""
_EMBEDDING_SECONDS = 2
_WARM_SECONDS = 5


class _Asked(NamedTuple):
    """What all the queries of one request share."""

    pack: str | None
    limit: int | None
    page: int
    detail: Detail
    caller: Caller
    is_several: bool


class _Page(NamedTuple):
    """One page of a query's hits, and the names of the next few."""

    tools: Sequence[Tool]
    more: Sequence[str]
    size: int
    ranking: Ranking
    view: View
    """From before the ranking, so a source that was too late for it still shows as starting."""
    named: Sequence[str] = ()
    """The tools that the query asks for by name, if it names several."""


class _Unavailable(NamedTuple):
    """The tool that fits a query best, when its source is off or down."""

    tool: str
    source: SourceView


class Search:
    """Answers searches, keeps the index in step with the catalog, and learns from use."""

    def __init__(
        self, catalog: Catalog, index: ToolIndex, store: Store, returns: Returns, learner: Learner
    ) -> None:
        self.index = index
        self.log = learner.log
        self.learns = catalog.config.search.learn
        self._learner = learner
        learner.indexes.add(index)
        self.pairing = Pairing(catalog, store, self.log, self._learner.chore.ask, is_on=self.learns)
        self._is_in_use = anyio.Event()
        self._is_warm = index.shared.opened is not None
        """Whether another window has loaded the model, until the first search."""
        self._catalog = catalog
        self._returns = returns
        self._indexed: object = None
        self._indexing = anyio.Lock()
        self._ranking = anyio.CapacityLimiter(_THREADS)
        self._subsets = WeakKeyDictionary[Toolset, dict[tuple[str, str | None], frozenset[str]]]()
        self._off = WeakKeyDictionary[View, list[Document]]()

    async def __call__(
        self,
        query: str,
        queries: Sequence[str],
        pack: str | None,
        limit: int | None,
        page: int,
        detail: Detail,
        caller: Caller,
    ) -> Json:
        """The reply of `search_tools`."""
        needs = _needs(query, queries)
        view = await self._catalog.view(caller)
        self._catalog.require_complete()
        if pack:
            _check_pack(view, pack)
        asked = _Asked(pack or None, limit, page, detail, caller, bool(needs and queries))
        if asked.is_several:
            return await self._answer_each(needs, asked)
        if needs:
            found = await self._find(needs[0], asked)
            reply, notes = await self._answer(needs[0], found, asked)
        elif pack:
            found = _page_of_pack(view, view.sources[pack], asked)
            reply, notes = await self._answer("", found, asked)
        else:
            return {"packs": [self._pack_row(view, source) for source in view.visible_sources]}
        total = found.ranking.total
        notes += [_page_note(page, math.ceil(total / found.size)), found.ranking.note or ""]
        return _with_notes({"tools": reply["tools"], "total": total, "page": page} | reply, notes)

    async def _answer_each(self, queries: Sequence[str], asked: _Asked) -> Json:
        """A result for each query. A note that several share is given once, with the first."""
        results: list[Json] = []
        said: set[str] = set()
        for query in queries:
            found = await self._find(query, asked)
            reply, notes = await self._answer(query, found, asked)
            notes.append(found.ranking.note or "")
            new = [note for note in notes if note not in said]
            results.append(_with_notes({"query": query} | reply, new))
            said.update(notes)
        return {"results": results}

    async def _find(self, query: str, asked: _Asked) -> _Page:
        """Rank for one query. The tools that it names come first, and widen the default page."""
        pack, caller = asked.pack, asked.caller
        before = self._catalog.current(caller)
        named = named_in(query, before, pack)
        size = asked.limit or max(_HITS_OF_EACH if asked.is_several else _HITS, len(named))
        offset = (asked.page - 1) * size
        if named:
            ranking = await self.rank(query, pack, sys.maxsize, 0, caller)
            names = list(dict.fromkeys([*named, *(found.id for found in ranking.hits)]))
            ranking = replace(ranking, total=len(names), weak=False)
            names = names[offset : offset + size + _MORE]
        else:
            ranking = await self.rank(query, pack, size + _MORE, offset, caller)
            names = [found.id for found in ranking.hits]
        view = self._catalog.current(caller)  # The catalog may have changed meanwhile.
        tools = [view.tools[name] for name in names[:size] if name in view.for_models]
        more = [name for name in names[size:] if name in view.for_models]
        return _Page(tools, more, size, ranking, before, named)

    async def _answer(self, query: str, found: _Page, asked: _Asked) -> tuple[Json, list[str]]:
        """Log a search, and give its reply and its notes. An empty query lists a pack."""
        caller, tools, ranking = asked.caller, found.tools, found.ranking
        view = self._catalog.current(caller)
        hits = [hit(tool, query, asked.detail) for tool in tools]
        best = None
        if query and asked.page == 1:
            best = self._unavailable(view, ranking, tools)
            if tools and not ranking.weak:
                view.sources[tools[0].pack].mount.warm_up()
            await self._add_returns(hits, found, caller)
        if query:
            self._log(query, found, best, asked)

        sources = [s for s in found.view.visible_sources if asked.pack in (None, s.name)]
        about = asked.pack or query
        notes = [
            *_source_notes(self._catalog, sources, best, about),
            *_connect_notes(self._catalog, sources, best, about, is_weak=ranking.weak or not tools),
        ]
        notes += [_withheld_note(s) for s in view.sources.values() if _withholds(view, s)]
        reply: Json = {"tools": hits}
        if found.more:
            reply["more"] = list(found.more)
        if ranking.weak:
            reply["weak"] = True
            notes.insert(1 if best else 0, _weak_note(view))
        if ranking.loading or any(not source.is_known for source in sources):
            reply["loading"] = True
        return reply, notes

    async def _add_returns(self, hits: Sequence[Json], found: _Page, caller: Caller) -> None:
        """Add `returns` to the first hit, and to named ones where that needs no store read."""
        for tool, shown in zip(found.tools, hits, strict=True):
            shape = None
            if shown is hits[0]:
                shape = await self._returns.of(caller, tool)
            elif tool.name in found.named:
                shape = await self._returns.published(caller, tool)
            if shape:
                shown["returns"] = shape

    def _log(self, query: str, found: _Page, best: _Unavailable | None, asked: _Asked) -> None:
        logged = LoggedSearch(
            time.time(),
            asked.caller.id,
            query,
            shown=[tool.name for tool in found.tools],
            more=found.more,
            weak=found.ranking.weak,
            pack=asked.pack,
            unavailable=best.tool if best else None,
        )
        self.pairing.note_search(
            asked.caller,
            logged,
            found.ranking,
            is_later_page=asked.page > 1,
            is_one_of_several=asked.is_several,
        )

    async def nearest(self, guesses: Iterable[str], caller: Caller) -> list[Json]:
        """Hits for each of these names that no tool of the caller has. Nothing is logged."""
        view = await self._catalog.view(caller)
        wrong = [name for name in guesses if view.present_name(name) not in view.for_models]
        hits: dict[str, Json] = {}
        for guess in wrong[:MAX_QUERIES]:
            pack, _, query = guess[:MAX_LENGTH].rpartition("__")
            if pack not in (source.name for source in view.visible_sources):
                pack, query = "", f"{pack} {query}"
            query = " ".join(words(query))
            if not query:
                continue
            found = await self._find(query, _Asked(pack or None, None, 1, "brief", caller, True))
            shown = [hit(tool, query, "brief") for tool in found.tools]
            await self._add_returns(shown, found, caller)
            for each in shown:
                hits[each["name"]] = hits.get(each["name"], {}) | each
        return list(hits.values())

    async def rank(
        self, query: str, pack: str | None, limit: int, offset: int, caller: Caller
    ) -> Ranking:
        """Rank the tools that the caller may use. Nothing is logged."""
        _check_length(query)
        await self.follow_catalog()
        if self._is_warm:  # Its vectors are most likely in the cache, and take only a moment.
            await anyio.to_thread.run_sync(self.index.wait, _WARM_SECONDS)
            self._is_warm = False
        await self._learner.chore.catch_up()
        is_embedding = self.index.model and self.index.progress.stage == "embedding"
        if is_embedding and self._catalog.personal.of(caller):
            # The caller's tools have come with this very search, and take a moment to embed.
            await anyio.to_thread.run_sync(self.index.wait, _EMBEDDING_SECONDS)
        view = self._catalog.current(caller)
        search = partial(
            self.index.search,
            query,
            limit=limit,
            offset=offset,
            among=self._subset(view, pack),
            usage=self._learner.usage,
            caller=caller.id,
            outsiders=() if offset else self._outsiders(view, pack),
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
                self._learner.start()
                await anyio.sleep_forever()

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
                documents = await self.documents()
                await anyio.to_thread.run_sync(self.index.update, documents, abandon_on_cancel=True)
                self._indexed = wanted
                self._is_in_use.set()

    @property
    def _to_index(self) -> object:
        return self._catalog.snapshot, self._catalog.personal.distinct.keys()

    async def documents(self) -> list[Document]:
        """The catalog as the index reads it, with each definition that some caller has."""
        shared, personal = self._catalog.snapshot, self._catalog.personal.distinct.values()
        tools: dict[str, list[Tool]] = {name: [] for name in shared.sources}
        for tool in shared.tools.values():
            tools[tool.pack].append(tool)
        sources: list[tuple[Sequence[Tool], SourceView]]
        sources = [(tools[name], source) for name, source in shared.sources.items()]
        sources += [(own.listing.tools, own) for own in (mount.view() for mount in personal)]

        def read() -> list[Document]:
            found = (documents_of(its, source, shared.config) for its, source in sources)
            return list({tool.key: tool for tool in chain.from_iterable(found)}.values())

        return await anyio.to_thread.run_sync(read)

    def _outsiders(self, view: View, pack: str | None = None) -> tuple[Document, ...]:
        """The tools of sources that are off, and a stand-in for each that is not connected."""
        if view not in self._off:
            self._off[view] = [
                found
                for name, tools in groupby(_tools_that_are_off(view), lambda tool: tool.pack)
                for found in documents_of(tools, view.sources[name], view.config)
            ]
        return tuple(tool for tool in self._off[view] if not pack or tool.pack == pack)

    def _unavailable(
        self, view: View, ranking: Ranking, tools: Sequence[Tool]
    ) -> _Unavailable | None:
        if ranking.outsider:
            for tool in self._outsiders(view):
                if tool.id == ranking.outsider:
                    return _Unavailable(tool.id, view.sources[tool.pack])
        if tools and not ranking.weak and view.sources[tools[0].pack].state is State.DOWN:
            return _Unavailable(tools[0].name, view.sources[tools[0].pack])
        return None

    def _subset(self, view: View, pack: str | None) -> frozenset[str]:
        """The keys to rank. The index caches on the set, so it is kept."""
        known = self._subsets.setdefault(view.toolset, {})
        audience = (view.role_name, pack)
        if audience not in known:
            tools = (view.tools[name] for name in view.for_models)
            known[audience] = frozenset(
                document(tool, view.sources[tool.pack]).key
                for tool in tools
                if not pack or tool.pack == pack
            )
        return known[audience]

    def _pack_row(self, view: View, source: SourceView) -> Json:
        tools = _tools_of(view, source)
        summary = summarize(source.summary) or enumerate_within((t.own_name for t in tools), 80)
        row = {
            "name": source.name,
            "summary": summary,
            "tools": len(tools),
            "state": source.state.value,
        }
        listing = source.listing
        if fault := self._catalog.fault(source):
            row["note"] = shorten(fault.message, 400)
        elif listing.skipped and all(tool.name in view.visible for tool in listing.tools):
            reasons = (f"{name} ({reason})" for name, reason in listing.skipped.items())
            row["note"] = f"Skipped: {enumerate_within(reasons, 400)}."
        return row


def _needs(query: str, queries: Sequence[str]) -> list[str]:
    """The distinct queries of a request. All are checked before any is logged."""
    if isinstance(queries, str):
        raise TypeError("queries takes a list of strings; give a single one as query.")
    needs = [need for need in dict.fromkeys([query, *queries]) if need.strip()]
    if len(needs) > MAX_QUERIES:
        raise ToolError(
            Code.INVALID_ARGUMENTS,
            f"There are {len(needs)} queries; the limit is {MAX_QUERIES}.",
            next="Send the rest in a second search.",
        )
    for need in needs:
        _check_length(need)
    return needs


def _check_length(query: str) -> None:
    if len(query) > MAX_QUERY_LENGTH:
        raise ToolError(
            Code.TOO_LARGE,
            f"The query has {len(query):,} characters; the limit is {MAX_QUERY_LENGTH:,}.",
            next="Put each need in a few words, as one of queries.",
        )


def _check_pack(view: View, pack: str) -> None:
    packs = [source.name for source in view.visible_sources]
    # A source that withholds all of its tools is searched, so that the reply's note says why.
    if pack not in packs and not (pack in view.sources and _withholds(view, view.sources[pack])):
        raise ToolError(
            Code.INVALID_ARGUMENTS,
            f"There is no pack named {shorten(pack, 100)}.{did_you_mean(pack, packs)}",
            next=f"Leave pack out, or use one of: {enumerate_within(packs, 600)}.",
        )


def _tools_of(view: View, source: SourceView) -> list[Tool]:
    return [tool for tool in source.listing.tools if tool.name in view.for_models]


def _page_of_pack(view: View, source: SourceView, asked: _Asked) -> _Page:
    tools, size = _tools_of(view, source), asked.limit or _HITS
    end = asked.page * size
    more = [tool.name for tool in tools[end : end + _MORE]]
    return _Page(tools[end - size : end], more, size, Ranking([], total=len(tools)), view)


def _with_notes(reply: Json, notes: Sequence[str]) -> Json:
    note = " ".join(filter(None, notes))
    return reply | {"note": note} if note else reply


def _page_note(page: int, pages: int) -> str:
    if page < pages:
        return f"More: page={page + 1}."
    return f"The last page is {pages}." if page > pages > 0 else ""


def _weak_note(view: View) -> str:
    """Say that nothing fits well. It is the same for every query, so it gives no tool away."""
    packs = (s.name for s in view.visible_sources if s.state is not State.NOT_CONFIGURED)
    is_limited = len(view.visible) < len(view.tools)
    note = "Weak matches: there may be no tool for this. Try other words, or tell the user. "
    if is_limited:
        note += f"The role {view.role_name} is limited, and sees only some tools. "
    return f"{note}Packs: {enumerate_within(packs, 400)}."


def _source_notes(
    catalog: Catalog, sources: Sequence[SourceView], best: _Unavailable | None, asked: str
) -> list[str]:
    """Name the sources that are starting, down or off.

    One that was never set up is named only if it has the best match, or is `asked` for.
    """
    notes = []
    if best and best.source.error and (fault := catalog.fault(best.source)):
        state = "down" if best.source.state is State.DOWN else "off"
        cause = f"{shorten(fault.message, 400)} {shorten(fault.next or '', 200)}".rstrip()
        notes.append(f"The best match is {best.tool}, but {best.source.name} is {state}: {cause}")
    if starting := [source.name for source in sources if not source.is_known]:
        notes.append(f"Still starting: {enumerate_within(starting, 200)}. Search again shortly.")
    off = [
        source
        for source in sources
        if source.error and not (best and source is best.source)
        if source.state is State.DOWN
        or source.name == asked
        or _is_named_in(asked, source, catalog)
    ]
    for source in off[:3]:
        if fault := catalog.fault(source):
            step = f" {fault.next}" if source.account else ""  # The caller may be able to fix it.
            notes.append(f"{source.name} is {source.state}: {shorten(fault.message, 200)}{step}")
    if off[3:]:
        notes.append(f"Also down: {enumerate_within((source.name for source in off[3:]), 200)}.")
    return notes


def _connect_notes(
    catalog: Catalog,
    sources: Sequence[SourceView],
    best: _Unavailable | None,
    asked: str,
    *,
    is_weak: bool,
) -> list[str]:
    """Name the sources that may have the tool, once the caller has connected to them."""
    hidden = list(filter(_hides_its_tools, sources))
    likely = [s for s in hidden if (best and s is best.source) or _words(s.name) <= _words(asked)]
    if is_weak and not likely:
        likely = hidden
    return [
        f"{source.name} shows its tools only once the user has connected. {fault.next}"
        for source in likely[:3]
        if (fault := catalog.fault(source))
    ]


def _withholds(view: View, source: SourceView) -> bool:
    return any(view.withholds(rename.tool.name) for rename in source.renames)


def _withheld_note(source: SourceView) -> str:
    return (
        f"New tools of {source.name} are hidden until a rule is updated. If one is needed, tell "
        "the user that `mcp-tools doctor` says how."
    )


def _tools_that_are_off(view: View) -> list[Tool]:
    """The tools that the caller could use, if their sources had their settings or an account."""
    found: list[Tool] = []
    for source in view.visible_sources:
        mount = source.mount
        if source.state is State.NOT_CONFIGURED and not mount.clash:
            listing = source.listing
            if not listing.tools and isinstance(mount.source, Previewing):
                preview = Listing(mount.source.preview())
                listing = named(preview, source.name, source.prefix, source.settings, view.config)
            found += filter(view.role.permits, listing.tools)
        elif _hides_its_tools(source):
            found.append(_stand_in(source))
    return found[:_MOST_OFF_TOOLS]


def _hides_its_tools(source: SourceView) -> bool:
    return source.state is State.NOT_CONNECTED and not source.listing.tools


def _stand_in(source: SourceView) -> Tool:
    """A source's name and description as a tool, so that a query can be matched against them."""
    name, about = source.name, source.summary
    return Tool(
        name=name, own_name=name, pack=name, description=about, input_schema={}, risk=Risk.READ
    )


def _is_named_in(query: str, source: SourceView, catalog: Catalog) -> bool:
    """Whether a query names a server that lacks a variable. Only its name is known."""
    return source.name in catalog.config.unresolved and _words(source.name) <= _words(query)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))
