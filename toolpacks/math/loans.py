import math
from fractions import Fraction
from typing import Annotated, Any

from mcp.types import TextContent
from pydantic import Field

from toolpacks.math.numbers import as_written, pack, reply


@pack.tool(
    risk="read",
    examples=[
        "monthly payment on a 30-year mortgage",
        "how much interest will I pay on a car loan",
        "amortization schedule",
    ],
)
def loan_payment(
    principal: Annotated[float, Field(ge=0.01, le=1e11)],
    annual_rate_percent: Annotated[float, Field(ge=0, le=1_000)],
    months: Annotated[int, Field(ge=1, le=1_200)],
    schedule: bool = False,
) -> TextContent:
    """Work out the monthly payment and total interest of a fixed-rate loan or mortgage.

    Interest is a twelfth of the annual rate each month, rounded to cents, and the last payment
    settles what is left. For savings and other compound growth, use calculate.

    Args:
        principal: The amount borrowed, in any currency.
        annual_rate_percent: The nominal yearly rate: 6.5 for 6.5%.
        months: The term: 360 for 30 years.
        schedule: Also list each month's payment, interest and remaining balance.
    """
    rate = as_written(annual_rate_percent) / 1200
    balance = borrowed = _whole_cents(as_written(principal) * 100)
    share = rate / (1 - (1 + rate) ** -months) if rate else Fraction(1, months)
    regular = _whole_cents(borrowed * share)

    rows, paid = [], 0
    for month in range(1, months + 1):
        interest = _whole_cents(balance * rate)
        payment = balance + interest if month == months else min(regular, balance + interest)
        balance += interest - payment
        paid += payment
        rows.append({"month": month} | _money(payment=payment, interest=interest, balance=balance))
    summary = _money(
        monthly_payment=regular,
        last_payment=payment,
        total_paid=paid,
        total_interest=paid - borrowed,
    )
    return reply(summary | {"schedule": rows} if schedule else summary)


def _whole_cents(cents: Fraction) -> int:
    return math.floor(cents + Fraction(1, 2))


def _money(**cents: int) -> dict[str, Any]:
    return {name: Fraction(amount, 100) for name, amount in cents.items()}
