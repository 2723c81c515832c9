"""One MCP server in front of thousands of tools."""

from importlib import import_module
from typing import TYPE_CHECKING

from mcp_tools.errors import Code, ConfigError, ToolError
from mcp_tools.tool import Caller, Risk

if TYPE_CHECKING:
    from mcp_tools.config import Config, LocalPath
    from mcp_tools.gateway import Gateway
    from mcp_tools.pack import Context, ToolPack
    from mcp_tools.roots import Roots

__all__ = [
    "Caller",
    "Code",
    "Config",
    "ConfigError",
    "Context",
    "Gateway",
    "LocalPath",
    "Risk",
    "Roots",
    "ToolError",
    "ToolPack",
]

# Imported on first use, so that `mcp-tools --help` does not wait for the SDK.
_LAZY = {
    "Config": "config",
    "LocalPath": "config",
    "Gateway": "gateway",
    "Context": "pack",
    "ToolPack": "pack",
    "Roots": "roots",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
