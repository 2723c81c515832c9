"""A search as a model would make it, with the reasons for each rank."""

from starlette.responses import Response

from mcp_tools.server.console.visit import Pager, Visit

_PAGE_SIZE = 10


async def search(visit: Visit) -> Response:
    catalog, query = visit.gateway.catalog, visit.query("q")
    await catalog.settle()
    packs = [pack.name for pack in catalog.visible_packs(visit.caller)]
    if not query.strip():
        return visit.render("search", packs=packs, ranking=None)
    pack = visit.query("pack") if visit.query("pack") in packs else None
    offset = (visit.page - 1) * _PAGE_SIZE
    ranking = await visit.gateway.searcher.rank(query, pack, _PAGE_SIZE, offset, visit.caller)
    visible = catalog.visible(visit.caller)  # The catalog may have changed meanwhile.
    return visit.render(
        "search",
        packs=packs,
        ranking=ranking,
        hits=[(hit, catalog.tools[hit.id]) for hit in ranking.hits if hit.id in visible],
        scale=max((abs(v) for hit in ranking.hits for v in hit.signals.values()), default=0) or 1,
        pager=Pager(visit.page, _PAGE_SIZE, ranking.total),
    )
