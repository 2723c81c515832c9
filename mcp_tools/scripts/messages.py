"""What a script says to the host. A script can forge any of it, so each message is validated."""

from typing import Annotated, Literal

from mcp.types import ImageContent
from pydantic import BaseModel, Field


class Ask(BaseModel):
    """A `call`, or a `result`."""

    id: int
    line: int | None
    name: str
    """The tool's, or the stored result's handle."""
    is_handle: bool = False
    arguments: str = "{}"
    is_full: bool = False
    key: str | None = None


class Wait(BaseModel):
    """The script can do nothing more until it has an answer, or `seconds` have passed."""

    requests: list[Ask]
    cancelled: list[int]
    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None
    is_sleep: bool
    """Whether `seconds` are a sleep, after which the script goes on, and not a timeout."""


class Failure(BaseModel):
    message: str = ""
    line: int | None = None
    request: int | None = None
    """The request whose error the script did not catch."""
    is_out_of_memory: bool = False


class Ending(BaseModel):
    failure: Failure | None = None
    form: Literal["nothing", "text", "bytes", "images"] = "nothing"
    images: list[ImageContent] = []
    unfinished_tasks: int = 0
    value: str = ""
    """Text, JSON or base64."""
