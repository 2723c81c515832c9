"""A column of text as numbers, if every cell is one, and in only one way."""

from toolpacks._csv.layout import ACCOUNTING_ZERO, CURRENCY
from toolpacks.data.session import literal
from toolpacks.data.staging import Cells, Column, Unsettled, matches

PLAIN = r"-?(0|[1-9]\d*)(\.\d+)?"
_SIGN = f"{CURRENCY}|%"
_BY_DECIMAL_MARK = {
    ".": r"-?((0|[1-9]\d*|[1-9]\d{0,2}((,\d{3})+|(,\d\d)+,\d{3}|([ ']\d{3})+))(\.\d+)?"
    r"|\.\d+|\d+(\.\d+)?[eE][-+]\d{1,3}|\d\.\d+[eE]\d{1,3}|(?i:inf|infinity))",
    ",": r"-?((0|[1-9]\d*|[1-9]\d{0,2}((\.\d{3})+|([ ']\d{3})+))(,\d+)?"
    r"|\d+(,\d+)?[eE][-+]\d{1,3})",
}
_IF_NUMBERS = 'If it is numbers, give decimal: "." or ",".'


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
