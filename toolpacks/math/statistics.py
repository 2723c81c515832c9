import math
import statistics as stats
from collections import Counter
from fractions import Fraction
from typing import Annotated, Any

from mcp.types import TextContent
from pydantic import Field

from mcp_tools import ToolError
from toolpacks.math.numbers import (
    RANGE_ERRORS,
    Number,
    as_json,
    as_written,
    pack,
    reply,
    square_root,
)

Numbers = Annotated[list[Number], Field(min_length=1, max_length=100_000)]
Percent = Annotated[float, Field(ge=0, le=100)]


@pack.tool(
    risk="read",
    examples=[
        "average and median of these numbers",
        "standard deviation of the scores",
        "95th percentile of response times",
    ],
)
def statistics(
    numbers: Numbers, percentiles: Annotated[list[Percent], Field(max_length=101)] | None = None
) -> TextContent:
    """Summarise a list of numbers: sum, mean, median, mode, range, spread and percentiles.

    For how two lists relate to each other, use fit_line. Sample figures are null for one number,
    and modes is empty where no number repeats.

    Args:
        numbers: The values, in any order. Give a decimal of over 15 digits as a string.
        percentiles: Which to give, from 0 to 100; 25 and 75 if left out. They are interpolated
            linearly, as a spreadsheet's PERCENTILE does.
    """
    values = sorted(numbers, key=lambda number: (float(number), number))  # Floats compare faster.
    count, variance = len(values), stats.pvariance(values)
    sample_variance = variance * count / (count - 1) if count > 1 else None
    common = Counter(values).most_common()
    percents = map(as_written, percentiles or (25, 75))
    summary = {
        "count": count,
        "sum": sum(values),
        "mean": stats.mean(values),
        "median": _percentile(values, Fraction(50)),
        "modes": [value for value, times in common if times == common[0][1] > 1],
        "min": values[0],
        "max": values[-1],
        "sample_variance": sample_variance,
        "sample_stdev": None if sample_variance is None else square_root(sample_variance),
        "population_variance": variance,
        "population_stdev": square_root(variance),
        "percentiles": {as_json(percent): _percentile(values, percent) for percent in percents},
    }
    return reply(summary)


@pack.tool(
    risk="read",
    examples=[
        "are price and sales correlated",
        "linear regression of y on x",
        "forecast next month from the trend",
    ],
    errors=RANGE_ERRORS | {"INVALID_DATA": "The lists differ in length, or every x is the same."},
)
def fit_line(x: Numbers, y: Numbers, predict: Numbers | None = None) -> TextContent:
    """Fit a least-squares trend line to paired numbers, and give their Pearson correlation.

    Use it for regression, correlation or a linear forecast. For one list, use statistics.

    Args:
        x: The explanatory values.
        y: The outcome for each x, in the same order.
        predict: Values of x at which to give the line's y.
    """
    if len(x) != len(y) or len(set(x)) < 2:
        raise ToolError(
            "INVALID_DATA",
            f"x has {len(x)} values, {len(set(x))} of them distinct, and y has {len(y)}.",
            next="Give one y for each x, and at least two different x.",
        )
    mean_x, mean_y = stats.mean(x), stats.mean(y)
    covariance = stats.mean(a * b for a, b in zip(x, y, strict=True)) - mean_x * mean_y
    slope, variance_y = covariance / stats.pvariance(x), stats.pvariance(y)
    intercept = mean_y - slope * mean_x
    fit: dict[str, Any] = {"slope": slope, "intercept": intercept}
    if variance_y:
        r_squared = slope * covariance / variance_y
        fit["correlation"] = square_root(r_squared) * (-1 if slope < 0 else 1)
        fit["r_squared"] = r_squared
    if predict:
        fit["predictions"] = [slope * value + intercept for value in predict]
    return reply(fit)


def _percentile(ordered: list[Fraction], percent: Fraction) -> Fraction:
    rank = percent / 100 * (len(ordered) - 1)
    low, high = ordered[math.floor(rank)], ordered[math.ceil(rank)]
    return low + (high - low) * (rank % 1)
