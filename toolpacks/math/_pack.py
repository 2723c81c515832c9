from mcp_tools import ToolPack

pack = ToolPack("math", "Exact arithmetic, unit conversion, statistics, equations and loans.")
