"""What happens around a call."""

from mcp_tools.calls.pipeline import pipeline, script_pipeline

__all__ = ["pipeline", "script_pipeline"]
