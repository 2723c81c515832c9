import time
from datetime import datetime

import pytest

from mcp_tools import Caller
from tests.support import error, gateway, value
from toolpacks.time import pack

NEW_YORK = "America/New_York"


async def test_now(call):
    before = int(time.time())
    tokyo, local = await call("time__now", zone="tokyo"), await call("time__now")
    assert (tokyo["zone"], tokyo["time"][-6:]) == ("Asia/Tokyo", "+09:00")
    assert before <= datetime.fromisoformat(local["time"]).timestamp() <= time.time()


@pytest.mark.parametrize(
    ("moment", "source", "target", "expected"),
    [
        ("2026-01-15T15:00", NEW_YORK, "Europe/London", "2026-01-15T20:00:00+00:00"),
        ("2026-03-15 15:00", "new york", "europe/london", "2026-03-15T19:00:00+00:00"),
        ("2026-11-01T01:30-05:00", NEW_YORK, "UTC", "2026-11-01T06:30:00+00:00"),
        ("2026-01-01T00:00Z", None, "UTC+5:45", "2026-01-01T05:45:00+05:45"),
        ("1700000000", None, "UTC", "2023-11-14T22:13:20+00:00"),
        ("1700000000500", None, "-03:00", "2023-11-14T19:13:20.500000-03:00"),
        ("@-1", None, "UTC", "1969-12-31T23:59:59+00:00"),
        ("9:00", "UTC", "UTC", "T09:00:00+00:00"),
        ("15:00", "UTC", "Asia/Kolkata", "T20:30:00+05:30"),
    ],
)
async def test_convert(call, moment, source, target, expected):
    answer = await call("time__convert", time=moment, from_zone=source, to_zones=[target])
    assert answer["to"][0]["time"].endswith(expected)
    assert answer["to"][0]["unix"] == answer["from"]["unix"]


@pytest.mark.parametrize(
    ("moment", "code", "options"),
    [
        ("2026-03-08T02:30", "NONEXISTENT_TIME", ["01:30:00-05:00", "03:30:00-04:00"]),
        ("2026-11-01T01:30", "AMBIGUOUS_TIME", ["01:30:00-04:00", "01:30:00-05:00"]),
    ],
)
async def test_a_skipped_or_repeated_time_is_never_guessed(fail, moment, code, options):
    day_before = f"{moment[:4]}-{'03-07' if '-03-' in moment else '10-31'}{moment[10:]}"
    for refusal in (
        await fail("time__convert", time=moment, from_zone=NEW_YORK, to_zones=["UTC"]),
        await fail("time__add", start=day_before, days=1, zone=NEW_YORK),
        await fail("time__difference", start=moment, end="2027-01-01", zone=NEW_YORK),
    ):
        assert refusal["code"] == code
        assert [option[11:] for option in refusal["details"]["options"]] == options


@pytest.mark.parametrize("zone", ["EST", "IST", "CET", "Mars/Olympus", "../zone.tab", "", None])
async def test_a_zone_is_never_guessed(fail, zone):
    error = await fail("time__convert", time="2026-07-01T12:00", from_zone=zone, to_zones=["UTC"])
    assert error["code"] == "UNKNOWN_ZONE"


async def test_a_misspelt_zone_gets_near_names(fail):
    assert "Europe/London" in (await fail("time__now", zone="Europe/Londn"))["details"]["near"]


@pytest.mark.parametrize(
    "moment", ["03/04/2026", "2026-02-30", "2026-03-08+02:00", "20260308", "@" + "9" * 30, "soon"]
)
async def test_an_unclear_time_is_refused(fail, moment):
    error = await fail("time__convert", time=moment, from_zone="UTC", to_zones=["UTC"])
    assert error["code"] == "INVALID_TIME"


@pytest.mark.parametrize("place", ["India", "IN", "kolkata"])
async def test_find_zones(call, place):
    answer = await call("time__find_zones", place=place)
    assert answer == {"zones": [{"zone": "Asia/Kolkata", "offset": "+05:30"}]}


async def test_find_zones_says_when_it_knows_no_such_place(fail):
    assert (await fail("time__find_zones", place="Xanadu"))["code"] == "UNKNOWN_ZONE"


async def test_describe_date(call):
    assert await call("time__describe_date", date="2024-12-31") == {
        "date": "2024-12-31",
        "weekday": "tuesday",
        "iso_week": "2025-W01",
        "quarter": 4,
        "day_of_year": 366,
        "days_in_month": 31,
        "leap_year": True,
    }


@pytest.mark.parametrize(
    ("start", "amounts", "expected"),
    [
        ("2026-01-01", {"days": 90}, "2026-04-01"),
        ("2026-01-01", {"weeks": -1}, "2025-12-25"),
        ("2026-01-01", {"hours": 1.5}, "2026-01-01T01:30:00"),
        ("2026-03-07T12:00", {"days": 1, "zone": NEW_YORK}, "2026-03-08T12:00:00-04:00"),
        ("2026-03-07T12:00", {"hours": 24, "zone": NEW_YORK}, "2026-03-08T13:00:00-04:00"),
        ("2026-11-01T01:30-04:00", {"hours": 1, "zone": NEW_YORK}, "2026-11-01T01:30:00-05:00"),
    ],
)
async def test_add(call, start, amounts, expected):
    answer = await call("time__add", start=start, **amounts)
    assert answer.get("date", answer.get("time")) == expected
    assert "note" not in answer


async def test_add_says_when_a_month_is_too_short(call):
    answer = await call("time__add", start="2024-01-31", months=1)
    assert answer["date"] == "2024-02-29"
    assert "no day 31" in answer["note"]


async def test_add_stays_within_the_calendar(fail):
    assert (await fail("time__add", start="2026-01-01", years=9_000))["code"] == "INVALID_TIME"


async def test_difference_gives_an_age(call):
    answer = await call("time__difference", start="1990-05-17", end="2026-05-16")
    assert answer["calendar"] == {"years": 35, "months": 11, "days": 29}
    assert answer["whole_days"] == 13_148


async def test_difference_counts_the_hours_that_really_pass(call):
    answer = await call("time__difference", start="2026-03-09", end="2026-03-08", zone=NEW_YORK)
    assert (answer["whole_days"], answer["total_hours"]) == (-1, -23)


async def test_difference_does_not_guess_a_missing_offset(fail):
    error = await fail("time__difference", start="2026-01-01T00:00Z", end="2026-01-02T00:00")
    assert error["code"] == "UNKNOWN_ZONE"


@pytest.mark.parametrize(
    ("start", "end", "options", "expected"),
    [
        ("2026-07-01", "2026-07-31", {}, 23),
        ("2026-07-31", "2026-07-01", {}, -23),
        ("2026-07-01", "2026-07-31", {"country": "us"}, 22),
        ("2026-07-01", "2026-07-31", {"weekend": ["sunday"], "days_off": ["2026-07-02"]}, 26),
        ("2026-01-06", "2026-01-06", {"country": "DE-BY"}, 0),
        ("2026-01-06", "2026-01-06", {"country": "DE-BE"}, 1),
        ("2026-07-05", "2026-07-05", {"country": "SA"}, 1),  # A Sunday.
        ("2024-02-04", "2024-02-04", {"country": "CN"}, 1),  # A Sunday worked for the New Year.
    ],
)
async def test_count_business_days(call, start, end, options, expected):
    answer = await call("time__count_business_days", start=start, end=end, **options)
    assert answer["business_days"] == expected


async def test_add_business_days_names_the_holidays_it_skips(call):
    answer = await call("time__add_business_days", start="2026-12-24", days=1, country="GB-ENG")
    assert answer["date"] == "2026-12-29"
    assert list(answer["skipped"]) == ["2026-12-25", "2026-12-28"]
    back = await call("time__add_business_days", start="2026-03-02", days=-1)
    assert back["date"] == "2026-02-27"


async def test_list_holidays(call):
    answer = await call("time__list_holidays", country="DE", year=2026)
    unity_day = {"date": "2026-10-03", "weekday": "saturday", "name": "German Unity Day"}
    assert unity_day in answer["holidays"]
    assert "BY" in answer["regions"]


@pytest.mark.parametrize(
    ("country", "year"), [("Narnia", 2026), ("DE-XX", 2026), ("DE", 1500), ("IN", 2090)]
)
async def test_unknown_holidays_are_an_error_and_not_an_empty_list(fail, country, year):
    error = await fail("time__list_holidays", country=country, year=year)
    assert error["code"] == "UNKNOWN_CALENDAR"


async def test_cron_runs(call):
    answer = await call("time__cron_runs", expression="30 9 * * MON-FRI", after="2026-01-02T09:30")
    assert answer["runs"][:2] == ["2026-01-05T09:30:00+00:00", "2026-01-06T09:30:00+00:00"]
    assert "Monday" in answer["meaning"]
    assert "note" not in answer


async def test_cron_says_what_a_clock_change_does(call):
    answer = await call(
        "time__cron_runs", expression="30 2 * * *", after="2026-03-08", zone=NEW_YORK
    )
    assert answer["runs"][0] == "2026-03-08T03:00:00-04:00"
    assert "clocks change" in answer["note"]


@pytest.mark.parametrize("expression", ["* * *", "61 * * * *", "0 0 31 2 *", "@reboot", ""])
async def test_a_bad_cron_expression_is_refused(fail, expression):
    assert (await fail("time__cron_runs", expression=expression))["code"] == "INVALID_SCHEDULE"


@pytest.mark.parametrize(
    ("start", "rule", "expected"),
    [
        ("2026-01-31", {"every": "month"}, "01-31 02-28 03-31"),
        (
            "2026-01-05",
            {"every": "week", "interval": 2, "weekdays": ["tuesday"]},
            "01-06 01-20 02-03",
        ),
        (
            "2026-01-07",
            {"every": "week", "interval": 2, "weekdays": ["tuesday"]},
            "01-13 01-27 02-10",
        ),
        ("2026-01-01", {"every": "month", "weekdays": ["friday"], "nth": -1}, "01-30 02-27 03-27"),
        ("2026-01-20", {"every": "month", "weekdays": ["monday"], "nth": 1}, "02-02 03-02 04-06"),
        ("2026-11-01", {"every": "year", "weekdays": ["thursday"], "nth": 4}, "11-26 11-25 11-23"),
        ("2026-01-02", {"every": "day", "weekdays": ["monday", "friday"]}, "01-02 01-05 01-09"),
    ],
)
async def test_recurring_dates(call, start, rule, expected):
    answer = await call("time__recurring_dates", start=start, count=3, **rule)
    assert " ".join(day["date"][5:] for day in answer["dates"]) == expected


async def test_a_recurring_time_that_the_clocks_skip_is_marked(call):
    answer = await call(
        "time__recurring_dates", start="2026-03-07T02:30", every="day", count=3, zone=NEW_YORK
    )
    before, skipped, after = answer["dates"]
    assert (before["time"][-14:], after["time"][-14:]) == ("02:30:00-05:00", "02:30:00-04:00")
    assert "skip" in skipped["problem"]


async def test_nth_needs_weekdays_and_a_month(fail):
    error = await fail("time__recurring_dates", start="2026-01-01", every="week", nth=1)
    assert error["code"] == "INVALID_SCHEDULE"


async def test_working_days_need_a_region_where_none_keeps_only_the_nationwide_ones(call, fail):
    easter = {"start": "2027-03-25", "days": 1}
    assert "GB-ENG" in (await fail("time__add_business_days", country="UK", **easter))["next"]
    found = await call("time__add_business_days", country="GB-ENG", **easter)
    assert found["date"] == "2027-03-30"


async def test_no_digit_of_a_time_is_lost(call):
    async def converted(time):
        return (await call("time__convert", time=time, to_zones=["UTC"]))["from"]

    assert (await converted("1700000000123"))["unix"] == 1700000000.123
    assert (await converted("2023-11-14T22:13:20.123456000Z"))["unix"] == 1700000000.123456
    assert (await converted("9999999999.000001"))["time"].endswith(":39.000001+00:00")
    assert (await converted("@-0.5"))["time"] == "1969-12-31T23:59:59.500000+00:00"
    span = await call("time__difference", start="0001-01-01", end="9001-01-01T00:00:00.000001")
    assert span["total_seconds"] == "284012524800.000001"
    span = await call("time__difference", start="2026-01-01", end="2026-01-01T00:00:00.0009")
    assert span["total_hours"] == 2.5e-7


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"start": "2026-03-14T15:30:00.123456789Z"}, "microsecond"),
        ({"start": "1700000000.123456789"}, "microsecond"),
        ({"start": "2026-03-14T15:30", "seconds": 1e-7}, "microsecond"),
        ({"start": "202603141530"}, "@202603141.530"),
    ],
)
async def test_a_time_that_would_be_cut_or_misread_is_refused(fail, arguments, cause):
    assert cause in (await fail("time__add", **arguments))["message"]


async def test_a_servers_zone_is_not_taken_for_its_callers():
    async with gateway(pack) as opened:

        def until(end, **more):
            arguments = {"start": "now", "end": end, **more}
            return opened.call("time__difference", arguments, caller=Caller("token:ann", "user"))

        assert error(await until("2999-12-25"))["code"] == "UNKNOWN_ZONE"
        assert value(await until("2999-12-25", zone="Asia/Tokyo"))["whole_days"] > 0
        assert value(await until("2999-12-25T00:00Z"))["whole_days"] > 0
