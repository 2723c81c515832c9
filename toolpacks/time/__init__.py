"""The `time` pack. Importing a module of tools adds them to the pack."""

from toolpacks.time import arithmetic, business, clock, schedules  # noqa: F401
from toolpacks.time.moments import pack

__all__ = ["pack"]
