"""Schemas for the vendors' strict modes, in which a model can write only what the schema allows."""

from mcp_tools.agent.strict.alternatives import NotStrict
from mcp_tools.agent.strict.limits import strict_outcomes, strict_schemas
from mcp_tools.agent.strict.nulls import adds_nulls, without_added_nulls

__all__ = ["NotStrict", "adds_nulls", "strict_outcomes", "strict_schemas", "without_added_nulls"]
