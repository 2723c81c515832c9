"""Plumbing that knows nothing of tools."""
