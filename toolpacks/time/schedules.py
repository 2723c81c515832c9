from datetime import UTC, datetime, tzinfo
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import Field

from mcp_tools import ToolError
from toolpacks.time.moments import (
    DATE_ERRORS,
    TIME_ERRORS,
    WEEKDAYS,
    ZONE_ERRORS,
    Weekday,
    is_date,
    pack,
    read_time,
    readings,
    show,
    within_calendar,
    zone_named,
)

Count = Annotated[int, Field(ge=1, le=500)]
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@pack.tool(
    risk="read",
    examples=["when does this cron job run next", "explain the crontab line */15 9-17 * * 1-5"],
    errors=TIME_ERRORS | {"INVALID_SCHEDULE": "The cron expression is malformed or never runs."},
)
def cron_runs(
    expression: Annotated[str, Field(max_length=500)],
    zone: str = "UTC",
    after: str = "now",
    count: Count = 5,
) -> dict[str, Any]:
    """Explain a cron expression in words, and list the next times that it runs.

    It follows Debian's cron. For meetings and other calendar events, use recurring_dates.

    Args:
        expression: Five fields (minute, hour, day of month, month, day of week), such as
            "30 9 * * MON-FRI"; six, with seconds first; or a nickname such as "@daily".
        zone: The IANA zone that the schedule runs in.
        after: List the runs after this time, such as "2026-03-14T15:30".
        count: How many runs to list.
    """
    from cronsim import CronSim, CronSimError

    start = read_time(after, zone_named(zone))
    try:
        cron = CronSim(_NICKNAMES.get(expression.strip().lower(), expression), start)
    except CronSimError as error:
        raise _invalid(f"{error}.", 'Write five fields, such as "30 9 * * MON-FRI".') from None
    with within_calendar():
        runs = list(islice((run for run in cron if run.astimezone(UTC) > start), count))
    if not runs:
        raise _invalid("It does not run in the next 50 years.", "Check its day and month.")
    answer = {"meaning": cron.explain(), "zone": zone, "runs": [run.isoformat() for run in runs]}
    if len({moment.utcoffset() for moment in (start, *runs)}) > 1:
        answer["note"] = (
            "The clocks change in this period. A five-field job at a fixed time runs right after a "
            "skipped hour, and once in a repeated one; others follow the clock. Schedulers differ."
        )
    return answer


@pack.tool(
    risk="read",
    examples=[
        "dates of a meeting every other Tuesday",
        "last Friday of each month",
        "upcoming monthly billing dates",
    ],
    errors=DATE_ERRORS | ZONE_ERRORS | {"INVALID_SCHEDULE": "The options do not go together."},
)
def recurring_dates(
    start: str,
    every: Literal["day", "week", "month", "year"],
    interval: Annotated[int, Field(ge=1, le=1_000)] = 1,
    weekdays: list[Weekday] | None = None,
    nth: Literal[1, 2, 3, 4, 5, -1, -2] | None = None,
    count: Count = 10,
    zone: str | None = None,
) -> dict[str, Any]:
    """List the dates of a repeating event, such as every second Tuesday or each month's end.

    A month that lacks the start's day gets its last day. For a crontab line, use cron_runs.

    Args:
        start: The earliest date, "2026-03-14", or local time, "2026-03-14T15:30".
        every: The period that repeats. Weeks begin on Monday.
        interval: 2 for every other period, and so on, counted from the first date listed.
        weekdays: Only these days of each period. With "year", within the start's month.
        nth: Only this one of those weekdays in the month: 2 for the second, -1 for the last.
        count: How many dates to list.
        zone: The IANA zone whose clock the event keeps. An occurrence at a time that the clocks
            skip or repeat is marked, not moved.
    """
    from dateutil import relativedelta, rrule

    if nth and not (weekdays and every in ("month", "year")):
        raise _invalid("nth picks a weekday of a month.", 'Give weekdays, and every="month".')
    place = zone_named(zone) if zone else None
    first = read_time(start, None)
    with within_calendar():
        if first.tzinfo:
            place = place or first.tzinfo
            first = first.astimezone(place).replace(tzinfo=None)
        if weekdays:
            frequency = "DAILY" if every == "day" else f"{every.upper()}LY"
            rule = rrule.rrule(
                getattr(rrule, frequency),
                first,
                wkst=rrule.MO,
                byweekday=[WEEKDAYS.index(day) for day in weekdays],
                bymonth=first.month if every == "year" else None,
                bysetpos=nth,
            )
            # Periods count from the first date: "every other Tuesday" begins with the next one.
            rule = rule.replace(dtstart=next(iter(rule), first), interval=interval)
            walls = list(islice(rule, count))
        else:
            period: dict[str, Any] = {f"{every}s": interval}
            walls = [first + relativedelta.relativedelta(**period) * n for n in range(count)]
        dates = [
            show(wall.date()) if is_date(start) else _occurrence(wall, place) for wall in walls
        ]
    return {"dates": dates}


def _occurrence(wall: datetime, zone: tzinfo | None) -> dict[str, Any]:
    match readings(wall, zone) if zone else [wall]:
        case [moment]:
            return show(wall) | {"time": moment.isoformat()}
        case []:
            return show(wall) | {"problem": "The clocks skip this time."}
        case both:
            options = [moment.isoformat() for moment in both]
            return show(wall) | {"problem": "This time happens twice.", "options": options}


def _invalid(message: str, next: str) -> ToolError:
    return ToolError("INVALID_SCHEDULE", message, next=next)
