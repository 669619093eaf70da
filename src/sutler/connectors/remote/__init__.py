"""MCP servers that are reached over HTTP, and logging in to them."""
