"""Descriptions that leave a model guessing."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from mcp_tools.authoring.findings import Finding, Rule
from mcp_tools.catalog.describe import summarize
from mcp_tools.common.text import enumerate_within, shorten
from mcp_tools.schemas import Shape
from mcp_tools.tool import Tool
from toolindex.text import terms

_TWIN_OVERLAP = 0.7
_DEEPEST_FIELD = 3

_NEUTRAL = "based get given id provided specific specified"
_FILLER = """
    action all api appropriate argument call data description different do doing endpoint etc
    execute fixme function general generic handle handler help helper helpful info
    information input item kind manage many method misc miscellaneous needed object operation other
    output parameter perform process purpose related relevant request response result
    run several something stuff task tbd thing todo tool use useful utility value
    various work wrapper
"""
_SYNONYMS = (
    "get fetch retrieve return obtain read show",
    "search find look lookup query",
    "create make new",
    "update edit modify change",
    "delete remove erase",
)
_USUAL_WORD = {word: terms(group)[0] for group in _SYNONYMS for word in terms(group)}


def vague_descriptions(tools: Sequence[Tool]) -> Iterator[Finding]:
    filler = _key_words(_FILLER)
    for tool in tools:
        added = _key_words(tool.description) - _key_words(f"{tool.own_name} {_NEUTRAL}")
        # A terse sentence needs one word of substance, and a padded one two.
        needed = 2 if added & filler else 1
        if not tool.description.strip():
            yield Finding(Rule.VAGUE, tool.name, "It has no description.")
        elif len(added - filler) < needed:
            message = f'"{shorten(tool.description, 140)}" says little more than its name.'
            yield Finding(Rule.VAGUE, tool.name, message)


def near_twins(tools: Sequence[Tool]) -> Iterator[Finding]:
    """Tools whose summaries read alike. Each is reported once, beside the first it resembles."""
    summaries = {tool: _key_words(summarize(tool.description)) for tool in tools}
    names = {tool: _key_words(tool.own_name) for tool in tools}
    reported = set()
    for first, second in combinations(tools, 2):
        one, other = summaries[first], summaries[second]
        if second in reported or len(one & other) <= _TWIN_OVERLAP * len(one | other):
            continue
        # Summaries that differ just where the names do, as in start and stop, are clear enough.
        # A name may abbreviate, as repo does repository.
        difference = tuple(names[first] ^ names[second])
        if any(word.startswith(difference) for word in one ^ other):
            continue
        reported.add(second)
        message = f'"{summarize(second.description)}" reads like the summary of {first.name}.'
        yield Finding(Rule.TWIN, second.name, message)


def undescribed_parameters(tools: Sequence[Tool]) -> Iterator[Finding]:
    for tool in tools:
        if names := list(_undescribed(Shape.of(tool.input_schema))):
            message = f"No description for {enumerate_within(names, 300)}."
            yield Finding(Rule.UNDESCRIBED, tool.name, message)


def _undescribed(shape: Shape, path: tuple[str, ...] = ()) -> Iterator[str]:
    if len(path) == _DEEPEST_FIELD:
        return
    for name, field in (shape.properties | shape.item(0).properties).items():
        if name in path:  # A recursive type.
            continue
        if not str(field.keyword("description") or "").strip():
            yield ".".join((*path, name))
        yield from _undescribed(field, (*path, name))


def _key_words(text: str) -> frozenset[str]:
    """A text's words, stemmed, with one spelling for each common verb."""
    return frozenset(_USUAL_WORD.get(term, term) for term in terms(text))
