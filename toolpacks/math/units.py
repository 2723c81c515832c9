"""Reading a unit as people write it, with each of its common meanings."""

import re
from decimal import Context, Decimal
from fractions import Fraction
from functools import cache
from itertools import product
from typing import TYPE_CHECKING, Any

from mcp.types import TextContent

from mcp_tools import ToolError
from toolpacks.math.numbers import (
    RANGE_ERRORS,
    ROUNDED_DIGITS,
    Number,
    as_json,
    pack,
    reply,
    to_decimal,
)

if TYPE_CHECKING:
    import pint

# Pint evaluates what it parses, so only names with one-digit powers may reach it.
_FACTOR = r"(?:[^\W\d⁰¹²³⁴-⁹]|[°%])++(?:2O|\d\d?(?=_)\w+)?(?:(?:\^|\*\*)-?\d|[²³])?"
_UNIT = re.compile(rf"(?:1/)?\(?{_FACTOR}(?:\)?[ */·]{{1,3}}\(?{_FACTOR})*\)?")
_WORD = re.compile(r"[A-Za-z]\w*+", re.ASCII)
_MAX_AMBIGUOUS_WORDS = 4
_NEXT = "Use names such as km, lb, degC, mile/hour, m^2, kWh, MB, megabit or imperial_gallon."

# Where everyday use and Pint differ: it reads Mb as megabarn, and Nm as a count of yarn.
_EVERYDAY = {
    "Kb": "kilobit",
    "Mb": "megabit",
    "Gb": "gigabit",
    "Tb": "terabit",
    "Pb": "petabit",
    "Kbps": "kilobit/second",
    "Nm": "(newton*meter)",
    "PS": "metric_horsepower",
    "st": "stone",
    "kmh": "km/hour",
    "acre": "international_acre",  # Pint's is in US survey feet.
    "acre_foot": "(international_acre*foot)",
    "acre_feet": "(international_acre*foot)",
    "US mpg": "(mile/US_gallon)",
    "(?:UK|imperial) mpg": "(mile/imperial_gallon)",
    "mpg": "(mile/gallon)",
    "fl oz": "fluid_ounce",
    "fluid ounce": "fluid_ounce",
    "nautical mile": "nautical_mile",
    "light year": "light_year",
}
_QUALIFIER = re.compile(r"\b(US|UK|imperial|metric|short|long|oil|beer|troy|mechanical) (?=[a-z])")

# Spellings to which Pint would give a meaning that few people intend.
_UNCLEAR = {
    r"[kmgtp]b|[mg]bps|mB": "bytes or bits, such as MB or Mb",
    r"(?i:calories?)": "kcal, as for food, or cal",
    r"KB": "kB (1,000 bytes) or KiB (1,024)",
    r"mt|MT": "metric_ton or megatonne",
    r"grs?": "gram or grain",
    r"mils?": "thou, milliliter or milliradian",
    r"[mM](?:Btu|BTU)": "kBtu or megaBtu",
    r"[mM]bbl": "kilobarrel or megabarrel",
}

# What a bare name may mean, by Pint's name for it and then by the system of measures.
_MEANINGS = {
    "barrel": {"oil": "oil_barrel", "beer": "beer_barrel", "liquid": "US_liquid_barrel"},
    "ton": {"short": "short_ton", "long": "long_ton", "metric": "metric_ton"},
    "hundredweight": {"short": "short_hundredweight", "long": "long_hundredweight"},
    "horsepower": {"mechanical": "mechanical_horsepower", "metric": "metric_horsepower"},
    "year": {"average": "julian_year", "common": "common_year"},
    "month": {"average": "average_month", "30 days": "thirty_day_month"},
    **{
        name: {"US": f"US_{name}", "imperial": f"imperial_{name}"}
        for name in ("gallon", "quart", "pint", "gill", "fluid_ounce", "bushel", "peck")
    },
    **{
        name: {"US": f"US_{name}", "metric": f"metric_{name}"}
        for name in ("cup", "tablespoon", "teaspoon")
    },
}
_DEFINITIONS = (
    *(f"US_{name} = {name}" for name in ("gallon", "quart", "gill", "bushel", "peck")),
    *(f"US_{name} = {name}" for name in ("cup", "tablespoon", "teaspoon")),
    "US_liquid_barrel = barrel",
    "metric_cup = 250 * milliliter",
    "metric_tablespoon = 15 * milliliter",
    "metric_teaspoon = 5 * milliliter",
    "mechanical_horsepower = horsepower",
    "average_month = month",
    "thirty_day_month = 30 * day",
    "international_acre = 43560 * foot ** 2",
    "@alias US_gallon = US_gal",
    "@alias US_tablespoon = US_tbsp",
    "@alias US_teaspoon = US_tsp",
)

_TEMPERATURES = {"c": "degC", "f": "degF", "k": "kelvin"}
_EXACT_DIGITS = 40  # Pint's pi has 50 digits, and must not pass for exact.


@cache
def registry() -> "pint.UnitRegistry[Any]":
    import pint

    units: pint.UnitRegistry[Any] = pint.UnitRegistry(non_int_type=Fraction)
    for definition in _DEFINITIONS:
        units.define(definition)
    return units


def _spelled_for_pint(text: str) -> str:
    name = text.strip()
    for spelling, meanings in _UNCLEAR.items():
        if re.search(rf"\b(?:{spelling})\b", name):
            raise ToolError("UNKNOWN_UNIT", f"{text[:80]!r} is ambiguous.", next=f"Say {meanings}.")
    for everyday, known in _EVERYDAY.items():
        name = re.sub(rf"\b{everyday}s?\b", known, name)
    name = _QUALIFIER.sub(r"\1_", name)
    name = re.sub(r"\b([a-z]+)([23])\b", r"\1^\2", name)
    name = re.sub(r"(?i)(?:degrees? )?\b(celsius|fahrenheit|kelvin)", lambda m: m[1].lower(), name)
    if len(name) > 80 or not _UNIT.fullmatch(name):
        raise _unknown(text)
    return name


def parse(name: str) -> "pint.Unit":
    """Pint's reading of a unit. Give it only text that has been through `_spelled_for_pint`."""
    try:
        return registry().parse_units(name)
    except Exception:  # Pint's parser lets all kinds through, from AssertionError to TokenError.
        raise _unknown(name) from None


def readings(source: str, target: str) -> list[tuple[str, str]]:
    """The pairs of units that two names may mean.

    Names that have a system in common are read in the same one: nobody asks for the imperial
    pints in a US gallon without saying so.
    """
    words = {w: meanings for w in _WORD.findall(f"{source} {target}") if (meanings := _meanings(w))}
    if len(words) > _MAX_AMBIGUOUS_WORDS:
        raise _unknown(f"{source} to {target}")
    choices = list(product(*words.values()))
    fewest = min(len(set(systems)) for systems in choices)

    def spelled(name: str, systems: tuple[str, ...]) -> str:
        chosen = {word: words[word][system] for word, system in zip(words, systems, strict=True)}
        return _WORD.sub(lambda word: chosen.get(word[0], word[0]), name)

    return [
        (spelled(source, systems), spelled(target, systems))
        for systems in choices
        if len(set(systems)) == fewest
    ]


def _meanings(word: str) -> dict[str, str]:
    for prefix, unit, _ in registry().parse_unit_name(word)[:1]:
        if unit in ("century", "millennium"):  # So that 1 century is 100 years.
            return {"average": word}
        is_qualified = "_" in word.replace("fluid_ounce", "")
        if unit in _MEANINGS and not is_qualified:
            return {system: prefix + name for system, name in _MEANINGS[unit].items()}
    return {}


def _unknown(text: str) -> ToolError:
    return ToolError("UNKNOWN_UNIT", f"Unknown unit {text[:80]!r}.", next=_NEXT)


@pack.tool(
    risk="read",
    examples=[
        "how many kilometres is 26.2 miles",
        "72 Fahrenheit in Celsius",
        "cups to millilitres",
        "pounds to kilograms",
    ],
    errors={
        **RANGE_ERRORS,
        "UNKNOWN_UNIT": "A unit is unknown or ambiguous.",
        "INCOMPATIBLE_UNITS": "The two units measure different things.",
    },
)
def convert_units(value: Number, from_unit: str, to_unit: str) -> TextContent:
    """Convert a measurement: length, weight, volume, temperature, speed, energy, data size.

    Use it for miles to km, pounds to kg, litres to gallons, °F to °C or GB to MB. It knows no
    currencies: with an exchange rate, use calculate.

    Args:
        value: The amount, in from_unit.
        from_unit: A name or case-sensitive symbol, such as "mile", "kg", "degF", "km/h", "m^2" or
            "GiB". Say which gallon, cup or ton: "US_gallon", "imperial_pint", "metric_ton". For a
            difference of temperatures, use "delta_degC" or "delta_degF".
        to_unit: The unit wanted, written in the same way.
    """
    if {from_unit.lower(), to_unit.lower()} & _TEMPERATURES.keys():
        from_unit, to_unit = _as_temperatures(from_unit, to_unit)
    source, target = _spelled_for_pint(from_unit), _spelled_for_pint(to_unit)
    amounts = {pair: _convert(value, *map(parse, pair)) for pair in readings(source, target)}
    if len(set(amounts.values())) > 1:
        options = [
            {"from_unit": pair[0], "to_unit": pair[1], "value": as_json(amount)}
            for pair, amount in amounts.items()
        ]
        raise ToolError(
            "UNKNOWN_UNIT",
            f"{from_unit!r} to {to_unit!r} has several common meanings.",
            next="Take the one in details.options that the user means, or ask them.",
            details={"options": options},
        )
    names = {"unit": _name(parse(target)), "from_unit": _name(parse(source))}
    return reply({"value": amounts.popitem()[1], **names})


def _convert(value: Fraction, source: "pint.Unit", target: "pint.Unit") -> Decimal:
    import pint

    units = registry()
    try:
        amount = units.Quantity(value, source).to(target).magnitude
        # Pint counts angles and bits as pure numbers, and so would make 60 rpm 6.28 Hz.
        if units.get_root_units(source)[1] == units.get_root_units(target)[1]:
            if isinstance(amount, float):  # As for units that are defined by a square root.
                amount = Fraction(Context(prec=ROUNDED_DIGITS).create_decimal(amount))
            return to_decimal(amount, _EXACT_DIGITS)
    except (pint.PintError, ArithmeticError, ValueError, TypeError):
        pass
    raise ToolError(
        "INCOMPATIBLE_UNITS",
        f"Cannot convert {_name(source)} to {_name(target)}.",
        next="Give two units of one kind. Between weight and volume, calculate with a density.",
    )


def _as_temperatures(*units: str) -> tuple[str, ...]:
    """Read C and F as temperatures if the other unit is one. Else they are coulomb and farad."""
    named = tuple(_TEMPERATURES.get(unit.lower(), unit) for unit in units)
    is_temperature = all(parse(_spelled_for_pint(u)).is_compatible_with("kelvin") for u in named)
    return named if is_temperature else units


def _name(unit: "pint.Unit") -> str:
    from pint.util import to_units_container

    powers: list[tuple[str, Any]] = list(to_units_container(unit).items())
    above = [name if power == 1 else f"{name}^{power}" for name, power in powers if power > 0]
    below = [name if power == -1 else f"{name}^{-power}" for name, power in powers if power < 0]
    return "/".join(["*".join(above) or "1", *below])
