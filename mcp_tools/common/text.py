"""Text for messages: shortened, suggested, listed or made visible. And digests."""

import hashlib
import json
import re
import textwrap
from collections.abc import Iterable
from decimal import Decimal
from difflib import get_close_matches


def shorten(text: str, limit: int) -> str:
    """At most `limit` bytes of UTF-8, ending in … where something was cut."""
    data = text.encode(errors="replace")
    return text if len(data) <= limit else data[: limit - 3].decode(errors="ignore").rstrip() + "…"


def encodable(text: str) -> str:
    """The text with `?` for each lone surrogate, as from a file name that is not Unicode."""
    return text.encode(errors="replace").decode()


def quote(text: str, limit: int = 1_000) -> str:
    """A server's words on one line. No word is cut, since half a secret would not be masked."""
    start = text[: 100 * limit]
    return textwrap.shorten(
        start, limit, placeholder="…", break_long_words=False, break_on_hyphens=False
    )


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing where no name is near."""
    near = get_close_matches(word[:200], list(known), n=1)
    return f" Did you mean {near[0]}?" if near else ""


def enumerate_within(names: Iterable[str], limit: int) -> str:
    """As many names as fit in about `limit` bytes, and a count of the rest."""
    names = list(names)
    used = 0
    for count, name in enumerate(names):
        used += len(name.encode()) + 2
        if used > limit:
            return f"{', '.join(names[:count])} and {len(names) - count} more"
    return ", ".join(names)


def counted(count: int, noun: str) -> str:
    """As in `1 tool` and `1,200 tools`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def without_login(text: str) -> str:
    """The text without the user and password of any URL in it."""
    return re.sub(r"(?<=://)[^\s/?#]*@", "", text)


def spelt(text: str) -> str:
    """With the characters that hide or reorder text, or pass for a space, written as escapes."""
    import regex

    invisible = r"(?![\n\t \u3000])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]"
    return regex.sub(
        invisible, lambda match: json.dumps(match[0])[1:-1], text.replace("\r\n", "\n")
    )


def estimate_tokens(text: str) -> int:
    """One token for every four bytes of UTF-8. The true count depends on the model."""
    return round(len(text.encode(errors="replace")) / 4)


def digest(*values: object) -> str:
    """The same for equal JSON values, whatever the order of their keys."""
    text = json.dumps(values, sort_keys=True, default=_stand_in)
    return hashlib.sha256(text.encode()).hexdigest()


def _stand_in(value: object) -> str:
    """Text for a value that json cannot write. A number differs from the string of its digits."""
    return repr(value) if isinstance(value, Decimal) else str(value)
