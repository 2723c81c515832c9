"""The `git` pack. Importing a module of tools adds them to the pack."""

from toolpacks.git import branches, changes, committing, history  # noqa: F401
from toolpacks.git.repository import pack

__all__ = ["pack"]
