"""The packs, and one pack's tools."""

from starlette.responses import Response

from mcp_tools.catalog import SourceView, View
from mcp_tools.server.console.visit import Pager, Visit
from mcp_tools.tool import Tool


async def packs(visit: Visit) -> Response:
    rows = sources_in(await visit.view())
    pager = Pager(visit.page, 60, len(rows))
    return visit.render("packs", packs=rows[pager.rows], pager=pager)


async def pack(visit: Visit) -> Response:
    for found, tools in sources_in(await visit.view()):
        if found.name == visit.query("name"):
            pager = Pager(visit.page, 50, len(tools))
            # A skipped tool has no risk to check, so it shows only to those who see all the rest.
            skipped = found.listing.skipped if len(tools) == len(found.listing.tools) else {}
            return visit.render(
                "pack", pack=found, tools=tools[pager.rows], skipped=skipped, pager=pager
            )
    return visit.problem(404, "There is no such pack.")


def sources_in(view: View) -> list[tuple[SourceView, list[Tool]]]:
    """The sources that the visitor may see, each with the tools that they may use."""
    return [
        (source, [tool for tool in source.listing.tools if tool.name in view.visible])
        for source in view.visible_sources
    ]
