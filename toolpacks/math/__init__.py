"""The `math` pack. Importing a module of tools adds them to the pack."""

from toolpacks.math import algebra, calculator, integers, loans, statistics, units  # noqa: F401
from toolpacks.math.numbers import pack

__all__ = ["pack"]
