"""Whether the embedding model works, and whether it can read the catalog."""

from collections import Counter

import anyio.to_thread

from mcp_tools.doctor.report import Finding, Level
from mcp_tools.gateway import Gateway
from toolindex.registry import load_strategy
from toolindex.settings import MULTILINGUAL_MODEL

_UNREAD_SHARE = 0.1  # of the tools; fewer are not worth a model ten times the size


async def check_model(gateway: Gateway, patience: float) -> Finding:
    settings, index = gateway.config.search, gateway.index
    if not load_strategy(settings.strategy).needs_model:
        return Finding(Level.OK, "model", f"The {settings.strategy} strategy needs none.")
    await gateway.searcher.follow_catalog()
    await anyio.to_thread.run_sync(index.wait, patience, abandon_on_cancel=True)
    ranking = await anyio.to_thread.run_sync(index.search, "find a tool")
    if ranking.loading:
        message = f"{settings.model} is still {index.progress.stage} after {patience:g} s."
        mend = f"To let it finish, run: {gateway.config.command('search', 'anything')}"
        return Finding(Level.WARNING, "model", message, mend)
    if ranking.note:
        mend = 'Mend that cause, or set strategy = "keyword" under [search] in the config.'
        return Finding(Level.BROKEN, "model", ranking.note, mend)
    loaded = Finding(Level.OK, "model", f"{settings.model} is loaded and answers.")
    return _check_languages(gateway) or loaded


def _check_languages(gateway: Gateway) -> Finding | None:
    """A warning if many tools are described in a script that the model was not trained on."""
    model, tools = gateway.index.model, gateway.searcher.documents()
    unread = Counter(t.pack for t in tools if model and model.readable_share(t.description) < 0.5)
    if not unread or unread.total() < _UNREAD_SHARE * len(tools):
        return None
    packs = ", ".join(pack for pack, _ in unread.most_common(3))
    message = (
        f"{gateway.config.search.model} cannot read the descriptions of {unread.total()} of "
        f"{len(tools)} tools, such as those of {packs}. Only their names and exact words find them."
    )
    mend = f'Set model = "{MULTILINGUAL_MODEL}" under [search] in the config.'
    return Finding(Level.WARNING, "model", message, mend)
