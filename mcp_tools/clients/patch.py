"""One change to a text, kept so that it can be taken back after other changes."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import product
from typing import Self

from pydantic import BaseModel

_CONTEXT = 40
_PLACES_TRIED = 3


class Patch(BaseModel):
    offset: int
    old: str
    new: str
    before: str
    after: str
    """The text on either side, by which the place is found once the offset has shifted."""

    @classmethod
    def between(cls, old: str, new: str) -> Self:
        start = _shared_length(old, new)
        end = _shared_length(old[start:][::-1], new[start:][::-1])
        return cls(
            offset=start,
            old=old[start : len(old) - end],
            new=new[start : len(new) - end],
            before=new[max(0, start - _CONTEXT) : start],
            after=new[len(new) - end :][:_CONTEXT],
        )

    def reversals(self, text: str) -> Iterator[str]:
        """The text with the change taken back, at each place where it may be, likeliest first."""
        sides = product((self.before, ""), (self.after, ""))
        for before, after in dict.fromkeys(sides):
            if not (wanted := before + self.new + after):
                continue
            found = re.finditer(f"(?={re.escape(wanted)})", text)
            starts = [match.start() + len(before) for match in found]
            starts.sort(key=lambda start: abs(start - self.offset))
            for start in starts[:_PLACES_TRIED]:
                yield text[:start] + self.old + text[start + len(self.new) :]


def _shared_length(one: str, other: str) -> int:
    """How long a start the two share. Bisection keeps this quick on megabytes."""
    lengths = range(1, min(len(one), len(other)) + 1)
    return bisect_left(lengths, True, key=lambda length: one[:length] != other[:length])
