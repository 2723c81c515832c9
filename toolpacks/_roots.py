"""The `roots` setting that `files`, `git` and `data` share, and how their results name a path."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

import mcp_tools
from mcp_tools import Context, LocalPath


class RootSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    roots: list[LocalPath] = Field(
        min_length=1, description="the folders that it may reach; or use serve --root DIR"
    )


class Roots(mcp_tools.Roots):
    """The folders in the pack's `roots` setting."""

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx, ctx.settings.roots)

    def name(self, path: Path) -> str:
        """How a result names a path, so that it can be given back as an argument."""
        if not path.is_relative_to(self.folders[0]):
            return printable(str(path))
        name = printable(path.relative_to(self.folders[0]).as_posix())
        return f"./{name}" if name.startswith("~") else name


def printable(name: str) -> str:
    """A file's name need not be valid Unicode, but a result must be."""
    return name.encode(errors="replace").decode()
