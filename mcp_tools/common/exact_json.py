"""Reading and writing JSON without losing a digit.

A number that a float would round is a `Decimal`, and is written as a JSON number again.
"""

import json
import re
import secrets
from collections.abc import Callable, Iterator
from decimal import Decimal
from operator import itemgetter
from typing import Any, NamedTuple

# Neither json nor the SDK can write a number from its digits. So they write a string that starts
# with this mark, which no data can guess, and the mark and the quotes are then taken away.
MARK = secrets.token_hex(8)
_MARKED = re.compile(rf'"{MARK}([-+.\w]+)"')
_LONG_NUMBER = re.compile(r"[0-9](?:[0-9.]{15}|[eE][-+]?[0-9]{3})")
_LONG_NUMBER_IN_BYTES = re.compile(_LONG_NUMBER.pattern.encode())

ARRAYS = (list, tuple, set, frozenset)
"""What a Python tool may give for an array. A union would be built anew for each item tested."""


class Parsed(NamedTuple):
    value: Any
    has_repeated_keys: bool
    """If so, `value` has only the last of each."""


def number(digits: str) -> float | Decimal:
    """A float where that is the same number when it is written again, or else a `Decimal`."""
    shortest = repr(nearest := float(digits))
    if shortest == digits or Decimal(shortest) == Decimal(digits):
        return nearest
    return Decimal(digits)


def may_round(text: str | bytes) -> bool:
    """Whether JSON may hold a number that a float would round. It is quicker than parsing."""
    if isinstance(text, bytes):
        return _LONG_NUMBER_IN_BYTES.search(text) is not None
    return _LONG_NUMBER.search(text) is not None


def looks_like_json(value: object) -> bool:
    """Whether a value is text that starts as a JSON object or array does. It may be broken."""
    return isinstance(value, str) and value.lstrip().startswith(("{", "["))


def parse(text: str, fraction: Callable[[str], Any] = number) -> Parsed | None:
    """Parse a JSON text, or give None. `fraction` reads each number that is not an integer."""
    has_repeated_keys = False

    # A hook in Python also lets other threads run during a long parse.
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal has_repeated_keys
        fields = dict(pairs)
        has_repeated_keys |= len(fields) < len(pairs)
        return fields

    try:
        text = text.removeprefix("\ufeff")
        value = json.loads(text, parse_float=fraction, object_pairs_hook=mapping)
    except (ValueError, ArithmeticError, RecursionError):
        return None
    return Parsed(value, has_repeated_keys)


def loads(text: str | bytes) -> Any:
    """Like `json.loads`, with every digit kept."""
    return json.loads(text, parse_float=number)


def mark(value: object) -> str:
    """A `Decimal` as a string that `unmark` turns into a number."""
    if not isinstance(value, Decimal):
        raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
    return f"{MARK}{value}"


def unmark(text: str) -> str:
    return _MARKED.sub(itemgetter(1), text) if MARK in text else text


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=mark)
_STRICT_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


def compact(value: Any) -> str:
    """JSON without spaces."""
    return unmark(_ENCODER.encode(value))


def is_plain(value: Any) -> bool:
    """Whether any JSON library writes a value as it is: no `Decimal`, NaN or lone surrogate."""
    try:
        _STRICT_ENCODER.encode(value).encode()
    except (TypeError, ValueError, RecursionError):
        return False
    return True


def spaced(value: Any, indent: int | None = None) -> str:
    """JSON with the spaces that `json.dumps` writes."""
    return unmark(json.dumps(value, ensure_ascii=False, indent=indent, default=mark))


def dump(value: Any) -> str:
    """Like `compact`, with a lone surrogate as its escape, since UTF-8 cannot carry one."""
    text = compact(value)
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def map_scalars(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of a JSON value, with `change` applied to all but its arrays and objects."""
    if isinstance(value, dict):
        return {key: map_scalars(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_scalars(item, change) for item in value]
    return change(value)


def scalars(value: Any, *, keys: bool = False) -> Iterator[Any]:
    """All but the arrays and objects of a JSON value, however deep it is."""
    waiting = [value]
    for item in waiting:
        if isinstance(item, dict):
            waiting += [*item, *item.values()] if keys else item.values()
        elif isinstance(item, ARRAYS):
            waiting += item
        else:
            yield item


def least_size(value: Any, enough: int) -> int:
    """A lower bound on a value's size as JSON. It stops past `enough`, so it is always quick."""
    total, waiting = 0, [value]
    for item in waiting:
        if isinstance(item, str):
            total += len(item)
        elif isinstance(item, (list, dict)):
            total += len(item)
            if total <= enough:
                waiting += [*item, *item.values()] if isinstance(item, dict) else item
        else:
            total += 1
        if total > enough:
            break
    return total
