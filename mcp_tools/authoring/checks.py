"""Finds what, in a source's tool definitions, makes a model choose or fill in a tool wrongly."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from itertools import combinations
from pathlib import Path

import anyio.to_thread

from mcp_tools.authoring.targets import Finder, Target, UnavailableError, loaded, serving
from mcp_tools.catalog import SourceView
from mcp_tools.catalog.describe import summarize
from mcp_tools.catalog.mount import Mount
from mcp_tools.common.text import did_you_mean, enumerate_within, shorten
from mcp_tools.config import Config
from mcp_tools.config.examples import (
    ENOUGH,
    WORTH_A_HINT,
    ExamplesFile,
    is_copied,
    read_examples,
    wording,
)
from mcp_tools.errors import ConfigError
from mcp_tools.gateway import Gateway
from mcp_tools.pack.loaded import Description
from mcp_tools.pack.toolpack import ToolPack
from mcp_tools.schemas import Shape
from mcp_tools.search.documents import examples_by_tool, lacking_examples
from mcp_tools.tool import Json, Tool
from toolindex import Document, ToolIndex
from toolindex.keywords import MAX_EXAMPLES
from toolindex.registry import load_strategy
from toolindex.text import terms

_TWIN_OVERLAP = 0.7
_DEEPEST_FIELD = 3

# A description is vague if it adds only such words to the tool's name.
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

# In units of cosine similarity. A good example often trails a neighbour a little: teaching search
# what the description does not say is what examples are for.
_CLEAR_LEAD = 0.25
_UNRELATED = 0.03


class Rule(StrEnum):
    UNAVAILABLE = "unavailable"
    SKIPPED = "skipped"
    VAGUE = "vague-description"
    TWIN = "near-twin"
    UNDESCRIBED = "undescribed-parameter"
    NO_RISK = "missing-risk"
    EXAMPLE = "example-misses"
    EXAMPLES_FILE = "examples-file"
    ID_ORIGIN = "unknown-id-origin"
    BREAKING = "breaking-change"


_FIXES = {
    Rule.UNAVAILABLE: "Fix the cause, then check again: no tool was checked.",
    Rule.SKIPPED: "Fix the cause: until then, the tool is not served.",
    Rule.VAGUE: "Say what it does, to what, and when to use it.",
    Rule.TWIN: "Search shows only the first sentence: make it say how the two differ.",
    Rule.UNDESCRIBED: "Give each one's meaning, and its format, unit or an example.",
    Rule.NO_RISK: "Declare read, write, destructive or admin. For a server: mcp-tools risks NAME.",
    Rule.EXAMPLE: "Move the example to the right tool, or put its words in the description.",
    Rule.EXAMPLES_FILE: "Edit the file. To have a model write more: mcp-tools examples NAME.",
    Rule.ID_ORIGIN: "Name a tool of this pack, or another pack's as pack__tool.",
    Rule.BREAKING: "Undo it, or raise the major version. For a rename, add formerly=.",
}


@dataclass(frozen=True)
class Finding:
    rule: Rule
    subject: str
    """A tool's name, or the pack's."""
    message: str

    @property
    def mend(self) -> str:
        return _FIXES[self.rule]

    def to_dict(self) -> Json:
        return asdict(self) | {"mend": self.mend}


@dataclass
class Report:
    pack: str
    tools: int = 0
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What could not be checked in full. A note fails nothing."""

    def to_dict(self) -> Json:
        return vars(self) | {"findings": [finding.to_dict() for finding in self.findings]}


async def check(target: ToolPack | Target, config: Config | None = None) -> Report:
    """Check the definitions as a model would get them. No tool is called.

    Args:
        target: A pack, or what a `Finder` gave.
        config: Its `[search]` and `[tools]` tables apply. By default, there are none.
    """
    config = config or Config()
    if isinstance(target, ToolPack):
        pack = target
        target = await loaded(lambda: pack, pack.name)
    report = Report(target.name)
    try:
        async with serving(target, config) as gateway:
            mount = gateway.catalog.mounts[target.name]
            tools = [tool for tool in mount.listing.tools if not tool.skill]
            report.tools = len(tools)
            report.findings += [
                *_source_faults(mount, target),
                *_vague_descriptions(tools),
                *_near_twins(tools),
                *_undescribed_parameters(tools),
                *_missing_risks(mount, target.pack, config),
                *_unknown_id_origins(tools),
            ]
            if mount.listing.examples and target.pack and target.pack.examples:
                shipped = read_examples(target.pack.examples)
                report.findings += _file_faults(shipped, mount.view(), gateway.config)
            await _try_examples(gateway, tools, report)
            lacking = len(lacking_examples(mount.view(), gateway.config))
            if lacking >= WORTH_A_HINT:
                report.notes.append(_examples_hint(target, lacking, config))
    except UnavailableError as error:
        report.findings.append(Finding(Rule.UNAVAILABLE, target.name, str(error)))
    report.findings = [replace(f, message=config.secrets.mask(f.message)) for f in report.findings]
    return report


async def check_examples_file(file: Path, folder: Path, finder: Finder) -> Report:
    """Check a file of examples, against its source's tools if those are at hand.

    Args:
        folder: The config's, where the user's own files are.
    """
    report, config = Report(str(file)), finder.config
    try:
        entry = read_examples(file)
    except ConfigError as error:
        report.findings.append(_fault(file.name, str(error)))
        return report
    report.tools = len(entry.examples)
    source = None
    try:
        target = await finder.owner_of(file, folder)
        if target is None:
            raise UnavailableError("No source of the config has this file.")
        async with serving(target, config) as gateway:
            source = gateway.catalog.mounts[target.name].view()
    except UnavailableError as error:
        report.notes.append(f"Not compared with any tools. {config.secrets.mask(str(error))}")
    report.findings += _file_faults(entry, source, config)
    return report


def _examples_hint(target: Target, lacking: int, config: Config) -> str:
    out = ["--out", "FILE"] if target.pack else []
    command = config.command("examples", target.name, *out)
    return f"{lacking:,} tools have fewer than {ENOUGH} examples. To write more, run: {command}"


def _source_faults(mount: Mount, target: Target) -> Iterator[Finding]:
    for name, reason in mount.listing.skipped.items():
        yield Finding(Rule.SKIPPED, mount.prefix + name, f"It cannot be served: {reason}.")
    if not mount.listing.tools and not mount.listing.skipped:
        yield Finding(Rule.UNAVAILABLE, mount.name, "It has no tools.")
    if target.pack and not mount.summary.strip():
        yield Finding(Rule.VAGUE, mount.name, "The pack has no summary.")


def _vague_descriptions(tools: Sequence[Tool]) -> Iterator[Finding]:
    filler = _key_words(_FILLER)
    for tool in tools:
        added = _key_words(tool.description) - _key_words(f"{tool.own_name} {_NEUTRAL}")
        # A terse sentence needs one word of substance, and a padded one two.
        needed = 2 if added & filler else 1
        if not tool.description.strip():
            yield Finding(Rule.VAGUE, tool.name, "It has no description.")
        elif len(added - filler) < needed:
            message = f"{_quoted(tool.description)} says little more than its name."
            yield Finding(Rule.VAGUE, tool.name, message)


def _near_twins(tools: Sequence[Tool]) -> Iterator[Finding]:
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


def _undescribed_parameters(tools: Sequence[Tool]) -> Iterator[Finding]:
    for tool in tools:
        if names := list(_undescribed(Shape.of(tool.input_schema))):
            message = f"No description for {enumerate_within(names, 300)}."
            yield Finding(Rule.UNDESCRIBED, tool.name, message)


def _undescribed(shape: Shape, path: tuple[str, ...] = ()) -> Iterator[str]:
    if len(path) == _DEEPEST_FIELD:
        return
    for name, inner in (shape.properties | shape.item(0).properties).items():
        if name in path:  # A recursive type.
            continue
        if not str(inner.keyword("description") or "").strip():
            yield ".".join((*path, name))
        yield from _undescribed(inner, (*path, name))


def _key_words(text: str) -> frozenset[str]:
    """A text's words, stemmed, with each common verb replaced by its usual synonym."""
    return frozenset(_USUAL_WORD.get(term, term) for term in terms(text))


def _missing_risks(mount: Mount, pack: Description | None, config: Config) -> Iterator[Finding]:
    """Tools whose risk is a default, which neither their author nor the config has chosen."""
    tools = [tool for tool in mount.listing.tools if not config.sets_risk_of(tool)]
    if pack:
        for tool in tools:
            if tool.own_name in pack.without_risk:
                message = "It declares no risk, so it counts as write."
                yield Finding(Rule.NO_RISK, tool.name, message)
    elif assumed := [tool.name for tool in tools if tool.risk_is_assumed]:
        names = enumerate_within(assumed, 400)
        message = f"These declare no risk, so they count as destructive: {names}."
        yield Finding(Rule.NO_RISK, mount.name, message)


def _unknown_id_origins(tools: Sequence[Tool]) -> Iterator[Finding]:
    names = {name for tool in tools for name in tool.names}
    for tool in tools:
        for origin in sorted({name for origins in tool.ids_from.values() for name in origins}):
            is_elsewhere = "__" in origin and not origin.startswith(f"{tool.pack}__")
            if origin not in names and not is_elsewhere:
                near = did_you_mean(origin, (other.own_name for other in tools))
                message = f"ids_from names {origin}, and there is no such tool.{near}"
                yield Finding(Rule.ID_ORIGIN, tool.name, message)


async def _try_examples(gateway: Gateway, tools: Sequence[Tool], report: Report) -> None:
    if without := [tool.own_name for tool in tools if not tool.examples]:
        report.notes.append(f"No example requests to try for {enumerate_within(without, 200)}.")
    if len(without) == len(tools):
        return
    await gateway.ready()
    misleading = _misleading_examples(gateway.index, await gateway.searcher.documents())
    report.findings += await anyio.to_thread.run_sync(lambda: list(misleading))
    if not load_strategy(gateway.config.search.strategy).needs_model:
        report.notes.append("Examples were checked by their words only: the search has no model.")
    elif failure := gateway.index.search("any request").note:
        report.notes.append(failure)


def _misleading_examples(index: ToolIndex, tools: Sequence[Document]) -> Iterator[Finding]:
    """Example requests that lead to another tool, or to none.

    Search always finds a tool by its own example, which proves nothing. So the index is refilled
    without each tool's first example, which is then searched for; then likewise the second, and so
    on.
    """
    for turn in range(max(len(tool.examples) for tool in tools)):
        index.update(replace(t, examples=t.examples[:turn] + t.examples[turn + 1 :]) for t in tools)
        index.wait()
        for tool in tools:
            for example in tool.examples[turn : turn + 1]:
                fault = _claimed(example, tool, tools) or _outranked(example, tool, index)
                if fault:
                    yield Finding(Rule.EXAMPLE, tool.id, f"{_quoted(example)} {fault}.")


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
    """How search misses the tool for this example, if it does."""
    own = index.search(example, among=frozenset([tool.id])).hits
    if not own or "meaning" not in own[0].signals:
        return None
    best = index.search(example, limit=1).hits[0]
    if best.score - own[0].score >= _CLEAR_LEAD:
        return f"is much nearer to {best.id}"
    return "has nothing to do with its description" if own[0].score < _UNRELATED else None


def _file_faults(
    file: ExamplesFile, source: SourceView | None, config: Config
) -> Iterator[Finding]:
    """What is wrong in a file of examples and, given its source, where it does not fit that."""
    # The layers add up, so a user's file may hold a single search for a tool that has others.
    layered = examples_by_tool(source, config) if source else {}
    in_all = {tool.own_name: len(examples) for tool, examples in layered.items()}
    for name, examples in file.examples.items():
        count = max(len(examples), in_all.get(name, 0))
        if count < ENOUGH:
            yield _fault(name, f"It needs {ENOUGH} searches or more, and has {count}.")
        if len(examples) > MAX_EXAMPLES:
            yield _fault(name, f"It has {len(examples)} searches, and search reads {MAX_EXAMPLES}.")
    yield from _repeats(file)
    for what, table in (("a risk", file.risks), ("a shape", file.returns)):
        for name in table:
            if name not in file.examples:
                near = did_you_mean(name, file.examples)
                yield _fault(name, f"It has {what}, and is not one of the file's tools.{near}")
    if source:
        yield from _misfits(file, source)


def _repeats(file: ExamplesFile) -> Iterator[Finding]:
    owners: dict[str, str] = {}
    for name, examples in file.examples.items():
        for example in examples:
            words = wording(example)
            if not words:
                yield _fault(name, f"{_quoted(example)} has no words.")
            elif words in owners:
                yield _fault(name, f"{_quoted(example)} is already a search of {owners[words]}.")
            owners.setdefault(words, name)


def _misfits(file: ExamplesFile, source: SourceView) -> Iterator[Finding]:
    # As the source offers them, since a tool that the config turns off is not unknown.
    offered = source.mount.offered
    descriptions = dict.fromkeys(offered.skipped, "")
    descriptions |= {tool.name: tool.description for tool in offered.tools}
    for name, examples in file.examples.items():
        if name not in descriptions:
            yield _fault(name, f"{source.name} has no such tool.{did_you_mean(name, descriptions)}")
            continue
        for example in examples:
            if is_copied(example, descriptions[name]):
                yield _fault(name, f"{_quoted(example)} copies its description.")


def _fault(subject: str, message: str) -> Finding:
    return Finding(Rule.EXAMPLES_FILE, subject, message)


def _quoted(text: str) -> str:
    return f'"{shorten(text, 140)}"'
