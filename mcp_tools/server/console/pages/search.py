"""The Search page: a trial search with the reasons for each rank, or one search from the log."""

from starlette.responses import Response

from mcp_tools.server.console.visit import Pager, Visit

_PAGE_SIZE = 10


async def search(visit: Visit) -> Response:
    catalog, query = visit.gateway.catalog, visit.query("q")
    sources = (await catalog.view(visit.caller)).visible_sources
    packs = [source.name for source in sources]
    if visit.query("id"):
        return await _logged_search(visit, packs)
    pack = visit.query("pack") if visit.query("pack") in packs else None
    if not query.strip():
        return visit.render("search", packs=packs, query=query, pack=pack)
    offset = (visit.page - 1) * _PAGE_SIZE
    ranking = await visit.gateway.searcher.rank(query, pack, _PAGE_SIZE, offset, visit.caller)
    view = catalog.current(visit.caller)  # The catalog may have changed meanwhile.
    return visit.render(
        "search",
        packs=packs,
        query=query,
        pack=pack,
        ranking=ranking,
        hits=[(hit, view.tools[hit.id]) for hit in ranking.hits if hit.id in view.visible],
        # The right tool may be in a source that never listed its tools.
        faulty=[s for s in sources if pack in (None, s.name) and s.is_broken],
        scale=max((abs(v) for hit in ranking.hits for v in hit.signals.values()), default=0) or 1,
        pager=Pager(visit.page, _PAGE_SIZE, ranking.total),
    )


async def _logged_search(visit: Visit, packs: list[str]) -> Response:
    """Show the hits that a caller got. Ranking again would use another role, history and day."""
    logged = await visit.gateway.searcher.log.get(visit.query("id"))
    if logged is None or not (visit.may_see_everything or logged.caller == visit.caller.id):
        return visit.problem(404, "No such search is in the log.")
    view = visit.gateway.catalog.current(visit.caller)
    return visit.render(
        "search",
        packs=packs,
        query=logged.query,
        pack=logged.pack,
        logged=logged,
        tools={name: view.tools[name] for name in logged.shown if name in view.visible},
    )
