"""The call log, counted: in all, by source and over time."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from mcp_tools.history import Kind, Row


class Window(NamedTuple):
    title: str
    bars: int
    bar_seconds: int
    bars_per_label: int
    label: str

    def start(self, now: float) -> datetime:
        """To the second, so that a link can say it exactly."""
        return datetime.fromtimestamp(int(now) - self.bars * self.bar_seconds, UTC)


WINDOWS = {
    "1h": Window("Last hour", 60, 60, 10, "%H:%M"),
    "24h": Window("Last 24 hours", 48, 1_800, 8, "%H:%M"),
    "7d": Window("Last 7 days", 56, 3 * 3_600, 8, "%d %b"),
}


class Timeline:
    """A window that ends now, as numbered steps: when each starts, and whether it has a label.

    Steps follow the clock, so the first and the last are only partly inside the window.
    """

    def __init__(self, window: Window, now: float) -> None:
        self.start = window.start(now)
        self._start = self.start.timestamp()
        self._seconds = window.bar_seconds
        self._last = int(now // self._seconds)
        self.steps = {
            n: (self._start_of(n), n % window.bars_per_label == 0 and n > self._last - window.bars)
            for n in range(self._last - window.bars, self._last + 1)
        }

    def step_of(self, timestamp: float) -> int | None:
        """None before the window. After it, the last step: another replica's clock may be ahead."""
        if timestamp < self._start:
            return None
        return min(self._last, int(timestamp // self._seconds))

    def _start_of(self, step: int) -> datetime:
        return max(self.start, datetime.fromtimestamp(step * self._seconds, UTC))


@dataclass
class Tally:
    rows: list[Row] = field(default_factory=list)

    @property
    def calls(self) -> int:
        return len(self.rows)

    @cached_property
    def errors(self) -> Counter[str]:
        return Counter(row.kind.outcome for row in self.rows if row.kind.is_error)

    @property
    def failed(self) -> int:
        return self.errors.total()

    def percentile(self, percent: int) -> float | None:
        rank = math.ceil(self.calls * percent / 100)
        return self._durations[rank - 1] if rank else None

    @cached_property
    def _durations(self) -> list[float]:
        return sorted(row.ms for row in self.rows)


class Bar(NamedTuple):
    start: datetime
    is_labelled: bool
    tally: Tally


class Traffic:
    """The calls in a window, tallied in all, by source and by bar of the chart."""

    def __init__(
        self, rows: Iterable[Row], source_of: Callable[[Kind], str], window: Window, now: float
    ) -> None:
        timeline = Timeline(window, now)
        self.window, self.start = window, timeline.start
        self.total = Tally()
        self.packs: defaultdict[str, Tally] = defaultdict(Tally)
        bars = {number: Bar(*step, Tally()) for number, step in timeline.steps.items()}
        for row in rows:
            if row.kind.is_call and (step := timeline.step_of(row.at)):
                for tally in (bars[step].tally, self.total, self.packs[source_of(row.kind)]):
                    tally.rows.append(row)
        self.bars = list(bars.values())

    @property
    def ceiling(self) -> int:
        """The top of the chart: a round, even number, so that the middle line's label is whole."""
        highest = max(2, *(bar.tally.calls for bar in self.bars))
        magnitude: int = 10 ** (len(str(highest)) - 1)
        return next(n * magnitude for n in (1, 2, 4, 6, 8, 10) if n * magnitude >= highest)
