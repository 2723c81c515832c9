"""What a query's own words add to a ranking: the tools that it names, and their parameters."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal
from weakref import WeakKeyDictionary

from cachetools import cached

from mcp_tools.catalog.describe import brief
from mcp_tools.catalog.snapshot import Toolset, View
from mcp_tools.schemas import Shape, signature
from mcp_tools.tool import Json, Tool
from toolindex.text import terms, words

Detail = Literal["brief", "full"]

_MOST_NAMED = 50
_MOST_KEPT_PARAMETERS = 6
_NAME = re.compile(r"\w[\w-]*")

_brief = cached(WeakKeyDictionary(), key=lambda tool: tool)(brief)


def hit(tool: Tool, query: str, detail: Detail) -> Json:
    """A tool as a search shows it. Its signature keeps the parameters that the query speaks of."""
    shown = dict(_brief(tool))
    if shown["signature"].endswith("…)"):
        asked = set(terms(query))
        kept = [name for name, its in _parameter_terms(tool).items() if its & asked]
        if kept:
            shown["signature"] = signature(tool.input_schema, keep=kept[:_MOST_KEPT_PARAMETERS])
    if detail == "full":
        shown |= {"description": tool.description, "inputSchema": tool.input_schema}
    return shown


@cached(WeakKeyDictionary(), key=lambda tool: tool)
def _parameter_terms(tool: Tool) -> Mapping[str, set[str]]:
    """The words of each optional parameter's name and choices.

    Those of the tool's own name are left out, since nearly every query for the tool has them.
    """
    shape = Shape.of(tool.input_schema)
    common = set(terms(tool.name))
    found = {}
    for name, field in shape.properties.items():
        if name not in shape.required:
            choices = [choice for choice in field.choices if isinstance(choice, str)]
            found[name] = set(terms(" ".join([name, *choices]))) - common
    return found


def named_in(query: str, view: View, pack: str | None) -> list[str]:
    """The caller's tools whose exact names a query holds, in its order, if it holds several.

    The index already puts a single one first.
    """
    known = _by_name(view.toolset)
    groups = []
    for word in dict.fromkeys(_NAME.findall(query)):
        tools = [tool for tool in known.get(word, ()) if not pack or tool.pack == pack]
        names = [tool.name for tool in tools if tool.name in view.for_models]
        if names:
            groups.append(names)
    if len(groups) < 2:
        return []
    return list(dict.fromkeys(name for names in groups for name in names))[:_MOST_NAMED]


@cached(WeakKeyDictionary(), key=lambda toolset: toolset)
def _by_name(toolset: Toolset) -> Mapping[str, Sequence[Tool]]:
    """Tools by their catalog names and their own, but for a plain word such as `search`."""
    found = defaultdict(list)
    for tool in toolset.tools.values():
        for name in {*tool.names, *tool.own_names}:
            if not (name.isalpha() and len(words(name)) == 1):
                found[name].append(tool)
    return dict(found)
