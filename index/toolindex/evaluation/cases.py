"""Reading a file of queries and their right tools, from JSON Lines or a spreadsheet's CSV.

`read_rows` gives the rows as they are written. `label` then turns the names that people write into
the ids of the catalog's tools.
"""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from rapidfuzz import fuzz, process

from toolindex.types import Document

MAX_BYTES = 5_000_000
MAX_ROWS = 10_000
_MAX_QUERY_LENGTH = 8_000

_TITLE_ROWS = 50
_QUERY = re.compile(r"query|queries|requests?|questions?|prompts?")
_TOOLS = re.compile(r"(relevant|expected|(?:relevant|expected|right|correct)?tools?)(?:names?)?\d*")
_NO_HEADER = "No header found. One row must name the columns query and relevant."

_SEPARATORS = re.compile(r"[,;|\n，；、]")
_NO_TOOL = {"", "none", "no tool", "n/a", "-", "–", "—"}


@dataclass(frozen=True)
class Row:
    """A request as its file has it. Each of `cells` may name several tools, or none."""

    number: int
    query: str
    cells: tuple[str, ...]


@dataclass(frozen=True)
class Case:
    """A request and the ids of the tools that it needs: none, where no tool applies."""

    row: int
    query: str
    relevant: tuple[str, ...]


class EvaluationError(Exception):
    """Nothing trustworthy can be measured. Each argument is one cause, fit to show to a person."""

    def __str__(self) -> str:
        return "\n".join(self.args)


def read_rows(file: Path, encoding: str | None = None) -> list[Row]:
    """Every request in the file. Raises `EvaluationError` with all the rows that are wrong."""
    text = _text(file, encoding)
    is_json = file.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip()[:1] == "{"
    rows: list[Row] = []
    problems: list[str] = []
    for number, read in _json_lines(text) if is_json else _table(text):
        if len(rows) + len(problems) == MAX_ROWS:
            raise EvaluationError(f"{file} has over {MAX_ROWS:,} requests, the limit. Split it.")
        try:
            rows.append(_row(number, *read()))
        except ValueError as error:
            problems.append(f"Row {number}: {error}")
    if problems or not rows:
        raise EvaluationError(*problems or [f"{file} holds no requests."])
    return rows


def _text(file: Path, encoding: str | None) -> str:
    with file.open("rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise EvaluationError(f"{file} is over {MAX_BYTES // 10**6} MB, the limit. Split it.")
    try:
        # Only Unicode's forms are told apart: a guessed code page would garble requests unseen.
        text = data.decode(encoding or json.detect_encoding(data))
    except (UnicodeError, LookupError) as error:
        raise EvaluationError(
            f"{file} cannot be read as text ({error}). Save it as CSV UTF-8, or name its "
            "encoding, such as --encoding cp1252 for Excel's plain CSV in Western languages."
        ) from None
    return re.sub(r"\r+\n?", "\n", text.removeprefix("\ufeff"))


def _row(number: int, query: str, cells: Sequence[str]) -> Row:
    query = query.strip()
    if not query:
        raise ValueError("the query is empty.")
    if len(query) > _MAX_QUERY_LENGTH:
        raise ValueError(f"the query is over {_MAX_QUERY_LENGTH:,} characters, the limit.")
    if re.search(r"[\ud800-\udfff]", "".join([query, *cells])):
        raise ValueError("it holds half of an emoji, as an escape such as \\ud83d.")
    return Row(number, query, tuple(filter(None, map(str.strip, cells))))


_Fields = tuple[str, Sequence[str]]
_Readers = Iterator[tuple[int, "partial[_Fields]"]]
"""Row numbers, each with a function that gives the row's query and tools or raises ValueError."""


@dataclass(frozen=True)
class _Columns:
    query: int
    tools: list[int]
    count: int

    @classmethod
    def among(cls, names: Sequence[str]) -> "_Columns | None":
        """The columns of a header, or None if these names are not one.

        Numbered columns (Tool 1, Tool 2) are combined. Unlike ones (Expected, Tool) are refused.
        """
        plain = [re.sub(r"[\W_]", "", name).casefold() for name in names]
        queries = [i for i, name in enumerate(plain) if _QUERY.fullmatch(name)]
        tools = {i: found[1] for i, name in enumerate(plain) if (found := _TOOLS.fullmatch(name))}
        if not queries or not tools:
            return None
        if len(queries) > 1 or len(set(tools.values())) > 1:
            rivals = " and ".join(names[i].strip() for i in (queries if queries[1:] else tools))
            raise EvaluationError(f"The columns {rivals} mean the same here. Rename all but one.")
        return cls(queries[0], list(tools), len(names))


def _json_lines(text: str) -> _Readers:
    if text.lstrip().startswith("["):
        raise EvaluationError("The file is a JSON array. Write one object on each line instead.")
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield number, partial(_json_fields, line)


def _json_fields(line: str) -> _Fields:
    try:
        record = json.loads(line.strip())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not one JSON object ({getattr(error, 'msg', error)}).") from None
    if not isinstance(record, dict) or not (columns := _Columns.among(list(record))):
        raise ValueError('expected an object with "query" and "relevant" ([] for no tool).')
    values = list(record.values())
    given = [values[i] for i in columns.tools if values[i] is not None]
    query = values[columns.query]
    cells = [cell for value in given for cell in (value if isinstance(value, list) else [value])]
    if not all(isinstance(value, str) for value in [query, *cells]):
        raise ValueError('"query" must be text, and "relevant" a list of names.')
    return query, cells


def _table(text: str) -> _Readers:
    delimiter, start, header, columns = _header(text)
    # Strict, so that an unclosed quote cannot swallow rows. Padding after a quote is no such fault.
    unpadded = re.sub(rf'" +(?=[{delimiter}\n]|\Z)', '"', text)
    number = 0
    try:
        for number, cells in enumerate(_records(unpadded, delimiter, strict=True), 1):
            if number > start and any(cells) and cells != header:
                yield number, partial(_table_fields, cells, columns, delimiter)
    except csv.Error as error:
        raise EvaluationError(f"Row {number + 1}: check its quotes ({error}).") from None


def _header(text: str) -> tuple[str, int, list[str], _Columns]:
    """Find the header, and with it the delimiter: cells may be full of the other candidates."""
    for delimiter in ",;\t|":
        with suppress(csv.Error):
            for number, cells in enumerate(islice(_records(text, delimiter), _TITLE_ROWS), 1):
                if columns := _Columns.among(cells):
                    return delimiter, number, cells, columns
    raise EvaluationError(_NO_HEADER)


def _records(text: str, delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
    lines = io.StringIO(text)
    for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict):
        yield [cell.strip() for cell in cells]


def _table_fields(cells: list[str], columns: _Columns, delimiter: str) -> _Fields:
    if any(cells[columns.count :]):
        raise ValueError(f"more cells than the header has. Quote a cell that holds {delimiter!r}.")
    if len(cells) <= max(columns.query, columns.tools[0]):
        raise ValueError(f"a cell is missing. If no tool applies, end the row with {delimiter!r}.")
    return cells[columns.query], [cells[i] for i in columns.tools if i < len(cells)]


def label(rows: Iterable[Row], tools: Sequence[Document]) -> list[Case]:
    """Raises `EvaluationError` with every name that does not mean exactly one tool."""
    meanings = _meanings(tools)
    cases, unclear = [], defaultdict(list)
    for row in rows:
        relevant = []
        for name in dict.fromkeys(name for cell in row.cells for name in _names(cell, meanings)):
            ids = meanings.get(name, [])
            if len(ids) == 1:
                relevant += ids
            else:
                unclear[name].append(row.number)
        cases.append(Case(row.number, row.query, tuple(dict.fromkeys(relevant))))
    if unclear:
        folded = {spelling.casefold(): ids for spelling, ids in meanings.items()}
        raise EvaluationError(
            *(f"{_rows(at)}: {_fault(name, meanings, folded)}" for name, at in unclear.items())
        )
    return cases


def _meanings(tools: Sequence[Document]) -> dict[str, list[str]]:
    """The ids that each spelling may mean. An id beats a qualified name, which beats a bare one."""
    bare, qualified = defaultdict(list), defaultdict(list)
    for tool in tools:
        bare[tool.name].append(tool.id)
        for joint in ("/", "__"):
            qualified[tool.pack + joint + tool.name].append(tool.id)
    return {**bare, **qualified, **{tool.id: [tool.id] for tool in tools}}


def _names(cell: str, meanings: dict[str, list[str]]) -> list[str]:
    """The names in a cell. A known name is never split, though it holds a space or a comma."""
    if cell in meanings:
        return [cell]
    names = []
    for part in _SEPARATORS.split(cell):
        name = part.strip().strip("[]\"'` ")
        if name in meanings:
            names.append(name)
        elif name.casefold() not in _NO_TOOL:
            words = name.split()
            names += words if any(word in meanings for word in words) else [name]
    return names


def _fault(name: str, meanings: dict[str, list[str]], folded: dict[str, list[str]]) -> str:
    if name in meanings:
        return f"{name} is ambiguous. Write {' or '.join(sorted(meanings[name]))}."
    name = name[:200]
    near = process.extractOne(name.casefold(), folded.keys(), scorer=fuzz.ratio, score_cutoff=60)
    hint = f" Did you mean {' or '.join(sorted(folded[near[0]])[:3])}?" if near else ""
    return f"there is no tool named {name}.{hint}"


def _rows(numbers: list[int]) -> str:
    return f"{'Rows' if numbers[1:] else 'Row'} {', '.join(map(str, numbers))}"
