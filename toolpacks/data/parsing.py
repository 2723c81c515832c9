"""A column of text as numbers, dates or times, if every cell is one, and in only one way."""

from toolpacks._csv.layout import ACCOUNTING_ZERO, CURRENCY
from toolpacks.data.session import literal
from toolpacks.data.staging import LETTER, Cells, Column, Unsettled, matches

PLAIN = r"-?(0|[1-9]\d*)(\.\d+)?"
_SIGN = f"{CURRENCY}|%"
_BY_DECIMAL_MARK = {
    ".": r"-?((0|[1-9]\d*|[1-9]\d{0,2}((,\d{3})+|(,\d\d)+,\d{3}|([ ']\d{3})+))(\.\d+)?"
    r"|\.\d+|\d+(\.\d+)?[eE][-+]\d{1,3}|\d\.\d+[eE]\d{1,3}|(?i:inf|infinity))",
    ",": r"-?((0|[1-9]\d*|[1-9]\d{0,2}((\.\d{3})+|([ ']\d{3})+))(,\d+)?"
    r"|\d+(,\d+)?[eE][-+]\d{1,3})",
}
_IF_NUMBERS = 'If it is numbers, give decimal: "." or ",".'

_ISO = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d{1,6})?)?"
_SHORT_YEAR = rf"\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d|\d\d?[- ]{LETTER}+[- ]\d\d"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    r"|\d{4} ?[年년] ?\d\d? ?[月월] ?\d\d? ?[日일]"
    rf"|\d\d?\.?[- ]{LETTER}+\.?[- ]\d{{4}}|{LETTER}+\.? \d\d?,? \d{{4}}|{_SHORT_YEAR}"
)
_WEEKDAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? "
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?"
_ZONE = r" ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)"
_MOMENT = rf"({_WEEKDAY})?({_DAY})((,? |T){_CLOCK}({_ZONE})?)?"
_MONTH = (
    r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|\w*ber)?"
)
# Anything that a reader would put in order of time, whether or not it can be read here.
LOOKS_DATED = (
    rf"{_MOMENT}|({_DAY}),? \d+:\d\d.*|\d+:\d\d(:\d\d)?( ?[AaPp][Mm])?|\d\d?[-/.]\d{{4}}"
    rf"|{_MONTH}[- ]\d{{1,4}}|\d\d?[- ]?{_MONTH}\d*|\d{{4}}年\d\d?月|\d\d? de {LETTER}+ de \d{{4}}"
)

# The formats are for text that `_normalised` has been over.
_TIMES = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S.%n", "%I:%M %p", "%I:%M:%S %p"]
_NAMED_MONTHS = ["%d %b {y}", "%d %B {y}", "%b %d {y}", "%B %d {y}"]
_ORDERS = {"dmy": "%d %m {y}", "mdy": "%m %d {y}", "ymd": "{y} %m %d"}


def is_number(cell: str) -> str:
    return matches(_bare(cell), "|".join(_BY_DECIMAL_MARK.values()))


def as_numbers(
    cells: Cells, column: Column, decimal: str | None, marks: str = ".,"
) -> Column | None:
    """The column as numbers, or None if some cell is not one.

    `decimal` is what the caller says, and breaks a tie.
    """
    bare = _bare(cells.sql)
    fitting = [mark for mark in marks if cells.all(matches(bare, _BY_DECIMAL_MARK[mark]))]
    if not fitting:
        return None
    if not decimal:
        _check_that_it_is_numbers(cells, fits_both=len(fitting) > 1)
    mark = decimal if decimal in fitting else fitting[0]
    grouping = "," if mark == "." else "."
    plain = f"replace(regexp_replace({bare}, '[{grouping} '']', '', 'g'), ',', '.')"
    if cells.all_match(PLAIN) and mark == ".":  # The usual case, and many times faster.
        plain = cells.sql
    elif sign := _common_sign(cells):
        column.is_lossy, column.note = True, f"is in {sign}; the sign is left out."
    column.typed = exact_number(cells.but(plain))
    if "DECIMAL" in column.typed:
        column.json = rf"regexp_replace({plain}, '^(-?)\.', '\10.')"
    return column


def exact_number(numerals: Cells) -> str:
    """SQL for these plain numerals, in a type that keeps their digits."""
    as_float = "TRY_CAST(n AS DOUBLE)"
    # A float is printed in its shortest form, or in the 17 digits that C gives.
    printed = [_digits(f"{as_float}::VARCHAR"), _digits(f"printf('%.17g', {as_float})")]
    numbers = f"(SELECT {numerals.sql} AS n {numerals.where()})"
    whole, scale, is_float, fits_bigint = numerals.session.one(
        f"""SELECT max(length(ltrim(split_part(n, '.', 1), '-'))),
                   max(length(split_part(n, '.', 2))),
                   bool_or(regexp_matches(n, '[a-zA-Z]')),
                   bool_and(TRY_CAST(n AS BIGINT) IS NOT NULL)
            FROM {numbers}"""
    )
    if is_float or scale > 9:  # As decimals, so many places would overflow in a product.
        is_kept = f"coalesce({_digits('n')} IN ({', '.join(printed)}), false)"
        if numerals.session.one(f"SELECT bool_and({is_kept}) FROM {numbers}")[0]:
            return f"({numerals.sql})::DOUBLE"
    if is_float or whole + scale > 38:
        raise Unsettled("has more digits than any type of number keeps")
    kind = "BIGINT" if scale == 0 and fits_bigint else f"DECIMAL(38, {scale})"
    return f"({numerals.sql})::{kind}"


def _digits(numeral: str) -> str:
    """A numeral's significant digits."""
    return f"trim(regexp_replace({numeral}, '[eE].*|[^0-9]', '', 'g'), '0')"


def _check_that_it_is_numbers(cells: Cells, *, fits_both: bool) -> None:
    if fits_both and (cell := cells.first_with(r"\d[.,]\d")):
        cause = f"holds {cell!r}, whose mark may set off thousands or a fraction"
        raise Unsettled(cause, 'Give decimal: "." or ",", whichever comes before a fraction.')
    if cells.all_match(r"\d+( \d{3}){2,}"):
        raise Unsettled(f"holds {cells.first()!r}, which may be a phone number", _IF_NUMBERS)
    # A program prints 3.9 and 3.1, or 3.90 and 3.10, but not 3.9 and 3.10.
    may_be_versions = cells.all_match(r"\d+(\.\d\d?)?")
    if may_be_versions and (padded := cells.first_with(r"\.[1-9]0$")):
        short = cells.first_with(r"\.\d$")
        if short:
            raise Unsettled(f"holds {short!r} and {padded!r}, which may be versions", _IF_NUMBERS)


def _common_sign(cells: Cells) -> str:
    sign = f"regexp_extract({cells.sql}, {literal(_SIGN)})"
    found = set(cells.summary(f"list(DISTINCT {sign})")[0])
    # Some programs put a currency on the first row alone. But 0.5 beside 12% may be 50%.
    signs = sorted(found if "%" in found else found - {""})
    if len(signs) > 1:
        raise Unsettled(f"mixes the units {' and '.join(map(repr, signs))}")
    return str(signs[0]) if signs else ""


def _bare(cell: str) -> str:
    """An amount without its currency sign or padding, and with plain digits and a plain minus."""
    odd, usual = "０１２３４５６７８９．，－−’\u00a0\u202f", "0123456789.,--'  "
    text = f"trim(translate({cell}, {literal(odd)}, {literal(usual)}))"
    for pattern, replacement in [
        (f"^{ACCOUNTING_ZERO}$", "0"),
        (rf"^([-+(]?) *(?:{_SIGN}) *| *(?:{_SIGN})(\)?)$", r"\1\2"),
        (r"^\((.*)\)$|^(\d.*)-$", r"-\1\2"),
        (r"^\+(\d{1,6}|.*[.,].*)$", r"\1"),  # A longer one may be a phone number.
    ]:
        text = f"regexp_replace({text}, {literal(pattern)}, {literal(replacement)})"
    return f"if({matches(cell, '-?[0-9.,]+')}, {cell}, {text})"  # Most cells need none of it.


def as_dates(cells: Cells, column: Column, order: str | None) -> Column | None:
    """The column as dates or times, or None if some cell is neither.

    `order` is what the caller says, and breaks a tie.
    """
    trimmed = cells.but(f"trim({cells.sql})")
    if trimmed.all_match(_CLOCK) and trimmed.all_match(r".*(:.*:.*|[Mm])"):  # 3:45 may be minutes.
        column.typed = f"try_strptime({_normalised(trimmed.sql)}, {_TIMES})::TIME"
        return column if cells.all(f"{column.typed} IS NOT NULL") else None
    if not trimmed.all_match(_MOMENT):
        return None
    kind = _type_of(trimmed)
    column.typed = f"TRY_CAST({cells.sql} AS {kind})"  # The usual case, and many times faster.
    if not cells.all(f"{matches(cells.sql, _ISO)} AND {column.typed} IS NOT NULL"):
        column.typed = _only_reading(trimmed, kind, order)
        has_short_year = _check_century(trimmed, column.typed)
        column.is_lossy |= kind == "TIMESTAMPTZ" or has_short_year
        column.is_lossy |= bool(trimmed.first_with(r"\.\d{7}"))
    return column


def _type_of(cells: Cells) -> str:
    is_zoned = matches(cells.sql, f".*{_CLOCK}{_ZONE}")
    if not (zoned := cells.first(is_zoned)):
        return "TIMESTAMP" if cells.first_with(":") else "DATE"
    if local := cells.first(f"NOT {is_zoned}"):
        raise Unsettled(f"holds {zoned!r} with a time zone, and {local!r} without")
    return "TIMESTAMPTZ"


def _only_reading(cells: Cells, kind: str, order: str | None) -> str:
    text = _normalised(cells.sql)
    zone = " %z" if kind == "TIMESTAMPTZ" else ""
    times = [f" {time}{zone}" for time in _TIMES if kind != "DATE"] + ([] if zone else [""])

    def parsed(days: list[str], year: str) -> str:
        formats = [day.format(y=year) + time for day in days for time in times]
        return f"try_strptime({text}, {formats})::{kind}"

    # %Y would take 24 for a year, so each cell is given only the formats of its own shape.
    readings = {
        name: f"""CASE
            WHEN {_has_short_year(cells.sql)} THEN {parsed([day, *_NAMED_MONTHS[:2]], "%y")}
            WHEN {matches(text, "[0-9]{4} .*")} THEN {parsed([_ORDERS["ymd"]], "%Y")}
            ELSE {parsed([*_NAMED_MONTHS, *([] if name == "ymd" else [day])], "%Y")} END"""
        for name, day in _ORDERS.items()
    }
    misfits = {name: cells.first(f"{reading} IS NULL") for name, reading in readings.items()}
    fitting = [name for name, misfit in misfits.items() if misfit is None]
    if not fitting:
        odd = " and ".join(map(repr, dict.fromkeys([misfits["dmy"], misfits["mdy"]])))
        cause = f"holds {odd}, so no one order of day and month reads it all"
        raise Unsettled(cause, Unsettled.IF_NULL)
    if order in fitting:
        return readings[order]
    for other in fitting[1:]:
        if cell := cells.first(f"{readings[fitting[0]]} <> {readings[other]}"):
            cause = f"holds {cell!r}, which is a date in more than one order"
            raise Unsettled(cause, f"Give date_order: {' or '.join(fitting)}.")
    return readings[fitting[0]]


def _check_century(cells: Cells, reading: str) -> bool:
    """Whether any year has two digits. Excel takes 30 to 68 for the 1900s, and C for the 2000s."""
    is_short = _has_short_year(cells.sql)
    if cell := cells.first(f"{is_short} AND year({reading}) >= 2030"):
        raise Unsettled(f"holds {cell!r}, whose century is unclear")
    return cells.first(is_short) is not None


def _has_short_year(cell: str) -> str:
    return matches(cell, rf"({_WEEKDAY})?({_SHORT_YEAR})(\D.*)?")


def _normalised(cell: str) -> str:
    """The parts of a date, then the time, AM or PM and the offset, with one space between."""
    for pattern, replacement in [
        (rf"^{_WEEKDAY}", ""),
        (
            r"^([^-/., 年년]+)[-/., 年년]+([^-/., 月월]+)[-/., 月월]+(\d+) ?[日일]?[, T]*",
            r"\1 \2 \3 ",
        ),
        (r" ?(Z|UTC|GMT)$", "+00"),
        (r" ?([-+][\d:]+)$", r" \1"),
        (r"(\d)([AaPp][Mm])", r"\1 \2"),
    ]:
        cell = f"regexp_replace({cell}, {literal(pattern)}, {literal(replacement)})"
    return f"trim({cell})"
