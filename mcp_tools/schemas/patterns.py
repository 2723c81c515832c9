"""Patterns, which each server reads in its own language's dialect.

JSON Schema prescribes JavaScript's, but a Python or Java server publishes its own patterns as they
are. So a value is refused only where the dialects agree; otherwise the server decides.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from mcp_tools.common.exact_json import scalars
from mcp_tools.schemas.walk import all_schemas, map_subschemas
from mcp_tools.tool import Json

# Dialects differ on what \w, \d, \s, \b and . match beyond printable ASCII, and on whether $
# matches before a last line break.
_DISPUTED_TEXT = r"[^\t\n -~]|\n$"
_DISPUTED_TOKEN = re.compile(r"\\[wdsbWDSB]|\(\?[a-z]*i|(?<!\\)\.")
_ESCAPE = re.compile(r"\\[^<>]", re.DOTALL)
# Our engine takes these as word edges and as operations on sets. Most take them literally.
_READ_OTHERWISE = re.compile(r"\\[<>]|\[[^\]]*(\[|&&|--|~~)")


def set_aside_foreign_patterns(schema: Json) -> None:
    """Turn a pattern that cannot be checked here into advice. The server still checks it."""
    _loosen_conditions(schema, lambda pattern: not _is_checkable(pattern))
    pattern = schema.get("pattern")
    if isinstance(pattern, str) and not _is_checkable(pattern):
        del schema["pattern"]
        schema["description"] = f"{schema.get('description', '')} Pattern: {pattern}".strip()
    by_pattern = schema.get("patternProperties")
    if isinstance(by_pattern, dict) and not all(map(_is_checkable, by_pattern)):
        schema["patternProperties"] = {p: s for p, s in by_pattern.items() if _is_checkable(p)}
        schema["additionalProperties"] = True


def holds_disputed_text(value: Any) -> bool:
    """Whether a value holds text that one dialect's pattern could match and another's not."""
    texts = (item for item in scalars(value, keys=True) if isinstance(item, str))
    return any(re.search(_DISPUTED_TEXT, text) for text in texts)


def in_any_dialect(schema: Any) -> Any:
    """A copy that also accepts the text on which dialects differ."""
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    _loosen_conditions(schema, lambda _: True)
    schema = map_subschemas(schema, in_any_dialect)
    pattern = schema.pop("pattern", None)
    if pattern is not None:
        disputed = _DISPUTED_TEXT if _DISPUTED_TOKEN.search(pattern) else r"\n$"
        either = {"anyOf": [{"pattern": pattern}, {"pattern": disputed}]}
        schema["allOf"] = [*schema.get("allOf", ()), either]
    if any(map(_DISPUTED_TOKEN.search, schema.get("patternProperties", ()))):
        schema["additionalProperties"] = True
    return schema


def _loosen_conditions(schema: Json, is_loosened: Callable[[str], bool]) -> None:
    """Give up the rules that would refuse more once a pattern within them accepts more."""
    for keyword in schema.keys() & {"not", "if", "oneOf"}:
        patterns = (part.get("pattern") for part in all_schemas({keyword: schema[keyword]}))
        if any(isinstance(pattern, str) and is_loosened(pattern) for pattern in patterns):
            rule = schema.pop(keyword)
            if keyword == "oneOf":
                schema.setdefault("anyOf", rule)


@lru_cache(maxsize=1_024)
def _is_checkable(pattern: str) -> bool:
    import jsonschema_rs  # A pack's own process lacks it.

    try:
        jsonschema_rs.validator_for({"pattern": pattern})
    except ValueError:
        return False
    return not _READ_OTHERWISE.search(_ESCAPE.sub("x", pattern))
