"""The pack, and the `Source` by which a call names a file and says how to read it."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from mcp_tools import ToolError, ToolPack
from toolpacks._csv import AMBIGUOUS, ReadOptions
from toolpacks._encoding import Encoding
from toolpacks._roots import RootSettings


class Settings(RootSettings):
    encoding: Encoding = Field("utf-8", description="of CSV files with no byte-order mark")


pack = ToolPack(
    "data",
    "Preview, profile, query with SQL, compare and convert CSV, Excel, JSON, Parquet and SQLite "
    "files.",
    settings=Settings,
    reaches_host=True,
)

READ_ERRORS = AMBIGUOUS | {
    "PERMISSION_DENIED": "A path is outside the roots, or is reserved.",
    "NOT_FOUND": "No such file, table or column.",
    "INVALID_FILE": "The file cannot be read as a table; the message says where and why.",
    "TOO_LARGE": "A file, the result or the memory for the work is past its limit.",
}
SQL_ERRORS = READ_ERRORS | {
    "INVALID_SQL": "The query failed; details.tables lists the columns that there are.",
    "NOT_READ_ONLY": "The SQL is not one SELECT over the given tables.",
}

Format = Literal["csv", "tsv", "json", "jsonl", "parquet", "sqlite", "xlsx"]
_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".sqlite": "sqlite",
    ".sqlite3": "sqlite",
    ".db": "sqlite",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
}


class Source(ReadOptions):
    """A path, and how to read it where that is not clear from the file."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    path: str
    """Absolute, or relative to the first root."""
    format: Format | None = None
    """In place of what the extension says."""
    table: str | None = None
    """Excel: the sheet. SQLite: the table or view. JSON: the top-level key that holds the rows."""
    encoding: Encoding | None = None
    """CSV, JSON: such as cp1252 or shift_jis."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, which settles what 1,234 means."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """Settles what 01/02/2024 means."""
    nulls: tuple[str, ...] = ()
    """Cells that mean no value, such as N/A."""
    text_columns: tuple[str, ...] = ()
    """Columns to keep as written, such as version numbers."""
    merged_numbers: Literal["repeat", "once"] | None = None
    """Excel: whether a number in a cell that spans rows is in each, or only in the first."""


Tables = Annotated[
    dict[Annotated[str, Field(min_length=1)], str | Source], Field(min_length=1, max_length=20)
]


def format_of(path: Path) -> Format | None:
    return _FORMATS.get(path.suffix.lower())


def invalid_file(
    source: Source, cause: object, *, next: str = "Fix the file, or tell the user."
) -> ToolError:
    return ToolError("INVALID_FILE", f"Cannot read {source.path}: {cause}", next=next)
