"""Python that a model sends in place of a call, so that data goes from tool to tool without it."""

from mcp_tools.scripts.image import Image
from mcp_tools.scripts.runner import Scripts

__all__ = ["Image", "Scripts"]
