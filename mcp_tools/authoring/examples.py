"""Example requests that lead elsewhere.

Search always finds a tool by the exact words of its example, which proves nothing about a user's
own words. So each example is also sought in an index that lacks it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mcp_tools.authoring.findings import Finding, Rule
from mcp_tools.common.text import shorten
from toolindex import Document, ToolIndex
from toolindex.text import terms

# In units of cosine similarity. A good example often trails a neighbour a little: teaching search
# what the description does not say is what examples are for.
_CLEAR_LEAD = 0.3
_UNRELATED = 0.1


def misleading_examples(index: ToolIndex, tools: Sequence[Document]) -> Iterator[Finding]:
    """Examples that lead to another tool, or to none.

    The index is refilled without each tool's first example, then without its second, and so on.
    """
    for turn in range(max(len(tool.examples) for tool in tools)):
        index.update(replace(t, examples=t.examples[:turn] + t.examples[turn + 1 :]) for t in tools)
        index.wait()
        for tool in tools:
            for example in tool.examples[turn : turn + 1]:
                fault = _claimed(example, tool, tools) or _outranked(example, tool, index)
                if fault:
                    yield Finding(Rule.EXAMPLE, tool.id, f'"{shorten(example, 140)}" {fault}.')


def _claimed(example: str, tool: Document, tools: Sequence[Document]) -> str | None:
    """How another tool lays claim to the example, by repeating it or by being named in it."""
    for other in tools:
        if other is tool:
            continue
        if example.casefold() in map(str.casefold, other.examples):
            return f"is also an example of {other.id}"
        if len(terms(other.name)) > 1 and _says(example, other) and not _says(example, tool):
            return f"asks for {other.id} by name"
    return None


def _says(example: str, tool: Document) -> bool:
    """Whether the example holds the tool's name, as "cancel my order" holds cancel_order."""
    return f" {' '.join(terms(tool.name))} " in f" {' '.join(terms(example))} "


def _outranked(example: str, tool: Document, index: ToolIndex) -> str | None:
    own = index.search(example, among=frozenset([tool.id])).hits
    if not own or "meaning" not in own[0].signals:
        return None
    best = index.search(example, limit=1).hits[0]
    if best.score - own[0].score >= _CLEAR_LEAD:
        return f"is much nearer to {best.id}"
    return "has nothing to do with its description" if own[0].score < _UNRELATED else None
