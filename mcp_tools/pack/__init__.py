"""What the author of a pack uses. Import these names from `mcp_tools` itself."""
