from collections import defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import Annotated, Any

from pydantic import Field

from mcp_tools import Code, Context, ToolError
from toolpacks._json import plain
from toolpacks._limits import Limit, limit_for, take
from toolpacks.data.loading import blamed_on, read, source_of
from toolpacks.data.selecting import rows_of
from toolpacks.data.session import Session, in_session, is_numeric, quoted
from toolpacks.data.sources import READ_ERRORS, Source, pack
from toolpacks.data.staging import Column, Staged


@pack.tool(
    risk="read",
    examples=[
        "which rows changed between two CSV exports",
        "reconcile this month's customer list with last month's",
    ],
    errors=READ_ERRORS | {"DUPLICATE_KEY": "Two rows of one file have the same key."},
)
async def compare(
    ctx: Context,
    old: str | Source,
    new: str | Source,
    key: Annotated[list[str], Field(min_length=1)],
    limit: Limit | None = None,
) -> dict[str, Any]:
    """Find the rows that were added, removed or changed between two data files, matched by a key.

    The order of rows and columns does not matter, and the formats may differ. For any other join
    of two files, use query.

    Args:
        old: The earlier file's path, or an object with the path and how to read it.
        new: The later file, in the same way.
        key: The columns that identify a row, such as ["id"].
        limit: The most rows to show of each kind. If left out, 20, or all in a script. The counts
            cover all rows.
    """
    most = limit_for(ctx, limit, default=20)

    def work(session: Session) -> dict[str, Any]:
        _load_alike(session, source_of(old), source_of(new))
        before, after = session.columns("old"), session.columns("new")
        shared = [name for name in before if name in after]
        _check_key(session, key, shared)
        same = {name: _same(session, name, before[name], after[name]) for name in shared}
        match = " AND ".join(same[name] for name in key)
        keys = [f"n.{quoted(name)}" for name in key]
        order = ", ".join(map(quoted, key))

        def only(table: str, other: str, names: list[str]) -> dict[str, Any]:
            sql = f"FROM {table} ANTI JOIN {other} ON {match} ORDER BY {order}"
            return _sample(session, sql, most, lambda row: dict(zip(names, row, strict=True)))

        cells = [f"{same[name]}, o.{quoted(name)}, n.{quoted(name)}" for name in shared]
        changed = _sample(
            session,
            f"SELECT {', '.join(keys + cells)} FROM old o JOIN new n ON {match} "
            f"WHERE NOT ({' AND '.join(same.values())}) ORDER BY {', '.join(keys)}",
            most,
            lambda row: _change(row, key, shared),
        )
        added = only("new n", "old o", list(after))
        return {
            "added": added,
            "removed": only("old o", "new n", list(before)),
            "changed": changed,
            "unchanged": session.count("new") - added["count"] - changed["count"],
            "columns_added": [name for name in after if name not in before],
            "columns_removed": [name for name in before if name not in after],
        }

    return await in_session(ctx, work)


def _load_alike(session: Session, old: Source, new: Source) -> None:
    """Make the tables `old` and `new`, with each column in a form in which no change is hidden."""
    before, after = read(session, old), read(session, new)
    # Where the caller has not said that they are numbers, 3.1 and 3.10 may be two versions.
    digits_count = all(s.format in ("csv", "tsv") and not s.decimal for s in (old, new))
    forms: dict[str, Callable[[Column], str]] = defaultdict(lambda: attrgetter("unaltered"))
    earlier = {column.name: column for column in before.columns}
    for column in after.columns:
        if not (other := earlier.get(column.name)):
            continue
        sides = [(before, other), (after, column)]
        kinds = [session.db.sql(f"SELECT {c.unaltered} FROM {s.relation}").types for s, c in sides]
        if not _are_comparable(*(str(kind) for [kind] in kinds)):
            forms[column.name] = attrgetter("written")
        elif digits_count and other.json and column.json and _differ_in_zeros(session, sides):
            forms[column.name] = attrgetter("json")
            session.notes.append(
                f"Column {column.name!r} is compared digit by digit, so 3.1 is not 3.10. "
                "To compare it as numbers, give decimal."
            )
    for table, source, staged in [("old", old, before), ("new", new, after)]:
        with blamed_on(source):
            staged.publish(session, table, lambda column: forms[column.name](column))
        session.notes += [f"{table}: {note}" for note in staged.notes]
    session.seal()


def _are_comparable(*kinds: str) -> bool:
    are_dates = all(kind in ("DATE", "TIMESTAMP") for kind in kinds)
    return len(set(kinds)) == 1 or are_dates or all(map(is_numeric, kinds))


def _differ_in_zeros(session: Session, sides: list[tuple[Staged, Column]]) -> bool:
    """Whether one fraction is written with more zeros in one place than in another."""
    numerals = " UNION ".join(f"SELECT {c.json} AS n FROM {s.relation}" for s, c in sides)
    [differ] = session.one(
        f"SELECT count(*) > count(DISTINCT rtrim(n, '0')) FROM ({numerals}) WHERE contains(n, '.')"
    )
    return bool(differ)


def _check_key(session: Session, key: list[str], shared: list[str]) -> None:
    if missing := [name for name in key if name not in shared]:
        message = f"{missing[0]!r} is not a column of both files. Both have {shared}."
        raise ToolError(Code.NOT_FOUND, message, next="Choose the key from those.")
    columns = ", ".join(map(quoted, key))
    for table in ("old", "new"):
        twice = f"SELECT {columns} FROM {table} GROUP BY ALL HAVING count(*) > 1 LIMIT 1"
        if found := list(rows_of(session.db.sql(twice))):
            raise ToolError(
                "DUPLICATE_KEY",
                f"The {table} file has several rows with the key {plain(found[0])}.",
                next="Add columns to key until it identifies one row.",
            )


def _same(session: Session, name: str, before: str, after: str) -> str:
    """SQL for whether two cells are equal.

    Columns of unlike types are compared as text, since a cast would make 007 equal 7.
    """
    cells = [f"o.{quoted(name)}", f"n.{quoted(name)}"]
    kinds = [before, after]
    if not _are_comparable(before, after):
        session.notes.append(f"Column {name!r} is {before}, then {after}: compared as text.")
        cells = [f"{cell}::VARCHAR" for cell in cells]
        if any(kind.startswith("DECIMAL") for kind in kinds):  # It pads 1.5 to 1.50.
            cells = [rf"regexp_replace({cell}, '\.0+$|(\.\d*[1-9])0+$', '\1')" for cell in cells]
    return f"({cells[0]} IS NOT DISTINCT FROM {cells[1]})"


def _sample(
    session: Session, sql: str, limit: int, describe: Callable[[list[Any]], dict[str, Any]]
) -> dict[str, Any]:
    [count] = session.one(f"SELECT count(*) FROM ({sql})")
    found = (describe(plain(row)) for row in rows_of(session.db.sql(sql).limit(limit + 1)))
    rows, truncated = take(session.ctx, found, limit)
    return {"count": count, "rows": rows, "truncated": truncated}


def _change(row: list[Any], key: list[str], shared: list[str]) -> dict[str, Any]:
    cells = row[len(key) :]
    triples = zip(shared, cells[::3], cells[1::3], cells[2::3], strict=True)
    return {
        "key": dict(zip(key, row, strict=False)),
        "changes": {name: {"old": old, "new": new} for name, same, old, new in triples if not same},
    }
