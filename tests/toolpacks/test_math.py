import json
import math
import random
import statistics

import pytest

from tests.support import error, text
from tests.toolpacks.conftest import run


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("0.1 + 0.2", "0.3"),
        ("2^3^2", "512"),
        ("-2^2 + 2^-1", "-3.5"),
        ("2**100 + 1", "1267650600228229401496703205377"),
        ("12345678901234567890.123456789 * 10", "123456789012345678901.23456789"),
        ("6 × 7 ÷ 2 − 1", "20"),
        ("1/3 * 3", "1"),
        ("-7 // 2 + 7.5 % 2", "-2.5"),
        ("sqrt(2.25) + sqrt(10^400) / 10^200", "2.5"),
        ("round(2.5) + round(1.005, 2) + round(-0.5)", "3.01"),
        ("comb(52, 5) + perm(4, 2) + factorial(3)", "2598978"),
        ("gcd(12, 18) * lcm(4, 6) + sum(1, 2) + max(1, 2) - min(3, 4)", "74"),
        ("10^9999", "1" + "0" * 9999),
    ],
    ids=lambda text: text[:30],
)
async def test_calculate_is_exact(call, expression, result):
    assert await call("math__calculate", expression=expression) == {"result": result, "exact": True}


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("sqrt(2)", "1.4142135623730950488"),
        ("-pi", "-3.1415926535897932385"),
        ("sin(pi)", "0"),
        ("sin(-1)", "-0.84147098480789650665"),
        ("sqrt(2)^2", "2"),
        ("floor(log(1000, 10))", "3"),
        ("(3*pi) // pi + (3*pi) % pi", "3"),
        ("cbrt(-27)", "-3"),
        ("(1e200 + sqrt(2)) - 1e200", "1.4142135623730950488"),
        ("log10(2^20000)", "6020.5999132796239043"),
        ("(1 + 1/10^12)^(10^12)", "2.7182818284576860944"),
        ("exp(-100)", "3.720075976020835963e-44"),
    ],
)
async def test_calculate_approximates_to_twenty_true_digits(call, expression, result):
    answer = await call("math__calculate", expression=expression)
    assert answer == {"result": result, "exact": False}


async def test_calculate_gives_a_repeating_decimal_as_a_fraction_too(call):
    answer = await call("math__calculate", expression="x / 3", variables={"x": 0.2})
    assert answer == {"result": "0.066666666666666666667", "exact": False, "fraction": "1/15"}


async def test_calculate_keeps_a_big_integer_variable(call):
    answer = await call("math__calculate", expression="n + 1", variables={"n": 10**20 + 1})
    assert answer["result"] == "100000000000000000002"


async def test_calculate_in_degrees(call):
    answer = await call("math__calculate", expression="sin(30) + atan2(1, 1)", angles="degrees")
    assert answer["result"] == "45.5"


REFUSED = {
    "TOO_LARGE": [
        *["9**9**9", "0.5^(10^99)", "1e999999999", "factorial(10^9)", "comb(10^9, 10^8)"],
        *["exp(exp(100))", "round(1, 10^9)", "10^9000 * 10^9000", "sinh(10^200)"],
        *["10^5000 * pi % 7", "(pi / 1e200)^4", "2^(10^400)"],
        "lcm(" + ",".join(f"10^9999+{n}" for n in range(160)) + ")",
        "sum(" + ",".join(f"1/(10^9999+{n})" for n in range(120)) + ")",
    ],
    "UNDEFINED": ["1/0", "0^-1", "5 % 0", "sqrt(-1)", "ln(0)", "tan(pi/2)", "factorial(1.5)"],
    "INVALID_EXPRESSION": [
        *[
            "",
            "2 +",
            "5!",
            "100 + 10% - 5",
            "1,000 + 1",
            "max(1,000, 5)",
            "sum(1,234.50, 20)",
            "1 # 2",
            "2(3)",
            "3j",
        ],
        *["x", "True", "log(100)", "sqrt(1, 2)", "open(1)", "pi.real", "1+" * 1_000 + "1"],
        *["-" * 1_999 + "1", "(" * 900 + "1" + ")" * 900],
    ],
}


@pytest.mark.parametrize(
    ("code", "expression"),
    [(code, expression) for code, expressions in REFUSED.items() for expression in expressions],
    ids=lambda text: text[:20],
)
async def test_calculate_refuses_what_it_cannot_get_right(fail, code, expression):
    assert (await fail("math__calculate", expression=expression))["code"] == code


@pytest.mark.parametrize(
    ("value", "source", "target", "expected"),
    [
        (26.2, "miles", "km", 42.1648128),
        (32, "F", "C", 0),
        (100, "°C", "degrees Fahrenheit", 212),
        (-40, "Celsius", "K", 233.15),
        (10, "delta_degC", "delta_degF", 18),
        (1, "mAh", "C", 3.6),
        (36, "km/h", "m/s", 10),
        (1, "hectare", "m2", 10_000),
        (1, "m³", "L", 1_000),
        (1, "GiB", "MB", 1073.741824),
        (1, "MB", "Mb", 8),
        (100, "Mbps", "MB/s", 12.5),
        (1, "cup", "fl oz", 8),
        (1, "gallon", "pints", 8),
        (2, "years", "months", 24),
        (1, "century", "years", 100),
        (24, "bbl/day", "barrels/hour", 1),
        (1, "oil barrel", "US gallons", 42),
        (1, "US fl oz", "ml", 29.5735295625),
        (1, "metric ton", "kg", 1_000),
        (1, "troy ounce", "g", 31.1034768),
        (1, "acres", "ft2", 43_560),
        (1, "US tbsp", "US tsp", 3),
        (1, "UK mpg", "mile/imperial_pint", 0.125),
        (1, "Nm", "N*cm", 100),
        (1, "PS", "W", 735.49875),
        (1, "imperial_gallon", "ml", 4546.09),
        (1, "kW*h", "J", 3_600_000),
        (1, "W/(m^2*K)", "mW/(cm^2*K)", 0.1),
        (180, "degree", "radian", 3.14159265358979),
    ],
)
async def test_convert_units(call, value, source, target, expected):
    answer = await call("math__convert_units", value=value, from_unit=source, to_unit=target)
    assert answer["value"] == expected


async def test_convert_units_spells_out_what_it_understood(call):
    answer = await call("math__convert_units", value=1, from_unit="nm/s^2", to_unit="pm/s^2")
    assert (answer["from_unit"], answer["unit"]) == ("nanometer/second^2", "picometer/second^2")


@pytest.mark.parametrize(
    ("source", "target", "code"),
    [
        ("kg", "m", "INCOMPATIBLE_UNITS"),
        ("rpm", "Hz", "INCOMPATIBLE_UNITS"),
        ("degC", "delta_degF", "INCOMPATIBLE_UNITS"),
        ("USD", "EUR", "UNKNOWN_UNIT"),
        ("mb", "kb", "UNKNOWN_UNIT"),
        ("mbps", "kbps", "UNKNOWN_UNIT"),
        ("KB", "byte", "UNKNOWN_UNIT"),
        ("mt", "kg", "UNKNOWN_UNIT"),
        ("gr", "kg", "UNKNOWN_UNIT"),
        ("MBtu", "kWh", "UNKNOWN_UNIT"),
        ("m**9**9**9", "m", "UNKNOWN_UNIT"),
        ("minute⁹⁹⁹⁹⁹⁹⁹⁹⁹", "s", "UNKNOWN_UNIT"),
        ("(m", "m", "UNKNOWN_UNIT"),
        ("", "m", "UNKNOWN_UNIT"),
    ],
)
async def test_convert_units_refuses(fail, source, target, code):
    error = await fail("math__convert_units", value=1, from_unit=source, to_unit=target)
    assert error["code"] == code


async def test_statistics(call):
    answer = await call("math__statistics", numbers=[9, 2, 4, 4, 4, 5, 5, 7], percentiles=[90, 100])
    assert answer == {
        "count": 8,
        "sum": 40,
        "mean": 5,
        "median": 4.5,
        "modes": [4],
        "min": 2,
        "max": 9,
        "sample_variance": pytest.approx(32 / 7),
        "sample_stdev": pytest.approx(math.sqrt(32 / 7)),
        "population_variance": 4,
        "population_stdev": 2,
        "percentiles": {"90": 7.6, "100": 9},
    }


async def test_statistics_adds_decimals_as_written_and_takes_one_number(call):
    assert (await call("math__statistics", numbers=[0.1, 0.2, -0.3]))["sum"] == 0
    answer = await call("math__statistics", numbers=[3])
    assert (answer["median"], answer["sample_stdev"], answer["modes"]) == (3, None, [])


async def test_fit_line_agrees_with_the_standard_library(call):
    rng = random.Random(1)
    x = [rng.uniform(0, 100) for _ in range(50)]
    y = [rng.gauss(-2 * value, 30) for value in x]
    slope, intercept = statistics.linear_regression(x, y)
    fit = await call("math__fit_line", x=x, y=y, predict=[200])
    assert (fit["slope"], fit["intercept"]) == pytest.approx((slope, intercept))
    assert fit["correlation"] == pytest.approx(statistics.correlation(x, y))
    assert fit["predictions"] == pytest.approx([200 * slope + intercept])


async def test_fit_line_with_flat_or_unpaired_data(call, fail):
    assert await call("math__fit_line", x=[1, 2], y=[5, 5]) == {"slope": 0, "intercept": 5}
    assert (await fail("math__fit_line", x=[1, 1], y=[1, 2]))["code"] == "INVALID_DATA"
    assert (await fail("math__fit_line", x=[1, 2], y=[1]))["code"] == "INVALID_DATA"
    assert (await fail("math__fit_line", x=[0, 1e-300], y=[0, 1e100]))["code"] == "TOO_LARGE"


async def test_solve_linear_system(call):
    answer = await call(
        "math__solve_linear_system", coefficients=[[0, 3], [2, 0.3], [0, 6]], constants=[1, 4.1, 2]
    )
    assert answer == {"solution": [2, 0.333333333333333], "fractions": ["2", "1/3"]}


@pytest.mark.parametrize(
    ("constants", "code"),
    [([1, 3], "MANY_SOLUTIONS"), ([1, 4], "NO_SOLUTION"), ([1], "INVALID_DATA")],
)
async def test_a_system_without_one_solution_says_why(fail, constants, code):
    rows = [[0.1, 0.2], [0.3, 0.6]]
    error = await fail("math__solve_linear_system", coefficients=rows, constants=constants)
    assert error["code"] == code


async def test_convert_base(call, fail):
    assert (await call("math__convert_base", number="0255", to_base=2))["result"] == "11111111"
    assert (await call("math__convert_base", number="-0xFF", to_base=10))["result"] == "-255"
    assert (await call("math__convert_base", number="0", to_base=36))["result"] == "0"
    error = await fail("math__convert_base", number="12", from_base=2, to_base=10)
    assert error["code"] == "INVALID_NUMBER"


async def test_factorize(call):
    assert (await call("math__factorize", number=360))["factors"] == [2, 2, 2, 3, 3, 5]
    assert await call("math__factorize", number=7919) == {"factors": [7919], "is_prime": True}


async def test_a_loan_is_paid_off_to_the_cent(call):
    loan = await call(
        "math__loan_payment", principal=10_000, annual_rate_percent=6, months=36, schedule=True
    )
    assert loan["monthly_payment"] == 304.22
    assert loan["schedule"][0] == {
        "month": 1,
        "payment": 304.22,
        "interest": 50,
        "balance": 9745.78,
    }
    assert loan["schedule"][-1]["balance"] == 0
    assert loan["total_interest"] == pytest.approx(sum(row["interest"] for row in loan["schedule"]))


async def test_a_loan_without_interest(call):
    assert await call("math__loan_payment", principal=100, annual_rate_percent=0, months=3) == {
        "monthly_payment": 33.33,
        "last_payment": 33.34,
        "total_paid": 100,
        "total_interest": 0,
    }


async def test_a_large_sum_keeps_its_cents(call):
    found = await call("math__statistics", numbers=[12345678901234.5, 0.06])
    assert found["sum"] == 12345678901234.56


async def test_a_calorie_is_not_guessed(fail):
    found = await fail("math__convert_units", value=250, from_unit="calories", to_unit="kJ")
    assert "kcal" in found["next"]


async def digits(tool, **arguments):
    """The reply, with its numbers as they are written."""
    return json.loads(text(await run(f"math__{tool}", arguments)), parse_float=str, parse_int=str)


async def test_no_digit_of_a_large_whole_number_is_lost():
    odd = 9007199254740993
    found = await digits("statistics", numbers=[odd + 1, odd])
    assert (found["min"], found["sum"]) == (str(odd), str(2 * odd + 1))
    assert (found["mean"], found["population_stdev"]) == (f"{odd}.5", "0.5")
    assert (await digits("statistics", numbers=[odd, odd, odd + 1]))["mean"] == f"{odd}.333"
    fit = await digits("fit_line", x=[odd, odd + 1], y=[0, 1])
    assert (fit["slope"], fit["intercept"]) == ("1", f"-{odd}")
    solved = await digits("solve_linear_system", coefficients=[[1]], constants=[odd])
    assert solved["solution"] == [str(odd)]
    converted = await digits("convert_units", value=odd, from_unit="byte", to_unit="bit")
    assert converted["value"] == str(odd * 8)
    assert (await digits("calculate", expression="10^30 + 1/3"))["result"] == f"{10**30}.333"


async def test_no_digit_of_a_long_decimal_is_lost():
    long = "1.123456789012345678"
    assert (await digits("statistics", numbers=[long, 1]))["sum"] == "2.123456789012345678"
    assert (await digits("statistics", numbers=[1e15, 0.01]))["sum"] == "1000000000000000.01"
    assert (await digits("statistics", numbers=[0, 2e-200]))["population_stdev"] == "1e-200"
    assert (await digits("calculate", expression="x", variables={"x": long}))["result"] == long
    converted = await digits("convert_units", value=1, from_unit="PiB", to_unit="TB")
    assert converted["value"] == "1125.899906842624"


@pytest.mark.parametrize("number", ["1,5", "nan", "1e999999999", "1/3", "9" * 150, 1e101, True])
async def test_what_is_not_a_number_in_range_is_refused(number):
    assert (
        error(await run("math__statistics", {"numbers": [number]}))["code"] == "INVALID_ARGUMENTS"
    )


@pytest.mark.parametrize(
    ("source", "target", "values"),
    [
        ("bbl", "litres", ["158.987294928", "117.347765304", "119.240471196"]),
        ("gal", "L", ["3.785411784", "4.54609"]),
        ("pints", "ml", ["473.176473", "568.26125"]),
        ("fl oz", "ml", ["29.5735295625", "28.4130625"]),
        ("cup", "ml", ["236.5882365", "250"]),
        ("tbsp", "ml", ["14.78676478125", "15"]),
        ("ton", "kg", ["907.18474", "1016.0469088", "1000"]),
        ("kiloton", "kg", ["907184.74", "1016046.9088", "1000000"]),
        ("cwt", "lb", ["100", "112"]),
        ("hp", "W", ["745.69987158227022", "735.49875"]),
        ("year", "days", ["365.25", "365"]),
        ("month", "days", ["30.4375", "30"]),
        ("km/L", "mpg", ["2.35214583333333", "2.82480936331822"]),
    ],
)
async def test_a_unit_with_several_meanings_is_asked_about(fail, source, target, values):
    found = await fail("math__convert_units", value=1, from_unit=source, to_unit=target)
    options = found["details"]["options"]
    assert [option["value"] for option in options] == values
    for option in options:
        assert (await digits("convert_units", **option | {"value": 1}))["value"] == option["value"]
