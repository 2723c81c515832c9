import warnings
from datetime import date, timedelta
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from mcp_tools import ToolError
from toolpacks.time.moments import (
    DATE_ERRORS,
    WEEKDAYS,
    Weekday,
    pack,
    read_date,
    show,
    within_calendar,
)

if TYPE_CHECKING:
    from holidays import HolidayBase

_MAX_DAYS = 36_600
_ONLY_REGIONAL = ("AU", "CH", "GB")
Weekend = Annotated[list[Weekday], Field(max_length=6)]
_HOLIDAY_ERRORS = {"UNKNOWN_CALENDAR": "No holidays are known for that country, region or year."}


@pack.tool(
    risk="read",
    examples=["how many working days are there in March", "weekdays between two dates"],
    errors=DATE_ERRORS | _HOLIDAY_ERRORS | {"TOO_LARGE": "The dates are over 100 years apart."},
)
def count_business_days(
    start: str,
    end: str,
    country: str | None = None,
    weekend: Weekend | None = None,
    days_off: list[str] | None = None,
) -> dict[str, Any]:
    """Count the working days from one date to another, both included.

    For all calendar days, use difference; to find a due date, add_business_days.

    Args:
        start: The first day, such as "2026-03-02".
        end: The last day. If it is earlier, the count is negative.
        country: Whose public holidays to skip: an ISO code such as "US", or with a region, such as
            "DE-BY" or "GB-ENG". If left out, none are skipped.
        weekend: The weekly days off. If left out, the country's, or Saturday and Sunday.
        days_off: Further dates to skip.
    """
    since, until = read_date(start), read_date(end)
    span = abs((until - since).days)
    if span > _MAX_DAYS:
        raise ToolError("TOO_LARGE", "The dates are over 100 years apart.", next="Count in parts.")
    calendar = _Calendar(country, weekend, days_off)
    count = sum(calendar.works(min(since, until) + timedelta(n)) for n in range(span + 1))
    return {"business_days": count if since <= until else -count, "skipped": calendar.skipped}


@pack.tool(
    risk="read",
    examples=["delivery date in 10 business days", "next working day after the holiday"],
    errors=DATE_ERRORS | _HOLIDAY_ERRORS,
)
def add_business_days(
    start: str,
    days: Annotated[int, Field(ge=-5_000, le=5_000)],
    country: str | None = None,
    weekend: Weekend | None = None,
    days_off: list[str] | None = None,
) -> dict[str, Any]:
    """Find the date that is some working days after or before another, such as a due date.

    For calendar days, use add; for the number between two dates, count_business_days.

    Args:
        start: Such as "2026-03-02". It is not counted itself.
        days: Working days to move; negative for earlier.
        country: Whose public holidays to skip: an ISO code such as "US", or with a region, such as
            "DE-BY" or "GB-ENG". If left out, none are skipped.
        weekend: The weekly days off. If left out, the country's, or Saturday and Sunday.
        days_off: Further dates to skip.
    """
    calendar, day, left = _Calendar(country, weekend, days_off), read_date(start), abs(days)
    with within_calendar():
        while left:
            day += timedelta(1 if days > 0 else -1)
            left -= calendar.works(day)
    return show(day) | {"skipped": calendar.skipped}


@pack.tool(
    risk="read",
    examples=["public holidays in Germany next year", "when is Thanksgiving", "bank holidays"],
    errors=_HOLIDAY_ERRORS,
)
def list_holidays(country: str, year: int) -> dict[str, Any]:
    """List the public holidays of a country or region in one year.

    To count or add working days around them, use count_business_days or add_business_days.

    Args:
        country: An ISO code such as "US", for nationwide holidays only, or with a region, such as
            "DE-BY" or "GB-ENG".
        year: Such as 2026. Governments may still change future years.
    """
    holidays = _holidays(country)
    _load_year(holidays, year)
    listed = [show(day) | {"name": name} for day, name in sorted(holidays.items())]
    regions = {} if holidays.subdiv else {"regions": list(holidays.subdivisions)}
    return {"holidays": listed, **regions}


class _Calendar:
    def __init__(
        self, country: str | None, weekend: list[Weekday] | None, days_off: list[str] | None
    ) -> None:
        self._holidays = _holidays(country) if country else None
        if self._holidays is not None:
            _require_region(self._holidays)
        self._weekend = weekend
        self._days_off = {read_date(day) for day in days_off or ()}
        self.skipped: dict[str, str] = {}
        """The holidays met on days that would otherwise be worked."""

    def works(self, day: date) -> bool:
        holiday = None
        if self._holidays is not None:
            _load_year(self._holidays, day.year)
            holiday = self._holidays.get(day)
        if self._is_weekend(day):
            return False
        if holiday or day in self._days_off:
            self.skipped[day.isoformat()] = holiday or "Day off"
            return False
        return True

    def _is_weekend(self, day: date) -> bool:
        if self._weekend is not None:
            return WEEKDAYS[day.weekday()] in self._weekend
        if self._holidays is None:
            return day.weekday() >= WEEKDAYS.index("saturday")
        # Some countries work a weekend day to make up for a long holiday.
        return self._holidays.is_weekend(day) and not self._holidays.is_working_day(day)


def _holidays(place: str) -> "HolidayBase":
    import holidays

    country, _, region = place.strip().upper().partition("-")
    known = holidays.list_supported_countries()
    regions = {name.upper(): name for name in known.get(country, [])}
    if country not in known or (region and region not in regions):
        raise ToolError(
            "UNKNOWN_CALENDAR",
            f"No holidays are known for {place[:80]!r}.",
            next="Use an ISO 3166 code such as US or DE-BY, or give the dates as days_off.",
            details={"regions": list(regions)} if regions else None,
        )
    # Where it lacks a year's lunar holidays, the library only warns and lists the others.
    warnings.filterwarnings("error", "Requested Holidays are available only")
    return holidays.country_holidays(country, regions.get(region), language="en_US")


def _require_region(holidays: "HolidayBase") -> None:
    if holidays.country in _ONLY_REGIONAL and not holidays.subdiv:
        raise ToolError(
            "UNKNOWN_CALENDAR",
            "Every region of that country has holidays that its nationwide list lacks.",
            next=f"Add the region, such as {holidays.country}-{holidays.subdivisions[0]}.",
            details={"regions": list(holidays.subdivisions)},
        )


def _load_year(holidays: "HolidayBase", year: int) -> None:
    fault = f"These holidays are known from {holidays.start_year} to {holidays.end_year} only."
    if holidays.start_year <= year <= holidays.end_year:
        try:
            holidays.get(date(year, 1, 1))
            return
        except UserWarning as warning:
            fault = str(warning)
    raise ToolError(
        "UNKNOWN_CALENDAR", fault, next="Keep to those years, or give the dates as days_off."
    )
