import calendar
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from mcp_tools import ToolError
from toolpacks.time.moments import (
    DATE_ERRORS,
    TIME_ERRORS,
    ZONE_ERRORS,
    near_zones,
    pack,
    read_date,
    read_time,
    show,
    within_calendar,
    zone_named,
)


@pack.tool(
    risk="read",
    examples=["what time is it in Tokyo", "what is today's date", "current Unix timestamp"],
    errors=ZONE_ERRORS,
)
def now(zone: str = "local") -> dict[str, Any]:
    """Get the current date, time and weekday, here or in any time zone.

    For some other moment, use convert.

    Args:
        zone: An IANA name such as "Asia/Tokyo", "UTC", an offset such as "+05:30", or "local"
            for the zone of the machine that runs this tool.
    """
    return show(read_time("now", zone_named(zone)))


@pack.tool(
    risk="read",
    examples=[
        "what is 3pm New York time in London",
        "when is the meeting for colleagues in other time zones",
        "turn a Unix epoch timestamp into a date",
    ],
    errors=TIME_ERRORS,
)
def convert(
    time: str,
    to_zones: Annotated[list[str], Field(min_length=1, max_length=50)],
    from_zone: str | None = None,
) -> dict[str, Any]:
    """Convert a time between time zones, or to and from a Unix timestamp.

    Daylight saving is applied for that date. For the present moment, use now.

    Args:
        time: "2026-03-14T15:30", with an offset or not; "15:30" for today; or a Unix timestamp
            in seconds (9-10 digits, or any after "@") or milliseconds (12-13 digits).
        to_zones: IANA names such as "Europe/London", "UTC", offsets or "local".
        from_zone: The zone that the time is in. Needed unless it has an offset or is a timestamp.
    """
    moment = read_time(time, zone_named(from_zone) if from_zone else None)
    if moment.tzinfo is None:
        raise ToolError(
            "UNKNOWN_ZONE", f"Nothing says which zone {time!r} is in.", next="Give from_zone."
        )
    with within_calendar():
        converted = [show(moment.astimezone(zone_named(zone))) for zone in to_zones]
    return {"from": show(moment), "to": converted}


@pack.tool(
    risk="read",
    examples=["which time zones does Australia have", "UTC offset of Lisbon"],
    errors={"UNKNOWN_ZONE": "No zone or country has a name like that."},
)
def find_zones(place: Annotated[str, Field(min_length=2)]) -> dict[str, Any]:
    """Look up the IANA time zone names of a country or major city, with their present offsets.

    Use it to get the name of a zone for now, convert or any other time tool.

    Args:
        place: A country's English name or two-letter code, or a city that a zone is named after.
    """
    if not (names := near_zones(place)):
        raise ToolError(
            "UNKNOWN_ZONE",
            f"No zone is named after {place[:80]!r}.",
            next="Search for its country: only one city in each zone lends its name.",
        )
    times = {name: datetime.now(zone_named(name)).isoformat(timespec="seconds") for name in names}
    return {"zones": [{"zone": name, "offset": time[-6:]} for name, time in times.items()]}


@pack.tool(
    risk="read",
    examples=["what day of the week was 20 July 1969", "which week number", "is 2100 a leap year"],
    errors=DATE_ERRORS,
)
def describe_date(date: str) -> dict[str, Any]:
    """Get a date's weekday, ISO week number, quarter, day of the year and leap-year status.

    For whether it is a public holiday, use list_holidays.

    Args:
        date: Such as "2026-03-14", in the Gregorian calendar.
    """
    day = read_date(date)
    week = day.isocalendar()
    return show(day) | {
        "iso_week": f"{week.year}-W{week.week:02}",
        "quarter": (day.month + 2) // 3,
        "day_of_year": day.timetuple().tm_yday,
        "days_in_month": calendar.monthrange(day.year, day.month)[1],
        "leap_year": calendar.isleap(day.year),
    }
