"""How large and how deep a document may grow, and how much of a result its caller gets.

A model gets the start of a long result, and is told that it is cut. A script would not notice, so
it gets everything or an error.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

from pydantic import Field
from pydantic_core import to_json

from mcp_tools import Context, ToolError

T = TypeVar("T")

_MAX_CHARACTERS = 16_000_000
ALL = 10**9
"""More items than any result can hold."""
_MAX_BYTES_FOR_MODEL = 8_000_000
_MAX_BYTES = 64 * 2**20  # The gateway's limit on a result.

Limit = Annotated[int, Field(ge=0, le=ALL)]


def limit_for(ctx: Context, given: int | None = None, *, default: int) -> int:
    """How many items to give: as many as were asked for, or else all to a script."""
    if given is not None:
        return given
    return ALL if ctx.wants_all else default


def take(ctx: Context, items: Iterable[T], limit: int) -> tuple[list[T], bool]:
    """The first `limit` items, and whether there were more.

    They are measured as they come, so that an endless supply cannot fill the memory.
    """
    taken: list[T] = []
    size = 0
    for item in items:
        if len(taken) == limit:
            return taken, True
        size += len(to_json(item)) + 1
        if size > _MAX_BYTES_FOR_MODEL and not ctx.wants_all:
            return taken, True
        if size > _MAX_BYTES:
            raise ToolError(
                "TOO_LARGE",
                f"The result passes {_MAX_BYTES // 2**20} MiB after {len(taken):,} items.",
                next="Give a smaller limit, or narrow the request.",
            )
        taken.append(item)
    return taken, False


def optional(ctx: Context, **fields: Any) -> dict[str, Any]:
    """The fields that are not empty. A script gets them all, since it relies on one shape."""
    return {name: value for name, value in fields.items() if value or ctx.wants_all}


def check_size(characters: int) -> None:
    if characters > _MAX_CHARACTERS:
        raise ToolError(
            "TOO_LARGE",
            f"The result would be longer than {_MAX_CHARACTERS:,} characters.",
            next="Work on a smaller part.",
        )


@contextmanager
def depth_limit() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise ToolError(
            "TOO_LARGE",
            "The document is nested too deeply, or contains itself.",
            next="Work on a part of it.",
        ) from None
