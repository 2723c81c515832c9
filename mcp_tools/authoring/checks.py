"""Everything in a pack's definitions that makes a model choose or fill wrongly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import anyio.to_thread

from mcp_tools.authoring.examples import misleading_examples
from mcp_tools.authoring.findings import Finding, Rule
from mcp_tools.authoring.risks import missing_risks
from mcp_tools.authoring.targets import Target, UnavailableError, serving
from mcp_tools.authoring.wording import near_twins, undescribed_parameters, vague_descriptions
from mcp_tools.catalog.mount import Mount
from mcp_tools.common.text import did_you_mean, enumerate_within
from mcp_tools.config import Config
from mcp_tools.gateway import Gateway
from mcp_tools.pack.toolpack import ToolPack
from mcp_tools.tool import Json, Tool
from toolindex.registry import load_strategy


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
        target: A pack, or one of `find_targets`.
        config: Its `[search]` and `[tools]` tables apply. By default, there are none.
    """
    config = config or Config()
    target = Target(target.name, target) if isinstance(target, ToolPack) else target
    report = Report(target.name)
    try:
        async with serving(target, config) as gateway:
            pack = gateway.catalog.mounts[target.name]
            tools = [tool for tool in pack.listing.tools if not tool.skill]
            report.tools = len(tools)
            report.findings += [
                *_pack_faults(pack, target),
                *vague_descriptions(tools),
                *near_twins(tools),
                *undescribed_parameters(tools),
                *missing_risks(pack, target.pack, config),
                *_unknown_id_origins(tools),
            ]
            await _try_examples(gateway, tools, report)
    except UnavailableError as error:
        report.findings.append(Finding(Rule.UNAVAILABLE, target.name, str(error)))
    report.findings = [replace(f, message=config.secrets.mask(f.message)) for f in report.findings]
    return report


def _pack_faults(pack: Mount, target: Target) -> Iterator[Finding]:
    for name, reason in pack.listing.skipped.items():
        yield Finding(Rule.SKIPPED, pack.prefix + name, f"It cannot be served: {reason}.")
    if not pack.listing.tools and not pack.listing.skipped:
        yield Finding(Rule.UNAVAILABLE, pack.name, "It has no tools.")
    if target.pack and not pack.summary.strip():
        yield Finding(Rule.VAGUE, pack.name, "The pack has no summary.")


def _unknown_id_origins(tools: Sequence[Tool]) -> Iterator[Finding]:
    names = {tool.name for tool in tools}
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
    misleading = misleading_examples(gateway.index, gateway.searcher.documents())
    report.findings += await anyio.to_thread.run_sync(lambda: list(misleading))
    if not load_strategy(gateway.config.search.strategy).needs_model:
        report.notes.append("Examples were checked by their words only: the search has no model.")
    elif failure := gateway.index.search("any request").note:
        report.notes.append(failure)
