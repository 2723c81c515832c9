"""A script's own faults, written for a model that must mend it in one try."""

import re

from mcp_tools.common.text import shorten
from mcp_tools.errors import Code, ToolError

MODULES = (
    "ast (literal_eval only), asyncio, base64, bisect, collections, copy, csv, dataclasses, "
    "datetime, decimal, fnmatch, functools, hashlib, io (StringIO only), itertools, json, math, "
    "random, re, statistics, time, tomllib, unicodedata"
)
_AWAIT = "Write await before it, or pass it to await asyncio.gather(...)."
_NO_SYSTEM = "A script has no files, network or environment: call a tool for those."
_ADVICE = {
    r"coroutine": f"A call gives its value only when awaited. {_AWAIT}",
    r"ModuleNotFoundError|ImportError": f"The modules are {MODULES}. {_NO_SYSTEM}",
    r"PermissionError|not supported in this environment": _NO_SYSTEM,
    r"gather\(\) does not": "Catch failures with try, in an async function that gather runs.",
    r"module 'asyncio'": "Use asyncio.gather. It needs no limit: calls wait their turn.",
    r"NameError: name '\w+__": 'Tools are called as await call("pack__tool", {...}).',
    r"NameError": f"Define it: nothing is kept from an earlier script. Or import {MODULES}.",
    r"JSONDecodeError": "If the text is a Python literal, read it with ast.literal_eval(text).",
    r"Decimal": "A number too long for a float is a Decimal: use str(x), float(x) or Decimal(y).",
    r"'(dict|list)' object has no attribute|JSON object must be str": "call() has parsed the JSON "
    'already. For the raw text, use (await call(name, arguments, full=True))["text"].',
}
_ABOUT_DATA = re.compile(r"KeyError|IndexError|TypeError|AttributeError|JSONDecodeError")


def script_error(message: str, line: int | None, step: str = "") -> ToolError:
    advice = step or next(
        (text for cause, text in _ADVICE.items() if re.search(cause, message)), ""
    )
    return ToolError(
        Code.SCRIPT_ERROR,
        shorten(message, 1_000),
        next=advice or "Mend the script.",
        details={"line": line},
    )


def is_about_data(error: ToolError) -> bool:
    """Whether the shapes of the results that the script got may explain it."""
    return error.code == Code.SCRIPT_ERROR and bool(_ABOUT_DATA.match(error.message))


def not_awaited(line: int | None) -> ToolError:
    return script_error("A call was never awaited, so it did not run.", line, _AWAIT)


def over_budget(limit: str, line: int | None = None) -> ToolError:
    return ToolError(
        Code.BUDGET_EXCEEDED,
        f"The script went past its limit of {limit}.",
        next="Look for an endless loop, or do the work in parts.",
        details={"line": line},
    )
