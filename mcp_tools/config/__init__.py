"""The config: its tables, and how a file becomes one."""

from mcp_tools.config.base import LocalPath, validate
from mcp_tools.config.config import Config
from mcp_tools.config.limits import Rate, Role
from mcp_tools.config.load import ConfigFile, Stamps, load_config, stamps
from mcp_tools.config.sources import ApiConfig, PackConfig, ServerConfig, SourceConfig, ToolOverride

__all__ = [
    "ApiConfig",
    "Config",
    "ConfigFile",
    "LocalPath",
    "PackConfig",
    "Rate",
    "Role",
    "ServerConfig",
    "SourceConfig",
    "Stamps",
    "ToolOverride",
    "load_config",
    "stamps",
    "validate",
]
