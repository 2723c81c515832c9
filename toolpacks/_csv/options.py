"""What a caller may say about a table, and the error that asks for it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from mcp_tools import ToolError

AMBIGUOUS = {"AMBIGUOUS": "A row or column has no single reading; next names the option to give."}


class ReadOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    delimiter: Literal[",", ";", "\t", "|"] | None = Field(
        None, description="CSV: what separates the cells that are read."
    )
    header_row: int | None = Field(
        None, ge=0, le=100, description="The row with the column names, from 1; 0 for none."
    )
    all_rows: bool = Field(
        False, description="Keep rows that look like units, headers, totals or notes."
    )
    skip_lines: tuple[int, ...] = Field((), description="Lines that are not data, from 1.")


def ambiguous(cause: str, next: str) -> ToolError:
    return ToolError("AMBIGUOUS", cause, next=next)
