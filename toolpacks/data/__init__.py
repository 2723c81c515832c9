"""The `data` pack. Importing a module of tools adds them to the pack."""

from toolpacks.data import comparing, exploring, exporting  # noqa: F401
from toolpacks.data.sources import pack

__all__ = ["pack"]
