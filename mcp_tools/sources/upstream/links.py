"""Pages that a server wants a person to open, as for a login or a payment."""

from dataclasses import dataclass, field

import anyio
from cachetools import TTLCache
from mcp import types
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from mcp_tools.call import Channel
from mcp_tools.errors import Code, ToolError

COMPLETION_SECONDS = 20.0
"""How long a refused request waits to hear that the person is done. Not every server says so."""

_REMEMBERED_SECONDS = 3_600


class LinksRequiredError(ToolError):
    """A request was refused until a person has been to some pages."""

    def __init__(self, refusal: MCPError) -> None:
        self.links = required_links(refusal)
        pages = " ".join(f"{link.message} <{link.url}>" for link in self.links)
        super().__init__(
            Code.AUTH_REQUIRED,
            f"{refusal.message} {pages}",
            next="Show the user the address. Once they have finished there, call again.",
            details={"protocol_code": refusal.code, "data": refusal.data},
        )


@dataclass
class _Visit:
    channel: Channel
    done: anyio.Event = field(default_factory=anyio.Event)


class Links:
    def __init__(self) -> None:
        self._visits: TTLCache[str, _Visit] = TTLCache(10_000, _REMEMBERED_SECONDS)

    def show(self, link: types.ElicitRequestURLParams, channel: Channel) -> anyio.Event:
        """Note who is shown a link, for they alone are told when it has done its work."""
        visit = _Visit(channel)
        if link.elicitation_id is not None:
            self._visits[link.elicitation_id] = visit
        return visit.done

    async def completed(self, elicitation_id: str) -> None:
        if visit := self._visits.pop(elicitation_id, None):
            await visit.channel.link_completed(elicitation_id)
            visit.done.set()

    async def visit(self, refusal: LinksRequiredError, channel: Channel) -> None:
        """Have the person open the pages that a refusal names. Raises `ToolError` if they don't."""
        visits = []
        for link in refusal.links:
            visits.append(self.show(link, channel))
            answer = await channel.ask("link", types.ElicitRequest(params=link))
            if not isinstance(answer, types.ElicitResult):
                raise refusal
            if answer.action != "accept":
                step = "The user chose not to open it. Do not call again unless they ask."
                raise refusal.but(next=step)
        # A yes only says that the page was opened.
        time_left = anyio.current_effective_deadline() - anyio.current_time()
        with anyio.move_on_after(min(COMPLETION_SECONDS, time_left / 2)):
            for done in visits:
                await done.wait()


def required_links(error: BaseException) -> list[types.ElicitRequestURLParams]:
    """The pages to open before a request can run, if that is why it was refused."""
    if not (isinstance(error, MCPError) and error.code == types.URL_ELICITATION_REQUIRED):
        return []
    try:
        return types.ElicitationRequiredErrorData.model_validate(error.data).elicitations
    except ValidationError:
        return []
