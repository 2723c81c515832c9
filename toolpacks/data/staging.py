"""A file's cells in DuckDB: as text first, so that a type is chosen from every value."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from toolpacks.data.session import Session, literal, quoted

MAX_COLUMNS = 2_000
LETTER = "[^ -@[-`{-~]"
"""Anything but ASCII's digits and punctuation. The class of all letters is slow to compile."""


class Unsettled(Exception):
    """A column looks like numbers or dates, but has no single reading as those."""

    IF_NULL = "If that means no value, list it in nulls."

    def __init__(self, cause: str, fix: str = "", *, only_order_misleads: bool = False) -> None:
        self.cause = cause
        self.next = f"{fix} To use it as text, list it in text_columns.".lstrip()
        self.only_order_misleads = only_order_misleads
        """Whether matching, grouping, counting and casting are safe, as with plain numerals."""

    def describe(self, name: str) -> str:
        return f"Column {name!r} {self.cause}."


@dataclass
class Column:
    """The ways to select one staged column, as SQL."""

    name: str
    written: str
    """As the file has it."""
    typed: str = ""
    """As the numbers, dates or booleans that it holds. Empty if `written` is all there is."""
    is_lossy: bool = False
    """Whether `typed` drops something, such as a currency sign or a time zone."""
    json: str = ""
    """As JSON text, where one type for all rows would pad 3.9 to 3.90, or turn 1 into "1"."""
    note: str = ""
    unsettled: Unsettled | None = None

    @property
    def computable(self) -> str:
        return self.typed or self.written

    @property
    def unaltered(self) -> str:
        return self.written if self.is_lossy else self.computable


@dataclass
class Staged:
    """A file that has been read, and is yet to become a table."""

    relation: str
    columns: list[Column]
    notes: list[str] = field(default_factory=list)
    kind: Literal["TABLE", "VIEW"] = "TABLE"

    def __post_init__(self) -> None:
        names = distinct([column.name for column in self.columns])
        for name, column in zip(names, self.columns, strict=True):
            if column.name and name != column.name:
                self.notes.append(f"A second column named {column.name!r} is {name!r} here.")
            column.name = name

    def publish(self, session: Session, table: str, form: Callable[[Column], str]) -> None:
        selected = ", ".join(f"{form(column)} AS {quoted(column.name)}" for column in self.columns)
        session.db.execute(
            f"CREATE TABLE memory.main.{quoted(table)} AS SELECT {selected} FROM {self.relation}"
        )
        session.db.execute(f"DROP {self.kind} {self.relation}")


@dataclass(frozen=True)
class Cells:
    """Questions about the cells of one staged column that are not null."""

    session: Session
    relation: str
    sql: str

    def first(self, condition: str = "true") -> str | None:
        found = self.session.db.execute(f"SELECT {self.sql} {self.where(condition)} LIMIT 1")
        return next((row[0] for row in found.fetchall()), None)

    def all(self, condition: str) -> bool:
        return self.first(f"({condition}) IS NOT TRUE") is None

    def all_match(self, pattern: str) -> bool:
        return self.all(matches(self.sql, pattern))

    def first_with(self, pattern: str) -> str | None:
        return self.first(f"regexp_matches({self.sql}, {literal(pattern)})")

    def summary(self, aggregates: str) -> tuple[Any, ...]:
        return self.session.one(f"SELECT {aggregates} {self.where()}")

    def where(self, condition: str = "true") -> str:
        return f"FROM {self.relation} WHERE {self.sql} IS NOT NULL AND ({condition})"

    def but(self, sql: str) -> "Cells":
        return replace(self, sql=sql)


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"


def stage(session: Session, rows: Iterable[Sequence[str | None]], names: Sequence[str]) -> str:
    """A new relation with columns c0, c1 and so on. `names` may grow while the rows are read."""
    file = session.scratch / "staged.jsonl"
    with file.open("w", encoding="ascii") as lines:
        lines.writelines(json.dumps(row) + "\n" for row in session.watched(rows))
    if not 0 < len(names) <= MAX_COLUMNS:
        raise ValueError(f"it has {len(names)} columns, and a table has 1 to {MAX_COLUMNS}.")
    cells = ", ".join(f"cells[{number + 1}] AS c{number}" for number in range(len(names)))
    relation = session.new_name()
    session.db.execute(
        f"""CREATE TEMP TABLE {relation} AS SELECT {cells} FROM read_json(?,
            format = 'newline_delimited', records = false, columns = {{cells: 'VARCHAR[]'}},
            hive_partitioning = false)""",
        [str(file)],
    )
    file.unlink()
    return relation


def distinct(names: Sequence[str]) -> list[str]:
    """Names that SQL, which ignores case, can tell apart."""
    given = {name.lower() for name in names}
    chosen: dict[str, str] = {}
    for position, name in enumerate(names, 1):
        stem = new = name or f"column{position}"
        copy = 1
        while new.lower() in chosen or (new != name and new.lower() in given):
            copy += 1
            new = f"{stem}_{copy}"
        chosen[new.lower()] = new
    return list(chosen.values())
