"""The same catalog and guards for programs that call a model's API directly."""

from mcp_tools.agent.agent import Agent, Budget
from mcp_tools.agent.model import Model
from mcp_tools.agent.toolbox import Toolbox
from mcp_tools.agent.turn import CallStep, ModelStep, Reason, Run, Stop, ToolCall, Turn

__all__ = [
    "Agent",
    "Budget",
    "CallStep",
    "Model",
    "ModelStep",
    "Reason",
    "Run",
    "Stop",
    "ToolCall",
    "Toolbox",
    "Turn",
]
