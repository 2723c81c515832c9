from typing import Annotated

from pydantic import Field

from mcp_tools import ToolPack
from toolpacks._encoding import Encoding
from toolpacks._roots import RootSettings


class Settings(RootSettings):
    encoding: Encoding = Field("utf-8", description="The encoding where a call names none.")


pack = ToolPack(
    "files",
    "Read, search, create, edit, copy, move and delete local files and folders.",
    settings=Settings,
    reaches_host=True,
)

FileEncoding = Annotated[
    Encoding | None,
    Field(
        description='For a file with no byte order mark, such as "cp1252" or "shift_jis". '
        "If left out, UTF-8 or what the user has set."
    ),
]
