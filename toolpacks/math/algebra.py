from fractions import Fraction
from typing import Annotated, Any

from mcp.types import TextContent
from pydantic import Field

from mcp_tools import ToolError
from toolpacks.math.numbers import RANGE_ERRORS, Number, pack, reply

Row = Annotated[list[Number], Field(min_length=1, max_length=20)]


@pack.tool(
    risk="read",
    examples=["solve 2x + y = 5 and x - y = 1", "simultaneous equations with three unknowns"],
    errors={
        **RANGE_ERRORS,
        "INVALID_DATA": "The rows differ in length, or there is not one constant for each.",
        "NO_SOLUTION": "The equations contradict each other.",
        "MANY_SOLUTIONS": "The equations do not settle every unknown.",
    },
)
def solve_linear_system(
    coefficients: Annotated[list[Row], Field(min_length=1, max_length=20)], constants: Row
) -> TextContent:
    """Solve simultaneous linear equations for their unknowns, exactly.

    To evaluate a formula whose values are all known, use calculate.

    Args:
        coefficients: One row an equation, one column an unknown. For 2x + y = 5 and x - y = 1,
            give [[2, 1], [1, -1]].
        constants: The right-hand sides: [5, 1] in that example.
    """
    unknowns = len(coefficients[0])
    if len(constants) != len(coefficients) or any(len(row) != unknowns for row in coefficients):
        raise ToolError(
            "INVALID_DATA",
            "The rows must be equally long, with one constant for each row.",
            next="Write 0 where an equation lacks an unknown.",
        )
    rows = [[*row, constant] for row, constant in zip(coefficients, constants, strict=True)]
    rank = _eliminate(rows, unknowns)
    if any(row[-1] for row in rows[rank:]):
        raise ToolError("NO_SOLUTION", "The equations contradict each other.", next="Check them.")
    if rank < unknowns:
        raise ToolError(
            "MANY_SOLUTIONS",
            f"There are {unknowns} unknowns, but the independent equations number {rank}.",
            next="Add an equation, or fix the value of an unknown.",
        )
    solution = [row[-1] for row in rows[:rank]]
    answer: dict[str, Any] = {"solution": solution}
    if 1 < max(value.denominator for value in solution) < 10**30:
        answer["fractions"] = [str(value) for value in solution]
    return reply(answer)


def _eliminate(rows: list[list[Fraction]], columns: int) -> int:
    """Gauss-Jordan elimination, in place. Returns the rank."""
    rank = 0
    for column in range(columns):
        found = next((index for index in range(rank, len(rows)) if rows[index][column]), None)
        if found is None:
            continue
        row = rows.pop(found)
        pivot = [value / row[column] for value in row]
        rows[:] = [[a - r[column] * b for a, b in zip(r, pivot, strict=True)] for r in rows]
        rows.insert(rank, pivot)
        rank += 1
    return rank
