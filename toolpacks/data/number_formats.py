"""What a cell's number format adds to its meaning: a code's leading zeros, or an amount's unit."""

import operator
import re
from functools import lru_cache
from typing import NamedTuple

_TOKEN = re.compile(r'"[^"]*"|\[[^]]*]|[\\_*].|(?i:general|e[-+])|.', re.DOTALL)
_CONDITION = re.compile(r"\[(<>|[<>]?=|[<>])(-?\d+(?:\.\d+)?)]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_PUNCTUATION = " \u00a0\u202f0+-−–()./,'’"


class _Section(NamedTuple):
    """One of the parts between a format's semicolons."""

    condition: re.Match[str] | None
    unit: str
    template: list[str]
    """For a code, its literal text, with `0` or `#` for a digit. Otherwise empty."""


def adds_meaning(format: str) -> bool:
    return any(section.unit or section.template for section in _sections(format))


def shown(number: float, format: str) -> tuple[str, str]:
    """The number as the code that it shows, such as 02134, and its unit. Either may be empty."""
    sections = _sections(format)
    # One format has one unit, even if it spells "1 day" and "2 days".
    unit = next((section for section in sections if not section.condition), sections[0]).unit
    for section in sections:
        condition = section.condition
        if not condition or _COMPARISONS[condition[1]](number, float(condition[2])):
            return _code(number, section.template), unit
    return "", unit


def _code(number: float, template: list[str]) -> str:
    if not template or number < 0 or not number.is_integer():
        return ""
    parts = list(map(_literal, template))
    places = [index for index, token in enumerate(template) if token in ("0", "#")]
    digits = str(int(number))
    for index in reversed(places):
        count = len(digits) if index == places[0] else 1  # The first place takes all that is left.
        parts[index] = digits[-count:] or template[index].strip("#")
        digits = digits[:-count]
    return "".join(parts)


@lru_cache(maxsize=256)
def _sections(format: str) -> list[_Section]:
    groups: list[list[str]] = [[]]
    for token in _TOKEN.findall(format):
        if token == ";":
            groups.append([])
        else:
            groups[-1].append(token)
    return list(map(_section, groups))


def _section(tokens: list[str]) -> _Section:
    condition = next(filter(None, map(_CONDITION.fullmatch, tokens)), None)
    unit = "".join(map(_literal, tokens)).strip(_PUNCTUATION)
    signs = "".join(token for token in tokens if len(token) == 1)
    if re.search(r"[0#],+(?![0#,])", signs):  # In 0.0,"K" the letter is a scale, and no unit.
        unit = re.sub(r"\s*(k|m|b|mm|mn|bn|tsd|mio|mrd)\b\.?\s*", "", unit, flags=re.IGNORECASE)
    drawn = [token for token in tokens if token in ("0", "#") or _literal(token)]
    pads = re.search("0.*[0#]", "".join(drawn)) and re.search("[0#]", signs)
    is_quantity = unit or not {".", ",", "%", "?", "E+", "E-"}.isdisjoint(map(str.upper, tokens))
    return _Section(condition, unit, drawn if pads and not is_quantity else [])


def _literal(token: str) -> str:
    """The text that a token shows as it is. A digit, a colour or padding shows none."""
    if token.startswith("[$"):  # A currency, then a locale: [$€-407].
        return token[2:-1].partition("-")[0]
    if token.startswith('"'):
        return token[1:-1]
    if token.startswith("\\"):
        return token[1:]
    if len(token) > 1 or token in "0#?.,%@":
        return ""
    return token
