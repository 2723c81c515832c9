from functools import partial

from mcp_tools import ToolPack

pack = ToolPack(
    "text", "Diff, regex, JSON, YAML, TOML and CSV, hashes, encodings, counts, ids and Markdown."
)

isolated_tool = partial(pack.tool, risk="read", isolated=True, timeout=15)
"""Declares a tool whose process is killed after 15 seconds. Starting the process counts."""
