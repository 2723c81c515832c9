"""The call log, counted: in all, by pack and over time."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from mcp_tools.tool import Json


class Window(NamedTuple):
    title: str
    bars: int
    bar_seconds: int
    bars_per_label: int
    label: str


WINDOWS = {
    "1h": Window("Last hour", 60, 60, 10, "%H:%M"),
    "24h": Window("Last 24 hours", 48, 1_800, 8, "%H:%M"),
    "7d": Window("Last 7 days", 56, 3 * 3_600, 8, "%d %b"),
}


class Timeline:
    """A window that ends now, as numbered steps: when each starts, and whether it has a label."""

    def __init__(self, window: Window, now: float) -> None:
        self._seconds = window.bar_seconds
        self._last = int(now // self._seconds)
        self.steps = {
            n: (datetime.fromtimestamp(n * self._seconds, UTC), n % window.bars_per_label == 0)
            for n in range(self._last + 1 - window.bars, self._last + 1)
        }

    def step_of(self, timestamp: float) -> int:
        # Another replica's clock may be a little ahead.
        return min(self._last, int(timestamp // self._seconds))


@dataclass
class Tally:
    durations: list[float] = field(default_factory=list)
    errors: Counter[str] = field(default_factory=Counter)

    @property
    def calls(self) -> int:
        return len(self.durations)

    @property
    def failed(self) -> int:
        return self.errors.total()

    def add(self, entry: Json) -> None:
        self.durations.append(entry["ms"])
        if entry["outcome"] != "ok":
            self.errors[entry["outcome"]] += 1

    def percentile(self, percent: int) -> float | None:
        rank = math.ceil(self.calls * percent / 100)
        return sorted(self.durations)[rank - 1] if rank else None


class Bar(NamedTuple):
    start: datetime
    is_labelled: bool
    tally: Tally


class Traffic:
    def __init__(self, entries: Iterable[Json], window: Window, now: float) -> None:
        self.window = window
        self.total = Tally()
        self.packs: defaultdict[str | None, Tally] = defaultdict(Tally)
        timeline = Timeline(window, now)
        bars = {number: Bar(*step, Tally()) for number, step in timeline.steps.items()}
        for entry in entries:
            if bar := bars.get(timeline.step_of(time_of(entry).timestamp())):
                for tally in (bar.tally, self.total, self.packs[entry["pack"]]):
                    tally.add(entry)
        self.bars = list(bars.values())

    @property
    def ceiling(self) -> int:
        """The top of the chart: a round, even number, so that the middle line's label is whole."""
        highest = max(2, *(bar.tally.calls for bar in self.bars))
        magnitude: int = 10 ** (len(str(highest)) - 1)
        return next(n * magnitude for n in (1, 2, 4, 6, 8, 10) if n * magnitude >= highest)


def time_of(entry: Json) -> datetime:
    return datetime.fromisoformat(entry["at"])
