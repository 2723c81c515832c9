"""The `files` pack. Importing a module of tools adds them to the pack."""

from toolpacks.files import arranging, reading, searching, writing  # noqa: F401
from toolpacks.files.disk import pack

__all__ = ["pack"]
