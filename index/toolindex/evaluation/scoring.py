"""What search made of each case, the measures over all of them, and thresholds on those."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction
from typing import Any

from toolindex.evaluation.cases import Case, EvaluationError
from toolindex.index import ToolIndex

_DEPTH = 50
"""How far down a right tool is looked for."""


class Measure(StrEnum):
    TOP1 = "top1"
    RECALL = "recall"
    NO_TOOL_WEAK = "no_tool_weak"
    ANSWERABLE_WEAK = "answerable_weak"


@dataclass(frozen=True)
class Outcome:
    case: Case
    hits: tuple[str, ...]
    weak: bool

    @property
    def ranks(self) -> dict[str, int | None]:
        """Each right tool's place, from 1, or None if it is not among the hits."""
        return {t: self.hits.index(t) + 1 if t in self.hits else None for t in self.case.relevant}

    @property
    def is_first(self) -> bool:
        return 1 in self.ranks.values()

    def recall(self, k: int) -> Fraction:
        return Fraction(sum(t in self.hits[:k] for t in self.case.relevant), len(self.ranks))

    def rivals(self, k: int) -> list[str]:
        """The wrong tools among the first `k` that outrank a right one, or all if none is right."""
        last = max((rank or k for rank in self.ranks.values()), default=k)
        return [tool for tool in self.hits[: min(last, k)] if tool not in self.case.relevant]

    def faults(self, k: int) -> list[Measure]:
        """The measures that this case makes worse."""
        if not self.case.relevant:
            return [] if self.weak else [Measure.NO_TOOL_WEAK]
        failed = {
            Measure.TOP1: not self.is_first,
            Measure.RECALL: self.recall(k) < 1,
            Measure.ANSWERABLE_WEAK: self.weak,
        }
        return [measure for measure in failed if failed[measure]]


@dataclass(frozen=True)
class Report:
    strategy: str
    k: int
    outcomes: Sequence[Outcome]

    @property
    def misses(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.faults(self.k)]

    def share(self, measure: Measure) -> Fraction | None:
        """A measure from 0 to 1, or None without cases. Exact, so rounding decides no gate."""
        answerable = [outcome for outcome in self.outcomes if outcome.case.relevant]
        values: Sequence[Fraction | bool]
        match measure:
            case Measure.TOP1:
                values = [outcome.is_first for outcome in answerable]
            case Measure.RECALL:
                values = [outcome.recall(self.k) for outcome in answerable]
            case Measure.ANSWERABLE_WEAK:
                values = [outcome.weak for outcome in answerable]
            case Measure.NO_TOOL_WEAK:
                values = [outcome.weak for outcome in self.outcomes if not outcome.case.relevant]
        return Fraction(sum(values), len(values)) if values else None

    def percent(self, measure: Measure) -> float | None:
        return None if (share := self.share(measure)) is None else float(100 * share)

    def to_dict(self) -> dict[str, Any]:
        return {
            "percent": {measure: self.percent(measure) for measure in Measure},
            "misses": [
                {
                    "row": miss.case.row,
                    "query": miss.case.query,
                    "faults": miss.faults(self.k),
                    "ranks": miss.ranks,
                    "outranked_by": miss.rivals(self.k),
                }
                for miss in self.misses
            ],
        }


def run_case(index: ToolIndex, case: Case, strategy: str) -> Outcome:
    """Raises `EvaluationError` if the index fell back to less than the strategy asks for."""
    ranking = index.search(case.query, limit=_DEPTH, strategy=strategy)
    if ranking.loading or ranking.note:
        raise EvaluationError(f"The strategy {strategy} cannot be measured. {ranking.note}")
    return Outcome(case, tuple(hit.id for hit in ranking.hits), ranking.weak)


@dataclass(frozen=True)
class Threshold:
    """The worst value that passes: a ceiling for `ANSWERABLE_WEAK`, a floor for the others."""

    measure: Measure
    share: Fraction

    @classmethod
    def parse(cls, measure: Measure, text: str) -> "Threshold":
        """Read a percentage. It needs its % sign: 0.8 read as 0.8% would always pass."""
        found = re.fullmatch(r"(\d{1,3}(?:\.\d{1,9})?) ?%", text.strip())
        if not found or (percent := Fraction(found[1])) > 100:
            raise EvaluationError(
                f"The threshold {text!r} must be a percentage from 0% to 100%, with its sign: 80%."
            )
        return cls(measure, percent / 100)

    @property
    def is_ceiling(self) -> bool:
        return self.measure is Measure.ANSWERABLE_WEAK

    def passes(self, report: Report) -> bool:
        if (share := report.share(self.measure)) is None:
            kind = "without" if self.measure is Measure.NO_TOOL_WEAK else "with"
            raise EvaluationError(
                f"The threshold on {self.measure} needs requests {kind} a right tool, "
                "and the file has none."
            )
        return share <= self.share if self.is_ceiling else share >= self.share
