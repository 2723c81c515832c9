"""An upstream made with the SDK's `MCPServer`. Each tool returns `json.loads(value)`."""

import json
from typing import Any

from mcp.server import MCPServer
from pydantic import BaseModel


class Row(BaseModel):
    id: int
    state: str = "new"


class SumOutput(BaseModel):
    result: int


RETURN_TYPES = {
    "text": str,
    "maybe_text": str | None,
    "nothing": None,
    "number": float,
    "numbers": list[int],
    "strings": list[str],
    "rows": list[Row],
    "maybe_row": Row | None,
    "table": list[list[Any]],
    "mapping": dict[str, Any],
    "sum": SumOutput,
    "undeclared": list,
}

server = MCPServer("typed")
for name, return_type in RETURN_TYPES.items():

    def give(value: str):
        return json.loads(value)

    give.__annotations__["return"] = return_type
    server.add_tool(give, name=name)

if __name__ == "__main__":
    server.run()
