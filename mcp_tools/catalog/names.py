"""Catalog names: safe for every client, distinct, and the same on every run."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection

MAX_LENGTH = 60
PREFIX_KEPT = 32
"""How much of its pack's prefix a shortened name keeps."""


def prefixes(packs: Collection[str]) -> dict[str, str]:
    """What each pack's tool names start with. None starts another, so packs never collide."""
    plain = {pack: f"{_safe(pack)}__" for pack in packs}
    uses = Counter(plain.values())

    def yields(pack: str) -> bool:
        """To a shorter prefix, and to an equal one that needed no change."""
        own = plain[pack]
        starts = (own[:end] for end in range(len(own)))
        return any(start in uses for start in starts) or (uses[own] > 1 and pack != _safe(pack))

    return {
        pack: f"{_hash(pack)}-{_safe(pack).strip('_')}__" if yields(pack) else plain[pack]
        for pack in packs
    }


def tool_names(prefix: str, own_names: Collection[str]) -> dict[str, str]:
    """The catalog name for each of a pack's own names."""
    plain = {own: prefix + _safe(own) for own in own_names}
    uses = Counter(plain.values())

    def name(own: str) -> str:
        # In a collision, the name that needed no change keeps its place.
        is_distinct = uses[plain[own]] == 1 or own == _safe(own)
        if is_distinct and len(plain[own]) <= MAX_LENGTH:
            return plain[own]
        suffix = f"_{_hash(prefix + own)}"
        return (prefix[:PREFIX_KEPT] + _safe(own))[: MAX_LENGTH - len(suffix)] + suffix

    return {own: name(own) for own in own_names}


def may_own(prefix: str, name: str) -> bool:
    """Whether a pack with this prefix could have a tool of this name."""
    return name.startswith(prefix[:PREFIX_KEPT])


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _hash(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
