"""From the names that people write to the ids of the catalog's tools."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from rapidfuzz import fuzz, process

from toolindex.evaluation.types import Case, EvaluationError, Row
from toolindex.types import Document

_SEPARATORS = re.compile(r"[,;|\n，；、]")
_NO_TOOL = {"", "none", "no tool", "n/a", "-", "–", "—"}


def label(rows: Iterable[Row], tools: Sequence[Document]) -> list[Case]:
    """Raises `EvaluationError` with every name that does not mean exactly one tool."""
    meanings = _meanings(tools)
    cases, unclear = [], defaultdict(list)
    for row in rows:
        relevant = []
        for name in dict.fromkeys(name for cell in row.cells for name in _names(cell, meanings)):
            if len(ids := meanings.get(name, [])) == 1:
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
