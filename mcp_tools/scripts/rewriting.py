"""A script's text, changed so that each call knows its line and a missing `await` is noticed.

It works on tokens and adds no line: the sandbox reads newer syntax than this Python may.
"""

import io
import tokenize
from collections.abc import Iterator
from tokenize import TokenInfo

from mcp_tools.scripts.failures import not_awaited

PRELUDE = r"""
import asyncio, collections, csv, datetime, itertools, json, math, re

_unawaited = {}

async def call(*args, **kwargs):
    return await _call(None, *args, **kwargs)

async def result(*args, **kwargs):
    return await _result(None, *args, **kwargs)

async def _when_awaited(ticket, function, args, kwargs):
    _unawaited.pop(ticket, None)
    return await function(*args, **kwargs)

def _later(line, function, _tickets=[0]):
    def note(*args, **kwargs):
        _tickets[0] += 1
        _unawaited[_tickets[0]] = line
        return _when_awaited(_tickets[0], function, args, kwargs)
    return note

class _StringIO:
    def __init__(self, text="", newline=None):
        self._parts = [text]
    def write(self, text):
        self._parts.append(text)
    def getvalue(self):
        return "".join(self._parts)
    def __iter__(self):
        return iter(re.findall(r"[^\n]*\n|[^\n]+", self.getvalue()))

class _Io:
    def __init__(self):
        self.StringIO = _StringIO

class _Ast:
    def literal_eval(self, text):
        # Only literals may reach eval: the text comes from a tool, and could hold a call.
        string = r"b?Q[^Q\\\n]*(?:\\.[^Q\\\n]*)*Q"
        rest = re.sub(string.replace("Q", "'") + "|" + string.replace("Q", '"'), "§", text)
        rest = re.sub(r"\b(?:None|True|False)\b|\d[eE]", "0", rest)
        if "§§" in rest or re.search(r"[^\s\d\[\]{}(),:.+§-]", rest):
            raise ValueError("the text is not a Python literal")
        return eval(text.strip())

io, ast = _Io(), _Ast()
{"io": io, "ast": ast}
"""
"""Runs before every script. Its value has stand-ins for modules that the sandbox lacks.

The `csv` module needs `io`, and some servers print their rows as Python.
"""

FIRST_UNAWAITED_LINE = "min(_unawaited.values(), default=None)"

_OURS = ("call", "result")
_NOT_CODE = (tokenize.NL, tokenize.COMMENT, tokenize.INDENT, tokenize.DEDENT)


def rewrite(text: str) -> str:
    """Raises `ToolError` where it is plain, before anything runs, that an `await` is missing."""
    try:
        tokens = tokenize.generate_tokens(io.StringIO(text, newline="\n").readline)
        code = [token for token in tokens if token.type not in _NOT_CODE]
    except (tokenize.TokenError, SyntaxError):
        return text  # The sandbox will say what is wrong.
    lines = text.split("\n")
    for name, bracket, new in reversed(list(_replacements(code))):
        row, line = name.start[0] - 1, lines[name.start[0] - 1]
        lines[row] = line[: name.start[1]] + new + line[bracket.end[1] :]
    return "\n".join(lines)


def _replacements(code: list[TokenInfo]) -> Iterator[tuple[TokenInfo, TokenInfo, str]]:
    """For each call of something that must be awaited: its name, its bracket, and the new text."""
    triples = list(zip([None, *code], code, code[1:], strict=False))
    defined = {
        name.string: before is not None and before.string == "async"
        for before, keyword, name in triples
        if keyword.string == "def"
    }
    for before, name, bracket in triples:
        is_ours = name.string in _OURS and name.string not in defined
        is_call = bracket.string == "(" and bracket.start[0] == name.start[0]
        previous = before.string if before and before.type != tokenize.NEWLINE else ";"
        if not (is_call and (is_ours or defined.get(name.string))) or previous in ("def", "."):
            continue
        line = name.start[0]
        if previous == ";":
            raise not_awaited(line)
        function, first = (f"_{name.string}", f"{line}, ") if is_ours else (name.string, "")
        target = function if previous == "await" else f"_later({line}, {function})"
        yield name, bracket, f"{target}({first}"
