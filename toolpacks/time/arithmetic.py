from datetime import UTC, datetime, timedelta
from typing import Any

from mcp_tools import Context, ToolError
from toolpacks.time.moments import (
    TIME_ERRORS,
    in_seconds,
    is_date,
    pack,
    place,
    read_time,
    show,
    within_calendar,
    zone_named,
)


@pack.tool(
    risk="read",
    examples=[
        "what date is 90 days from today",
        "three months before the deadline",
        "when do I land after a 14 hour flight",
    ],
    errors=TIME_ERRORS,
)
def add(
    start: str,
    years: int = 0,
    months: int = 0,
    weeks: int = 0,
    days: int = 0,
    hours: float = 0,
    minutes: float = 0,
    seconds: float = 0,
    zone: str | None = None,
) -> dict[str, Any]:
    """Add a duration to a date or time, or subtract one with negative amounts.

    Years, months, weeks and days move the calendar and keep the time of day; hours, minutes and
    seconds then pass as real time. To skip weekends and holidays, use add_business_days.

    Args:
        start: "2026-03-14", "2026-03-14T15:30" with an offset or not, or "now".
        years: Calendar years.
        months: Calendar months. A day that the new month lacks becomes its last day.
        weeks: Weeks of seven days.
        days: Calendar days, which last 23 or 25 hours when the clocks change.
        hours: Elapsed hours.
        minutes: Elapsed minutes.
        seconds: Elapsed seconds.
        zone: The IANA zone whose daylight saving applies. Without it none does, except that
            "now" is local.
    """
    from dateutil.relativedelta import relativedelta

    if round(seconds, 9) != round(seconds, 6):
        message = "The seconds are finer than a microsecond."
        raise ToolError("INVALID_TIME", message, next="Round them to six decimals.")
    dates_only = is_date(start) and not (hours or minutes or seconds)
    [moment] = _read(start, zone=None if dates_only else zone)
    with within_calendar():
        wall = moment.replace(tzinfo=None) + relativedelta(years=years, months=months)
        shortened = wall.day != moment.day
        note = {"note": f"That month has no day {moment.day}, so its last day was used."}
        if years or months or weeks or days:
            wall += timedelta(weeks=weeks, days=days)
            moment = place(wall, moment.tzinfo) if moment.tzinfo else wall
        elapsed = timedelta(hours=hours, minutes=minutes, seconds=seconds)
        end = _in_utc(moment) + elapsed
        end = end.astimezone(moment.tzinfo) if moment.tzinfo else end
    return show(end.date() if dates_only else end) | (note if shortened else {})


@pack.tool(
    risk="read",
    examples=[
        "how many days until Christmas",
        "how old is someone born on 17 May 1990",
        "hours between two timestamps",
    ],
    errors=TIME_ERRORS,
)
def difference(ctx: Context, start: str, end: str, zone: str | None = None) -> dict[str, Any]:
    """Measure the time between two dates or times: an age, a countdown or a duration.

    It gives whole years, months and days by the calendar, and the totals that really pass, all
    negative if end is earlier. To leave out weekends and holidays, use count_business_days.

    Args:
        start: "2026-03-14" (its midnight), "2026-03-14T15:30" with an offset or not, or "now".
        end: In the same forms. The end day itself is not counted.
        zone: The IANA zone of times without an offset. Without it no daylight saving applies,
            except that "now" is local.
    """
    from dateutil.relativedelta import relativedelta

    if ctx.caller.id != "local" and zone is None and _is_now(start) != _is_now(end):
        # On a server, the machine's zone says nothing of where the caller's date begins.
        other = read_time(end if _is_now(start) else start, None)
        if other.tzinfo is None:
            message = "Nothing says which zone the other time is in."
            raise ToolError("UNKNOWN_ZONE", message, next="Give the user's zone.")
    first, last = _read(start, end, zone=zone)
    if (first.tzinfo is None) != (last.tzinfo is None):
        raise ToolError(
            "UNKNOWN_ZONE", "Only one of the times has an offset.", next="Give the other's zone."
        )
    with within_calendar():
        elapsed = _in_utc(last) - _in_utc(first)
        last = last.astimezone(first.tzinfo) if first.tzinfo else last
        since, until = first.replace(tzinfo=None), last.replace(tzinfo=None)
        span = relativedelta(until, since)
    return {
        "calendar": {"years": span.years, "months": span.months, "days": span.days},
        "whole_days": int((until - since) / timedelta(days=1)),
        "dates_apart": (until.date() - since.date()).days,
        "total_hours": elapsed / timedelta(hours=1),
        "total_seconds": in_seconds(elapsed),
    }


def _read(*texts: str, zone: str | None) -> list[datetime]:
    if zone is None and any(map(_is_now, texts)):
        zone = "local"
    return [read_time(text, zone_named(zone) if zone else None) for text in texts]


def _is_now(text: str) -> bool:
    return text.strip().lower() == "now"


def _in_utc(moment: datetime) -> datetime:
    """The moment in UTC, if it has a zone. Within one zone, Python's arithmetic ignores offsets."""
    return moment.astimezone(UTC) if moment.tzinfo else moment
