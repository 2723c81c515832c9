"""How long to wait before trying again."""


def back_off(failures: int, first: float, longest: float) -> float:
    """No pause before any failure, then `first`, doubling with each further one up to `longest`."""
    return min(first * 2.0 ** min(failures - 1, 64), longest) if failures > 0 else 0
