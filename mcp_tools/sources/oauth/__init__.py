"""Logging in to servers and APIs by OAuth, on top of the SDK's client."""

from mcp_tools.sources.oauth.login import Login, Service, uses_login, uses_shared_login
from mcp_tools.sources.oauth.store import tokens_of

__all__ = ["Login", "Service", "tokens_of", "uses_login", "uses_shared_login"]
