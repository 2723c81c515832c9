"""The ways in which a script fails, written for a model that must fix it in one try."""

import re

from mcp_tools.common.text import shorten
from mcp_tools.errors import Code, ToolError

MODULES = (
    "ast, asyncio, base64, bisect, calendar, collections, copy, csv, dataclasses, datetime, "
    "decimal, difflib, email, enum, fnmatch, fractions, functools, hashlib, heapq, html, io, "
    "itertools, json, math, operator, pathlib, random, re, sqlite3, statistics, string, textwrap, "
    "time, tomllib, typing, unicodedata, urllib.parse, uuid, xml.etree, zipfile, zoneinfo"
)
THE_REST = (
    "The writes in details.writes have been sent. Send a new script, without a key, that does only "
    "the work that is left."
)
"""The next step wherever the script's key can take it no further."""

_NO_SYSTEM = "A script has no files, network or environment: call a tool for those."
_ADVICE = {
    r"never awaited|coroutine|Future|running event loop": "A call or a task gives its value only "
    "when awaited. Write await before it, or pass it to await asyncio.gather(...).",
    r"^(ModuleNotFound|Import)Error": f"The modules are {MODULES}, and most others of the "
    f"standard library. {_NO_SYSTEM}",
    r"^TypeError: call\(\)": 'Write await call("pack__tool", {"name": value}).',
    r"start new thread": "A script has one thread. Use asyncio.gather for calls.",
    r"support processes|has no files": _NO_SYSTEM,
    r"^NameError: name '\w+__": 'Tools are called as await call("pack__tool", {...}).',
    r"^NameError": "Define or import it: nothing is kept from an earlier script.",
    r"JSONDecodeError": "If the text is a Python literal, read it with ast.literal_eval(text).",
    r"Decimal'": "A number too long for a float is a Decimal: use str(x), float(x) or Decimal(y).",
    r"JSON object must be str": "call() has parsed the JSON already. For the raw text, use "
    '(await call(name, arguments, full=True))["text"].',
    r"string indices must be|'str' object has no attribute '(get|items|keys)'": "That value is "
    "text. If it holds JSON, read it with json.loads(text).",
}
_ABOUT_DATA = re.compile(r"(Key|Index|Type|Attribute|[\w.]*JSONDecode)Error")


def script_error(message: str, line: int | None, step: str = "") -> ToolError:
    advice = (text for cause, text in _ADVICE.items() if re.search(cause, message))
    return ToolError(
        Code.SCRIPT_ERROR,
        shorten(message, 1_000),
        next=step or next(advice, "Fix the script."),
        details={"line": line},
    )


def is_about_data(error: ToolError) -> bool:
    """Whether the shapes of the results that the script got may explain it."""
    return error.code == Code.SCRIPT_ERROR and bool(_ABOUT_DATA.match(error.message))


def no_system(interface: str, line: int | None) -> ToolError:
    """The error for a script that used this part of WASI."""
    what = "the network" if interface == "sockets" else "the operating system"
    return script_error(f"The script tried to reach {what}.", line, _NO_SYSTEM)


def over_budget(limit: str, line: int | None = None) -> ToolError:
    return ToolError(
        Code.BUDGET_EXCEEDED,
        f"The script went past its limit of {limit}.",
        next="Look for an endless loop, or do the work in parts.",
        details={"line": line},
    )


def out_of_memory(megabytes: int, line: int | None) -> ToolError:
    return over_budget(f"{megabytes} MB of memory", line)


def scripts_are_off() -> ToolError:
    step = "Make the calls one by one, with name and arguments."
    return ToolError(Code.PERMISSION_DENIED, "Scripts are turned off for you.", next=step)


def conflict(message: str, **details: object) -> ToolError:
    """The error for a rerun that could not give what one unbroken run would have."""
    return ToolError(Code.IDEMPOTENCY_CONFLICT, message, next=THE_REST, details=details)


def forgotten(message: str) -> ToolError:
    """The error for a rerun whose journal is lost, in whole or in part."""
    step = (
        "Check which of its writes took effect, and send a new script, without a key, for the rest."
    )
    return ToolError(Code.RESULT_EXPIRED, message, next=step, executed="unknown")


def is_forgotten(error: ToolError) -> bool:
    """Whether it says that the record of the script's writes is lost."""
    return error.code == Code.RESULT_EXPIRED and error.executed == "unknown"


def is_end_of_key(error: ToolError) -> bool:
    """Whether sending the script again with its key could only fail in the same way."""
    return is_forgotten(error) or error.code == Code.OUTCOME_UNKNOWN or THE_REST in error.next


class StopError(Exception):
    """Ends the script with this error, whatever the script catches."""

    def __init__(self, error: ToolError) -> None:
        self.error = error
