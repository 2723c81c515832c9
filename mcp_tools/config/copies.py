"""The accepted copies of a config's remote files, which are kept with the state."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from mcp_tools.common.text import digest, without_login


class Copy(BaseModel):
    text: str
    accepted: float
    is_narrowed: bool = False
    """Whether it came in by itself, as a narrower form of one that a person accepted."""
    checked: float
    waiting: str = ""
    """The version and the keys of a change that needs a person's yes."""
    problem: str = ""
    """Why the last check found nothing that could be used."""


_ALL = TypeAdapter(dict[str, Copy])

Watch = Callable[[Path], None]
"""Is given each file just before it is read, so that a running gateway can follow it."""


class Copies:
    """A config's copies. They share a file, so that a yes to several is saved in one step."""

    def __init__(self, config: Path, state: Path, watch: Watch) -> None:
        # The config itself may be a link that is pointed elsewhere at each deployment.
        name = digest(config.parent.resolve(), config.name)[:16]
        self.file = state / "includes" / f"{name}.json"
        self._watch = watch

    @cached_property
    def _copies(self) -> dict[str, Copy]:
        self._watch(self.file)
        try:
            return _ALL.validate_json(self.file.read_bytes())
        except (FileNotFoundError, ValidationError):
            return {}  # Calls are then refused, until the files are accepted again.

    def get(self, url: str) -> Copy | None:
        return self._copies.get(_key(url))

    def put(self, url: str, copy: Copy) -> None:
        self._copies[_key(url)] = copy

    def to_json(self) -> str:
        return _ALL.dump_json(self._copies).decode()


def _key(url: str) -> str:
    """A digest, since a query may hold a token. Rotating the URL's password does not change it."""
    return digest(without_login(url))
