"""Arithmetic on fractions, which turns to 1,000-digit approximations only where it must."""

import math
from collections.abc import Callable
from decimal import Context, Decimal, Inexact
from fractions import Fraction
from typing import Any

MAX_DIGITS = 10_000
_SHOWN_DIGITS = 20
_LARGEST = 10**MAX_DIGITS

# Approximations stay between 1e-300 and 1e300, so their error is under 1e-700. What is closer
# than 1e-650 to a whole number is therefore taken for one: sin(pi) is 0 and sqrt(2)^2 is 2.
_RANGE = 300
_NOISE = Fraction(1, 10**650)
_PRECISION = 1_000
_APPROXIMATE = 10**600  # Approximations have longer denominators than this.


class Reals:
    """Raises OverflowError past the limits, and ValueError or ZeroDivisionError where undefined."""

    def __init__(self) -> None:
        import mpmath  # type: ignore[import-untyped]

        self.exact = True
        self.mp = mpmath.MPContext()
        self.mp.dps = _PRECISION

    def settle(self, value: Fraction) -> Fraction:
        """The result of a step, with its size checked and rounding noise removed."""
        if max(abs(value.numerator), value.denominator) >= _LARGEST:
            return self.approximate(lambda x: x, value)
        if self.exact or value.denominator < _APPROXIMATE:
            return value
        whole = round(value)
        if abs(whole) <= 10**_RANGE and abs(value - whole) < _NOISE:
            return Fraction(whole)
        return _check_range(value)

    def product(self, value: Fraction, *factors: Fraction) -> Fraction:
        """Keep a product of approximations in range, or it would pass for noise or for exact."""
        if not self.exact and any(factor.denominator >= _APPROXIMATE for factor in factors):
            _check_range(value)
        return value

    def approximate(
        self, function: Callable[..., Any], *arguments: Fraction, any_size: bool = False
    ) -> Fraction:
        if not any_size:
            for argument in arguments:
                _check_range(argument)
        self.exact = False
        result = function(*(self.mp.mpf(x.numerator) / x.denominator for x in arguments))
        if not isinstance(result, self.mp.mpf) or not self.mp.isfinite(result):
            raise ValueError("an argument is outside the function's domain")
        if abs(result) > 10**_RANGE:
            raise OverflowError
        if abs(result) < self.mp.mpf(10) ** -650:
            return Fraction(0)
        mantissa, exponent = abs(result).man_exp
        value = Fraction(int(self.mp.sign(result)) * int(mantissa)) * Fraction(2) ** int(exponent)
        return _check_range(self.settle(value))

    def power(self, base: Fraction, exponent: Fraction) -> Fraction:
        if base == 0 and exponent < 0:
            raise ZeroDivisionError
        if base in (0, 1) or exponent == 0:
            return base if exponent else Fraction(1)
        if base < 0:
            if exponent.denominator % 2 == 0:
                raise ValueError("a negative number has no real power or root of that kind")
            return self.power(-base, exponent) * (-1 if exponent.numerator % 2 else 1)
        if exponent.denominator == 2 and (root := _exact_root(base)):
            base, exponent = root, exponent * 2
        digits = math.log10(max(base.numerator, base.denominator))
        if exponent.denominator == 1 and abs(exponent) * digits < MAX_DIGITS:
            return self.product(base**exponent.numerator, base)
        return self.exp(exponent * self.approximate(self.mp.ln, base, any_size=True))

    def exp(self, value: Fraction) -> Fraction:
        if abs(value) > _RANGE * math.log(10):
            raise OverflowError
        return self.approximate(self.mp.exp, value)


def _check_range(value: Fraction) -> Fraction:
    if value and not Fraction(1, 10**_RANGE) <= abs(value) <= 10**_RANGE:
        raise OverflowError
    return value


def to_digits(value: Fraction, *, exact: bool) -> tuple[str, bool]:
    """The value in decimal digits, and whether those are all of them."""
    top, bottom = Decimal(value.numerator), Decimal(value.denominator)
    if bottom == 1 and (exact or abs(value) < 10**_RANGE):
        return str(top), True
    context = Context(prec=max(top.adjusted() - bottom.adjusted(), 0) + 100)
    number = context.divide(top, bottom)
    is_complete = not context.flags[Inexact]
    if not is_complete:
        # An exact value keeps its whole part: 10^30 + 1/3 is not 1e+30.
        context.prec = max(_SHOWN_DIGITS, number.adjusted() + 4 if exact else 0)
        number = context.divide(top, bottom)
    number = context.normalize(number)
    return f"{number:f}" if -10 < number.adjusted() < context.prec else f"{number:e}", is_complete


def _exact_root(value: Fraction) -> Fraction | None:
    root = Fraction(math.isqrt(value.numerator), math.isqrt(value.denominator))
    return root if root * root == value else None
