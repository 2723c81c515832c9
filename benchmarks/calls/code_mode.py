"""FastMCP's code mode before the sources of a gateway's config, which it takes as JSON.

Each of `packs` stands for the echo pack. Its settings are the defaults, but for its
limit of 50 calls in a script, which is lifted.
"""

import json
import sys
from pathlib import Path

from fastmcp import FastMCP
from fastmcp.client.transports import StdioTransport
from fastmcp.experimental.transforms.code_mode import CodeMode
from fastmcp.server import create_proxy

from mcp_tools.tool import Json


def code_mode(config: Json) -> FastMCP:
    gateway = FastMCP("code", transforms=[CodeMode(max_tool_calls=None)])
    for name, server in config["servers"].items():
        transport = StdioTransport(server["command"], server["args"], server.get("env"))
        gateway.mount(create_proxy(transport), namespace=name)
    for name, api in config.get("apis", {}).items():
        document = json.loads(Path(api["spec"]).read_text(encoding="utf-8"))
        gateway.mount(FastMCP.from_openapi(document), namespace=name)
    for name in config.get("packs", {}):
        gateway.tool(_echo, name=f"{name}_read", output_schema=None)
    return gateway


async def _echo(text: str) -> str:
    return text


if __name__ == "__main__":
    code_mode(json.loads(sys.argv[1])).run(show_banner=False, log_level="WARNING")
