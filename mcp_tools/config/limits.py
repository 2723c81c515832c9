"""The `[limits]` table, and rates."""

import re
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, NonNegativeInt, PositiveFloat, PositiveInt

from mcp_tools.config.base import Table

_SECONDS = {"second": 1, "minute": 60, "hour": 3_600, "day": 86_400}


class Rate(NamedTuple):
    calls: int
    period: str

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(rf"([1-9]\d*) ?/ ?({'|'.join(_SECONDS)})", text)
        if match is None:
            raise ValueError('write it like "60/minute", with second, minute, hour or day')
        return cls(int(match[1]), match[2])

    @property
    def seconds(self) -> int:
        return _SECONDS[self.period]

    def spend(self, full_at: float | None, now: float) -> tuple[float, float]:
        """A token bucket in one number: the time at which it will be full again.

        Returns that time after one more call, and how long the call is too early.
        """
        full_at = max(full_at or now, now) + self.seconds / self.calls
        return full_at, max(0, round(full_at - now - self.seconds, 3))

    def refund(self, full_at: float | None) -> float | None:
        return full_at and full_at - self.seconds / self.calls

    def __str__(self) -> str:
        return f"{self.calls}/{self.period}"


RateText = Annotated[str, AfterValidator(lambda text: str(Rate.parse(text)))]


class Limits(Table):
    concurrency: PositiveInt = 64
    rate: RateText | None = None
    retries: NonNegativeInt = 2
    breaker_pause: PositiveFloat = 10
    pending_after: PositiveFloat = 45
    confirm_timeout: PositiveFloat = 300
    approval_expiry: PositiveFloat = 900
    scripts: bool = True
    script_calls: PositiveInt = 1_000
    script_seconds: PositiveFloat = 10
    script_megabytes: PositiveInt = 512
    script_timeout: PositiveFloat = 600
