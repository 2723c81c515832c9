"""The pack, and how its tools read and write dates, times and time zones.

A time that a zone skips or repeats is never guessed.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from difflib import get_close_matches
from fractions import Fraction
from functools import cache
from importlib.resources import files
from typing import Any, Literal, get_args
from zoneinfo import ZoneInfo

from mcp_tools import ToolError, ToolPack

pack = ToolPack("time", "Current time, time zones, date arithmetic, business days and schedules.")

Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)

ZONE_ERRORS = {"UNKNOWN_ZONE": "A time zone is unknown, or is an abbreviation such as CST."}
_OFFSET = re.compile(r"(?:utc|gmt)?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?")

DATE_ERRORS = {"INVALID_TIME": "A date or time cannot be read, or is outside the years 1 to 9999."}
TIME_ERRORS = {
    **DATE_ERRORS,
    **ZONE_ERRORS,
    "NONEXISTENT_TIME": "The clocks skip that time in that zone.",
    "AMBIGUOUS_TIME": "The clocks pass that time twice in that zone.",
}
_CLOCK = r"\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?"
_DATE_AND_TIME_IN_DIGITS = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d[0-5]\d"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def read_date(text: str) -> date:
    with _readable(text):
        return date.fromisoformat(text.strip())


def is_date(text: str) -> bool:
    return re.fullmatch(r"\d{4}-\d\d-\d\d", text.strip()) is not None


def read_time(text: str, zone: tzinfo | None) -> datetime:
    """A moment, in `zone` if there is one. It is naive if neither the text nor `zone` places it."""
    text = re.sub(r"(^|[T ])(\d:)", r"\g<1>0\2", text.strip().upper())  # 9:30 is 09:30.
    with _readable(text):
        if re.search(r"\.\d{6}0*[1-9]", text):
            raise ValueError("it is finer than a microsecond, so round it to six decimals")
        if text == "NOW":
            moment = datetime.now(UTC).replace(microsecond=0)
        elif re.fullmatch(r"(\d{9,10}|@-?\d+)(\.\d+)?", text):
            microseconds = Fraction(text.removeprefix("@")) * 1_000_000
            moment = _EPOCH + timedelta(microseconds=int(microseconds))
        elif re.fullmatch(_DATE_AND_TIME_IN_DIGITS, text):
            raise ValueError(f"it may be a date and time, or the timestamp @{text[:9]}.{text[9:]}")
        elif re.fullmatch(r"\d{12,13}", text):
            moment = _EPOCH + timedelta(milliseconds=int(text))
        elif re.fullmatch(_CLOCK, text):
            clock = time.fromisoformat(text)
            moment = datetime.combine(datetime.now(clock.tzinfo or zone).date(), clock)
        elif re.fullmatch(rf"\d{{4}}-\d\d-\d\d([T ]{_CLOCK})?", text):
            moment = datetime.fromisoformat(text)
        else:
            raise ValueError("it is in no known form")
        if zone is None:
            return moment
        return moment.astimezone(zone) if moment.tzinfo else place(moment, zone)


def readings(wall: datetime, zone: tzinfo) -> list[datetime]:
    """The moments at which the zone's clocks show this time: one, or none or two at a change."""
    first, second = (wall.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    before, after = first.utcoffset() or timedelta(), second.utcoffset() or timedelta()
    if before == after:
        return [first]
    return [first, second] if before > after else []


def place(wall: datetime, zone: tzinfo) -> datetime:
    """The one moment at which the zone's clocks show this time."""
    moments = readings(wall, zone)
    if len(moments) == 1:
        return moments[0]
    options = sorted(wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    texts = [option.astimezone(zone).isoformat() for option in options]
    if moments:
        code, fault = "AMBIGUOUS_TIME", "happens twice"
    else:
        code, fault = "NONEXISTENT_TIME", "does not exist"
    raise ToolError(
        code,
        f"{wall.isoformat()} {fault} in {zone}, because the clocks change.",
        next=f"Ask which is meant, {texts[0]} or {texts[1]}, and go on with that, offset included.",
        details={"options": texts},
    )


def in_seconds(span: timedelta) -> int | float | str:
    """Exact seconds, as text where they have more digits than a float holds."""
    seconds = Decimal(span // timedelta(microseconds=1)).scaleb(-6)
    if not span.microseconds:
        return int(seconds)
    return float(seconds) if Decimal(repr(float(seconds))) == seconds else str(seconds)


def show(moment: date) -> dict[str, Any]:
    weekday = WEEKDAYS[moment.weekday()]
    if not isinstance(moment, datetime):
        return {"date": moment.isoformat(), "weekday": weekday}
    shown: dict[str, Any] = {"time": moment.isoformat(), "weekday": weekday}
    if moment.tzinfo:
        unix = in_seconds(moment - _EPOCH)
        shown |= {"zone": str(moment.tzinfo), "abbreviation": moment.tzname(), "unix": unix}
    return shown


@contextmanager
def _readable(text: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise ToolError(
            "INVALID_TIME",
            f"Cannot use {text[:80]!r}: {str(error)[:120]}.",
            next="Write a date as 2026-03-14, and a time as 2026-03-14T15:30, in 24 hours.",
        ) from None


@contextmanager
def within_calendar() -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError):
        raise ToolError(
            "INVALID_TIME", "The result is outside the years 1 to 9999.", next="Use a shorter span."
        ) from None


def zone_named(name: str) -> tzinfo:
    """An IANA zone, its city alone, an offset such as UTC+5:30, or "local"."""
    key = _fold(name)
    if key in ("utc", "gmt", "z"):
        return UTC
    if key == "local":
        from tzlocal import get_localzone

        return get_localzone()
    if offset := _OFFSET.fullmatch(key):
        span = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(span if offset[1] == "+" else -span)
    found = _zones().get(key, [])
    if len(found) == 1:
        return ZoneInfo(found[0])
    raise ToolError(
        "UNKNOWN_ZONE",
        f"{name[:80]!r} does not name one time zone.",
        next="Use an IANA name such as America/New_York; find_zones lists them. An abbreviation "
        "such as EST or IST does not say which place is meant, or whether it keeps summer time.",
        details={"near": found or near_zones(name)[:5]},
    )


def near_zones(query: str) -> list[str]:
    """The zones of a country, or those with a name like the query."""
    key = _fold(query[:80])
    countries = {code: _fold(name) for code, name, *_ in _table("iso3166.tab")}
    code = {"uk": "GB", "united_kingdom": "GB", "usa": "US"}.get(key, key.upper())
    codes = [c for c, name in countries.items() if c == code or name == key] or [
        c for c, name in countries.items() if key in re.findall(r"[^\W_]+", name)
    ]
    in_country = [zone for country, _, zone, *_ in _table("zone.tab") if country in codes]
    named = [name for name in _zones() if f"/{key}" in f"/{name}"]
    names = named or get_close_matches(key, _zones(), 5, 0.85)
    return in_country or sorted({zone for name in names for zone in _zones()[name]})


@cache
def _zones() -> dict[str, list[str]]:
    """Zones by full name and by city. Old names in capitals, such as EST, are left out."""
    names = files("tzdata").joinpath("zones").read_text("utf-8").split()
    cities = defaultdict(list)
    for _, _, zone, *_ in _table("zone.tab"):
        cities[_fold(zone.rpartition("/")[2])].append(zone)
    return cities | {_fold(name): [name] for name in names if not name.isupper()}


@cache
def _table(name: str) -> list[list[str]]:
    lines = files("tzdata.zoneinfo").joinpath(name).read_text("utf-8").splitlines()
    return [line.split("\t") for line in lines if not line.startswith("#")]


def _fold(name: str) -> str:
    return name.strip().lower().replace(" ", "_")
