"""The nearest known word to a mistyped one."""

from collections import defaultdict
from collections.abc import Iterable

from rapidfuzz import process
from rapidfuzz.distance import OSA

_SHORTEST = 4
_LONG_ENOUGH_FOR_TWO_SLIPS = 10


class Speller:
    """Mends one slip of the keys, or two in a long word. It trusts the first letter."""

    def __init__(self, known: Iterable[str]) -> None:
        """Of two equally near words, the earlier in `known` wins."""
        self._by_initial_and_length: dict[tuple[str, int], list[str]] = defaultdict(list)
        for word in known:
            self._by_initial_and_length[word[:1], len(word)].append(word)

    def nearest(self, word: str) -> str | None:
        if len(word) < _SHORTEST:
            return None
        slips = 2 if len(word) >= _LONG_ENOUGH_FOR_TWO_SLIPS else 1
        # Longer words first: a letter is dropped more often than added.
        lengths = range(len(word) + slips, len(word) - slips - 1, -1)
        choices = [
            known for n in lengths for known in self._by_initial_and_length.get((word[0], n), ())
        ]
        match = process.extractOne(word, choices, scorer=OSA.distance, score_cutoff=slips)
        return match[0] if match else None
